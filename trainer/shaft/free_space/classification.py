"""Labels every point that is not on the wall as occupied, possibly occupied, or noise.

A point is noise only if the cloud's dust explains it, which means that no test finds it in a surface, a cluster, a
line, a sheet or an excess near the wall. Each test is a contrario: it fires if pure dust of the measured density would
give the pattern less than `false_alarm_count` times in the whole cloud.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from scipy.special import ndtri

from trainer.shaft.free_space.dust import SHELL_EDGES_MM, DustModel
from trainer.shaft.free_space.lines import TUBE_RADII_MM, Line, find_lines, get_tail_probability, get_tube_area
from trainer.shaft.free_space.wall_fit import WallFit
from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import SLICE_MM

NEIGHBOR_COUNT = 12
SPARSE_NEIGHBOR_COUNT = 32
CHUNK_SIZE = 100_000


@dataclass(frozen=True)
class Classification:
    """Masks over the classified points. `extensions` are where a sparsely sampled object may go on unsampled."""

    occupied: Bool[np.ndarray, " point"]
    possibly_occupied: Bool[np.ndarray, " point"]
    extensions: Float[np.ndarray, "extension 3"]
    dust: DustModel
    sparse_count: int


@dataclass(frozen=True)
class _Neighborhoods:
    """Each point's nearest neighbors, and their principal axes with standard deviations in increasing order."""

    indices: np.ndarray
    distances: np.ndarray
    deviations: np.ndarray
    main_axes: np.ndarray
    mahalanobis: np.ndarray
    heights: np.ndarray  # Above the plane of the neighbors.

    @classmethod
    def compute(cls, points: np.ndarray, count: int, noise_mm: float) -> "_Neighborhoods":
        count = min(count, len(points) - 1)
        distances, indices = KDTree(points, balanced_tree=False).query(points, np.arange(2, count + 2), workers=-1)
        deviations, main_axes, mahalanobis = np.empty_like(points), np.empty_like(points), np.empty(len(points))
        heights = np.empty(len(points))
        for start in range(0, len(points), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            offsets = points[indices[chunk, :NEIGHBOR_COUNT]] - points[chunk, None]
            means = offsets.mean(1, keepdims=True)
            offsets -= means
            variances, axes = np.linalg.eigh(np.swapaxes(offsets, 1, 2) @ offsets / offsets.shape[1])
            deviations[chunk], main_axes[chunk] = np.sqrt(variances.clip(0)), axes[..., 2]
            mahalanobis[chunk] = np.sqrt(((means @ axes)[:, 0] ** 2 / (variances + noise_mm**2 + 0.25)).sum(1))
            heights[chunk] = np.abs((means @ axes)[:, 0, 0])
        return cls(indices, distances, deviations, main_axes, mahalanobis, heights)

    def find_clusters(self, densities: np.ndarray, ring_pitch_mm: float) -> np.ndarray:
        """Return which points have, for some k, a k-th neighbor too near for dust of `densities`."""
        ranks = np.array([rank for rank in (1, 2, 3, 4, 6, 8, 12) if rank <= self.indices.shape[1]])
        neighbor_densities = np.maximum.accumulate(densities[self.indices[:, : ranks[-1]]], axis=1)[:, ranks - 1]
        radii = np.maximum(self.distances[:, ranks - 1], 1.0)
        volumes = np.pi * radii**2 * np.maximum(4 / 3 * radii, ring_pitch_mm)
        probabilities = get_tail_probability(ranks, np.maximum(neighbor_densities, densities[:, None]) * volumes)
        return np.asarray(probabilities.min(1) * len(ranks) * len(densities) < THRESHOLDS.false_alarm_count)

    def find_sheets(self, ring_pitch_mm: float, bore_radius_mm: float) -> np.ndarray:
        """Return which points have neighbors too flat for dust, as on a sparsely sampled plug or a sagging wire."""
        if self.indices.shape[1] < NEIGHBOR_COUNT:
            return np.zeros(len(self.indices), bool)
        # Three neighbors fix a plane. Each other one falls in a slab of thickness sqrt(12) sigma with this chance.
        radii = np.minimum(self.distances[:, NEIGHBOR_COUNT - 1], bore_radius_mm)  # The wall confines dust too.
        slab_fraction = 0.75 * (np.sqrt(12) * self.deviations[:, 0] + ring_pitch_mm) / radii
        probabilities = 220 * slab_fraction ** (NEIGHBOR_COUNT - 3)
        is_flat = probabilities * len(self.indices) < THRESHOLDS.false_alarm_count
        return np.asarray(is_flat & (self.mahalanobis < THRESHOLDS.off_surface_sigmas))


def _find_radial_rods(
    wall: WallFit,
    points: np.ndarray,
    protrusions: np.ndarray,
    densities: np.ndarray,
    neighbors: np.ndarray,
    ring_pitch_mm: float,
) -> np.ndarray:
    """Return which points have too many neighbors on their own sight line to the wall, as a thin bolt's tip does."""
    outward = points - wall.grid.centreline.inwards(points, 1.0)
    is_rod = np.zeros(len(points), bool)
    for start in range(0, len(points), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        offsets = points[neighbors[chunk]] - points[chunk, None]
        along = (offsets @ outward[chunk, :, None])[..., 0]
        squared_across = (offsets**2).sum(-1) - along**2
        for radius in (tube_mm + 3 + 2 * wall.noise_mm for tube_mm in TUBE_RADII_MM):
            in_tube = (along > 0) & (squared_across < radius**2)
            tube_densities = np.maximum((densities[neighbors[chunk]] * in_tube).max(1), densities[chunk])
            expected_counts = tube_densities * get_tube_area(radius, ring_pitch_mm) * protrusions[chunk].clip(1)
            probabilities = get_tail_probability(in_tube.sum(1), expected_counts)
            is_tip = probabilities * len(TUBE_RADII_MM) * len(points) < THRESHOLDS.false_alarm_count
            is_rod[chunk] |= is_tip
            is_rod[neighbors[chunk][in_tube & is_tip[:, None]]] = True
    return is_rod


def _find_wall_excess(wall: WallFit, protrusions: np.ndarray, reach_mm: float, dust: DustModel) -> np.ndarray:
    """Return which isolated points lie within `reach_mm` of the wall in numbers that noise does not explain."""
    gaussian_limit_mm = -ndtri(THRESHOLDS.false_alarm_count / np.count_nonzero(wall.on_wall)) * wall.noise_mm
    candidates = (protrusions > gaussian_limit_mm) & (protrusions < reach_mm)
    if not dust.is_present and not dust.get_shell_density(protrusions[candidates]).any():
        return np.asarray(candidates)
    grid, is_excess = wall.grid, np.zeros(len(protrusions), bool)
    wall_area = 2 * np.pi * grid.centreline.at(grid.depths)[:, 2].sum() * SLICE_MM
    edges = np.unique(SHELL_EDGES_MM.clip(gaussian_limit_mm, max(reach_mm, gaussian_limit_mm)))
    densities = np.maximum(dust.get_shell_density(edges[:-1]), dust.band_densities.mean())
    expected_counts = THRESHOLDS.dust_density_factor * densities * wall_area * np.diff(edges)
    expected_counts += np.sqrt(expected_counts)  # The density is itself estimated from about as many points.
    counts = np.histogram(protrusions, edges)[0] if len(edges) > 1 else np.zeros(0)
    for first in range(len(counts)):  # From this shell inward, and only while the excess goes on.
        probabilities = get_tail_probability(np.cumsum(counts[first:]), np.cumsum(expected_counts[first:]))
        if probabilities.min() * len(counts) < THRESHOLDS.false_alarm_count:
            is_excess |= candidates & (protrusions < edges[first + probabilities.argmin() + 1])
    return is_excess


def _split_line(points: np.ndarray, line: Line, pitch_mm: float) -> list[np.ndarray]:
    """Return the indices of the parts of `line` between gaps too long for one rod: ten median gaps, a 0.1% chance."""
    gaps = np.linalg.norm(np.diff(points[line.indices], axis=0), axis=1)
    return np.split(line.indices, np.flatnonzero(gaps > max(10 * np.median(gaps), 2 * pitch_mm)) + 1)


def _extend_line(points: np.ndarray, line: Line) -> np.ndarray:
    """Return samples of `line` between its `points`, and as far beyond as it could go on without returning one."""
    direction = (line.end - line.start) / np.linalg.norm(line.end - line.start)
    first, last = (points[[0, -1]] - line.start) @ direction
    overshoot_mm = -np.log(THRESHOLDS.miss_probability) * (last - first) / (len(points) - 1)
    return np.asarray(line.start + np.outer(np.arange(first - overshoot_mm, last + overshoot_mm, SLICE_MM), direction))


def _extend_rods(points: np.ndarray, neighborhoods: _Neighborhoods, is_selected: np.ndarray) -> np.ndarray:
    """Return points beyond the selected ones whose neighbors form a thin rod, three of the rod's spacings along it."""
    deviations = neighborhoods.deviations
    is_rod = is_selected & (deviations[:, 2] > 3 * deviations[:, 1])
    steps = neighborhoods.main_axes[is_rod] * neighborhoods.distances[is_rod, :4].max(1, keepdims=True) * 0.75
    return np.concatenate([points[is_rod] + steps, points[is_rod] - steps])


def _widen_between_rings(points: np.ndarray, ring_pitch_mm: float) -> np.ndarray:
    """Return points one ring pitch to each side of the obstruction `points` that the next rings do not continue.

    A ring may only graze a level bar, whose widest part then lies between two rings.
    """
    tree = KDTree(points)
    shift = np.array([0, 0, 3 * ring_pitch_mm])  # A pipe or a cable along the shaft goes on for three rings.
    is_level = np.minimum(tree.query(points + shift)[0], tree.query(points - shift)[0]) > ring_pitch_mm
    angles = np.arange(8) * np.pi / 4
    offsets = ring_pitch_mm * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(8)])
    return np.asarray(points[is_level, None] + offsets).reshape(-1, 3)


def classify_points(
    wall: WallFit,
    points: Float[np.ndarray, "point 3"],
    protrusions: np.ndarray,
    spacings: np.ndarray,
    ring_pitch_mm: float,
) -> Classification:
    """Classify distinct off-wall `points`, given their `protrusions` into the bore and the wall's `spacings` there.

    `ring_pitch_mm` is the distance between scan rings, or 0 if the scan has none.
    """
    grid, extensions = wall.grid, [np.empty((0, 3))]
    occupied, possibly_occupied = np.zeros((2, len(points)), bool)
    pitch_mm = 2 * float(np.median(spacings)) if len(points) else 0.0
    reach_mm = THRESHOLDS.single_point_bolt_spacings * float(spacings.max(initial=0)) + 5 * wall.noise_mm
    overhangs = grid.measure_overhangs(wall.filled_radii, points, pitch_mm)
    is_overhanging = overhangs > THRESHOLDS.wall_noise_sigmas * wall.noise_mm
    if len(points) > NEIGHBOR_COUNT:
        neighborhoods = _Neighborhoods.compute(points, NEIGHBOR_COUNT, wall.noise_mm)
        surface_mm = THRESHOLDS.surface_neighbor_spacings * spacings + 2 * wall.noise_mm
        is_dense = neighborhoods.distances[:, 3] < surface_mm
        dust = DustModel.estimate(grid, points[~is_dense], protrusions[~is_dense])
        for _ in range(2):  # The second estimate includes dust that was dense by chance.
            is_surface = is_dense & neighborhoods.find_clusters(dust.get_density(points, protrusions), ring_pitch_mm)
            dust = DustModel.estimate(grid, points[~is_surface], protrusions[~is_surface])
        # A point just outside a surface is clustered too, so it must also lie on that surface.
        occupied = is_surface & (neighborhoods.mahalanobis < THRESHOLDS.on_surface_sigmas)
        is_adjacent = (occupied[neighborhoods.indices] & (neighborhoods.distances < 1.5 * surface_mm[:, None])).any(1)
        is_adjacent |= is_surface
        possibly_occupied = is_adjacent & ~occupied
        if dust.is_present:
            possibly_occupied &= neighborhoods.mahalanobis < THRESHOLDS.off_surface_sigmas
            # Dust beside a curved surface can pass the relative test. It may deny a pass, but must not cause a fail.
            is_raised = occupied & (protrusions > 0) & (neighborhoods.heights > 3 * wall.noise_mm + 0.3 * spacings)
            occupied, possibly_occupied = occupied & ~is_raised, possibly_occupied | is_raised
        extensions.append(_extend_rods(points, neighborhoods, (occupied | possibly_occupied) & is_overhanging))
    possibly_occupied |= (protrusions > 0) & (overhangs < 0) & ~occupied  # On a ledge, outside the narrower wall.

    is_sparse = ~occupied & ~possibly_occupied
    dust = DustModel.estimate(grid, points[is_sparse], protrusions[is_sparse])
    sparse = np.flatnonzero(is_sparse & (protrusions > 0))
    sparse_points, sparse_protrusions = points[sparse], protrusions[sparse]
    is_unexplained = np.zeros(len(sparse), bool)
    if len(sparse) > 1:
        neighborhoods = _Neighborhoods.compute(sparse_points, SPARSE_NEIGHBOR_COUNT, wall.noise_mm)
        densities = dust.get_density(sparse_points, sparse_protrusions)
        is_unexplained |= neighborhoods.find_clusters(densities, ring_pitch_mm) & (
            neighborhoods.mahalanobis < THRESHOLDS.off_surface_sigmas
        )
        is_outlier_shell = dust.get_shell_density(sparse_protrusions) > 0  # Range outliers form a sheet themselves.
        is_unexplained |= (
            neighborhoods.find_sheets(ring_pitch_mm, grid.centreline.circles[:, 2].min()) & ~is_outlier_shell
        )
        is_rod = _find_radial_rods(
            wall, sparse_points, sparse_protrusions, densities, neighborhoods.indices, ring_pitch_mm
        )
        lengths_mm = np.minimum(spacings, overhangs.clip(0))[sparse[is_rod]]
        extensions.append(grid.centreline.inwards(sparse_points[is_rod], lengths_mm))
        is_unexplained |= is_rod
        for line in find_lines(sparse_points, densities, neighborhoods.indices, wall.noise_mm, ring_pitch_mm):
            for part in _split_line(sparse_points, line, pitch_mm):
                is_unexplained[part] |= len(part) >= 3 or not dust.is_present
                if len(part) >= 3 and np.median(overhangs[sparse[part]]) > reach_mm:  # Not a ridge of the wall.
                    occupied[sparse[part[3:-3]]] = True  # The outermost points may be dust in line by chance.
                    extensions.append(_extend_line(sparse_points[part], line))
    is_excess = _find_wall_excess(wall, sparse_protrusions[~is_unexplained], reach_mm, dust)
    is_unexplained[~is_unexplained] = is_excess
    possibly_occupied[sparse[is_unexplained]] = True
    if ring_pitch_mm and (occupied & is_overhanging).any():
        extensions.append(_widen_between_rings(points[occupied & is_overhanging], ring_pitch_mm))
    return Classification(occupied, possibly_occupied & ~occupied, np.concatenate(extensions), dust, len(sparse))
