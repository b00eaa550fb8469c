"""Checks a calibration against the footage, by adjusting the bundle again with its intrinsics free.

docs/scale.md gives the error model, and the measurements from which the bias fractions were set.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainer.capture import mapping
from trainer.capture.bundle import Bundle
from trainer.capture.sensitivity import FIXED_LENS_STD, FREE_LENS_STD, FREE_SHAPE_STD, RadiusFit, RadiusModel
from trainer.errors import InputError

# Fractions of the residuals' standard deviation by which tracks may be biased; see `RadiusFit.compute_bounds_pct`.
FOCAL_BIAS, SHAPE_BIAS, CONTRADICTION_BIAS = 0.035, 0.06, 0.07
DRIFT_BIAS, FITTED_LENS_BIAS = 0.2, 0.12
# Rigs, whose formal bounds are far smaller, miss true radii by up to 0.25% and true focal lengths by up to 2 px.
MIN_RESOLUTION_PCT, MIN_FOCAL_RESOLUTION_PX = 0.3, 2.7
MAX_SHAPE_SIGNIFICANCE = 0.15  # Exact calibrations reach 0.09.
MIN_CONTRADICTION_PCT = 2.0  # A smaller difference in focal length only widens the bound.
UNSTATED_BOUND_PCT = 2.0  # The most that a calibration which agrees with the footage, and states no bound, is given.


class ScalesDisagree(InputError):
    """A fault of the whole capture, whichever segment shows it."""


@dataclass(frozen=True)
class LensCheck:
    """A bundle adjusted with its lenses fixed, then with all but the focal lengths free, then with everything free.

    `shape_fitted` means that the distortion came from this footage, so its uncertainty counts toward every bound.
    """

    model: RadiusModel
    shape_fitted: bool

    @cached_property
    def fixed_fit(self) -> RadiusFit:
        return self.model.fit(FIXED_LENS_STD)

    @cached_property
    def shape_fit(self) -> RadiusFit:
        return self.model.fit(FREE_SHAPE_STD, self.fixed_fit)

    @cached_property
    def free_fit(self) -> RadiusFit:
        return self.model.fit(FREE_LENS_STD, self.shape_fit)

    def _compare(self, fit: RadiusFit, weights: np.ndarray, bias_fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """Return how far `fit` differs from the fixed lenses' fit, and the least difference that it resolves."""
        differences_pct = 100 * np.abs(
            np.expm1((fit.compute_values_pct(weights) - self.fixed_fit.compute_values_pct(weights)) / 100)
        )
        resolutions_pct = np.hypot(fit.compute_bounds_pct(weights, bias_fraction), MIN_RESOLUTION_PCT)
        focal_floors_pct = [100 * MIN_FOCAL_RESOLUTION_PX / lens.fx for lens in self.model.rig.lenses]
        return differences_pct, np.maximum(resolutions_pct, weights[:, -len(focal_floors_pct) :] @ focal_floors_pct)

    def _bound_discrepancy_pct(self, fit: RadiusFit, weights: np.ndarray, bias_fraction: float) -> float:
        """Return the largest resolved difference plus its resolution; 0 if the fit agrees with the fixed lenses."""
        differences_pct, resolutions_pct = self._compare(fit, weights, bias_fraction)
        return float((differences_pct + resolutions_pct)[differences_pct > resolutions_pct].max(initial=0))

    def require_consistent_focal(self, stated_bound_pct: float) -> None:
        weights, rig = self.model.get_focal_weights(), self.model.rig
        bias_fraction = FITTED_LENS_BIAS if self.shape_fitted else CONTRADICTION_BIAS
        differences_pct, limits_pct = self._compare(self.free_fit, weights, bias_fraction)
        limits_pct = np.maximum(limits_pct + MIN_RESOLUTION_PCT, MIN_CONTRADICTION_PCT) + stated_bound_pct
        sensor = int((differences_pct - limits_pct).argmax())
        if differences_pct[sensor] > limits_pct[sensor]:
            name = next(frame.camera for frame in rig.frames if frame.sensor == sensor)
            raise ScalesDisagree(
                f"The calibration of '{name}' contradicts the footage: it gives a focal length of "
                f"{rig.lenses[sensor].fx:.1f} px and the footage {self.free_fit.solution.lenses[sensor].fx:.1f} px, "
                f"{differences_pct[sensor]:.1f}% apart, limit {limits_pct[sensor]:.1f}%. The video may be cropped, "
                "stabilized or zoomed. Calibrate with the recording's settings, or leave the calibration out."
            )

    @property
    def focal_confirmation_pct(self) -> float:
        """The largest error in a focal length that the footage alone leaves possible."""
        return float(np.add(*self._compare(self.free_fit, self.model.get_focal_weights(), FOCAL_BIAS)).max())

    def compute_diameter_bound_pct(self, stated_bound_pct: float) -> float:
        """Return the lenses' bound on a diameter whose scale comes from lengths along the shaft.

        `stated_bound_pct` is 0 where the calibration states none.
        """
        mean_radius = self.model.get_mean_radius_weights()
        weights = mean_radius
        if len(self.model.rig.lenses) > 1:  # One wrong lens of a rig moves its own sector more than the mean.
            weights = np.vstack([mean_radius, self.model.get_focal_weights()])
        bound_pct = max(
            stated_bound_pct or min(UNSTATED_BOUND_PCT, self.focal_confirmation_pct),
            self._bound_discrepancy_pct(self.shape_fit, mean_radius, SHAPE_BIAS),
            self._bound_discrepancy_pct(self.free_fit, weights, FOCAL_BIAS),
        )
        if self.shape_fitted:
            return math.hypot(bound_pct, self.shape_fit.compute_bounds_pct(mean_radius, SHAPE_BIAS)[0])
        return bound_pct

    def compute_drift_bound_pct(self, anchor_depth: float) -> float:
        """Return the bound on the scale anywhere in the bundle over the scale at `anchor_depth`, in radii."""
        weights = self.model.get_drift_weights(anchor_depth)
        if self.shape_fitted:
            bound_pct = self.shape_fit.compute_bounds_pct(weights, FITTED_LENS_BIAS).max()
        else:
            bound_pct = self.fixed_fit.compute_bounds_pct(weights, DRIFT_BIAS).max()
        return max(float(bound_pct), self._bound_discrepancy_pct(self.shape_fit, weights, SHAPE_BIAS))

    def compute_total_drift_bound_pct(self) -> float:
        return self.compute_drift_bound_pct(float(self.model.band_depths[0]))


def build_lens_check(rig: Bundle, mounts_fixed: bool, shape_fitted: bool) -> LensCheck:
    return LensCheck(RadiusModel.from_bundle(rig, mounts_fixed), shape_fitted)


def _adjust_shape(rig: Bundle, mounts_fixed: bool) -> Bundle:
    model = RadiusModel.from_bundle(rig, mounts_fixed, sampled=False)
    return model.to_bundle(model.fit(FREE_SHAPE_STD)).without_outliers()


def refine_shape_if_needed(check: LensCheck, mounts_mm: np.ndarray | None) -> LensCheck:
    """Where the footage contradicts the distortion or the principal point, return the check of a bundle with its own.

    The wall is tracked again, since the first tracks lost the observations that disagreed most with the calibration.
    """
    if check.shape_fit.compute_shape_significance() < MAX_SHAPE_SIGNIFICANCE:
        return check
    mounts_fixed = check.model.problem.mounts_fixed
    rig = mapping.track_again(_adjust_shape(check.model.rig, mounts_fixed), mounts_mm)
    return build_lens_check(mapping.upright(_adjust_shape(rig, mounts_fixed)), mounts_fixed, shape_fitted=True)
