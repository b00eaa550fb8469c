"""The slow wander of scale that forward motion leaves in poses: taken out against a winch log."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import make_lsq_spline

from trainer.cameras import Cameras


def _drift(
    depths: np.ndarray, logged_mm: np.ndarray, radius: float
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """The log's depth and the local scale for a depth in the model, whose scale wanders over a long run.

    The curve has as many pieces as the log supports (by the Bayesian information criterion), perhaps none.
    """
    logged_mm, first = np.unique(logged_mm, return_index=True)
    depths, count = np.sort(depths[first]), len(first)
    curves = [make_lsq_spline(depths, logged_mm, np.repeat(depths[[0, -1]], 2), 1)]
    for pieces in range(1, min(int(np.ptp(depths) / (3 * radius)), count // 12) + 1):
        knots = np.quantile(depths, np.pad(np.linspace(0, 1, pieces + 1), 2, "edge"))
        curves.append(make_lsq_spline(depths, logged_mm, knots, 2))
    curve = min(
        curves,
        key=lambda curve: (
            count * np.log(np.mean((curve(depths) - logged_mm) ** 2) + 0.01) + 2 * len(curve.c) * np.log(count)
        ),
    )

    def corrected(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        within = depth.clip(depths[0], depths[-1])
        scale = curve(within, 1)
        return curve(within) + scale * (depth - within), scale

    return corrected


def without_drift(
    cameras: Cameras, points: np.ndarray, path: np.ndarray, logged_mm: np.ndarray, radius: float
) -> tuple[Cameras, np.ndarray, np.ndarray]:
    """Also the factor on the scale at each entry of `path`. A point takes the scale of where it was seen from."""
    corrected, ahead = _drift(path, logged_mm, radius), np.median(points[:, 2]) - np.median(path)

    def moved(points: np.ndarray, ahead: float) -> np.ndarray:
        depth, scale = corrected(points[:, 2] - ahead)
        return np.column_stack([points[:, :2] * scale[:, None], depth + ahead * scale])

    poses = cameras.world_from_camera.copy()
    poses[:, :3, 3] = moved(cameras.centres, 0.0)
    return Cameras(cameras.lenses, poses), moved(points, ahead), corrected(path)[1]
