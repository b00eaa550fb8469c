"""The bore's radius as a function of the tracks: its value under a prior on the lenses, and its error bounds.

Tracking errors do not average out, since neighboring patches and successive frames share them. A bound therefore lets
every pixel coordinate be biased by a fraction of the residuals' standard deviation, in the worst direction.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from trainer.capture.bundle import Bundle
from trainer.capture.mapping import bore_of
from trainer.sfm.adjustment import FIXED_STD, LENS_SIZE, NormalEquations, Problem, adjust_bundle

SAMPLE_POINT_COUNT, MIN_POINTS_PER_STATION = 5000, 25
BAND_RADII, MAX_BAND_COUNT, MIN_BAND_POINT_COUNT = 0.6, 32, 60
MAX_WALL_OFFSET = 0.25  # In radii. Points farther from the bore's circle do not count toward its radius.
# Prior standard deviations of `LENS_PARAMETERS`, wide enough for any calibration that lets the poses be found.
FREE_LENS_STD = np.array([0.2, 0.05, 0.05, 0.05, 0.3, 0.1, 0.03, 0.01, 0.01])
FREE_SHAPE_STD = np.append(FIXED_STD, FREE_LENS_STD[1:])
FIXED_LENS_STD = np.full(LENS_SIZE, FIXED_STD)


@dataclass(frozen=True)
class RadiusFit:
    """One adjustment of a `RadiusModel`. Its quantities are each band's log radius over the path's length, then each
    lens's log focal length. `weights` form linear combinations of them, one per row, and results are in percent."""

    solution: Problem
    equations: NormalEquations
    quantities: Float[np.ndarray, " quantity"]
    influence: Float[np.ndarray, "residual quantity"]

    def compute_values_pct(self, weights: Float[np.ndarray, "row quantity"]) -> Float[np.ndarray, " row"]:
        return np.asarray(100 * weights @ self.quantities)

    def compute_bounds_pct(
        self, weights: Float[np.ndarray, "row quantity"], bias_fraction: float
    ) -> Float[np.ndarray, " row"]:
        """Return two standard deviations and the effect of the worst bias of `bias_fraction`, in quadrature."""
        influence = self.influence @ weights.T
        return np.asarray(
            100 * np.hypot(2 * np.linalg.norm(influence, axis=0), bias_fraction * np.abs(influence).sum(0))
        )

    def compute_shape_significance(self) -> float:
        """Return the RMS residual that the change in all but the focal lengths removed, over the RMS that is left."""
        deltas, parameter_count = self.solution.lens_deltas.ravel(), len(self.equations.camera_gradient)
        unit_gradients = np.eye(parameter_count, len(deltas), len(deltas) - parameter_count)
        covariance = self.equations.reduced_factor.solve(unit_gradients)[-len(deltas) :]
        free = (np.arange(len(deltas)) % LENS_SIZE > 0) & (np.diag(covariance) > 2 * FIXED_STD**2)
        chi_square = deltas[free] @ np.linalg.solve(covariance[np.ix_(free, free)], deltas[free])
        return float(np.sqrt(max(chi_square, 0) / self.solution.pixels.size))


@dataclass(frozen=True)
class RadiusModel:
    """A sample of an upright bundle, in radii, with its wall points divided into bands of depth."""

    rig: Bundle
    problem: Problem
    station_ids: Int[np.ndarray, " station"]
    point_ids: Int[np.ndarray, " point"]

    @classmethod
    def from_bundle(cls, rig: Bundle, mounts_fixed: bool, sampled: bool = True) -> "RadiusModel":
        point_ids = np.random.default_rng(0).permutation(np.unique(rig.tracks.points))
        if sampled:
            point_ids = point_ids[: max(SAMPLE_POINT_COUNT, MIN_POINTS_PER_STATION * len(set(rig.stations)))]
        tracks = rig.tracks[np.isin(rig.tracks.points, point_ids)]
        point_ids, point_indices = np.unique(tracks.points, return_inverse=True)
        station_ids, station_indices = np.unique(rig.stations[tracks.views], return_inverse=True)
        problem = Problem(
            prior_lenses=rig.lenses,
            lens_deltas=np.zeros((len(rig.lenses), LENS_SIZE)),
            world_from_rig=rig.world_from_rig[station_ids],
            rig_from_camera=rig.rig_from_camera,
            points=rig.points[point_ids],
            station_indices=station_indices,
            sensor_indices=rig.sensors[tracks.views],
            point_indices=point_indices,
            pixels=tracks.pixels,
            mounts_fixed=mounts_fixed,
        )
        return cls(rig, problem, station_ids, point_ids)

    @cached_property
    def _bands(self) -> tuple[Float[np.ndarray, " band"], Float[np.ndarray, "coordinate band"]]:
        """Return each band's depth, and the gradient of its log radius, to which rigid motions are orthogonal."""
        points = self.problem.points
        circles = bore_of(self.rig.seen_points).at(points[:, 2])
        outward = points[:, :2] - circles[:, :2]
        distances = np.linalg.norm(outward, axis=1)
        outward /= distances[:, None]
        indices = np.flatnonzero(np.abs(distances / circles[:, 2] - 1) < MAX_WALL_OFFSET)
        indices = indices[np.argsort(points[indices, 2])]
        count = min(np.ptp(points[indices, 2]) / BAND_RADII, len(indices) / MIN_BAND_POINT_COUNT, MAX_BAND_COUNT)
        bands = np.array_split(indices, max(int(count), 2))
        gradients = np.zeros((len(points), 3, len(bands)))
        for band_index, band in enumerate(bands):
            tilts = outward[band] * (points[band, 2:] - points[band, 2].mean())
            weights = np.linalg.pinv(np.column_stack([distances[band], outward[band], tilts]))[0]
            gradients[band, :2, band_index] = weights[:, None] * outward[band]
        return np.array([points[band, 2].mean() for band in bands]), gradients.reshape(-1, len(bands))

    @property
    def band_depths(self) -> Float[np.ndarray, " band"]:
        return self._bands[0]

    def get_focal_weights(self) -> Float[np.ndarray, "sensor quantity"]:
        return np.eye(len(self.rig.lenses), len(self.band_depths) + len(self.rig.lenses), len(self.band_depths))

    def get_mean_radius_weights(self) -> Float[np.ndarray, "1 quantity"]:
        return np.asarray(self._get_band_weights().mean(0, keepdims=True))

    def get_drift_weights(self, anchor_depth: float) -> Float[np.ndarray, "band quantity"]:
        """Return the weights of each band's radius over the radius at `anchor_depth`."""
        bands = self._get_band_weights()
        return np.asarray(bands - [np.interp(anchor_depth, self.band_depths, column) for column in bands.T])

    def _get_band_weights(self) -> Float[np.ndarray, "band quantity"]:
        return np.eye(len(self.band_depths), len(self.band_depths) + len(self.rig.lenses))

    def fit(self, prior_std: Float[np.ndarray, " 9"], start: RadiusFit | None = None) -> RadiusFit:
        if self.rig.lenses[0].fisheye:
            prior_std = np.append(prior_std[:-2], [FIXED_STD, FIXED_STD])  # That model has no tangential terms.
        solution, equations = adjust_bundle(start.solution if start else self.problem, prior_std)
        band_gradients, band_count, sensor_count = self._bands[1], len(self.band_depths), len(self.rig.lenses)
        # The path's length is the slope of the stations' depths against those of the bundle, as a log's fit has it.
        depths = self.problem.world_from_rig[:, 2, 3]
        path_weights = (depths - depths.mean()) / (len(depths) * depths.var())
        path_gradient = np.zeros((len(depths), 6))
        path_gradient[:, 3:] = path_weights[:, None] * solution.world_from_rig[:, 2, :3]
        camera_gradients = np.zeros((len(equations.camera_gradient), band_count + sensor_count))
        camera_gradients[: path_gradient.size, :band_count] = -path_gradient.reshape(-1, 1)
        camera_gradients[-LENS_SIZE * sensor_count :: LENS_SIZE, band_count:] = np.eye(sensor_count)
        influence = equations.compute_influence(camera_gradients, np.pad(band_gradients, ((0, 0), (0, sensor_count))))
        radius_ratios = 1 + (solution.points - self.problem.points).ravel() @ band_gradients
        log_radii = np.log(np.maximum(radius_ratios / (path_weights @ solution.world_from_rig[:, 2, 3]), 1e-3))
        return RadiusFit(solution, equations, np.append(log_radii, solution.lens_deltas[:, 0]), influence)

    def to_bundle(self, fit: RadiusFit) -> Bundle:
        """Return the bundle with the solution of a model that was not `sampled`."""
        world_from_rig, points = self.rig.world_from_rig.copy(), self.rig.points.copy()
        world_from_rig[self.station_ids] = fit.solution.world_from_rig
        points[self.point_ids] = fit.solution.points
        return replace(
            self.rig,
            lenses=fit.solution.lenses,
            world_from_rig=world_from_rig,
            rig_from_camera=fit.solution.rig_from_camera,
            points=points,
        )
