"""Separates unexplained pixels that show parallax, as an obstruction's do, from those that stay on the wall.

A glint or a stain that the field cannot render is unexplained from every view, so the views agree on a streak in
front of it. An obstruction's tip instead covers other wall in each view, which the remaining views see explained.
"""

import math
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.cameras import project_world, sighted_pixel
from trainer.kernels import Kernel, inlined
from trainer.shaft.unexplained import CELLS_PER_RADIUS, VOTERS, Sightings, Voxels, nearest_views, vote_on_voxels

OCCLUSION_TOLERANCE = 0.05  # Of the range: a view whose ray ends this much before a point does not see it.
WALL_MISFIT = 2.0  # A wall point is unexplained in a view above this misfit, as in the search during training.
# An obstruction's tip has parallax in half of its views: the half in which it covers the furthest wall.
MIN_PARALLAX_FRACTION = 0.25
# In voxels, so half a radius. A longer mark along the shaft may be a pipe or a rope, which show no parallax.
MAX_MARK_LENGTH_VOXELS = CELLS_PER_RADIUS / 2
EDGE_RMS_FRACTION = math.sqrt(0.5)  # The local RMS at the edge of a residual, over that inside it.


@inlined
def _sample_view(
    view: int, x: float, y: float, z: float, lenses: Any, poses: Any, stride: int, distances: Any, misfits: Any
) -> tuple[float, float]:
    """Return the misfit at a point's pixel, and the rendered distance over the point's range; 0 if not in view."""
    pose = poses[view]
    u, v, seen = project_world(lenses[view], pose, x, y, z)
    if not seen:
        return 0.0, 0.0
    row, column = sighted_pixel(u, v, stride, misfits.shape)
    point_range = math.sqrt((x - pose[0, 3]) ** 2 + (y - pose[1, 3]) ** 2 + (z - pose[2, 3]) ** 2)
    return float(misfits[view, row, column]), distances[view, row, column] / point_range


@inlined
def _is_persistent(
    x: float,
    y: float,
    z: float,
    skipped_view: int,
    views: Any,
    lenses: Any,
    poses: Any,
    stride: int,
    distances: Any,
    misfits: Any,
    weights: Any,
) -> bool:
    """Return whether a wall point is unexplained in most `views`. Pixels with a misfit of 0 take no part."""
    balance = 0.0
    for view in views:
        misfit, ratio = _sample_view(view, x, y, z, lenses, poses, stride, distances, misfits)
        if view != skipped_view and ratio > 1 - OCCLUSION_TOLERANCE and misfit > 0:
            balance += weights[view] if misfit > WALL_MISFIT else -weights[view]
    return balance > 0


@Kernel
def _compute_parallax_fraction(
    index: int,
    _: int,
    points: Any,
    layers: Any,
    nearest: Any,
    lenses: Any,
    poses: Any,
    stride: int,
    distances: Any,
    misfits: Any,
    weights: Any,
    threshold: float,
    mark_length: float,
    fractions: Any,
) -> None:
    """Write the weighted fraction of a point's blocked views in which no short mark on the wall lies behind it."""
    x, y, z = points[index, 0], points[index, 1], points[index, 2]
    views = nearest[layers[index]]
    blocked = on_mark = 0.0
    for view in views:
        misfit, ratio = _sample_view(view, x, y, z, lenses, poses, stride, distances, misfits)
        if ratio > 1 and misfit > threshold:
            pose = poses[view]
            wall_x = pose[0, 3] + ratio * (x - pose[0, 3])
            wall_y = pose[1, 3] + ratio * (y - pose[1, 3])
            is_mark = misfit < math.inf  # A depth frame's evidence is infinite, and no mark explains it.
            for side in (0, -1, 1):
                wall_z = pose[2, 3] + ratio * (z - pose[2, 3]) + side * mark_length
                if is_mark:
                    is_persistent = _is_persistent(
                        wall_x, wall_y, wall_z, view, views, lenses, poses, stride, distances, misfits, weights
                    )
                    is_mark = is_persistent == (side == 0)
            blocked += weights[view]
            if is_mark:
                on_mark += weights[view]
    fractions[index] = 1 - on_mark / blocked if blocked > 0 else 1.0


def reject_surface_artifacts(
    sightings: Sightings,
    voxels: Voxels,
    indices: Int[np.ndarray, "voxel 3"],
    threshold: float,
    majority: float,
    margin: float,
) -> Int[np.ndarray, "voxel 3"]:
    """Return the `indices` of `suspect_voxels`, for the same arguments, that no artifact on the wall explains.

    Two artifacts are recognized: the halo that the local RMS spreads around a strong residual, and a short mark.
    """
    if not len(indices):
        return indices
    blocked_mask = (sightings.misfit > threshold) & (sightings.distance > 0)
    for view_mask, misfit in zip(blocked_mask, sightings.misfit, strict=True):
        view_mask &= misfit >= EDGE_RMS_FRACTION * cv2.dilate(misfit, None)
    indices = indices[vote_on_voxels(sightings, voxels, indices, blocked_mask, majority, margin)[0]]
    cameras = sightings.cameras
    fractions = np.ones(len(indices))
    _compute_parallax_fraction(
        (len(indices), 1),
        np.ascontiguousarray(voxels.centres(indices)),
        indices[:, 2].copy(),
        nearest_views(cameras, voxels.corner[2] + voxels.size * np.arange(voxels.shape[2])),
        cameras.lenses,
        cameras.world_from_camera,
        sightings.stride,
        sightings.distance,
        sightings.misfit,
        sightings.vote_weights,
        threshold,
        MAX_MARK_LENGTH_VOXELS * voxels.size,
        fractions,
    )
    return np.asarray(indices[fractions >= MIN_PARALLAX_FRACTION])


def find_free_points(
    sightings: Sightings, voxels: Voxels, points: Float[np.ndarray, "point 3"], margin: float
) -> Bool[np.ndarray, " point"]:
    """Return which `points` are shown to be free space: most views see explained pixels `margin` voxels past them."""
    indices = np.floor((points - voxels.corner) / voxels.size).astype(np.int64)
    is_inside = ((indices >= 0) & (indices < voxels.shape)).all(1)
    blocked_mask = sightings.misfit > WALL_MISFIT
    _, clear, blocked = vote_on_voxels(sightings, voxels, indices[is_inside], blocked_mask, 0.0, margin)
    is_free = np.zeros(len(points), bool)
    is_free[is_inside] = (clear >= VOTERS / 2) & (clear > blocked)
    return is_free
