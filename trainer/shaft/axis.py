"""Finds a bore in a cloud: its axis, and its centreline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from trainer.cameras import frame_along
from trainer.errors import InputError
from trainer.shaft.circles import REACHES, robust_circle

SAMPLE = 20_000
VOTER_COUNT, HYPOTHESIS_COUNT, MAX_SCORED_COUNT = 1000, 1200, 100
MIN_SHARE_ON_WALL = 0.15
NO_BORE = "No bore was found in the cloud: too few of its points lie on a tube."


@dataclass(frozen=True)
class Centreline:
    """A circle (centre x, centre y, radius) at each of a few depths."""

    depths: Float[np.ndarray, " station"]
    circles: Float[np.ndarray, "station 3"]

    def at(self, depths: np.ndarray) -> Float[np.ndarray, "*batch 3"]:
        return np.stack([np.interp(depths, self.depths, column) for column in self.circles.T], -1)

    def polar(self, points: Float[np.ndarray, "point 3"]) -> tuple[np.ndarray, np.ndarray]:
        """Azimuth in turns, from 0 to 1, and distance from the centreline."""
        x, y = (points[:, axis] - np.interp(points[:, 2], self.depths, self.circles[:, axis]) for axis in (0, 1))
        turns = np.arctan2(y, x) / (2 * np.pi)
        return turns + (turns < 0), np.sqrt(x * x + y * y)

    def inwards(
        self, points: Float[np.ndarray, "point 3"], distance: float | np.ndarray
    ) -> Float[np.ndarray, "point 3"]:
        """The points, moved towards the centreline but not past it."""
        outward = (points - self.at(points[:, 2])) * [1, 1, 0]
        return np.asarray(
            points - outward * np.minimum(distance / (np.linalg.norm(outward, axis=1) + 1e-9), 1)[:, None]
        )

    @cached_property
    def radius(self) -> float:
        return float(np.median(self.circles[:, 2]))


def sample(points: np.ndarray, count: int) -> np.ndarray:
    """A repeatable random choice."""
    return (
        points if len(points) <= count else points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    )


def _estimate_normals(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    patches = points[KDTree(points, balanced_tree=False).query(queries, min(24, len(points)))[1]]
    patches -= patches.mean(1, keepdims=True)
    normals: np.ndarray = np.linalg.eigh(np.swapaxes(patches, 1, 2) @ patches)[1][..., 0]
    return normals


def _vote(points: np.ndarray, normals: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, float]:
    """RANSAC: two points with normals give a cylinder, scored by the points on it and the arc they cover.

    Returns the best one's score, a point on its axis, its direction and its radius.
    """
    first, second = np.random.default_rng(0).integers(len(points), size=(2, HYPOTHESIS_COUNT))
    directions = np.cross(normals[first], normals[second])
    sines = np.linalg.norm(directions, axis=1)
    is_stable = sines > 0.3
    first, second, sines = first[is_stable], second[is_stable], sines[is_stable]
    directions = directions[is_stable] / sines[:, None]
    baselines = points[second] - points[first]
    reaches = np.stack([(np.cross(baselines, normals[other]) * directions).sum(1) / sines for other in (second, first)])
    radii, centers = np.abs(reaches).mean(0), points[first] + reaches[0, :, None] * normals[first]
    best = 0.0, np.zeros(3), np.zeros(3), 0.0
    for index in np.flatnonzero(np.ptp(np.abs(reaches), axis=0) < 0.3 * radii)[:MAX_SCORED_COUNT]:
        x_axis = normals[first[index]]
        plane = np.array([x_axis, (normals[second[index]] - x_axis * (x_axis @ normals[second[index]])) / sines[index]])
        (x, y), (normal_x, normal_y) = plane @ (points - centers[index]).T, plane @ normals.T
        distances = np.sqrt(x * x + y * y)
        on = (np.abs(distances - radii[index]) < 0.05 * radii[index]) & (
            np.abs(x * normal_x + y * normal_y) > 0.9 * distances
        )
        score = np.sqrt(np.bincount((np.arctan2(y[on], x[on]) * 12 / np.pi % 24).astype(int))).sum()
        if score > best[0]:
            best = score, centers[index], directions[index], float(radii[index])
    return best


def _frame_through(centre: np.ndarray, frame: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = frame, -frame @ centre
    return transform


def find_axis(points: Float[np.ndarray, "point 3"]) -> tuple[Float[np.ndarray, "4 4"], float]:
    """`shaft_from_cloud`, which puts the bore on the z axis, and a rough radius.

    Depth runs away from the cloud's origin. It counts from that origin if the bore points at it, as
    it does at a scanner; otherwise from the nearer end of the wall.
    """
    if len(points) < 200:
        raise InputError(f"The cloud has only {len(points)} points; at least 200 are needed.")
    points = np.random.default_rng(0).permutation(sample(points, SAMPLE))
    voters = points[:VOTER_COUNT]  # Normals are taken at two scales: the finer one fails between sparse scan rings.
    normals = _estimate_normals(voters, points)
    vote = _vote(voters, normals)
    if vote[0] < 0.8 * np.sqrt(24 * len(voters)):  # Well short of all the voters, evenly around one cylinder.
        coarse_normals = _estimate_normals(voters, points[:2500])
        if (coarse_vote := _vote(voters, coarse_normals))[0] > vote[0]:
            vote, normals = coarse_vote, coarse_normals
    score, centre, direction, radius = vote
    if not score:
        raise InputError(NO_BORE)
    frame = frame_along(direction)
    all_local = (points - centre) @ frame.T

    def offsets(axis: np.ndarray, local: np.ndarray = all_local[:5000]) -> np.ndarray:
        x, y = (local[:, i] - axis[i] - axis[i + 2] * local[:, 2] for i in (0, 1))
        along = (x * axis[2] + y * axis[3]) ** 2 / (1 + axis[2] ** 2 + axis[3] ** 2)
        return np.asarray(np.sqrt(x * x + y * y - along) - axis[4])

    def fit(tilt: np.ndarray | None) -> np.ndarray:
        """Return the cylinder (x, y, dx/dz, dy/dz, radius), with a free or a given `tilt`."""
        axis = np.array([0, 0, 0, 0, radius])
        free = [0, 1, 2, 3, 4] if tilt is None else [0, 1, 4]
        axis[2:4] = 0 if tilt is None else tilt

        def get_residuals(values: np.ndarray) -> np.ndarray:
            axis[free] = values
            return offsets(axis)

        units = np.array([1, 1, 0.2 / radius, 0.2 / radius, 1])[free]
        for scale in (0.06, 0.03) if tilt is None else (0.03, 0.008):
            options = {"loss": "arctan", "f_scale": scale * radius, "x_scale": units, "ftol": 1e-5}
            axis[free] = least_squares(get_residuals, axis[free], **options).x
        return axis

    # One cylinder through a short bore with a step leans. The wall's normals give the direction whatever its steps.
    axis, local_normals, along = fit(None), normals @ frame.T, np.array([0.0, 0, 1])
    for max_cosine in (0.4, 0.15, 0.08):
        if len(wall_normals := local_normals[np.abs(local_normals @ along) < max_cosine]) > 20:
            along = np.linalg.eigh(wall_normals.T @ wall_normals)[1][:, 0]
    if abs(along[2]) > 0.8 and np.abs(along[:2] / along[2] - axis[2:4]).max() > 0.004:
        candidates = axis, fit(along[:2] / along[2])
        axis = max(candidates, key=lambda axis: np.count_nonzero(np.abs(offsets(axis)) < 0.005 * radius))
    on_wall, radius = np.abs(offsets(axis, all_local)) < 0.1 * axis[4], float(axis[4])
    if on_wall.mean() < MIN_SHARE_ON_WALL:
        raise InputError(NO_BORE)
    centre, direction = centre + axis[:2] @ frame[:2], np.array([axis[2], axis[3], 1]) @ frame
    frame = frame_along(direction * (1 if np.median(points[on_wall] @ direction) >= 0 else -1))
    in_line = np.linalg.norm(frame[:2] @ centre) < radius
    datum = 0.0 if in_line else np.quantile(points[on_wall] @ frame[2], 0.0002)
    return _frame_through(centre + (datum - centre @ frame[2]) * frame[2], frame), radius


def straightened(centreline: Centreline) -> Float[np.ndarray, "4 4"]:
    """The small turn and shift that lay the z axis along a centreline's best line."""
    slope, offset = np.polyfit(centreline.depths, centreline.circles[:, :2], 1)
    return _frame_through(np.append(offset, 0), frame_along(np.append(slope, 1)))


def split_slabs(
    points: Float[np.ndarray, "point 3"], radius: float, thickness: float, max_count: int
) -> tuple[list[np.ndarray], int]:
    """Cut depth-sorted `points` into slabs of at most `max_count`. Also return the index of the best-seen slab."""
    slabs = np.split(points, np.flatnonzero(np.diff(np.floor(points[:, 2] / thickness))) + 1)
    slabs = [sample(slab, max_count) for slab in slabs if len(slab) >= 20]
    support = [np.count_nonzero(np.abs(np.hypot(*slab[:, :2].T) - radius) < 0.1 * radius) for slab in slabs]
    return slabs, int(np.argmax(support)) if slabs else 0


def follow_circle(
    slab: Float[np.ndarray, "point 3"],
    start: np.ndarray,
    min_sector_count: int = 8,
    min_inlier_fraction: float = 0.25,
    reaches: tuple[float, ...] = REACHES,
) -> tuple[np.ndarray, float] | None:
    """Return the circle near `start` and its depth, if its inliers cover `min_sector_count` of 24 sectors."""
    circle, on = robust_circle(slab[:, :2], start, reaches)
    x, y = (slab[on, :2] - circle[:2]).T
    sector_count = np.count_nonzero(np.bincount((np.arctan2(y, x) * 12 / np.pi % 24).astype(int)) > on.sum() / 200)
    is_supported = sector_count >= min_sector_count and on.sum() >= max(15, min_inlier_fraction * len(slab))
    return (
        (circle, float(slab[on, 2].mean())) if is_supported and np.abs(circle - start).max() < 0.3 * start[2] else None
    )


def trace_centreline(points: Float[np.ndarray, "point 3"], radius: float) -> Centreline:
    """Follows a bore near the z axis from its best-seen slab to both ends, fitting a circle in each slab."""
    points = sample(points, 400_000)
    slabs, first = split_slabs(points[np.argsort(points[:, 2])], radius, 0.25 * radius, 3000)
    found: dict[float, np.ndarray] = {}
    for stretch in (slabs[first:], slabs[first::-1]):
        circle = np.array([0, 0, radius])
        for slab in stretch:
            if (fit := follow_circle(slab, circle)) is not None:
                circle = found[fit[1]] = fit[0]
    if len(found) < 2:
        raise InputError(NO_BORE)
    return Centreline(np.array(sorted(found)), np.array([found[depth] for depth in sorted(found)]))


def trace_bore(points: Float[np.ndarray, "point 3"]) -> Centreline:
    """The centreline of a scene's points or a run's cloud, which lie around the z axis already."""
    return trace_centreline(points, float(np.median(np.hypot(*sample(points, SAMPLE)[:, :2].T))))
