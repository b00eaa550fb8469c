"""Locates the bore of a scanned cloud, across steps, offsets and gaps."""

import numpy as np
from jaxtyping import Float

from trainer.cameras import transformed
from trainer.errors import InputError
from trainer.shaft.axis import NO_BORE, Centreline, find_axis, follow_circle, sample, split_slabs, straightened

JUMP_RADII = 0.015  # A change of the circle by more than this between two slabs may be a step.
NEAR_REACHES = 0.06, 0.04  # In radii, for a circle fit that starts near its result.
MAX_SLAB_MM = 120.0
MIN_SLAB_POINT_COUNT = 150
HYPOTHESIS_COUNT = 150


def _reacquire_circle(slab: Float[np.ndarray, "point 3"], previous: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return a circle of any size that overlaps `previous` and holds most of the way round, found by RANSAC."""
    points = sample(slab[:, :2], 400) - previous[:2]
    triples = points[np.random.default_rng(0).integers(len(points), size=(HYPOTHESIS_COUNT, 3))]
    edges, squares = triples[:, 1:] - triples[:, :1], (triples**2).sum(-1)
    solvable = np.abs(np.linalg.det(edges)) > 1e-6
    centers = np.linalg.solve(2 * edges[solvable], (squares[:, 1:] - squares[:, :1])[solvable, :, None])[..., 0]
    radii = np.linalg.norm(triples[solvable, 0] - centers, axis=1)
    plausible = (np.linalg.norm(centers, axis=1) < np.maximum(radii, previous[2])) & (radii > 0.1 * previous[2])
    plausible &= radii < 10 * previous[2]
    if not plausible.any():
        return None
    centers, radii = centers[plausible], radii[plausible]
    misfits = np.abs(np.linalg.norm(points - centers[:, None], axis=-1) / radii[:, None] - 1)
    best = (misfits < 0.03).sum(1).argmax()
    start = np.array([*(centers[best] + previous[:2]), radii[best]])
    return follow_circle(slab, start, 16, 0.45, NEAR_REACHES)


def _sharpen_steps(points: Float[np.ndarray, "point 3"], depths: np.ndarray, circles: np.ndarray) -> Centreline:
    """Add two stations at each step between stations, at the depth that best parts the two circles' `points`."""
    stations = dict(zip(depths.tolist(), circles, strict=True))
    jumps = np.abs(np.diff(circles, axis=0)).max(1) / circles[1:, 2]
    for index in np.flatnonzero(jumps > JUMP_RADII):
        between = points[slice(*np.searchsorted(points[:, 2], depths[index : index + 2]))]
        tolerance_mm = min(0.25 * jumps[index], 0.03) * circles[index + 1, 2]
        on_upper, on_lower = (
            np.abs(np.linalg.norm(between[:, :2] - circle[:2], axis=1) - circle[2]) < tolerance_mm
            for circle in circles[index : index + 2]
        )
        if len(between) > 2 and np.mean(on_upper | on_lower) > 0.7 - 0.5 * (jumps[index] > 0.15):  # Not a taper.
            split = np.cumsum(on_upper.astype(int) - on_lower)[:-1].argmax()
            depth = between[split : split + 2, 2].mean()
            if depths[index] + 0.1 < depth < depths[index + 1] - 0.1:
                stations |= {depth - 0.05: circles[index], depth + 0.05: circles[index + 1]}
    return Centreline(np.array(sorted(stations)), np.array([stations[depth] for depth in sorted(stations)]))


def trace_cloud_centerline(
    points: Float[np.ndarray, "point 3"], radius: float, slab_point_count: int = 600
) -> Centreline:
    """Follow a bore near the z axis from its best-seen slab to both ends, and find it again after each step or gap."""
    points = sample(
        points, max(400_000, int(200 * np.ptp(np.quantile(sample(points, 2000)[:, 2], [0.1, 0.9])) / radius))
    )
    points = points[np.argsort(points[:, 2])]
    points_per_mm = 0.8 * len(points) / (points[len(points) * 9 // 10, 2] - points[len(points) // 10, 2] + 1e-9)
    thickness = min(0.25 * radius, max(MAX_SLAB_MM, MIN_SLAB_POINT_COUNT / points_per_mm))
    slabs, first = split_slabs(points, radius, thickness, slab_point_count)
    stations: dict[float, np.ndarray] = {}
    for stretch in (slabs[first:], slabs[first::-1]):
        circle = np.array([0, 0, radius])
        for slab in stretch:
            fit = (
                follow_circle(slab, circle, 24, 0.8, NEAR_REACHES)
                or _reacquire_circle(slab, circle)
                or follow_circle(slab, circle)
            )
            if fit is not None:
                circle = stations[fit[1]] = fit[0]
    if len(stations) < 2:
        raise InputError(NO_BORE)
    depths = np.array(sorted(stations))
    circles = np.array([stations[depth] for depth in depths])
    jumps = np.pad(np.abs(np.diff(circles, axis=0)).max(1) / radius, 1)
    # A slab that straddles a step has a blend of both circles: a jump on each side of it, and none beyond.
    is_blend = np.zeros(len(depths), bool)
    is_blend[1:-1] = np.minimum(jumps[1:-2], jumps[2:-1]) > 0.002 + 3 * np.maximum(jumps[:-3], jumps[3:])
    return _sharpen_steps(points, depths[~is_blend], circles[~is_blend])


def locate_bore(points: Float[np.ndarray, "point 3"]) -> tuple[Float[np.ndarray, "4 4"], float]:
    """Return `shaft_from_cloud` and a rough radius. The z axis follows the whole centerline, less its steps."""
    shaft_from_cloud, radius = find_axis(points)
    centerline = trace_cloud_centerline(transformed(shaft_from_cloud, sample(points, 100_000)), radius, 200)
    moves, lengths = np.diff(centerline.circles, axis=0), np.diff(centerline.depths)
    is_step = lengths < 1
    if is_step.all() or (np.ptp(centerline.depths) <= 6 * radius and not is_step.any()):
        return shaft_from_cloud, radius
    smooth = np.vstack([np.zeros(3), np.cumsum(np.where(is_step[:, None], 0, moves), axis=0)])
    smooth += (centerline.circles - smooth)[np.hypot(*centerline.circles[:, :2].T).argmin()]
    return straightened(Centreline(centerline.depths, smooth)) @ shaft_from_cloud, radius
