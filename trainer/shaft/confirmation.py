"""Checks a reconstructed wall against the photographs alone.

Views that look at the same texture through the right surface agree on its gradient along the shaft.
Noise and streaks do not count, so a blank wall, or a wall in the wrong place, is not confirmed.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from trainer.cameras import project_world, sighted_pixel
from trainer.data.images import despeckled, flat_field
from trainer.kernels import Kernel, inlined
from trainer.shaft.unexplained import MAX_RANGE, QUORUM, Sightings, nearest_views
from trainer.shaft.wall_map import SLICE_MM, WRAP, Grid

PAIR, WITNESSES = 2, 10
MIN_AGREEMENT = 0.12
TRIAL_OFFSETS = np.array([-0.05, -0.02, -0.01, 0.0, 0.01, 0.02, 0.05])  # In radii. The outer two must lose.
CLEAR_GAIN = 1.25
WINDOW_RADII = 0.1
FAINT_AGREEMENT, FAINT_BLUR_PX = 0.4, 1.2


@dataclass(frozen=True)
class Confirmation:
    """How far outward the photographs put the wall: `offsets` where they clearly differ, `bias` on the whole.

    `hidden` points bound the wall that something stands in front of.
    """

    watched: Bool[np.ndarray, "row column"]
    confirmed: Bool[np.ndarray, "row column"]
    offsets: Float[np.ndarray, "row column"]
    bias: float
    nearest_witness: Int[np.ndarray, "row column"]
    hidden: Float[np.ndarray, "point 3"]


def detail(grey: np.ndarray, usable: np.ndarray) -> Float[np.ndarray, "height width"]:
    """Texture at even contrast, so that no one edge outvotes its surroundings."""
    return cv2.GaussianBlur(flat_field((despeckled(grey) + 1) * usable, 5) / np.float32(40), (0, 0), 0.6)


@inlined
def _look(picture: Any, u: float, v: float) -> float:
    u, v = min(max(u - 0.5, 0.0), picture.shape[1] - 1.001), min(max(v - 0.5, 0.0), picture.shape[0] - 1.001)
    column, row = int(u), int(v)
    upper = picture[row, column] + (u - column) * (picture[row, column + 1] - picture[row, column])
    lower = picture[row + 1, column] + (u - column) * (picture[row + 1, column + 1] - picture[row + 1, column])
    return upper + (v - row) * (lower - upper)


@inlined
def _beyond(
    view: int, x: float, y: float, z: float, lenses: Any, poses: Any, stride: int, distance: Any, radius: float
) -> tuple[float, float]:
    """How far past a point a view's ray goes, and the point's distance; NaN if the view does not look at it."""
    pose = poses[view]
    if abs(z - pose[2, 3]) < MAX_RANGE * radius:
        u, v, seen = project_world(lenses[view], pose, x, y, z)
        if seen:
            row, column = sighted_pixel(u, v, stride, distance.shape)
            away = math.sqrt((x - pose[0, 3]) ** 2 + (y - pose[1, 3]) ** 2 + (z - pose[2, 3]) ** 2)
            if distance[view, row, column] > 0:
                return distance[view, row, column] - away, away
    return math.nan, math.nan


@Kernel
def _witness(
    row: int,
    column: int,
    points: Any,
    nearest: Any,
    lenses: Any,
    poses: Any,
    stride: int,
    distance: Any,
    radius: float,
    witnesses: Any,
    watching: Any,
) -> None:
    x, y, z, count = points[row, column, 0], points[row, column, 1], points[row, column, 2], 0
    for view in nearest[row]:
        past, away = _beyond(view, x, y, z, lenses, poses, stride, distance, radius)
        if away > 0:
            watching[row, column] += 1
            if past > -0.01 * radius - 0.012 * away * away / radius:  # Neighbouring pixels differ more on oblique wall.
                witnesses[row, column, count] = view
                count += 1
                if count == WITNESSES:
                    break


@Kernel
def _agree(
    row: int,
    column: int,
    points: Any,
    outward: Any,
    offsets: Any,
    witnesses: Any,
    lenses: Any,
    poses: Any,
    pictures: Any,
    reach: float,
    sums: Any,
) -> None:
    """Adds up, for each trial offset, the products of different views' gradients and the squares of each view's."""
    for trial in range(len(offsets)):
        for part in range(4):
            aside, down = (part // 2 - 0.5) * SLICE_MM / 2, (part % 2 - 0.5) * SLICE_MM / 2
            x = points[row, column, 0] + offsets[trial] * outward[column, 0] - aside * outward[column, 1]
            y = points[row, column, 1] + offsets[trial] * outward[column, 1] + aside * outward[column, 0]
            z, total, squares, count = points[row, column, 2] + down, 0.0, 0.0, 0
            for view in witnesses[row, column]:
                if view >= 0:
                    u0, v0, above = project_world(lenses[view], poses[view], x, y, z - reach)
                    u1, v1, below = project_world(lenses[view], poses[view], x, y, z + reach)
                    if above and below:
                        gradient = _look(pictures[view], u1, v1) - _look(pictures[view], u0, v0)
                        total, squares, count = total + gradient, squares + gradient * gradient, count + 1
            if count >= PAIR:
                sums[0, trial, row, column] += (total * total - squares) / (count - 1)
                sums[1, trial, row, column] += squares


@Kernel
def _sight_line(
    cell: int,
    _: int,
    points: Any,
    inward: Any,
    rows: Any,
    nearest: Any,
    lenses: Any,
    poses: Any,
    stride: int,
    distance: Any,
    radius: float,
    by: float,
) -> None:
    """Moves a hidden point into the bore until enough views see this far past it; NaN if they never do."""
    for _step in range(50):
        clear = 0
        for view in nearest[rows[cell]]:
            clear += (
                _beyond(
                    view, points[cell, 0], points[cell, 1], points[cell, 2], lenses, poses, stride, distance, radius
                )[0]
                > by
            )
        if clear >= PAIR:
            return
        points[cell, 0] += 0.01 * radius * inward[cell, 0]
        points[cell, 1] += 0.01 * radius * inward[cell, 1]
    points[cell, 0] = math.nan


def _outward(grid: Grid) -> Float[np.ndarray, "column 2"]:
    return np.column_stack([np.cos(grid.azimuths), np.sin(grid.azimuths)])


def _depth_maps(sightings: Sightings, radius: float) -> tuple[Any, ...]:
    return sightings.cameras.lenses, sightings.cameras.world_from_camera, sightings.stride, sightings.distance, radius


def seen_past(
    grid: Grid, radii: np.ndarray, cells: Bool[np.ndarray, "row column"], sightings: Sightings, by: float = 0.0
) -> Float[np.ndarray, "point 3"]:
    """Over each of these cells, the point nearest the wall that two views see past by this distance, if any is."""
    rows, columns = np.nonzero(cells)
    points, nearest = grid.points(radii)[cells], nearest_views(sightings.cameras, grid.depths)
    depth_maps = _depth_maps(sightings, grid.centreline.radius)
    _sight_line((len(rows), 1), points, -_outward(grid)[columns], rows.copy(), nearest, *depth_maps, by)
    return np.asarray(points[np.isfinite(points[:, 0])])


def confirm(
    grid: Grid,
    radii: Float[np.ndarray, "row column"],
    sightings: Sightings,
    pictures: Float[np.ndarray, "view height width"],
) -> Confirmation:
    """`pictures` holds the `detail` of each of the sightings' views."""
    cameras, radius, points = sightings.cameras, grid.centreline.radius, grid.points(radii)
    nearest, views = nearest_views(cameras, grid.depths), (cameras.lenses, cameras.world_from_camera)
    witnesses, watching = np.full((*grid.shape, WITNESSES), -1, np.int32), np.zeros(grid.shape, np.int32)
    _witness(grid.shape, points, nearest, *_depth_maps(sightings, radius), witnesses, watching)
    trials, window = radius * TRIAL_OFFSETS, max(5, 2 * round(WINDOW_RADII * radius / SLICE_MM / 2) + 1)

    def agreed(pictures: np.ndarray) -> Float[np.ndarray, "trial row column"]:
        sums = np.zeros((2, len(trials), *grid.shape), np.float32)
        _agree(grid.shape, points, _outward(grid), trials, witnesses, *views, pictures, 0.007 * radius, sums)
        products, squares = ndimage.uniform_filter(sums, window, mode=WRAP, axes=(2, 3))
        return np.asarray(products / (squares + 1e-7))

    agreement, visible = agreed(pictures), witnesses[..., PAIR - 1] >= 0
    if (
        visible.any() and np.median(agreement.max(0)[visible]) < FAINT_AGREEMENT
    ):  # Only coarser texture beats the noise.
        agreement = agreed(np.array([cv2.GaussianBlur(picture, (0, 0), FAINT_BLUR_PX) for picture in pictures]))
    inner, here = agreement[1:-1], agreement[len(trials) // 2]
    peak, watched = inner.max(0), watching >= PAIR
    # Where the views' angles differ little, the trials differ little too, and only a wide area tells them apart.
    wide = ndimage.uniform_filter(agreement, 3 * window, mode=WRAP, axes=(1, 2))
    refuted = (agreement[[0, -1]].max(0) > CLEAR_GAIN * peak + 0.1) | (wide[[0, -1]].max(0) > wide[1:-1].max(0))
    confirmed = visible & (peak > MIN_AGREEMENT) & ~refuted
    offsets = np.where(peak > CLEAR_GAIN * here + 0.03, trials[1:-1][inner.argmax(0)], 0)
    before, at, after = (agreement[len(trials) // 2 + side][confirmed].sum() for side in (-1, 0, 1))
    bias = trials[len(trials) // 2 + 1] * np.clip((after - before) / max(2 * (2 * at - before - after), 1e-6), -2, 2)
    return Confirmation(
        watching > QUORUM,
        confirmed,
        np.where(confirmed, offsets, 0),
        float(bias),
        witnesses[..., 0],
        seen_past(grid, radii, watched & ~confirmed & (2 * (witnesses >= 0).sum(-1) < watching), sightings),
    )
