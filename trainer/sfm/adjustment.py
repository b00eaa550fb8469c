"""Gauss-Newton bundle adjustment with priors on the intrinsics, and the covariance of its solution.

COLMAP's adjuster takes no prior on intrinsics and gives no covariance between points, and the scale bound needs both.
The camera parameters are six for each station, then six for each mount, then `LENS_PARAMETERS` for each lens.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.spatial.transform import Rotation

from trainer.cameras import Cameras, Lens

# The center is in focal lengths.
LENS_PARAMETERS = ("log_focal", "log_aspect", "center_x", "center_y", "k1", "k2", "k3", "p1", "p2")
LENS_SIZE = len(LENS_PARAMETERS)
FIXED_STD = 1e-9  # The prior standard deviation that holds a parameter constant.
DIFFERENCE_STEP = 1e-6
MAX_ITERATION_COUNT = 20
MAX_LENS_STEP = 0.1
CONVERGED_GAIN = 1e-3  # Chi-square per observation.
CAUCHY_SCALE = 2.5  # In median reprojection errors.
RAYLEIGH_MEDIAN = 1.1774  # Of a 2-D Gaussian's norm, in standard deviations.


def perturb_lens(lens: Lens, delta: Float[np.ndarray, " 9"]) -> Lens:
    """Apply `LENS_PARAMETERS`. Distortion is rescaled with the focal length, so that it stays the same in pixels."""
    log_focal, log_aspect, center_x, center_y, k1, k2, k3, p1, p2 = delta.tolist()
    factor = float(np.exp(log_focal))
    return lens._replace(
        fx=lens.fx * factor * float(np.exp(log_aspect)),
        fy=lens.fy * factor * float(np.exp(-log_aspect)),
        cx=lens.cx + center_x * lens.fx,
        cy=lens.cy + center_y * lens.fy,
        k1=(lens.k1 + k1) * factor**2,
        k2=(lens.k2 + k2) * factor**4,
        k3=(lens.k3 + k3) * factor**6,
        k4=lens.k4 * factor**8,
        p1=(lens.p1 + p1) * factor,
        p2=(lens.p2 + p2) * factor,
        d1=lens.d1 * factor**2,
        d2=lens.d2 * factor**4,
        d3=lens.d3 * factor**6,
        s1=lens.s1 * factor,
        s2=lens.s2 * factor**3,
        s3=lens.s3 * factor,
        s4=lens.s4 * factor**3,
    )


def _perturb_poses(poses: np.ndarray, deltas: Float[np.ndarray, "pose 6"]) -> np.ndarray:
    """Apply a rotation vector and a translation in each pose's own frame."""
    steps = np.tile(np.eye(4), (len(poses), 1, 1))
    steps[:, :3, :3] = Rotation.from_rotvec(deltas[:, :3]).as_matrix()
    steps[:, :3, 3] = deltas[:, 3:]
    return np.asarray(poses @ steps)


def _get_pose_jacobian(point_jacobian: np.ndarray, local_points: np.ndarray) -> Float[np.ndarray, "observation 2 6"]:
    return np.concatenate([np.cross(point_jacobian, local_points[:, None]), -point_jacobian], 2)


def _to_block_rows(blocks: np.ndarray, columns: np.ndarray, column_count: int) -> sparse.bsr_array:
    """Return a matrix whose block row `i` holds `blocks[i]` at the block columns `columns[i]`."""
    row_count, per_row, height, width = blocks.shape
    data = blocks.reshape(-1, height, width), columns.ravel(), per_row * np.arange(row_count + 1)
    return sparse.bsr_array(data, shape=(row_count * height, column_count * width))


@dataclass(frozen=True)
class Problem:
    """Observations of points, and the present estimate. Each lens is a `prior_lenses` entry plus its `lens_deltas`.

    Lengths must be of order 1, such as radii of the bore.
    """

    prior_lenses: list[Lens]
    lens_deltas: Float[np.ndarray, "sensor 9"]
    world_from_rig: Float[np.ndarray, "station 4 4"]
    rig_from_camera: Float[np.ndarray, "sensor 4 4"]
    points: Float[np.ndarray, "point 3"]
    station_indices: Int[np.ndarray, " observation"]
    sensor_indices: Int[np.ndarray, " observation"]
    point_indices: Int[np.ndarray, " observation"]
    pixels: Float[np.ndarray, "observation 2"]
    mounts_fixed: bool

    @property
    def lenses(self) -> list[Lens]:
        return [perturb_lens(lens, delta) for lens, delta in zip(self.prior_lenses, self.lens_deltas, strict=True)]

    @cached_property
    def rig_points(self) -> Float[np.ndarray, "observation 3"]:
        poses = self.world_from_rig[self.station_indices]
        return np.asarray(np.einsum("oij,oi->oj", poses[:, :3, :3], self.points[self.point_indices] - poses[:, :3, 3]))

    @cached_property
    def camera_points(self) -> Float[np.ndarray, "observation 3"]:
        mounts = self.rig_from_camera[self.sensor_indices]
        return np.asarray(np.einsum("oij,oi->oj", mounts[:, :3, :3], self.rig_points - mounts[:, :3, 3]))

    def project(self, lenses: list[Lens], camera_points: np.ndarray) -> Float[np.ndarray, "observation 2"]:
        """Project into images that are padded on every side, so that a point which leaves one keeps its residual."""
        padding = max(max(lens.width, lens.height) for lens in lenses)
        padded = [
            lens._replace(width=3 * padding, height=3 * padding, cx=lens.cx + padding, cy=lens.cy + padding)
            for lens in lenses
        ]
        cameras = Cameras.of(padded, np.tile(np.eye(4), (len(lenses), 1, 1)))
        return cameras.project_each(self.sensor_indices, camera_points) - padding

    @cached_property
    def residuals(self) -> Float[np.ndarray, "observation 2"]:
        """In pixels; NaN where a point does not project."""
        return np.asarray(self.pixels - self.project(self.lenses, self.camera_points))

    @cached_property
    def errors_px(self) -> Float[np.ndarray, " observation"]:
        return np.nan_to_num(np.linalg.norm(self.residuals, axis=1), nan=1e3)

    @cached_property
    def median_error_px(self) -> float:
        return max(float(np.median(self.errors_px)), 1e-6)

    def apply_step(self, camera_step: np.ndarray, point_step: np.ndarray) -> "Problem":
        station_count = len(self.world_from_rig)
        poses, lenses = np.split(camera_step, [-self.lens_deltas.size])
        stations, mounts = np.split(poses.reshape(-1, 6), [station_count])
        return replace(
            self,
            lens_deltas=self.lens_deltas + lenses.reshape(-1, LENS_SIZE),
            world_from_rig=_perturb_poses(self.world_from_rig, stations),
            rig_from_camera=_perturb_poses(self.rig_from_camera, mounts),
            points=self.points + point_step.reshape(-1, 3),
        )

    def _compute_jacobians(self) -> tuple[Float[np.ndarray, "observation 2 21"], Float[np.ndarray, "observation 2 3"]]:
        """Return the projections' derivatives by station, mount and lens, and by point."""
        lenses, projected = self.lenses, self.pixels - self.residuals
        moved = [self.project(lenses, self.camera_points + step) for step in DIFFERENCE_STEP * np.eye(3)]
        moved += [
            self.project(replace(self, lens_deltas=self.lens_deltas + step).lenses, self.camera_points)
            for step in DIFFERENCE_STEP * np.eye(LENS_SIZE)
        ]
        derivatives = np.nan_to_num((np.stack(moved, -1) - projected[..., None]) / DIFFERENCE_STEP)
        by_camera_point = derivatives[..., :3]
        by_rig_point = by_camera_point @ self.rig_from_camera[self.sensor_indices, :3, :3].mT
        blocks = [
            _get_pose_jacobian(by_rig_point, self.rig_points),
            _get_pose_jacobian(by_camera_point, self.camera_points),
            derivatives[..., 3:],
        ]
        return np.concatenate(blocks, 2), by_rig_point @ self.world_from_rig[self.station_indices, :3, :3].mT

    def linearize(self, prior_std: Float[np.ndarray, " 9"]) -> "NormalEquations":
        """Eliminate the points by the Schur complement. `prior_std` is that of each lens's `LENS_PARAMETERS`."""
        station_count, sensor_count, point_count = len(self.world_from_rig), len(self.prior_lenses), len(self.points)
        camera_blocks, point_blocks = self._compute_jacobians()
        weights = RAYLEIGH_MEDIAN / self.median_error_px
        weights = weights / np.sqrt(1 + (self.errors_px / (CAUCHY_SCALE * self.median_error_px)) ** 2)
        residuals = (np.nan_to_num(self.residuals) * weights[:, None]).ravel()
        # Block columns are three parameters wide.
        columns = np.hstack(
            [
                2 * self.station_indices[:, None] + np.arange(2),
                2 * (station_count + self.sensor_indices[:, None]) + np.arange(2),
                2 * (station_count + sensor_count) + 3 * self.sensor_indices[:, None] + np.arange(3),
            ]
        )
        used = [0, 1, 4, 5, 6] if self.mounts_fixed or sensor_count == 1 else list(range(7))
        camera_blocks = (camera_blocks * weights[:, None, None]).reshape(-1, 2, 7, 3).swapaxes(1, 2)
        cameras = _to_block_rows(camera_blocks[:, used], columns[:, used], 2 * station_count + 5 * sensor_count)
        point_blocks = point_blocks * weights[:, None, None]
        points = _to_block_rows(point_blocks[:, None], self.point_indices, point_count)

        point_hessians = np.tile(np.eye(3), (point_count, 1, 1))
        np.add.at(point_hessians, self.point_indices, point_blocks.mT @ point_blocks)
        point_covariance = _to_block_rows(np.linalg.inv(point_hessians)[:, None], np.arange(point_count), point_count)
        transposed = cameras.T
        coupling = transposed @ points
        elimination = coupling @ point_covariance
        # Poses and points have a prior of unit variance about their present values, which only fixes the gauge.
        precision = np.append(np.ones(6 * (station_count + sensor_count)), np.tile(prior_std, sensor_count) ** -2.0)
        reduced = (transposed @ cameras - elimination @ coupling.T).tocsc() + sparse.diags_array(precision)
        camera_gradient = transposed @ residuals
        camera_gradient[-self.lens_deltas.size :] -= self.lens_deltas.ravel() * precision[-self.lens_deltas.size :]
        # The matrix is positive definite and banded, with the shared blocks last: no pivoting or reordering helps.
        factor = splu(reduced.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return NormalEquations(
            cameras, points, factor, elimination, point_covariance, camera_gradient, points.T @ residuals
        )


@dataclass(frozen=True)
class NormalEquations:
    """A linearized `Problem`. The Jacobians are divided by the residuals' standard deviation."""

    camera_jacobian: sparse.bsr_array
    point_jacobian: sparse.bsr_array
    reduced_factor: SuperLU
    elimination: sparse.bsr_array
    point_covariance: sparse.bsr_array
    camera_gradient: Float[np.ndarray, " parameter"]
    point_gradient: Float[np.ndarray, " coordinate"]

    def solve_step(self) -> tuple[Float[np.ndarray, " parameter"], Float[np.ndarray, " coordinate"]]:
        camera_step = self.reduced_factor.solve(self.camera_gradient - self.elimination @ self.point_gradient)
        return camera_step, self.point_covariance @ self.point_gradient - self.elimination.T @ camera_step

    def compute_influence(
        self,
        camera_gradients: Float[np.ndarray, "parameter function"],
        point_gradients: Float[np.ndarray, "coordinate function"],
    ) -> Float[np.ndarray, "residual function"]:
        """Return J H^-1 g: the change in each linear function g per standard deviation of each pixel coordinate.

        The functions' covariance is `influence.T @ influence`. They must be invariant under similarities.
        """
        cameras = self.reduced_factor.solve(camera_gradients - self.elimination @ point_gradients)
        points = self.point_covariance @ point_gradients - self.elimination.T @ cameras
        return np.asarray(self.camera_jacobian @ cameras + self.point_jacobian @ points)


def adjust_bundle(problem: Problem, prior_std: Float[np.ndarray, " 9"]) -> tuple[Problem, NormalEquations]:
    """Return the solution and its last linearization; without convergence, the iterate with the least error.

    The focal length lies in a curved valley, where a good step first raises the cost, so steps are only clipped.
    """
    equations = problem.linearize(prior_std)
    best = problem, equations
    for _ in range(MAX_ITERATION_COUNT):
        camera_step, point_step = equations.solve_step()
        predicted_gain = camera_step @ equations.camera_gradient + point_step @ equations.point_gradient
        fraction = MAX_LENS_STEP / max(np.abs(camera_step[-problem.lens_deltas.size :]).max(), MAX_LENS_STEP)
        problem = problem.apply_step(fraction * camera_step, fraction * point_step)
        if predicted_gain < CONVERGED_GAIN * len(problem.pixels) and fraction == 1:
            return problem, equations
        equations = problem.linearize(prior_std)
        if problem.median_error_px < best[0].median_error_px:
            best = problem, equations
    return best
