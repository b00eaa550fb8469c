"""Fits a bundle's path to the winch log: its scale, its clock and any slip."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import siegelslopes

from trainer.capture.bundle import Bundle
from trainer.capture.winch import WinchLog
from trainer.errors import InputError
from trainer.sfm.clock import ClockEstimate, estimate_clock
from trainer.sfm.path_model import PathModel

MAX_SCATTER_RADII, MIN_INLIER_FRACTION = 0.05, 0.7
# A log's waver about its trend counts if it exceeds this RMS and lag-1 autocorrelation, unlike noise and rounding.
MIN_WAVER_RADII, MIN_WAVER_CORRELATION, MIN_FOLLOWED_FRACTION = 0.007, 0.6, 0.5
MAX_LOG_FAULT_PCT = 10.0  # A log that is this wrong is more likely that of another descent.


@dataclass(frozen=True)
class LogFit:
    """Logged depth is `scale * path + offset_mm`. `bound_pct` is the 95% bound that the residuals leave on `scale`.

    `inliers` includes the frames that the log does not cover. `indices` are the fitted frames, one for each instant.
    """

    scale: float
    offset_mm: float
    inliers: Bool[np.ndarray, " frame"]
    indices: Int[np.ndarray, " fitted"]
    scatter_mm: float
    bound_pct: float


def compute_path(rig: Bundle) -> Float[np.ndarray, " frame"]:
    """Return the depth of the rig's center at each frame."""
    center = rig.rig_from_camera[np.unique(rig.sensors), :, 3].mean(0)
    return np.asarray(rig.world_from_rig[rig.stations, 2] @ center)


def get_logged_depths(rig: Bundle) -> Float[np.ndarray, " frame"]:
    return np.array([frame.depth_mm for frame in rig.frames])


def _fit_line(rig: Bundle) -> LogFit:
    path, logged_mm = compute_path(rig), get_logged_depths(rig)
    indices = np.unique(rig.instants, return_index=True)[1]
    indices = indices[np.isfinite(logged_mm[indices])]
    scale, offset_mm = siegelslopes(logged_mm[indices], path[indices])
    errors_mm = np.abs(logged_mm - offset_mm - scale * path)
    inliers = ~(errors_mm > max(7 * np.nanmedian(errors_mm), 0.015 * scale))
    indices = indices[inliers[indices]]
    scale, offset_mm = np.polyfit(path[indices], logged_mm[indices], 1)
    residuals_mm = (logged_mm - offset_mm - scale * path)[indices]
    scatter_mm = float(np.sqrt(residuals_mm @ residuals_mm / max(len(indices) - 2, 1)))
    # Autocorrelated errors average out more slowly than independent ones.
    correlation = np.clip(residuals_mm[1:] @ residuals_mm[:-1] / (residuals_mm @ residuals_mm + 1e-12), 0, 0.95)
    bound_mm = 2.1 * scatter_mm * math.sqrt((1 + correlation) / (1 - correlation) / len(indices))
    bound_pct = float(100 * bound_mm / max(logged_mm[indices].std(), 1e-9))
    return LogFit(float(scale), float(offset_mm), inliers, indices, scatter_mm, bound_pct)


def fit_log(rig: Bundle) -> LogFit:
    """Fit the frames' `depth_mm` to the path of an upright bundle in radii, or refuse the log."""
    fit = _fit_line(rig)
    if not fit.scale > 0 or fit.inliers.mean() < MIN_INLIER_FRACTION or fit.scatter_mm > MAX_SCATTER_RADII * fit.scale:
        raise InputError(
            f"The camera's path does not follow the winch log: residual RMS {fit.scatter_mm:.1f} mm (limit "
            f"{MAX_SCATTER_RADII * abs(fit.scale):.1f} mm), and {fit.inliers.mean():.0%} of the keyframes agree (limit "
            f"{MIN_INLIER_FRACTION:.0%}). Check that --winch belongs to this footage, and --log-start."
        )
    return fit


def build_path_model(rig: Bundle, indices: Int[np.ndarray, " fitted"], drift_bound_pct: float) -> PathModel:
    length_mm = max(float(np.ptp(get_logged_depths(rig)[indices])), 1.0)
    return PathModel(compute_path(rig)[indices], length_mm, drift_bound_pct)


def estimate_log_clock(rig: Bundle, log: WinchLog, drift_bound_pct: float) -> ClockEstimate:
    indices = _fit_line(rig).indices
    times_s = np.array([rig.frames[index].time_s for index in indices])
    return estimate_clock(log.times_s, log.depths_mm, times_s, build_path_model(rig, indices, drift_bound_pct))


def require_same_speed_changes(rig: Bundle, fit: LogFit) -> None:
    """Refuse a log whose speed wavers smoothly while the camera's does not. `rig` is in the log's mm.

    The converse is allowed, since a camera may stick and swing on a steady cable.
    """
    times_s = np.array([rig.frames[index].time_s for index in fit.indices])
    logged_mm, path_mm = (
        depths_mm - np.polynomial.Polynomial.fit(times_s, depths_mm, 3)(times_s)
        for depths_mm in (get_logged_depths(rig)[fit.indices], compute_path(rig)[fit.indices])
    )
    rms_mm, square_sum = logged_mm.std(), logged_mm @ logged_mm
    is_smooth = logged_mm[1:] @ logged_mm[:-1] > MIN_WAVER_CORRELATION * square_sum
    if rms_mm > MIN_WAVER_RADII * fit.scale and is_smooth and path_mm @ logged_mm < MIN_FOLLOWED_FRACTION * square_sum:
        raise InputError(
            f"The camera's path does not follow the winch log: the log's changes of speed ({rms_mm:.1f} mm RMS) are "
            "not in the footage. Check that --winch belongs to this footage."
        )


def require_small_correction(estimate: ClockEstimate) -> None:
    if estimate.correction_pct and (fault_pct := max(estimate.correction_pct, estimate.bound_pct)) > MAX_LOG_FAULT_PCT:
        raise InputError(
            f"The camera's path does not follow the winch log, unless its clock is {estimate.clock.offset_s:+.2f} "
            f"s off and runs at {1 + estimate.clock.rate:.3f} times the footage's. That affects the scale by "
            f"{fault_pct:.0f}%, limit {MAX_LOG_FAULT_PCT:g}%. Check --winch, --log-start and the frame rate."
        )


def assign_logged_depths(rig: Bundle, log: WinchLog) -> Bundle:
    """Return the bundle with each frame's `depth_mm` from `log`; NaN where that does not cover it."""
    depths_mm = log.depth_at(np.array([frame.time_s for frame in rig.frames])).tolist()
    frames = [replace(frame, depth_mm=depth_mm) for frame, depth_mm in zip(rig.frames, depths_mm, strict=True)]
    return replace(rig, frames=frames)
