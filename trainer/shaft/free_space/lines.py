"""Finds wires and thin bolts among dust: straight tubes that hold more points than dust could put there."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numba import njit
from scipy.special import gammainc

from trainer.shaft.thresholds import THRESHOLDS

TUBE_RADII_MM = 2.0, 5.0, 12.0  # Each is widened by twice the noise.
MAX_SEED_COUNT = 150  # For each tube radius, the most promising lines that are grown.
MAX_INLIER_COUNT = 300


@dataclass(frozen=True)
class Line:
    """`indices` are the points on the line, in order from `start` to `end`."""

    indices: Int[np.ndarray, " inlier"]
    start: Float[np.ndarray, " 3"]
    end: Float[np.ndarray, " 3"]


def get_tail_probability(count: np.ndarray | int, expected_count: np.ndarray | float) -> np.ndarray:
    """Return P(X >= `count`) for a Poisson X of mean `expected_count`."""
    return np.where(np.asarray(count) > 0, gammainc(np.maximum(count, 1), expected_count), 1.0)


def get_tube_area(radius: float, ring_pitch_mm: float) -> float:
    """Return the cross-section whose dust a tube can hold. A scan ring's plane holds that of a whole pitch."""
    return max(np.pi * radius**2, 2 * radius * ring_pitch_mm)


@njit(cache=True, fastmath=True)
def _count_collinear(points: np.ndarray, neighbors: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return for each point the most `neighbors` within `radius` of a line through it and one of them, and which."""
    counts, partners = np.zeros(len(points), np.int64), np.zeros(len(points), np.int64)
    neighbor_count = neighbors.shape[1]
    x, y, z = np.empty(neighbor_count), np.empty(neighbor_count), np.empty(neighbor_count)
    for index in range(len(points)):
        for j in range(neighbor_count):
            x[j] = points[neighbors[index, j], 0] - points[index, 0]
            y[j] = points[neighbors[index, j], 1] - points[index, 1]
            z[j] = points[neighbors[index, j], 2] - points[index, 2]
        for j in range(neighbor_count):
            inverse_length, count = 1 / (x[j] ** 2 + y[j] ** 2 + z[j] ** 2 + 1e-12), 0
            for k in range(neighbor_count):
                along = x[j] * x[k] + y[j] * y[k] + z[j] * z[k]
                count += x[k] ** 2 + y[k] ** 2 + z[k] ** 2 - along**2 * inverse_length < radius**2
            if count >= counts[index]:
                counts[index], partners[index] = count, neighbors[index, j]
    return counts, partners


@njit(cache=True, fastmath=True)
def _find_inliers(points: np.ndarray, center: np.ndarray, direction: np.ndarray, radius: float) -> np.ndarray:
    """Return the indices of the points within `radius` of a line."""
    indices, count = np.empty(len(points), np.int64), 0
    for index in range(len(points)):
        x, y, z = points[index, 0] - center[0], points[index, 1] - center[1], points[index, 2] - center[2]
        if x * x + y * y + z * z - (x * direction[0] + y * direction[1] + z * direction[2]) ** 2 < radius**2:
            indices[count] = index
            count += 1
    return indices[:count]


def _grow_line(
    points: np.ndarray, densities: np.ndarray, seed: int, partner: int, radius: float, area: float
) -> tuple[Line, float]:
    """Return the least probable run of points along the line from `seed` to `partner`, and its probability in dust."""
    center, direction = points[seed], points[partner] - points[seed]
    direction = direction / np.linalg.norm(direction)
    best = Line(np.array([seed]), center, center), 1.0
    for _ in range(6):
        indices = _find_inliers(points, center, direction, radius)
        positions = (points[indices] - center) @ direction
        nearest = np.argsort(np.abs(positions))[:MAX_INLIER_COUNT]
        order = nearest[np.argsort(positions[nearest])]
        indices, positions = indices[order], positions[order]
        if len(indices) < 3:
            break
        first, last = np.triu_indices(len(indices), 2)
        cumulative_density = np.append(0, np.cumsum(densities[indices]))
        mean_density = (cumulative_density[last + 1] - cumulative_density[first]) / (last - first + 1)
        expected_counts = mean_density * area * (positions[last] - positions[first] + 2 * radius)
        probabilities = gammainc(last - first - 1, expected_counts)  # Two of the points define the line.
        run = np.lexsort((first - last, probabilities))[0]
        if probabilities[run] >= best[1]:
            break
        members = indices[first[run] : last[run] + 1]
        center = points[members].mean(0)
        direction = np.linalg.eigh((points[members] - center).T @ (points[members] - center))[1][:, 2].copy()
        ends = center + np.outer((points[members[[0, -1]]] - center) @ direction, direction)
        best = Line(members, ends[0], ends[1]), float(probabilities[run])
    return best


def find_lines(
    points: Float[np.ndarray, "point 3"],
    densities: Float[np.ndarray, " point"],
    neighbors: Int[np.ndarray, "point neighbor"],
    noise_mm: float,
    ring_pitch_mm: float,
) -> list[Line]:
    """Return the lines among `points` that dust of `densities` (per cubic mm, at each point) does not explain."""
    lines: list[Line] = []
    claimed = np.zeros(len(points), bool)
    test_count = len(TUBE_RADII_MM) * len(points) ** 2 / 2
    reaches = np.linalg.norm(points[neighbors[:, -1]] - points, axis=1)
    for radius in (tube_mm + 2 * noise_mm for tube_mm in TUBE_RADII_MM):
        area = get_tube_area(radius, ring_pitch_mm)
        counts, partners = _count_collinear(points, neighbors, radius)
        probabilities = get_tail_probability(counts - 1, densities * area * 2 * reaches)
        probabilities[counts < 2] = 1
        failure_count = 0
        for seed in np.argsort(probabilities)[: np.count_nonzero(probabilities < 1)]:
            if claimed[seed]:
                continue
            line, probability = _grow_line(points, densities, seed, partners[seed], radius, area)
            if probability * test_count < THRESHOLDS.false_alarm_count:
                lines.append(line)
                claimed[line.indices] = True
            elif (failure_count := failure_count + 1) >= min(MAX_SEED_COUNT, 10 + math.isqrt(len(points)) // 3):
                break
    return lines
