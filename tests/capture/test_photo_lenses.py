import numpy as np
import pytest
from PIL import Image
from rooms import photograph, poses
from skimage.transform import SimilarityTransform

from trainer.cameras import Lens
from trainer.capture.photo_lenses import detect_lens
from trainer.data.dataparsers import read_scene
from trainer.stages.prepare import prepare

FISHEYE = Lens(320, 300, 90, 90, 160, 150, fisheye=True)  # 189 degrees within the image circle.
CIRCLE = np.linalg.norm(FISHEYE.pixels() - [160, 150], axis=-1) < 148


def write_photos(directory, lens, camera_poses, mask=True):
    directory.mkdir()
    for index, pose in enumerate(camera_poses):
        Image.fromarray(photograph(lens, pose, 1.0)[0] * np.atleast_3d(mask)).save(directory / f"{index}.png")
    return sorted(directory.iterdir())


@pytest.mark.parametrize(
    ("lens", "mask", "expected_model"),
    [
        (Lens.create_panorama(240, 120), True, "EQUIRECTANGULAR"),
        (Lens(240, 120, 200, 200, 120, 60), True, None),
        (FISHEYE, CIRCLE, "RADIAL_FISHEYE"),
        (FISHEYE._replace(fisheye=False), np.abs(FISHEYE.pixels()[..., 0] - 160) < 120, None),
    ],
)
def test_only_panoramas_and_image_circles_change_the_model(tmp_path, lens, mask, expected_model):
    prior = detect_lens(write_photos(tmp_path / "photos", lens, poses(3), mask), lens.width, lens.height)
    assert (prior and prior.model) == expected_model


def test_unposed_fisheye_photos_are_solved_as_a_fisheye(tmp_path):
    true_poses = np.array(poses(40)[:8])
    write_photos(tmp_path / "photos", FISHEYE, true_poses, CIRCLE)
    prepare(tmp_path / "photos", tmp_path / "scene")
    scene = read_scene(tmp_path / "scene")
    view = scene.views[0]
    assert view.lens.fisheye and view.lens.fx == pytest.approx(FISHEYE.fx, rel=0.02)
    assert not (view.usable(view.lens) & ~CIRCLE).any()
    alignment = SimilarityTransform.from_estimate(scene.cameras.centres, true_poses[:, :3, 3])
    assert alignment.residuals(scene.cameras.centres, true_poses[:, :3, 3]).max() < 0.05
