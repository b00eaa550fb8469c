"""Rough depth maps, spanned between the keypoints that `capture.ties` triangulated."""

from contextlib import suppress

import numpy as np
from jaxtyping import Float
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree, QhullError

from trainer.cameras import Cameras

FILE, SIDE, NEIGHBOURS = "ties.npy", 128, 7
MIN_PANORAMA_COSINE = 0.5  # Further off the axis, camera z is too small to interpolate its inverse.


def wall_ties(points: Float[np.ndarray, "point 3"], cameras: Cameras) -> Float[np.ndarray, "tie 4"]:
    """Ties from a shaft's matched points: in a bore, a view sees all that is in its frame."""
    rows = []
    for view, centre in enumerate(cameras.centres):
        places = cameras.project(view, points) / cameras.lenses[view, :2]
        seen = np.flatnonzero(np.isfinite(places[:, 0]))
        seen = seen[:: len(seen) // 1000 + 1]
        rows.append(
            np.column_stack([np.full(len(seen), view), places[seen], np.linalg.norm(points[seen] - centre, axis=1)])
        )
    return np.concatenate(rows)


def prior_maps(ties: Float[np.ndarray, "tie 4"], cameras: Cameras) -> Float[np.ndarray, "view side side"]:
    """Inverse camera z, which is linear across a plane, over each whole picture; NaN where no ties surround it."""
    maps = np.full((len(cameras), SIDE, SIDE), np.nan, np.float32)
    grid = np.stack(np.meshgrid(*[(np.arange(SIDE) + 0.5) / SIDE] * 2), -1)
    for view, inverse_depths in enumerate(maps):
        own, size = ties[ties[:, 0] == view], cameras.lenses[view, :2]
        if len(own) > 2 * NEIGHBOURS:
            pixels = own[:, 1:3] * size
            cosines = cameras.lens(view).unproject(pixels)[:, 2]
            inverse = 1 / (own[:, 3] * cosines)
            usual = np.median(inverse[KDTree(pixels).query(pixels, NEIGHBOURS)[1]], 1)
            kept = np.abs(inverse - usual) < 0.1 * usual
            if cameras.lens(view).equirectangular:
                kept &= cosines > MIN_PANORAMA_COSINE
            with suppress(QhullError, ValueError):  # Too few ties, or all on one line, span nothing.
                inverse_depths[:] = LinearNDInterpolator(pixels[kept], inverse[kept])(grid * size)
    return maps
