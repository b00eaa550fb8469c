"""The same cameras, written in each outside format, must come back the same."""

import gzip
import json
import shutil

import numpy as np
import pycolmap
import pytest
from helpers import read
from PIL import Image
from rooms import CENTRE, poses

from trainer.cameras import Lens
from trainer.data.dataparsers import read_scene
from trainer.data.pixels import ScenePixels
from trainer.data.scene_writer import write_scene
from trainer.errors import InputError

POINTS = CENTRE + np.eye(3)


@pytest.fixture
def copy(room, tmp_path):
    return shutil.copytree(room, tmp_path / "apple")


def test_missing_pictures_are_counted_and_the_split_follows_names(copy, capsys):
    (copy / "images" / "002.png").unlink()
    meta = read(copy / "transforms.json")
    (copy / "transforms.json").write_text(json.dumps(meta | {"frames": meta["frames"][::-1]}))
    scene = read_scene(copy)
    assert "1 of 30 listed pictures are missing" in capsys.readouterr().err
    assert [view.image.stem for view, test in zip(scene.views, scene.test, strict=True) if test] == [
        "006",
        "016",
        "026",
    ]
    np.testing.assert_allclose(scene.views[0].world_from_camera, poses(30)[0])


def test_blender_files(copy):
    frames = [
        frame | {"file_path": "./" + frame["file_path"][:-4]} for frame in read(copy / "transforms.json")["frames"]
    ]
    (copy / "transforms.json").unlink()
    for name, own in (("train", frames[:28]), ("test", frames[28:])):
        (copy / f"transforms_{name}.json").write_text(
            json.dumps({"camera_angle_x": 2 * np.arctan(24 / 45), "frames": own})
        )
    scene = read_scene(copy)
    assert scene.views[0].lens == pytest.approx(Lens(48, 40, 45, 45, 24, 20)) and np.flatnonzero(
        scene.test
    ).tolist() == [28, 29]


def test_masks_own_lenses_and_the_applied_transform_survive_a_copy(copy, tmp_path):
    Image.fromarray(np.tile(np.arange(48) < 10, (40, 1))).save(copy / "mask.png")
    frames = [
        frame | {"fl_x": 40 + index, "mask_path": "mask.png"}
        for index, frame in enumerate(read(copy / "transforms.json")["frames"])
    ]
    applied = [[0, 1, 0, 5], [1, 0, 0, 0], [0, 0, -1, 0]]
    (copy / "transforms.json").write_text(json.dumps({"frames": frames, "applied_transform": applied}))
    write_scene(tmp_path / "ours", read_scene(copy))
    shutil.rmtree(copy)
    data = ScenePixels(tmp_path / "ours")
    assert data.cameras.lenses[:, 2].tolist() == list(range(40, 70))
    np.testing.assert_allclose(np.linalg.inv(data.scene.output_from_world)[:3], applied)
    rays = data.training_batch(0).rays
    assert (data.cameras.lenses[rays.views, 2] * (rays.local[:, 0] / rays.local[:, 2]).numpy() + 24).max() < 10
    assert not data.scene.test[rays.views].any()


@pytest.mark.parametrize("write", ["write_binary", "write_text"])
def test_colmap_models(room, copy, write):
    model, camera = (
        pycolmap.Reconstruction(),
        pycolmap.Camera(camera_id=1, model="SIMPLE_RADIAL", width=48, height=40, params=[45, 24, 20, -0.05]),
    )
    model.add_camera_with_trivial_rig(camera)
    for index, pose in enumerate(poses(30)):
        image = pycolmap.Image(name=f"{index:03d}.png", camera_id=1, image_id=index + 1)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(pose)[:3]))
    (copy / "transforms.json").unlink()
    (copy / "sparse" / "0").mkdir(parents=True)
    getattr(model, write)(copy / "sparse" / "0")
    np.testing.assert_allclose(read_scene(copy).cameras.project(7, POINTS), read_scene(room).cameras.project(7, POINTS))


@pytest.mark.parametrize("unit", [{"intrinsics_format": "ndc_isotropic"}, {}])
def test_co3d_cameras_project_as_pytorch3d_does(copy, unit):
    rotation, shift = poses(30)[4][:3, :3], np.array([0.1, -0.2, 5])
    viewpoint = {
        "R": rotation.tolist(),
        "T": shift.tolist(),
        "focal_length": [2.0, 2.1],
        "principal_point": [0.05, -0.1],
    } | unit
    frames = [
        {
            "sequence_name": name,
            "image": {"path": f"apple/images/{index:03d}.png", "size": [40, 48]},
            "viewpoint": viewpoint,
        }
        for index, name in enumerate(["images"] * 3 + ["other"])
    ]
    (copy / "transforms.json").unlink()
    (copy / "frame_annotations.jgz").write_bytes(gzip.compress(json.dumps(frames).encode()))
    local = np.eye(3) @ rotation + shift
    ndc = local[:, :2] / local[:, 2:] * [2.0, 2.1] + [0.05, -0.1]
    scene = read_scene(copy / "images")
    assert len(scene.views) == 3
    np.testing.assert_allclose(scene.cameras.project(0, np.eye(3)), [24, 20] - ndc * (20 if unit else [24, 20]))
    with pytest.raises(InputError, match="several CO3D sequences"):
        read_scene(copy)
