"""The verdict on scanned clouds of known shape, without files."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.evaluation.cloud_verdicts import score_cloud, summarize_scores
from trainer.io.clouds import Cloud
from trainer.shaft.axis import Centreline
from trainer.shaft.blockers import BlockerCode, PassBlocker
from trainer.shaft.cloud_profile import measure_cloud
from trainer.shaft.free_space.path_search import BoreSurface, find_widest_path
from trainer.shaft.measurement import Measurement
from trainer.shaft.migrations import migrate_evidence_fields
from trainer.shaft.verdict import Capsule, evaluate_capsule
from trainer.shaft.wall_map import Grid


def make_tube(radius=300, top=0, bottom=1600, center=(0, 0), spacing=10, row_spacing=None):
    azimuths, depths = np.meshgrid(
        np.arange(0, 2 * np.pi, spacing / radius), np.arange(top + 1, bottom, row_spacing or spacing)
    )
    points = np.stack([center[0] + radius * np.cos(azimuths), center[1] + radius * np.sin(azimuths), depths], -1)
    return points.reshape(-1, 3)


def make_dust(count, radius=300, bottom=1600, exponent=0.5):
    radii, turns, depths = np.random.default_rng(1).random((3, count))
    positions = radius * radii**exponent * np.exp(2j * np.pi * turns)
    return np.column_stack([positions.real, positions.imag, bottom * depths])


def measure_points(*parts):
    points = np.concatenate(parts)
    profile, cloud, _ = measure_cloud(Cloud(points + np.random.default_rng(0).normal(0, 0.3, points.shape)), "mm")
    return Measurement(profile, Survey("simulated", 0.2, 0.0), cloud)


def get_codes(measurement, diameter_mm=540, length_mm=1000, depth_range_mm=None):
    verdict = evaluate_capsule(measurement, Capsule(diameter_mm, length_mm), depth_range_mm)
    top, bottom = verdict.report["depth_span_mm"]
    assert top <= verdict.report["tight_spot"]["depth_mm"] <= bottom
    assert (verdict.status == "pass") == (not verdict.report["pass_blockers"])
    return {blocker.code for blocker in verdict.pass_blockers}


@cache
def measure_clear_bore():
    return measure_points(make_tube())


def test_random_clouds_give_no_false_verdict():
    summary = summarize_scores([score_cloud(seed) for seed in range(120, 138)])
    assert summary["false_passes_above_limit"] == summary["refused"] == summary["false_fails"] == 0
    assert summary["within_uncertainty_above_limit"] >= summary["above_detection_limit"] - 1
    assert summary["passes_where_allowed"] > summary["sampling_allows_pass"] / 2  # Too few clouds to test for 90%.


def test_a_bar_that_one_scan_ring_grazes_may_be_wider_than_its_points():
    score = score_cloud(300_413)
    assert (score.feature, score.pattern, score.is_detectable) == ("bar", "rings", True)
    assert score.is_within_uncertainty and not score.is_false_pass


def test_short_span_and_unmeasured_range_block_a_pass():
    measurement = measure_clear_bore()
    assert get_codes(measurement) == get_codes(measurement, depth_range_mm=(0, 1600)) == set()
    assert get_codes(measurement, length_mm=3000) == {"span_shorter_than_capsule"}
    assert get_codes(measurement, depth_range_mm=(100, 600)) == {"span_shorter_than_capsule"}
    assert get_codes(measurement, depth_range_mm=(0, 2500)) == {"range_not_measured"}
    for depth_range_mm in ((900, 100), (0, np.nan), (5000, 9000)):
        with pytest.raises(InputError, match="depth range"):
            get_codes(measurement, depth_range_mm=depth_range_mm)


def test_blockers_survive_storage_and_apply_by_depth(tmp_path):
    blockers = (
        PassBlocker(BlockerCode.SPARSE_SAMPLING, "Sparse.", (1300, 1400)),
        PassBlocker(BlockerCode.SHORT_TRAINING, "Short."),
    )
    measurement = measure_clear_bore()
    replace(measurement, profile=replace(measurement.profile, pass_blockers=blockers)).save(tmp_path / "profile.npz")
    loaded = Measurement.load(tmp_path / "profile.npz")
    assert get_codes(loaded) == {"sparse_sampling", "short_training"}
    assert get_codes(loaded, depth_range_mm=(0, 1200)) == {"short_training"}
    assert (
        migrate_evidence_fields({"caveat": "Free density can draw"})["pass_blockers"][0]["code"] == "unsupported_model"
    )


def test_profiles_of_earlier_releases_that_the_command_refuses_get_no_pass():
    measurement = measure_clear_bore()
    old_cloud = replace(measurement.profile, detection_limit_mm=None)
    assert get_codes(replace(measurement, profile=old_cloud)) == {"outdated_measurement"}
    old_footage = replace(old_cloud, from_footage=True)
    assert get_codes(replace(measurement, profile=old_footage)) == {"unbounded_scale_drift"}


@pytest.mark.parametrize("gap_mm", [0, 200])
def test_narrower_casing_fails_unless_the_range_excludes_it(gap_mm):
    measurement = measure_points(make_tube(bottom=1300), make_tube(140, 1300 + gap_mm, 2200, center=(60, 0)))
    report = evaluate_capsule(measurement, Capsule(540, 1000)).report
    assert report["verdict"] == "fail" and report["max_capsule_diameter_mm"] == pytest.approx(280, abs=3)
    assert get_codes(measurement, depth_range_mm=(0, 1250)) == set()


def test_surface_beyond_the_wall_blocks_a_pass():
    floor = make_dust(1000, 200) * [1, 1, 0] + [0, 0, 2400]
    measurement = measure_points(make_tube(), floor)
    assert get_codes(measurement) == {"unexplained_points"}
    assert get_codes(measurement, depth_range_mm=(0, 1600)) == set()


@pytest.mark.parametrize("exponent", [0.5, 1], ids=["uniform", "along sight lines"])
def test_dust_passes_and_a_wire_in_it_does_not(exponent):
    dust = make_dust(2500, exponent=exponent)
    assert get_codes(measure_points(make_tube(), dust), 585) == set()
    wire = np.linspace([150, -255, 700], [150, 255, 760], 24)
    assert get_codes(measure_points(make_tube(), dust, wire), 455)


@pytest.mark.parametrize(
    "points",
    [
        [[270, 0, 800]],
        [[200, 0, 800], [255, 1, 801]],
        np.linspace([100, 0, 0], [100, 0, 1600], 9),
        np.column_stack([np.zeros(25), (y := np.linspace(-290, 290, 25)), 900 - y**2 / 400]),
        make_dust(60) * [1, 1, 0] + [0, 0, 800],
    ],
    ids=["one point of a bolt", "two points of a bolt", "cable", "sagging wire", "dark plug"],
)
def test_sparse_objects_are_not_taken_for_noise(points):
    assert get_codes(measure_points(make_tube(), points), 575)


def test_pipes_do_not_hide_a_sparse_bar():
    pipes = [make_tube(30, center=(x, y)) for x in (-180, 180) for y in (-180, 180)]
    assert get_codes(measure_points(make_tube(), *pipes, np.linspace([0, -295, 800], [0, 295, 800], 20)), 400)


def test_range_outliers_on_both_sides_of_the_wall_are_noise():
    outliers = make_tube()[::60]
    outliers[:, :2] *= 1 + np.random.default_rng(0).normal(0, 0.06, (len(outliers), 1))
    assert get_codes(measure_points(make_tube(), outliers), 585) == set()


def test_cable_does_not_stand_in_for_missing_wall():
    wall = make_tube()
    assert get_codes(measure_points(wall[np.abs(wall[:, 2] - 800) > 100], make_tube(20, spacing=4)), 200)


def test_unseen_back_of_a_cavity_is_off_the_path():
    wall = make_tube()
    distances = np.hypot(300 * np.arctan2(wall[:, 1], wall[:, 0]), wall[:, 2] - 800)
    wall[:, :2] *= 1 + 0.3 * (1 - (distances[:, None] / 200) ** 2).clip(0)
    assert get_codes(measure_points(wall[distances > 70])) == set()


@pytest.mark.parametrize("pitch_mm", [20, 40, 90])
def test_ring_pitch_sets_the_detection_limit(pitch_mm):
    report = evaluate_capsule(measure_points(make_tube(spacing=4, row_spacing=pitch_mm)), Capsule(540, 1000)).report
    assert (report["verdict"] == "pass") == (pitch_mm == 20)
    assert 2 * pitch_mm <= report["wire_detection_limit_mm"] <= report["detection_limit_mm"] < 2.6 * pitch_mm


def find_path_width(points, bottom=4000):
    grid = Grid.over(Centreline(np.array([0.0, bottom]), np.array([[0.0, 0, 500]] * 2)), 0, bottom)
    return find_widest_path(BoreSurface(grid, np.full(grid.shape, 500), points, 15), (0, bottom), 1000).diameter


def make_plate(x_values, y_values, depths):
    return np.stack(np.meshgrid(x_values, y_values, depths), -1).reshape(-1, 3).astype(float)


ACROSS = np.arange(-500, 501, 10)
RIGHT = np.arange(0, 501, 10)


def test_capsule_changes_sides_only_where_it_has_room():
    plates = np.concatenate([make_plate(RIGHT, ACROSS, [1200]), make_plate(-RIGHT, ACROSS, [2800])])
    assert find_path_width(plates) == pytest.approx(500, abs=1)
    divider = make_plate([0], ACROSS, np.arange(1200, 2800, 10))  # Every position has room, but no path joins them.
    assert find_path_width(np.concatenate([plates, divider])) < 20


@pytest.mark.parametrize("side", [1, -1])
def test_search_takes_the_narrower_side_if_only_that_is_open(side):
    divider = make_plate([-50 * side], ACROSS, np.arange(1200, 3500, 10))
    plate = make_plate(side * np.arange(-50, 501, 10), ACROSS, [3400])
    assert find_path_width(np.concatenate([divider, plate])) == pytest.approx(450, abs=1)


def test_capsule_goes_around_a_central_pipe():
    plates = make_plate(RIGHT, ACROSS, [800]), make_plate(-RIGHT, ACROSS, [3200])
    assert find_path_width(np.concatenate([make_tube(100, 0, 4000), *plates])) == pytest.approx(400, abs=3)
