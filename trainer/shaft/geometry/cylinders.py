"""Numba kernels for the widest empty cylinder among points.

`points` is a C-contiguous array of shape (3, point). An `axis` is (x, y, dx/dz, dy/dz) at the depth `depth`.
"""

import math

import numpy as np
from numba import njit

CONVERGENCE_MM = 0.005
MAX_TILT = 0.15  # Radians, about each of x and y, from the axis at which a fit starts.
INITIAL_CONSTRAINT_COUNT = 64
CHUNK_COUNT = 32  # Each pass over all points adds the nearest point of each chunk to the constraints.
MAX_PASS_COUNT = 40


@njit(cache=True, fastmath=True, error_model="numpy")
def compute_squared_distances(points: np.ndarray, axis: np.ndarray, depth: float) -> np.ndarray:
    """Return each point's squared perpendicular distance from `axis`."""
    center_x, center_y, tilt_x, tilt_y = axis[0], axis[1], axis[2], axis[3]
    inverse_norm = 1 / (1 + tilt_x**2 + tilt_y**2)
    result = np.empty(points.shape[1])
    for index in range(points.shape[1]):
        x = points[0, index] - center_x - tilt_x * (points[2, index] - depth)
        y = points[1, index] - center_y - tilt_y * (points[2, index] - depth)
        result[index] = x * x + y * y - (x * tilt_x + y * tilt_y) ** 2 * inverse_norm
    return result


@njit(cache=True, fastmath=True, error_model="numpy")
def sweep_axis(points: np.ndarray, start: np.ndarray, end: np.ndarray, depth: float) -> tuple[float, float]:
    """Return the widest diameter that can move linearly from the axis `start` to `end`, and the limiting fraction."""
    start_x, start_y, start_tilt_x, start_tilt_y = start[0], start[1], start[2], start[3]
    shift_x, shift_y, turn_x, turn_y = end[0] - start_x, end[1] - start_y, end[2] - start_tilt_x, end[3] - start_tilt_y
    squared_distances, fractions = np.empty(points.shape[1]), np.empty(points.shape[1])
    for index in range(points.shape[1]):
        z = points[2, index] - depth
        x, y = points[0, index] - start_x - start_tilt_x * z, points[1, index] - start_y - start_tilt_y * z
        move_x, move_y = shift_x + turn_x * z, shift_y + turn_y * z
        fraction = min(max((x * move_x + y * move_y) / (move_x**2 + move_y**2 + 1e-12), 0.0), 1.0)
        x, y = x - fraction * move_x, y - fraction * move_y
        tilt_x, tilt_y = start_tilt_x + fraction * turn_x, start_tilt_y + fraction * turn_y
        squared_distances[index] = x * x + y * y - (x * tilt_x + y * tilt_y) ** 2 / (1 + tilt_x**2 + tilt_y**2)
        fractions[index] = fraction
    nearest, min_squared_distance = 0, 1e30
    for index in range(points.shape[1]):
        if squared_distances[index] < min_squared_distance:
            nearest, min_squared_distance = index, squared_distances[index]
    return 2 * math.sqrt(max(min_squared_distance, 0.0)), fractions[nearest]


@njit(cache=True, error_model="numpy")
def _maximize_radius(constraints: np.ndarray, count: int) -> np.ndarray:
    """Return the x that maximizes x[4] subject to `constraints[i, :5] @ x <= constraints[i, 5]` for i < `count`.

    This is the dual simplex method. The first five constraints must be the upper bounds of x.
    """
    inverse_basis, limits, duals = np.zeros((5, 5)), np.zeros(5), np.zeros(5)
    solution, weights = np.zeros(5), np.zeros(5)
    for i in range(5):
        inverse_basis[i, i] = 1.0
        limits[i] = constraints[i, 5]
        duals[i] = 1.0 if i == 4 else 1e-7 * (i + 1)  # Not zero, so that ties cannot cycle.
    for _ in range(300):
        for i in range(5):
            solution[i] = 0.0
            for j in range(5):
                solution[i] += inverse_basis[i, j] * limits[j]
        entering, max_violation = -1, 1e-4
        for row in range(count):
            violation = -constraints[row, 5]
            for i in range(5):
                violation += constraints[row, i] * solution[i]
            if violation > max_violation:
                entering, max_violation = row, violation
        if entering < 0:
            break
        leaving, min_ratio = -1, np.inf
        for j in range(5):
            weights[j] = 0.0
            for i in range(5):
                weights[j] += constraints[entering, i] * inverse_basis[i, j]
            if weights[j] > 1e-9 and duals[j] / weights[j] < min_ratio:
                leaving, min_ratio = j, duals[j] / weights[j]
        if leaving < 0:
            break
        for i in range(5):
            pivot = inverse_basis[i, leaving] / weights[leaving]
            for j in range(5):
                inverse_basis[i, j] -= pivot * weights[j]
            inverse_basis[i, leaving] = pivot
            duals[i] -= min_ratio * weights[i]
        duals[leaving] = min_ratio
        limits[leaving] = constraints[entering, 5]
    return solution


@njit(cache=True, error_model="numpy")
def fit_max_inscribed_cylinder(
    points: np.ndarray, start: np.ndarray, depth: float, half_length: float, bore_radius: float
) -> tuple[np.ndarray, float]:
    """Return the axis and diameter of a locally widest empty cylinder near `start`. It tilts if `half_length` > 0.

    Sequential linear programming on an active set. The returned diameter is checked against every point.
    """
    point_count, lever = points.shape[1], max(half_length, 1e-9)
    active = np.empty(INITIAL_CONSTRAINT_COUNT + CHUNK_COUNT * MAX_PASS_COUNT, np.int64)
    active_count = min(point_count, INITIAL_CONSTRAINT_COUNT)
    for i in range(active_count):  # A golden-ratio sequence cannot alias with the wall's columns.
        active[i] = i if active_count == point_count else int(i * 0.6180339887 % 1 * point_count)
    constraints = np.empty((10 + len(active), 6))
    constraints[:10] = 0.0
    for i in range(5):
        constraints[i, i], constraints[5 + i, i] = 1.0, -1.0
        constraints[i, 5] = constraints[5 + i, 5] = (10 if i == 4 else 0.3) * bore_radius
    best_axis, best_radius = start.copy(), -1.0
    axis, active_radius = start.copy(), np.inf
    for _ in range(MAX_PASS_COUNT):
        squared_distances, radius = compute_squared_distances(points, axis, depth), np.inf
        for chunk in range(CHUNK_COUNT):
            nearest, min_squared_distance = -1, np.inf
            for index in range(chunk * point_count // CHUNK_COUNT, (chunk + 1) * point_count // CHUNK_COUNT):
                if squared_distances[index] < min_squared_distance:
                    nearest, min_squared_distance = index, squared_distances[index]
            distance = math.sqrt(max(min_squared_distance, 0.0))
            radius = min(radius, distance)
            if distance < active_radius - CONVERGENCE_MM:
                active[active_count] = nearest
                active_count += 1
        if radius > best_radius:
            best_axis, best_radius = axis.copy(), radius
        if radius >= active_radius - CONVERGENCE_MM:
            break
        trial, active_radius = best_axis.copy(), -1.0
        for _ in range(12):
            trial_radius = np.inf
            for i in range(active_count):
                z = points[2, active[i]] - depth
                x = points[0, active[i]] - trial[0] - trial[2] * z
                y = points[1, active[i]] - trial[1] - trial[3] * z
                along = (x * trial[2] + y * trial[3]) ** 2 / (1 + trial[2] ** 2 + trial[3] ** 2)
                distance = math.sqrt(max(x * x + y * y - along, 1e-18))
                trial_radius = min(trial_radius, distance)
                row = constraints[10 + i]
                row[0], row[1], row[4], row[5] = x / distance, y / distance, 1.0, distance
                row[2] = row[0] * z / lever if half_length > 0 else 0.0
                row[3] = row[1] * z / lever if half_length > 0 else 0.0
            gain = trial_radius - active_radius
            if gain > 0:
                axis, active_radius = trial.copy(), trial_radius
            if gain < CONVERGENCE_MM:
                break
            for i in range(2, 4):
                constraints[i, 5] = min(0.3 * bore_radius, (start[i] + MAX_TILT - trial[i]) * half_length)
                constraints[5 + i, 5] = min(0.3 * bore_radius, (trial[i] - start[i] + MAX_TILT) * half_length)
            step = _maximize_radius(constraints, 10 + active_count)
            for i in range(4):
                trial[i] += step[i] / (1.0 if i < 2 else lever)
    return best_axis, 2 * best_radius


@njit(cache=True, fastmath=True, error_model="numpy")
def rasterize_free_cells(points: np.ndarray, axis: np.ndarray, depth: float, radius: float, size: int) -> np.ndarray:
    """Return which of `size` x `size` cells, within `radius` of `axis` in x and y, no point projects into."""
    free, cells_per_mm = np.ones((size, size), np.bool_), size / (2 * radius)
    for index in range(points.shape[1]):
        x = (points[0, index] - axis[0] - axis[2] * (points[2, index] - depth) + radius) * cells_per_mm
        y = (points[1, index] - axis[1] - axis[3] * (points[2, index] - depth) + radius) * cells_per_mm
        if 0 <= x < size and 0 <= y < size:
            free[int(x), int(y)] = False
    return free


@njit(cache=True, fastmath=True, error_model="numpy")
def gather_points(
    radii: np.ndarray, centers: np.ndarray, directions: np.ndarray, extra_points: np.ndarray
) -> np.ndarray:
    """Return the points at `radii` from `centers` (row, 3) along `directions` (2, column), then `extra_points`."""
    row_count, column_count = radii.shape
    points = np.empty((3, radii.size + len(extra_points)))
    for row in range(row_count):
        for column in range(column_count):
            index = row * column_count + column
            points[0, index] = centers[row, 0] + radii[row, column] * directions[0, column]
            points[1, index] = centers[row, 1] + radii[row, column] * directions[1, column]
            points[2, index] = centers[row, 2]
    for index in range(len(extra_points)):
        for i in range(3):
            points[i, radii.size + index] = extra_points[index, i]
    return points
