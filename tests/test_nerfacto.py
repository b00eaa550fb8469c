"""A ball in a room: trained, tested, rendered, exported and compared."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import trimesh
from helpers import read, run
from PIL import Image
from rooms import BALL, CENTRE, photograph, poses, write_room
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens
from trainer.data.dataparsers import read_scene
from trainer.io.clouds import Cloud, read_cloud, write_ply
from trainer.io.video import read_video

SMALL = "--data.rays", 1024, "--model.finest", 128, "--model.log2_size", 15, "--model.levels", 5


@pytest.fixture(scope="module")
def trained(room, tmp_path_factory):
    run("fit", room, "--out", folder := tmp_path_factory.mktemp("trained"), *SMALL, "--trainer.max_steps", 550)
    run("test", folder)
    return folder


def test_test_views_are_predicted(trained):
    scores = read(trained / "metrics.json")
    assert [view["view"] for view in scores["views"]] == [f"images/{index:03d}.png" for index in (5, 15, 25)]
    assert scores["psnr"] > 24 and scores["ssim"] > 0.8 and scores["poses_aligned"]


def test_depth_is_camera_z_and_the_orbit_is_a_video(trained):
    run("render", trained, "--frames", 5)
    depth = np.load(trained / "renders" / "test" / "depth" / "0000.npy")
    assert np.median(depth[18:22, 22:26]) == pytest.approx(np.linalg.norm(poses(30)[5][:3, 3] - CENTRE) - BALL, abs=0.4)
    assert [frame.shape for _, frame in read_video(trained / "renders" / "orbit" / "normals.mp4")] == [(40, 48, 3)] * 5


def test_a_cut_out_object_exports_in_the_original_frame(tmp_path):
    scene = write_room(tmp_path / "scene", alpha=True)
    meta = read(scene / "transforms.json") | {"applied_transform": np.column_stack([np.eye(3), [0, 0, 100]]).tolist()}
    (scene / "transforms.json").write_text(json.dumps(meta))
    run("fit", scene, "--out", tmp_path / "run", *SMALL, "--trainer.max_steps", 320)
    run("export", tmp_path / "run")
    for points in (
        read_cloud(tmp_path / "run" / "cloud.ply").points,
        trimesh.load(tmp_path / "run" / "mesh.ply").vertices,
    ):
        assert np.median(np.abs(np.linalg.norm(points - CENTRE + [0, 0, 100], axis=1) - BALL)) < 0.3
    write_ply(tmp_path / "ball.ply", Cloud(CENTRE - [0, 0, 100] + Rotation.random(5000, rng=0).apply([BALL, 0, 0])))
    run("test", tmp_path / "run", "--true-cloud", tmp_path / "ball.ply")
    assert read(tmp_path / "run" / "metrics.json")["chamfer"] < 0.4


def test_other_methods_share_a_column_only_under_the_same_protocol(trained, room, tmp_path, refused):
    for name, error, options in (("a", 4, ()), ("b", 8, ()), ("c", 8, ("--raw",))):
        (renders := tmp_path / f"renders-{name}").mkdir()
        for index in (5, 15, 25):
            pixels = np.asarray(Image.open(room / "images" / f"{index:03d}.png")) + error * np.resize(
                [1, -1], (40, 48, 3)
            )
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(renders / f"{index:03d}.PNG")
        run("score", room, "--renders", renders, "--method", "=MVS", "--out", tmp_path / name, *options)
    run("compare", trained, *(tmp_path / name for name in "abc"), "--out", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv").query("metric == 'psnr'")
    assert table[["method", "protocol", "runs"]].to_numpy().tolist() == [
        ["nerfacto", 1, 1],
        ["'=MVS", 1, 2],
        ["'=MVS", 2, 1],
    ]
    expected = 20 * np.log10(255 / np.array([4, 8]))
    assert table.iloc[1][["mean", "spread"]].tolist() == pytest.approx([expected.mean(), expected.std(ddof=1)], abs=0.1)
    (renders / "015.PNG").unlink()
    assert "images/015.png" in refused("score", room, "--renders", renders, "--method", "x", "--out", tmp_path / "d")


def test_damaged_newer_and_unscaled_runs_get_a_message(trained, tmp_path, refused):
    copy = shutil.copytree(trained, tmp_path / "copy")
    assert "Without a scale" in refused("measure", copy, "--capsule", "540x1000")
    (copy / "checkpoint.safetensors").write_bytes(b"\x80\x04 not safetensors")
    assert "checkpoint" in refused("render", copy)
    (copy / "run.json").write_text('{"format": 99}')
    assert "newer" in refused("test", copy)


def test_unposed_photos_get_their_poses(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    truth = poses(60)[:12]
    for index, pose in enumerate(truth):
        Image.fromarray(photograph(Lens(400, 300, 380, 380, 200, 150), pose, 2)[0]).save(photos / f"shot {index}.png")
    run("prepare", photos, "--out", tmp_path / "scene")
    scene = read_scene(tmp_path / "scene")
    ours, true = (centres - centres.mean(0) for centres in (scene.cameras.centres, np.array(truth)[:, :3, 3]))
    ours = Rotation.align_vectors(true, ours)[0].apply(ours) * np.linalg.norm(true) / np.linalg.norm(ours)
    assert np.abs(ours - true).max() < 0.1 and scene.views[0].lens.fx == pytest.approx(380, rel=0.03)
