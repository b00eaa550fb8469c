"""Our scenes, read by nerfstudio's rules: one top-level camera model, and masks and depths on all frames or none."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import read
from PIL import Image
from rooms import poses

from trainer.cameras import Lens
from trainer.data.dataparsers import read_scene
from trainer.data.scene import Scene, View
from trainer.data.scene_writer import write_scene
from trainer.data.survey import Survey

PINHOLE = Lens(640, 320, 520, 518, 322.5, 157.5, k1=-0.1, p1=0.001)
FISHEYE = Lens(640, 320, 260, 259, 322.5, 157.5, -0.03, 0.006, -0.002, 0.0004, fisheye=True)
RATIONAL = PINHOLE._replace(k1=0.42, k2=-0.06, k3=0.004, d1=0.7, d2=0.03, d3=0.002)
PANORAMA = Lens.create_panorama(640, 320)
POINTS = np.random.default_rng(0).uniform([-0.5, -0.25, 1], [0.5, 0.25, 1.2], (40, 3))


def create_views(directory, lenses):
    Image.new("RGB", (640, 320)).save(directory / "image.jpg")
    return [
        View(str(index), directory / "image.jpg", lens, pose)
        for index, (lens, pose) in enumerate(zip(lenses, poses(len(lenses)), strict=True))
    ]


def project_as_nerfstudio(model, frame, points):
    x, y, z = points.T
    if model == "EQUIRECTANGULAR":
        normalized = np.column_stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]) / np.pi
    else:
        scale = {"OPENCV": 1 / z, "OPENCV_FISHEYE": np.arctan2(np.hypot(x, y), z) / np.hypot(x, y)}[model]
        plane = np.column_stack([x * scale, y * scale, np.ones(len(x))])
        terms = np.array([frame[name] for name in ("k1", "k2", "p1", "p2", "k3")], float)
        normalized = cv2.projectPoints(plane, np.zeros(3), np.zeros(3), np.eye(3), terms)[0].reshape(-1, 2)
        normalized += plane[:, :2] * frame["k4"] * (plane[:, :2] ** 2).sum(1, keepdims=True) ** 4
    return normalized * [frame["fl_x"], frame["fl_y"]] + [frame["cx"], frame["cy"]]


@pytest.mark.parametrize("lenses", [[PINHOLE] * 2, [FISHEYE] * 2, [PANORAMA] * 2, [RATIONAL] * 2, [PINHOLE, FISHEYE]])
def test_lenses_are_exact_for_us_and_the_same_for_nerfstudio(tmp_path, lenses):
    write_scene(tmp_path / "scene", Scene(create_views(tmp_path, lenses)))
    assert [view.lens for view in read_scene(tmp_path / "scene").views] == lenses
    document = read(tmp_path / "scene" / "transforms.json")
    for lens, frame in zip(lenses, document["frames"], strict=True):
        actual = project_as_nerfstudio(document["camera_model"], frame, POINTS)
        np.testing.assert_allclose(actual, lens.project(POINTS), atol=0.02)


def test_lenses_without_a_common_model_are_marked_so(tmp_path):
    write_scene(tmp_path / "scene", Scene(create_views(tmp_path, [PINHOLE, PANORAMA])))
    assert read(tmp_path / "scene" / "transforms.json")["camera_model"] == "FIELDGAUGE"
    assert [view.lens for view in read_scene(tmp_path / "scene").views] == [PINHOLE, PANORAMA]


def test_every_frame_has_a_mask_a_depth_and_a_split(tmp_path):
    first, second, third = create_views(tmp_path, [PINHOLE] * 3)
    Image.fromarray(np.tile(np.arange(64) < 16, (32, 1))).convert("RGB").save(tmp_path / "mask.png")
    Image.fromarray(np.full((32, 64), 300, np.uint16)).save(tmp_path / "depth.png")
    views = [
        replace(first, mask=tmp_path / "mask.png", depth=tmp_path / "depth.png"),
        second,
        replace(third, test=True),
    ]
    survey = Survey("winch log", 0.3, 1.0, notes=("A note.",))
    write_scene(tmp_path / "scene", Scene(views, survey=survey))
    document = read(tmp_path / "scene" / "transforms.json")
    masks = [np.asarray(Image.open(tmp_path / "scene" / frame["mask_path"])) for frame in document["frames"]]
    assert [(mask.shape, (mask > 0).mean()) for mask in masks] == [((320, 640), value) for value in (0.25, 1, 1)]
    depths = [np.asarray(Image.open(tmp_path / "scene" / frame["depth_file_path"])) for frame in document["frames"]]
    assert [depth.max() for depth in depths] == [300, 0, 0]
    assert document["val_filenames"] == document["test_filenames"] == [document["frames"][2]["file_path"]]
    scene = read_scene(tmp_path / "scene")
    assert [(bool(view.mask), bool(view.depth)) for view in scene.views] == [(True, True)] + [(False, False)] * 2
    assert scene.survey == survey
