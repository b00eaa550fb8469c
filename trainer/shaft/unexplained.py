"""Finds the space in a bore that the pictures say is not empty.

A pixel is unexplained where a field's rendering differs from the photograph by more than is usual at
that place in the picture. Space is suspect where most of the nearest views see only such pixels through it.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import betainc

from trainer.cameras import Cameras, project_world, sighted_pixel
from trainer.data.images import background
from trainer.kernels import Kernel
from trainer.shaft.axis import Centreline

VOTERS, QUORUM = 10, 3
VOTER_BASELINE_RADII = 0.1  # The camera travel for which one view gets a whole vote.
CELLS_PER_RADIUS, ROOT_VOXELS = 100, 8
MARK_SHARE, MOST_DUST = 0.8, 0.08
MAX_RANGE = 3.5  # In radii along the shaft. Wall that is further is too oblique to judge.


@dataclass(frozen=True)
class Voxels:
    corner: Float[np.ndarray, " 3"]
    size: float
    shape: tuple[int, int, int]

    @classmethod
    def filling(cls, centreline: Centreline, top: float, bottom: float) -> "Voxels":
        size, reach = centreline.radius / CELLS_PER_RADIUS, 1.1 * centreline.circles[:, 2].max()
        low = np.append(centreline.circles[:, :2].min(0) - reach, top)
        high = np.append(centreline.circles[:, :2].max(0) + reach, bottom)
        x, y, z = np.ceil((high - low) / size).astype(int).tolist()
        return cls(low.astype(np.float64), size, (x, y, z))

    def centres(self, indices: Int[np.ndarray, "voxel 3"]) -> Float[np.ndarray, "voxel 3"]:
        return np.asarray(self.corner + (indices + 0.5) * self.size)


@dataclass(frozen=True)
class Sightings:
    """Every `stride`-th pixel of each view: the rendered distance (0 where untrusted) and the misfit there.

    `vote_weights` are those of `compute_vote_weights`.
    """

    cameras: Cameras
    stride: int
    distance: Float[np.ndarray, "view row column"]
    misfit: Float[np.ndarray, "view row column"]
    vote_weights: Float[np.ndarray, " view"]


def compute_vote_weights(
    cameras: Cameras, sensors: Int[np.ndarray, " view"], radius: float
) -> Float[np.ndarray, " view"]:
    """Return each view's weight: its sensor's local travel per view over `VOTER_BASELINE_RADII` radii, at most 1.

    Views from nearly one position agree along the whole line of sight to a glint or a stain. With these weights the
    `VOTERS` span the same parallax however dense the keyframes are.
    """
    weights = np.ones(len(sensors))
    for sensor in np.unique(sensors):
        views = np.flatnonzero(sensors == sensor)
        views = views[np.argsort(cameras.centres[views, 2])]
        first, last = (np.clip(np.arange(len(views)) + side * VOTERS // 2, 0, len(views) - 1) for side in (-1, 1))
        travel = np.linalg.norm(cameras.centres[views[last]] - cameras.centres[views[first]], axis=1)
        weights[views] = travel / np.maximum(last - first, 1) / (VOTER_BASELINE_RADII * radius)
    return weights.clip(0.01, 1)


def _local_rms(values: np.ndarray, sigma: float) -> np.ndarray:
    return np.asarray(np.sqrt(cv2.GaussianBlur(values * values, (0, 0), sigma)))


def misfit(
    photographed: Float[np.ndarray, "view row column"],
    rendered: Float[np.ndarray, "view row column"],
    sensors: Int[np.ndarray, " view"],
) -> Float[np.ndarray, "view row column"]:
    """The local RMS difference of two log brightnesses, as a multiple of what is usual.

    More is usual in some pixels of a camera, in some views, and beside any sharp mark that the rendering has too.
    """
    rms = photographed - rendered
    for ratio in rms:
        ratio[:] = _local_rms(ratio - background(ratio), 1.0)  # The lamp model misses some broad shading.
    for sensor in np.unique(sensors):
        views = np.flatnonzero(sensors == sensor)
        usual = cv2.blur(np.median(rms[views], 0), (5, 5)) + 1e-5
        for view in views:
            marks = _local_rms(rendered[view] - cv2.GaussianBlur(rendered[view], (0, 0), 2), 1.0)
            expected = usual * max(float(np.median((rms[view] / usual)[::3, ::3])), 0.8)
            rms[view] /= expected + MARK_SHARE * np.maximum(marks - 1.5 * np.median(marks[::3, ::3]), 0)
    return np.asarray(rms)


@Kernel
def _cast(
    _: int, ray: int, origins: Any, directions: Any, distances: Any, corner: Any, size: float, crossings: Any
) -> None:
    for step in range(int(distances[ray] / size)):
        x = int((origins[ray, 0] + step * size * directions[ray, 0] - corner[0]) / size)
        y = int((origins[ray, 1] + step * size * directions[ray, 1] - corner[1]) / size)
        z = int((origins[ray, 2] + step * size * directions[ray, 2] - corner[2]) / size)
        if 0 <= x < crossings.shape[0] and 0 <= y < crossings.shape[1] and 0 <= z < crossings.shape[2]:
            crossings[x, y, z] = min(crossings[x, y, z] + 1, 255)


@Kernel
def _vote(
    voxel: int,
    _: int,
    centres: Any,
    layers: Any,
    nearest: Any,
    lenses: Any,
    poses: Any,
    stride: int,
    distance: Any,
    odd: Any,
    weights: Any,
    margin: float,
    max_clear: float,
    votes: Any,
) -> None:
    """Write the voxel's weight of clear votes, its weight of blocked votes, and its count of blocked views.

    Voting stops once the clear weight exceeds `max_clear`, since no majority is then possible.
    """
    x, y, z = centres[voxel, 0], centres[voxel, 1], centres[voxel, 2]
    clear = blocked = 0.0
    blocked_count = 0
    for view in nearest[layers[voxel]]:
        pose = poses[view]
        u, v, seen = project_world(lenses[view], pose, x, y, z)
        if seen:
            row, column = sighted_pixel(u, v, stride, odd.shape)
            if (
                math.sqrt((x - pose[0, 3]) ** 2 + (y - pose[1, 3]) ** 2 + (z - pose[2, 3]) ** 2) + margin
                < distance[view, row, column]
            ):
                if odd[view, row, column]:
                    blocked += weights[view]
                    blocked_count += 1
                else:
                    clear += weights[view]
                if clear + blocked >= VOTERS or clear > max_clear:
                    break
    votes[voxel, 0] = clear
    votes[voxel, 1] = blocked
    votes[voxel, 2] = blocked_count


def nearest_views(cameras: Cameras, depths: np.ndarray) -> Int[np.ndarray, "depth rank"]:
    """For each depth, the views from the nearest outwards, as many as can matter."""
    return np.ascontiguousarray(np.argsort(np.abs(depths[:, None] - cameras.centres[:, 2]), 1)[:, :240])


def vote_on_voxels(
    sightings: Sightings,
    voxels: Voxels,
    indices: Int[np.ndarray, "voxel 3"],
    blocked_mask: Bool[np.ndarray, "view row column"],
    majority: float,
    margin: float,
) -> tuple[Bool[np.ndarray, " voxel"], Float[np.ndarray, " voxel"], Float[np.ndarray, " voxel"]]:
    """Return which `indices` a `majority` of the nearest views see in `blocked_mask`, and the clear and blocked weight.

    A view judges only voxels that lie more than `margin` voxels before what it renders.
    """
    cameras = sightings.cameras
    votes = np.empty((len(indices), 3), np.float32)
    _vote(
        (len(indices), 1),
        np.ascontiguousarray(voxels.centres(indices)),
        indices[:, 2].copy(),
        nearest_views(cameras, voxels.corner[2] + voxels.size * np.arange(voxels.shape[2])),
        cameras.lenses,
        cameras.world_from_camera,
        sightings.stride,
        sightings.distance,
        blocked_mask,
        sightings.vote_weights,
        margin * voxels.size,
        (1 - majority) * (VOTERS + 1),
        votes,
    )
    clear, blocked, blocked_count = votes.T
    has_quorum = (blocked_count >= QUORUM) | ((blocked_count >= 2) & (clear == 0))
    return has_quorum & (blocked >= majority * (clear + blocked)), clear, blocked


def suspect_voxels(
    sightings: Sightings, voxels: Voxels, threshold: float, majority: float, margin: float
) -> tuple[Int[np.ndarray, "voxel 3"], Float[np.ndarray, " voxel"], Float[np.ndarray, " voxel"]]:
    """Voxels that a `majority` of views find blocked, with a misfit over `threshold`; and those views' weight.

    Also the chance that scattered odd pixels, as dust makes, would give that vote.
    """
    cameras = sightings.cameras
    odd: Bool[np.ndarray, "view row column"] = (sightings.misfit > threshold) & (sightings.distance > 0)
    views, rows, columns = np.nonzero(odd)
    views = np.ascontiguousarray(views)
    directions = cameras.directions(views, np.column_stack([columns, rows]) * sightings.stride + 0.5)[1]
    crossings = np.zeros(voxels.shape, np.uint8)
    _cast(
        (1, len(views)),
        cameras.centres[views],
        directions,
        sightings.distance[odd],
        voxels.corner,
        voxels.size,
        crossings,
    )
    crossed = np.argwhere(crossings >= 2)
    suspect, clear, blocked = vote_on_voxels(sightings, voxels, crossed, odd, majority, margin)
    dusty = min(np.median(odd.sum((1, 2)) / np.count_nonzero(sightings.distance, axis=(1, 2)).clip(1)), MOST_DUST)
    # The binomial tail, for counts that need not be whole.
    chance = betainc(blocked[suspect].astype(float), clear[suspect] + 1.0, dusty)
    return crossed[suspect], blocked[suspect], chance


def clumps(indices: Int[np.ndarray, "voxel 3"], block: int = 2, reach: float = 5.0) -> Int[np.ndarray, " voxel"]:
    """A label for each group of voxels that lie within `reach` of each other, judged in blocks of this side."""
    if not len(indices):
        return np.empty(0, int)
    blocks, own = np.unique(indices // block, axis=0, return_inverse=True)
    links = KDTree(blocks).query_pairs(reach / block, output_type="ndarray").T
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (len(blocks),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][own])


def attached(indices: Int[np.ndarray, "voxel 3"], sure: Bool[np.ndarray, " voxel"]) -> Bool[np.ndarray, " voxel"]:
    """The voxels in clumps that hold a `sure` one."""
    return np.isin(labels := clumps(indices), labels[sure])
