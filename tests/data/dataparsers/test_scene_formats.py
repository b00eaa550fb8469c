"""The same cameras, written in each outside format, must come back the same."""

import json
import os
import shutil

import numpy as np
import pycolmap
import pytest
from helpers import read
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rooms import CENTRE, poses
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens, transformed
from trainer.data.dataparsers import find_scene, read_scene
from trainer.data.dataparsers.co3d import listed_for_training
from trainer.data.dataparsers.colmap_cameras import from_lens, to_lens
from trainer.data.dataparsers.pose_files import describe_pose_files
from trainer.data.pixels import ScenePixels
from trainer.data.scene_writer import write_scene
from trainer.errors import InputError

POSES = np.array(poses(12))
OPENGL_POSES = POSES * [1, -1, -1, 1]
LENS = Lens(48, 40, 45, 45, 24, 20)
NAMES = [f"images/{index:02d}.png" for index in range(12)]


def write_images(directory, size=(48, 40), suffix=".png"):
    directory.mkdir(parents=True)
    for index in range(len(POSES)):
        Image.new("RGB", size, (index, 0, 0)).save(directory / f"{index:02d}{suffix}")


def write_transforms(directory, shared=(), individual=(), matrices=OPENGL_POSES):
    if not (directory / "images").exists():
        write_images(directory / "images")
    frames = [
        {"file_path": name, "transform_matrix": matrix.tolist()} | dict(individual)
        for name, matrix in zip(NAMES, matrices, strict=True)
    ]
    (directory / "transforms.json").write_text(
        json.dumps({"fl_x": 45, "w": 48, "h": 40, "frames": frames} | dict(shared))
    )
    return directory


def assert_cameras(scene, lens=LENS):
    assert [int(view.image.stem) for view in scene.views] == list(range(len(POSES)))
    np.testing.assert_allclose(scene.cameras.world_from_camera, POSES, atol=1e-9)
    np.testing.assert_allclose(scene.cameras.lenses, [lens] * len(POSES), atol=1e-9)


@pytest.mark.parametrize("image_directory", ["images", "images_4"])
def test_llff(tmp_path, image_directory):
    write_images(tmp_path / image_directory)
    write_images(tmp_path / "images_8", (24, 20))
    scale = 4 if image_directory == "images_4" else 1
    right, down, forward, center = POSES[:, :3].transpose(2, 0, 1)
    matrices = np.stack([down, right, -forward, center, np.tile([40, 48, 45], (12, 1)) * scale], -1)
    rows = np.column_stack([matrices.reshape(12, 15), np.ones((12, 2))])
    np.save(tmp_path / "poses_bounds.npy", rows)
    assert_cameras(read_scene(tmp_path))
    np.save(tmp_path / "poses_bounds.npy", rows[1:])
    with pytest.raises(InputError, match="11 poses"):
        read_scene(tmp_path)


def test_metashape(tmp_path, capsys):
    write_images(tmp_path / "photos")
    rotation = Rotation.random(rng=0).as_matrix()
    internal = POSES.copy()
    internal[:, :3, :3] = rotation.T @ POSES[:, :3, :3]
    internal[:, :3, 3] = (POSES[:, :3, 3] - [1, 2, 3]) @ rotation / 2.5
    cameras = "".join(
        f'<camera sensor_id="3" label="{index:02d}{".png" if index % 2 else ""}">'
        f"<transform>{' '.join(map(str, pose.ravel()))}</transform></camera>"
        for index, pose in enumerate(internal)
    )
    (tmp_path / "export.xml").write_text(
        '<document version="2.1"><chunk><sensors><sensor id="3" type="frame"><resolution width="48" height="40"/>'
        '<calibration class="initial"><f>99</f></calibration><calibration class="adjusted"><f>45</f><cx>1</cx>'
        "<cy>-2</cy><b1>0.5</b1><k1>-0.05</k1><p1>0.001</p1><p2>0.002</p2></calibration></sensor></sensors>"
        f'<cameras><group label="a">{cameras}</group><camera sensor_id="3" label="unaligned"/></cameras>'
        f"<transform><rotation>{' '.join(map(str, rotation.ravel()))}</rotation><translation>1 2 3</translation>"
        "<scale>2.5</scale></transform></chunk></document>"
    )
    assert_cameras(read_scene(tmp_path), Lens(48, 40, 45.5, 45, 25, 18, k1=-0.05, p1=0.002, p2=0.001))
    assert "1 of 13 cameras" in capsys.readouterr().err


@pytest.mark.parametrize("prefix", ["", "corrected_"])
def test_polycam_prefers_corrected_cameras(tmp_path, prefix):
    for name, offset in {"": 1.0, prefix: 0.0}.items():
        write_images(tmp_path / "keyframes" / f"{name}images", suffix=".jpg")
        (tmp_path / "keyframes" / f"{name}cameras").mkdir()
        for index, pose in enumerate(OPENGL_POSES):
            camera = {f"t_{row}{column}": value + offset for (row, column), value in np.ndenumerate(pose[:3])}
            camera |= {"width": 48, "height": 40, "fx": 45, "fy": 45, "cx": 24, "cy": 20, "blur_score": 99}
            (tmp_path / "keyframes" / f"{name}cameras" / f"{index:02d}.json").write_text(json.dumps(camera))
    assert_cameras(read_scene(tmp_path))


@pytest.mark.parametrize("border_px", [0, 4])
def test_polycams_black_border_is_masked(tmp_path, border_px):
    expected = np.pad(np.ones((200 - 2 * border_px, 240 - 2 * border_px), bool), border_px)
    for name in ("corrected_images", "corrected_cameras"):
        (tmp_path / "keyframes" / name).mkdir(parents=True)
    for index, pose in enumerate(OPENGL_POSES[:2]):
        Image.fromarray(expected * np.uint8(120)).save(tmp_path / "keyframes" / "corrected_images" / f"{index}.png")
        camera = {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(pose[:3])}
        camera |= {"width": 240, "height": 200, "fx": 200, "fy": 200, "cx": 120, "cy": 100}
        (tmp_path / "keyframes" / "corrected_cameras" / f"{index}.json").write_text(json.dumps(camera))
    write_scene(tmp_path / "copy", read_scene(tmp_path))
    assert all((view.usable(view.lens) == expected).all() for view in read_scene(tmp_path / "copy").views)


def test_colmap_model_with_only_downscaled_images(tmp_path):
    write_images(tmp_path / "images_4")
    write_images(tmp_path / "images_16", (12, 10))
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(camera_id=1, model="SIMPLE_FISHEYE", width=192, height=160, params=[180, 96, 80])
    )
    for index, pose in enumerate(POSES):
        image = pycolmap.Image(name=f"{index:02d}.JPG", camera_id=1, image_id=index + 1)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(pose)[:3]))
    (tmp_path / "sparse" / "0").mkdir(parents=True)
    model.write_binary(tmp_path / "sparse" / "0")
    assert_cameras(read_scene(tmp_path), LENS._replace(fisheye=True))


@pytest.mark.parametrize("model", sorted(set(pycolmap.CameraModelId.__members__) - {"INVALID"}))
def test_every_colmap_model_projects_as_colmap_does(model):
    camera = pycolmap.Camera.create_from_model_name(1, model, 420.0, 640, 480)
    parameters = camera.params.copy()
    for order, index in enumerate(camera.extra_params_idxs()):
        parameters[index] += {"FOV": 0.9, "EUCM": 0.5}.get(model, -0.04 / (order + 1) ** 2)
    camera.params = parameters
    points = np.random.default_rng(0).uniform([-0.5, -0.4, 1], [0.5, 0.4, 1.2], (50, 3))
    lens = to_lens(camera)
    is_fitted = model in ("FOV", "EUCM", "DIVISION", "SIMPLE_DIVISION", "RAD_TAN_THIN_PRISM_FISHEYE")
    np.testing.assert_allclose(lens.project(points), camera.img_from_cam(points), atol=0.2 if is_fitted else 1e-6)
    if not is_fitted and not lens.equirectangular:
        assert to_lens(from_lens(lens)) == lens


def test_equirectangular_rays_cover_the_sphere(tmp_path):
    write_images(tmp_path / "images", (80, 40))
    write_transforms(tmp_path, {"camera_model": "EQUIRECTANGULAR", "w": 80, "fl_x": 40, "fl_y": 40})
    lens = read_scene(tmp_path).views[0].lens
    directions = lens.unproject(np.array([[40.0, 20], [60, 20], [0, 20], [40, 0]]))
    np.testing.assert_allclose(directions, [[0, 0, 1], [1, 0, 0], [0, 0, -1], [0, -1, 0]], atol=1e-6)
    np.testing.assert_allclose(lens.project(lens.unproject(lens.pixels())), lens.pixels(), atol=1e-3)


@pytest.mark.parametrize(
    ("shared", "individual", "expected_focal"),
    [
        ({"aabb_scale": 4, "fl_y": 45}, {"fl_x": 60}, 60),
        ({"aabb_scale": 4}, {"camera_angle_x": np.pi / 2}, 24),
        ({"camera_model": "OPENCV"}, {"fl_x": 60}, 45),
    ],
)
def test_per_frame_intrinsics_follow_the_files_maker(tmp_path, shared, individual, expected_focal):
    scene = read_scene(write_transforms(tmp_path, shared, individual))
    assert_cameras(scene, LENS._replace(fx=expected_focal, fy=expected_focal))


@pytest.mark.parametrize(
    ("splits", "expected_train", "expected_test"),
    [
        ({"train": [0, 1, 3], "val": [2, 8], "test": [5, 11]}, [0, 1, 3], [5, 11]),
        ({"val": [2, 8], "test": [5, 11]}, [0, 1, 3, 4, 6, 7, 9, 10], [5, 11]),
        ({"train": range(9), "val": [9]}, list(range(9)), [9]),
        ({"train": range(10)}, list(range(10)), [10, 11]),
    ],
)
def test_held_out_views_never_train(tmp_path, splits, expected_train, expected_test):
    lists = {f"{split}_filenames": [f"./{NAMES[index]}" for index in indices] for split, indices in splits.items()}
    write_scene(tmp_path / "copy", read_scene(write_transforms(tmp_path / "input", lists)))
    data = ScenePixels(tmp_path / "copy")
    indices = np.array([NAMES.index(view.name) for view in data.scene.views])
    assert indices[data.train_views].tolist() == expected_train
    assert indices[data.scene.test].tolist() == expected_test


def test_co3d_v1_trains_only_on_known_frames(tmp_path):
    keys = ("train_known", "train_unseen", "test_known", "test_unseen")
    (tmp_path / "set_lists.json").write_text(json.dumps({key: [[key, 7, "a.jpg"]] for key in keys}))
    assert listed_for_training(tmp_path, "multisequence") == {("train_known", 7)}


def test_utm_poses_keep_their_precision_in_float32_rays(tmp_path):
    offset = np.array([500_000.0, 5_400_000, 300])
    matrices = OPENGL_POSES.copy()
    matrices[:, :3, 3] += offset
    write_scene(tmp_path / "run" / "scene", read_scene(write_transforms(tmp_path / "input", matrices=matrices)))
    (tmp_path / "run" / "run.json").write_text("{}")
    data = ScenePixels(tmp_path / "run")
    rays = data.training_batch(0).rays
    origins = transformed(data.scene.output_from_world, rays.origins.numpy())
    np.testing.assert_allclose(origins - offset, POSES[rays.views, :3, 3], atol=1e-5)

    matrices[:, :3, 3] += 200
    other = ScenePixels(write_transforms(tmp_path / "other", matrices=matrices))
    other.move_origin(data.scene.origin)
    np.testing.assert_allclose(other.cameras.centres, data.cameras.centres + 200)

    shutil.rmtree(tmp_path / "run" / "scene")
    write_transforms(tmp_path / "run" / "scene", {"fieldgauge": {"format": 3}}, matrices=matrices)
    stored = read_scene(tmp_path / "run")
    np.testing.assert_allclose(stored.cameras.centres, matrices[:, :3, 3], rtol=0)
    assert not stored.views[0].convert_color


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("poses_bounds.npy", "give"), ("images/00.xmp", "convert"), ("poses.txt", "convert"), ("notes.txt", None)],
)
def test_poses_beside_images_are_reported(tmp_path, name, phrase):
    write_images(tmp_path / "images")
    (tmp_path / name).touch()
    assert find_scene(tmp_path / "images") is None
    messages = describe_pose_files([tmp_path / "images"])
    assert [name in message and phrase in message for message in messages] == ([True] if phrase else [])


def test_latin_1_file_names_survive_a_copy(tmp_path):
    name = os.fsdecode(b"images/caf\xe9.png")
    document = read(write_transforms(tmp_path / "input") / "transforms.json")
    document["frames"][-1]["file_path"] = name
    (tmp_path / "input" / NAMES[-1]).rename(tmp_path / "input" / name)
    (tmp_path / "input" / "transforms.json").write_text(json.dumps(document))
    write_scene(tmp_path / "copy", read_scene(tmp_path / "input"))
    assert read_scene(tmp_path / "copy").views[-1].name == name


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    return write_transforms(tmp_path_factory.mktemp("scene"))


@settings(max_examples=150)
@given(
    key=st.sampled_from(
        [
            "frames",
            "fl_x",
            "w",
            "k1",
            "camera_model",
            "camera_angle_x",
            "distortion_params",
            "applied_transform",
            "ply_file_path",
            "fieldgauge",
            "train_filenames",
            "file_path",
            "transform_matrix",
            "mask_path",
            "sensor",
            "fieldgauge_lens",
        ]
    ),
    value=st.sampled_from([None, True, 0, -1, float("nan"), float("inf"), "a", [], [1], [[None]], {}, {"survey": 1}]),
    is_shared=st.booleans(),
)
def test_a_malformed_field_gives_a_scene_or_a_message(scene_directory, key, value, is_shared):
    write_transforms(scene_directory, {key: value} if is_shared else {}, {} if is_shared else {key: value})
    try:
        assert np.isfinite(read_scene(scene_directory).cameras.project(0, CENTRE)).all()
    except InputError as error:
        assert str(scene_directory) in str(error)
