"""Simulated footage through the real pipeline, against the simulator's truth."""

import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import trimesh
from helpers import read, run
from PIL import Image
from reports import is_unseen, list_blocker_codes
from rooms import photograph, poses

from trainer.cameras import Lens
from trainer.data.dataparsers import read_scene

SINGLE = "--camera", "single", "--width", 560, "--length", 1300


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video") / "shaft"
    run("simulate", "shaft", "--out", folder, *SINGLE, "--blank", "800,900", "--seed", 6)
    return folder / "capture"


@pytest.fixture
def capture(video, tmp_path):
    return shutil.copytree(video, tmp_path / "capture")


def test_a_12_mm_bolt_fails_the_capsule(bolted):
    report, truth = read(bolted / "run" / "report.json"), read(bolted / "shaft" / "truth" / "summary.json")
    assert report["verdict"] == "fail" and report["scale_source"] == "winch log"
    assert abs(report["max_capsule_diameter_mm"] - truth["max_capsule_diameter_mm"]) < min(report["uncertainty_mm"], 8)
    assert report["tight_spot"]["depth_mm"] == pytest.approx(750, abs=20) and report["tight_spot"][
        "azimuth_deg"
    ] == pytest.approx(100, abs=4)


def test_radii_and_poses_match_the_truth(bolted):
    ours, truth = (
        pd.read_csv(folder / "sections.csv", index_col=0).loc[500:1000]
        for folder in (bolted / "run", bolted / "shaft" / "truth")
    )
    assert len(ours) == len(truth) and (ours.radius_mm / truth.radius_mm - 1).abs().mean(skipna=False) < 0.002
    true_poses = read(bolted / "shaft" / "truth" / "poses.json")
    assert (
        max(
            abs(view.world_from_camera[2, 3] - true_poses[view.name][2][3]) for view in read_scene(bolted / "run").views
        )
        < 2
    )


def test_the_mesh_is_in_mm_and_has_the_bolt(bolted):
    radii = np.hypot(*trimesh.load(bolted / "run" / "mesh.ply").vertices[:, :2].T)
    assert np.median(radii) == pytest.approx(302, abs=2) and radii.min() == pytest.approx(247, abs=10)


def test_a_moved_run_skips_its_stages_and_passes_a_smaller_capsule(bolted, tmp_path, capsys):
    moved = shutil.copytree(bolted / "run", tmp_path / "moved")
    run("inspect", bolted / "shaft" / "capture", "--out", moved, "--capsule", "480x700")
    assert "prepare: already done" in capsys.readouterr().err
    assert (moved / "checkpoint.safetensors").stat().st_mtime == (
        bolted / "run" / "checkpoint.safetensors"
    ).stat().st_mtime
    assert [read(folder / "report.json")["verdict"] for folder in (moved, moved / "earlier" / "1")] == ["pass", "fail"]


def test_test_views_and_the_fly_through(bolted):
    run("test", bolted / "run")
    assert read(bolted / "run" / "metrics.json")["psnr"] > 35
    run("render", bolted / "run", "--path", "fly", "--frames", 2)
    normals = np.asarray(Image.open(bolted / "run" / "renders" / "fly" / "normals" / "0000.png"))
    np.testing.assert_allclose(normals[180, 5], [255, 128, 128], atol=15)  # The left wall faces right.


def test_other_footage_never_overwrites_a_run(bolted, video, refused):
    before = (bolted / "run" / "report.json").read_bytes()
    assert "different footage" in refused("inspect", video, "--out", bolted / "run", "--capsule", "565x1000")
    assert "not empty" in refused("inspect", video, "--out", bolted / "shaft", "--capsule", "565x1000")
    assert (bolted / "run" / "report.json").read_bytes() == before


def test_blank_wall_is_never_passed_and_a_known_diameter_gives_scale(capture, tmp_path):
    (capture / "winch.csv").unlink()
    options = "--known-diameter", "604@600", "--reference-diameter", 604, "--trainer.max_steps", 150
    run("inspect", capture, "--out", tmp_path / "run", "--capsule", "400x1000", *options)
    report = read(tmp_path / "run" / "report.json")
    assert report["verdict"] == "inconclusive" and is_unseen(report, 850) and not is_unseen(report, 600)
    assert any("too little steady texture" in reason for reason in report["reasons"])
    assert "short_training" in list_blocker_codes(report)
    assert report["scale_source"] == "known diameter" and report["radius_error_pct"] is None
    assert report["median_diameter_mm"] == pytest.approx(604, abs=2)
    assert any("scale may drift" in reason for reason in report["reasons"])
    assert 1.5 < report["uncertainty_parts_mm"]["scale"] < 4  # The tape's 1 mm, and the drift.
    run("measure", tmp_path / "run" / "wall.ply", "--out", tmp_path / "again", "--capsule", "400x1000")
    assert "exported_cloud" in list_blocker_codes(read(tmp_path / "again" / "report.json"))


def cut_video(capture):
    (capture / "descent.mp4").write_bytes((capture / "descent.mp4").read_bytes()[:-40_000])


def edit_log(change):
    return lambda capture: change(pd.read_csv(capture / "winch.csv")).to_csv(capture / "winch.csv", index=False)


def film_a_room(capture):
    (capture / "descent.mp4").unlink()
    for index, pose in enumerate(poses(120)[:38]):
        cv2.imwrite(str(capture / f"{index / 4}.jpg"), photograph(Lens(280, 210, 137, 137, 140, 105), pose, 2)[0])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda capture: (capture / "descent.mp4").unlink(), "no frames"),
        (lambda capture: (capture / "winch.csv").unlink(), "Without a scale"),
        (cut_video, "cut short"),
        (edit_log(lambda log: log.assign(time_s=log.time_s + 500)), "do not overlap"),
        (edit_log(lambda log: log.assign(depth_m=log.depth_m**2)), "does not follow the winch log"),
        (film_a_room, "does not look like a descent"),
    ],
)
def test_bad_captures_get_one_message_and_leave_nothing(capture, tmp_path, refused, damage, cause):
    damage(capture)
    assert cause in refused("inspect", capture, "--out", tmp_path / "run", "--capsule", "540x1000")
    assert not (tmp_path / "run").exists()
