import numpy as np
import pytest
import trimesh

from trainer.errors import InputError
from trainer.io.meshes import sample_mesh_file


@pytest.mark.parametrize("name", ["box.obj", "box.stl", "box.glb"])
def test_mesh_samples_are_seeded_and_uniform_on_the_surface(tmp_path, name):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box([2, 2, 8]), transform=trimesh.transformations.translation_matrix([5, 0, 0]))
    scene.export(tmp_path / name)
    points = sample_mesh_file(tmp_path / name, 4000)
    normalized = np.abs(points - [5, 0, 0]) / [1, 1, 4]
    np.testing.assert_allclose(normalized.max(1), 1, atol=1e-5)
    assert (normalized.argmax(1) == 2).mean() == pytest.approx(8 / 72, abs=0.02)
    assert (sample_mesh_file(tmp_path / name, 4000) == points).all()
    (tmp_path / name).write_bytes(b"damaged")
    with pytest.raises(InputError, match=name):
        sample_mesh_file(tmp_path / name, 10)
