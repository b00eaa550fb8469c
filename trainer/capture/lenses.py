"""Estimates the lenses of footage that has no calibration.

In straight travel a longer focal length looks just like a narrower bore. Only the cable's swing, a rig's
closed ring or a known diameter beside a log tells them apart, so the estimate comes with a bound.
"""

import math
from dataclasses import replace

import numpy as np

from trainer.capture import log_fit, mapping, scaling
from trainer.capture.bundle import Bundle
from trainer.capture.keyframes import Keyframe, Selection
from trainer.capture.lens_check import build_lens_check
from trainer.errors import InputError

SHAPE = ("distortion", "centre")
PROBE = 0.04
# Sightings share their errors, and a lens has more to it than two radial terms, so the fit's own bound is too small.
INFLATION, LEAST_PCT, MOST_PCT = 3.0, 0.5, 25.0


def with_lenses(frames: list[Keyframe], rig: Bundle) -> list[Keyframe]:
    return [replace(frame, lens=rig.lenses[frame.sensor]) for frame in frames]


def _refocused(rig: Bundle, factor: float) -> Bundle:
    """The best fit with every focal length held at `factor` times its present one."""
    lenses = [
        lens._replace(fx=lens.fx * factor, fy=lens.fy * factor, k1=lens.k1 * factor**2, k2=lens.k2 * factor**4)
        for lens in rig.lenses
    ]
    free = SHAPE + ("mounts",) * mapping.in_step(rig.frames)
    return mapping.upright(replace(rig, lenses=lenses).adjusted(25, rig.scatter_px, free))


def _focal_bound_pct(rig: Bundle) -> float:
    """From how much worse the fit is on either side."""
    scatter = rig.scatter_px
    costs = np.array(
        [
            np.sqrt(1 + (own.misses**2).sum(1) / scatter**2)
            for own in (_refocused(rig, factor) for factor in (1 - PROBE, 1, 1 + PROBE))
        ]
    )
    shorter, here, longer = 2 * costs[:, np.isfinite(costs).all(0)].sum(1)
    if (bend := shorter + longer - 2 * here) <= 0:
        return math.inf
    off, sigma = (shorter - longer) / (2 * bend), math.sqrt(2 / bend)
    return math.hypot(100 * PROBE * (abs(off) + INFLATION * 2 * sigma), LEAST_PCT)


def estimate(chosen: Selection, mounts_mm: np.ndarray | None, rulers: scaling.Rulers) -> tuple[Bundle, float]:
    """The bundle with its lenses, and the 95% bound in percent that they leave on a diameter."""
    frames = chosen.frames
    rough = mapping.solve(frames, mounts_mm, ("distortion", "focal"))
    rig = mapping.solve(with_lenses(frames, rough), mounts_mm, (*SHAPE, "focal"))
    if rulers.known and chosen.log is None:
        return rig, 0.0  # The diameter sets the scale, and the focal length only stretches the depths.
    bound_pct = _focal_bound_pct(rig)
    if rulers.known and bound_pct > (tape_pct := rulers.known.tape_bound_pct):
        assert chosen.log is not None
        # The focal length would otherwise absorb the scale error of a clock offset.
        check = build_lens_check(rig, mapping.are_mounts_fixed(frames, mounts_mm), shape_fitted=True)
        clock = log_fit.estimate_log_clock(rig, chosen.log, check.compute_total_drift_bound_pct()).clock
        rig = log_fit.assign_logged_depths(rig, chosen.log.apply_clock(clock))
        slope, excess = -1.0, math.log(scaling.logged_diameter(rig, rulers.known) / rulers.known.diameter_mm)
        scaling.require_agreement(excess, min(2 * bound_pct, 2 * MOST_PCT), "the winch log", "the known diameter")
        for _ in range(3):
            if abs(excess) > 0.001 * tape_pct:
                rig = _refocused(rig, math.exp(step := -excess / slope))
                left = math.log(scaling.logged_diameter(rig, rulers.known) / rulers.known.diameter_mm)
                slope, excess = float(np.clip((left - excess) / step, -2, -0.3)), left
        return rig, tape_pct
    if bound_pct > MOST_PCT:
        raise InputError(
            "The footage has no calibration, and its path is too straight to show the focal length. "
            "Give cameras.json, or a diameter at one depth with --known-diameter."
        )
    return rig, bound_pct
