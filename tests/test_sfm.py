"""The adjustment and the clock estimator, on arrays with known truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from trainer.cameras import Cameras, Lens
from trainer.capture.sensitivity import FREE_LENS_STD
from trainer.sfm.adjustment import LENS_SIZE, Problem, adjust_bundle
from trainer.sfm.clock import estimate_clock
from trainer.sfm.path_model import PathModel, find_slip_scales

LENS = Lens(640, 480, 320, 320, 324, 237, k1=-0.08, k2=0.006)


def build_problem(noise_px, seed=0):
    """A camera that swings by 3 degrees as it descends a unit cylinder."""
    rng = np.random.default_rng(0)
    poses = np.tile(np.eye(4), (12, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.05, (12, 3))).as_matrix()
    poses[:, :3, 3] = np.column_stack([rng.normal(0, 0.05, (12, 2)), 0.15 * np.arange(12)])
    azimuths = rng.uniform(0, 2 * np.pi, 150)
    points = np.column_stack([np.cos(azimuths), np.sin(azimuths), rng.uniform(2, 4, 150)])
    stations, point_indices = np.mgrid[:12, :150].reshape(2, -1)
    pixels = Cameras.of([LENS] * 12, poses).project_each(stations, points[point_indices])
    seen = np.isfinite(pixels[:, 0])
    pixels = pixels[seen] + np.random.default_rng(seed).normal(0, noise_px, (seen.sum(), 2))
    indices = stations[seen], np.zeros(seen.sum(), int), point_indices[seen]
    return Problem([LENS], np.zeros((1, LENS_SIZE)), poses, np.eye(4)[None], points, *indices, pixels, False)


def test_the_adjustment_recovers_a_wrong_lens():
    wrong = LENS._replace(fx=336, fy=333, cx=315, k1=0, k2=0)
    solution, _ = adjust_bundle(replace(build_problem(0.01), prior_lenses=[wrong]), FREE_LENS_STD)
    np.testing.assert_allclose(solution.lenses[0][2:6], LENS[2:6], atol=0.3)
    assert solution.lenses[0].k1 == pytest.approx(LENS.k1, abs=0.002)


def test_the_influence_predicts_the_focal_lengths_scatter():
    fits = [adjust_bundle(build_problem(0.2, seed), FREE_LENS_STD) for seed in range(30)]
    equations = fits[0][1]
    gradient = np.zeros((len(equations.camera_gradient), 1))
    gradient[-LENS_SIZE] = 1
    predicted_std = np.linalg.norm(equations.compute_influence(gradient, np.zeros((450, 1))))
    actual_std = np.sqrt(np.mean([solution.lens_deltas[0, 0] ** 2 for solution, _ in fits]))
    assert 0.6 < actual_std / predicted_std < 1.6


WINCHES = {
    "steady": lambda time_s: 200 * time_s,
    "wobbling": lambda time_s: 200 * time_s + 25 * np.sin(1.3 * time_s),
    "accelerating": lambda time_s: 150 * time_s + 12 * time_s**2,
    "exponential": lambda time_s: 2000 * np.exp(time_s / 15),
}


def align_log(winch, offset_s, seed, rate=0.0):
    """Return the clock estimate, and the error in percent of a linear fit's scale under its clock."""
    rng, log_times_s = np.random.default_rng(seed), np.arange(0, 9, 1 / 15)
    logged_mm = WINCHES[winch](log_times_s * (1 + rate) + offset_s) + rng.normal(0, 0.7, len(log_times_s))
    times_s = np.sort(rng.choice(log_times_s, 50, replace=False))
    path = (WINCHES[winch](times_s) + rng.normal(0, 0.2, 50)) / 300
    estimate = estimate_clock(log_times_s, logged_mm, times_s, PathModel(path, 300 * np.ptp(path), 0.7))
    depths_mm = np.interp(times_s, estimate.clock.to_footage_time(log_times_s), logged_mm, np.nan, np.nan)
    covered = np.isfinite(depths_mm)
    return estimate, 100 * abs(np.polyfit(path[covered], depths_mm[covered], 1)[0] / 300 - 1)


@pytest.mark.parametrize("winch", WINCHES)
@pytest.mark.parametrize("offset_s", [-0.8, 0.1, 0.4])
def test_an_offsets_scale_error_is_corrected_or_bounded(winch, offset_s):
    estimate, error_pct = align_log(winch, offset_s, seed=1)
    assert error_pct < np.hypot(estimate.bound_pct, 0.1)
    if winch == "wobbling":
        assert estimate.clock.offset_s == pytest.approx(-offset_s, abs=0.03) and estimate.bound_pct < 0.3


@pytest.mark.parametrize("winch", WINCHES)
def test_a_correct_clock_is_left_alone(winch):
    estimate, _ = align_log(winch, 0, seed=2)
    assert (estimate.clock.offset_s, estimate.clock.rate) == (0, 0)
    assert winch not in ("steady", "wobbling") or estimate.bound_pct < 0.3


def test_a_clock_rate_is_estimated_where_the_speed_wobbles():
    estimate, error_pct = align_log("wobbling", 0, seed=3, rate=0.2)
    assert 1 + estimate.clock.rate == pytest.approx(1 / 1.2, abs=0.01) and error_pct < np.hypot(estimate.bound_pct, 0.1)


@pytest.mark.parametrize(("slip_fraction", "jump_mm"), [(0.04, 0), (-0.08, 0), (0, 12)])
def test_the_true_scale_is_among_those_of_a_slipping_log(slip_fraction, jump_mm):
    path, noise_mm = np.linspace(0, 6, 48), np.random.default_rng(0).normal(0, 0.7, 48)
    model = PathModel(path, 1800, 0.7)
    assert len(find_slip_scales(300 * path + noise_mm, model)) == 0
    logged_mm = 300 * (path + slip_fraction * (path - 2).clip(0)) + jump_mm * (path > 2) + noise_mm
    assert np.abs(find_slip_scales(logged_mm, model) / 300 - 1).min() < 0.003
