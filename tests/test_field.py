"""Footage as crews bring it back, posed against the simulator's truth."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from helpers import read, run
from PIL import Image

from trainer.capture import footage, keyframes
from trainer.data.dataparsers import read_scene
from trainer.io.video import outline, read_video, write_video
from trainer.shaft.axis import trace_bore

SINGLE, RIG = ("--camera", "single", "--width", 400, "--length", 1400), ("--width", 400, "--length", 1150)
FISHEYE_PIXEL_PCT = 0.45  # One of its pixels on the wall, over the diameter: the least surface bound.


def film(folder, camera, *conditions, more=()):
    flags = [f"--condition={name}" for name in conditions]
    run("simulate", "shaft", "--out", folder, *camera, "--dent", "800,120,25", "--ovality", 1, *flags, *more)
    return folder


def prepared(shaft, out, *options):
    """The scene, its radius error in percent, and its worst camera's error in depth in mm."""
    run("prepare", shaft / "capture", "--out", out, "--kind", "shaft", *options)
    scene, truth = read_scene(out), pd.read_csv(shaft / "truth" / "sections.csv")
    line, poses = trace_bore(scene.points), read(shaft / "truth" / "poses.json")
    ratios = line.circles[:, 2] / np.interp(line.depths, truth.depth_mm, truth.radius_mm)
    error = np.median(ratios[np.abs(line.depths - 800) > 200]) - 1  # The two fits treat the dent differently.
    depths = [view.world_from_camera[2, 3] - poses[view.name.replace("descent", "cam0")][2][3] for view in scene.views]
    return scene, 100 * abs(error), np.abs(depths).max()


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    names = "text", "border", "strut", "stops", "return", "interlaced", "rotated", "variable-rate"
    return film(tmp_path_factory.mktemp("messy") / "shaft", SINGLE, *names, more=("--step", 30))


@pytest.fixture(scope="module")
def fisheye(tmp_path_factory):
    return film(tmp_path_factory.mktemp("fisheye") / "shaft", SINGLE, "fisheye", "depth", more=("--seed", 3))


@pytest.fixture
def own_fisheye(fisheye, tmp_path):
    return shutil.copytree(fisheye, tmp_path / "shaft")


def test_a_recorders_marks_are_masked_and_one_pass_is_posed(messy, tmp_path):
    scene, radius_pct, depth_mm = prepared(messy, tmp_path / "scene")
    assert radius_pct < 0.35 and depth_mm < 4 and len(scene.views) > 20
    usable = scene.views[0].usable(scene.views[0].lens)
    marks = {"title": (17, 45), "counter": (284, 320), "border": (150, 5), "strut": (15, 375)}
    assert [name for name, pixel in marks.items() if usable[pixel]] == [] and usable.mean() > 0.8
    kept = pd.read_csv(tmp_path / "scene" / "frames.csv").query("kept == 1")
    assert kept.depth_mm.iloc[-1] > 1000 and (kept.depth_mm.cummax() - kept.depth_mm).max() < 160


def test_without_a_log_a_reversal_counts_back_and_the_scales_drift_is_bounded(messy, tmp_path):
    shaft = shutil.copytree(messy, tmp_path / "shaft")
    (shaft / "capture" / "winch.csv").unlink()
    scene, _, depth_mm = prepared(shaft, tmp_path / "scene", "--known-diameter", "604@1100")
    assert depth_mm < 6 and np.ptp(scene.cameras.centres[:, 2]) > 900
    near_pct, far_pct = 100 * np.abs(trace_bore(scene.points).at(np.array([1150, 450]))[:, 2] / 302 - 1)
    assert near_pct < 0.35 and far_pct < scene.survey.scale_bound_pct < 2


def test_a_wet_dusty_rig_that_swings_and_is_out_of_step(tmp_path):
    shaft = film(tmp_path / "shaft", RIG, "gloss", "dust", "drips", "swing", "unsynced", more=("--seed", 2))
    scene, radius_pct, depth_mm = prepared(shaft, tmp_path / "scene")
    assert radius_pct < 0.35 and depth_mm < 5 and len(scene.views) > 70
    assert not any(view.mask for view in scene.views)


def test_a_faint_rig_is_linked_and_needs_its_calibration_where_views_do_not_meet(tmp_path, refused):
    shaft = film(tmp_path / "shaft", RIG, "rig-calibration", more=("--contrast", 0.33, "--seed", 1))
    text = (calibration := shaft / "capture" / "cameras.json").read_text()
    calibration.write_text(text.replace("rig_from_camera_mm", "unused"))
    _, radius_pct, depth_mm = prepared(shaft, tmp_path / "linked")
    assert radius_pct < 0.2 and depth_mm < 3
    for frame in (shaft / "capture").glob("cam*/*.jpg"):
        pixels = np.array(Image.open(frame))
        pixels[:, :50] = 0
        Image.fromarray(pixels).save(frame, quality=95)
    assert "rig_from_camera_mm" in refused("prepare", shaft / "capture", "--out", tmp_path / "apart")
    calibration.write_text(text)
    scene, radius_pct, _ = prepared(shaft, tmp_path / "calibrated")
    assert radius_pct < 0.35 and 6.04 * radius_pct < scene.survey.pose_bound_mm + 6.04 * scene.survey.scale_bound_pct


def test_a_fisheyes_rim_is_masked_and_depth_frames_are_brought_to_the_logs_scale(fisheye, tmp_path):
    scene, radius_pct, depth_mm = prepared(fisheye, tmp_path / "scene")
    view = scene.views[0]
    assert (
        radius_pct < FISHEYE_PIXEL_PCT
        and depth_mm < 3
        and scene.survey.depth_gain == pytest.approx(1 / 1.01, abs=0.004)
    )
    assert np.linalg.norm(view.lens.pixels()[view.usable(view.lens)] - view.lens[4:6], axis=1).max() < 0.49 * 300


def test_realsense_frames_alone_give_the_scale(own_fisheye, tmp_path):
    capture = own_fisheye / "capture"
    for time, rgb in read_video(capture / "descent.mp4"):
        Image.fromarray(rgb).save(capture / f"run_Color_{1.7e12 + 1000 * time:.3f}.png", compress_level=1)
        (capture / "depth" / f"{time:.3f}.png").rename(capture / f"run_Depth_{1.7e12 + 1000 * time + 4:.3f}.png")
    for name in ("descent.mp4", "winch.csv"):
        (capture / name).unlink()
    (capture / "depth").rmdir()
    run("prepare", capture, "--out", tmp_path / "scene")
    scene = read_scene(tmp_path / "scene")
    assert scene.survey.scale_source == "depth frames"
    assert scene.survey.scale_bound_pct == pytest.approx(np.hypot(2, scene.survey.drift_pct), abs=0.01)
    assert 0 < scene.survey.drift_pct < 1.5
    assert trace_bore(scene.points).radius == pytest.approx(1.01 * 301.5, rel=0.005)


def test_colourised_depth_and_a_log_in_the_wrong_unit_are_refused(own_fisheye, tmp_path, refused):
    capture, out = own_fisheye / "capture", ("--out", tmp_path / "scene")
    (capture / "winch.csv").write_text((capture / "winch.csv").read_text().replace("depth_m", "depth_ft"))
    assert "scales disagree" in refused("prepare", capture, *out, "--spacing", 12)
    for frame in (capture / "depth").iterdir():
        Image.new("RGB", (200, 150)).save(frame)
    assert "colourised" in refused("prepare", capture, *out)


def test_an_estimated_lens_widens_the_bound_until_a_diameter_is_known(tmp_path):
    shaft = film(tmp_path / "shaft", SINGLE, "uncalibrated", more=("--seed", 4))
    scene, radius_pct, _ = prepared(shaft, tmp_path / "log")
    assert radius_pct < scene.survey.scale_bound_pct < 10 and scene.survey.scale_bound_pct > 0.5
    scene, radius_pct, depth_mm = prepared(shaft, tmp_path / "both", "--known-diameter", "604@1150")
    assert radius_pct < scene.survey.scale_bound_pct < 0.4 and depth_mm < 3
    assert scene.views[0].lens.fx == pytest.approx(read(shaft / "truth" / "cameras.json")["cam0"]["fx"], rel=0.005)


def test_one_field_of_an_interlaced_frame_is_kept(tmp_path):
    first, second = np.zeros((2, 64, 96, 3), np.uint8)
    first[:, 20:40], second[:, 50:70] = 200, 200
    combed = np.where(np.arange(64)[:, None, None] % 2, second, first)
    write_video(tmp_path / "combed.mp4", [combed, first], 25)
    assert all(np.abs(rgb[:-1].astype(int) - first[:-1]).mean() < 3 for _, rgb in read_video(tmp_path / "combed.mp4"))


def test_anamorphic_pixels_are_read_from_the_header(tmp_path):
    with av.open(str(tmp_path / "pal.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=64)
        stream.codec_context.sample_aspect_ratio = Fraction(16, 15)
        for frame in (av.VideoFrame(64, 64, "yuv420p"), None):
            container.mux(stream.encode(frame))
    assert outline(tmp_path / "pal.mp4") == (1, 64 * 64, pytest.approx(16 / 15))


@pytest.mark.parametrize(("limit", "cause"), [("MAX_FRAMES", "limit of 10 frames"), ("MAX_PIXELS", "120,000 pixels")])
def test_footage_past_a_limit_is_refused_from_its_header(fisheye, tmp_path, refused, monkeypatch, limit, cause):
    monkeypatch.setattr(footage, limit, 10)
    monkeypatch.delattr(footage.Stream, "each")
    assert cause in refused("prepare", fisheye / "capture", "--out", tmp_path / "scene")


def test_too_many_keyframes_for_one_piece_are_refused_before_any_is_saved(fisheye, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(keyframes, "MAX_KEYFRAMES", 10)
    monkeypatch.delattr(keyframes, "save_frames")
    assert "limit is 10" in refused("prepare", fisheye / "capture", "--out", tmp_path / "scene", "--segment", 9000)


def test_the_papers_selection_keeps_exactly_the_top_share(fisheye, tmp_path):
    scene, radius_pct, _ = prepared(fisheye, tmp_path / "scene", "--keep-percent", 30)
    frames = pd.read_csv(tmp_path / "scene" / "frames.csv").sort_values("nr_snr_db", ascending=False)
    assert frames.kept.tolist() == [1] * 13 + [0] * 30 and len(scene.views) <= 13
    assert radius_pct < np.hypot(FISHEYE_PIXEL_PCT, scene.survey.scale_bound_pct)
