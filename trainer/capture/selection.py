"""Chooses the frames to keep."""

import math
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.capture.scoring import Scores

WIDE_GAP, SHORT_REVERSAL = 1.6, 4  # In stretches.
STOP_FRAMES = 8


def instants(scores: list[Scores]) -> Int[np.ndarray, "instant camera"]:
    """Each camera's frame at each instant of the busiest camera; -1 where it has none. No frame serves twice."""
    clock = np.unique(max((camera.times_s for camera in scores), key=len))
    tolerance = np.median(np.diff(clock)) if len(clock) > 1 else 0.0
    frames = np.full((len(clock), len(scores)), -1)
    for column, camera in zip(frames.T, scores, strict=True):
        at = np.rint(np.interp(camera.times_s, clock, np.arange(len(clock)))).astype(int)
        apart = np.abs(camera.times_s - clock[at])
        nearest_last = np.argsort(-apart, kind="stable")[np.count_nonzero(apart > tolerance) :]
        column[at[nearest_last]] = nearest_last
    return frames


def one_pass(travel: Float[np.ndarray, " instant"], slack: float) -> Bool[np.ndarray, " instant"]:
    """The instants at which the longest pass, down or up, is within `slack` of new ground.

    The cable twists between passes, and a log has backlash, so frames from two passes are never mixed.
    """
    ends = np.sort([np.nanargmin(travel), np.nanargmax(travel)])
    way = 1 if travel[ends[1]] > travel[ends[0]] else -1
    # Where the footage goes down and comes back to the top, it may end a little higher than it began.
    if way < 0 and np.nanmin(travel[: ends[0] + 1]) < travel[ends[1]] + 2 * slack:
        ends, way = np.array([np.nanargmin(travel[: ends[0] + 1]), ends[0]]), 1
    along = np.where(np.arange(len(travel)) >= ends[0], way * travel, np.nan)
    chosen = along >= np.fmax.accumulate(along) - slack
    chosen[ends[1] + 1 :] = False
    return np.asarray(chosen)


def gathered(
    values: list[np.ndarray], frames: Int[np.ndarray, "instant camera"]
) -> Float[np.ndarray, "instant camera"]:
    """Per-frame values laid out by instant; NaN where a camera has no frame."""
    return np.where(frames >= 0, np.column_stack([own[at] for own, at in zip(values, frames.T, strict=True)]), np.nan)


def sharpest_per_stretch(
    sharpness: Float[np.ndarray, "instant camera"], travel: Float[np.ndarray, " instant"], stretch: float
) -> Bool[np.ndarray, "instant camera"]:
    """The sharpest instant in each `stretch` of travel, and in the middle of each wide gap between those."""
    merit = np.isfinite(sharpness).sum(1) + np.nan_to_num(sharpness / (np.nanmedian(sharpness, 0) + 1e-12)).sum(1)
    known = np.flatnonzero(np.isfinite(travel))
    best_first = known[np.argsort(-merit[known], kind="stable")]
    stretches = np.floor((travel[best_first] - travel[known].min()) / stretch)
    chosen, keep = best_first[np.unique(stretches, return_index=True)[1]], np.zeros(sharpness.shape, bool)
    gaps = np.searchsorted(travel[chosen], travel[best_first]).clip(1, max(len(chosen) - 1, 1))
    before, after = (
        travel[best_first] - travel[chosen[gaps - 1]],
        travel[chosen.take(gaps, mode="clip")] - travel[best_first],
    )
    bridging = (before + after > WIDE_GAP * stretch) & (np.minimum(before, after) > 0.25 * (before + after))
    keep[chosen] = keep[best_first[bridging][np.unique(gaps[bridging], return_index=True)[1]]] = True
    return keep & np.isfinite(sharpness)


def through_stops(kept: Int[np.ndarray, " kept"], travel: Float[np.ndarray, " instant"], stretch: float) -> list[int]:
    """A few more instants from each stop or short reversal, during which the cable goes on twisting."""
    usual, more = max(float(np.median(np.diff(kept))) if len(kept) > 1 else 0, 2), []
    for first, last in pairwise(kept):
        near = first + 1 + np.flatnonzero(np.abs(travel[first + 1 : last] - travel[first]) < SHORT_REVERSAL * stretch)
        if last - first > 3 * usual and (count := min(int(len(near) / usual), STOP_FRAMES)):
            more += near[((np.arange(count) + 0.5) * len(near) / count).astype(int)].tolist()
    return more


def top_percent(nr_snr_db: Float[np.ndarray, "instant camera"], percent: float) -> Bool[np.ndarray, "instant camera"]:
    """The paper's filter (section 2.3): the best frames by NR-SNR, wherever they were taken."""
    keep = np.zeros(nr_snr_db.shape, bool)
    keep.flat[np.argsort(-nr_snr_db, axis=None)[: math.ceil(np.isfinite(nr_snr_db).sum() * percent / 100)]] = True
    return keep
