"""Logged depth as a function of the camera's path, allowing for the poses' drift and for a slip of the cable."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

# Differences in chi-square: the edge of a confidence set, and the evidence that a slip needs.
CONFIDENCE_COST, SLIP_COST = 6.0, 20.0
MIN_COVERAGE = 0.6  # The fraction of the frames that a shifted log must cover.
MIN_NOISE_MM = 0.3
SLIP_KNOT_COUNT, MIN_SLIP_FRAME_COUNT = 24, 12


def estimate_noise_mm(residuals_mm: Float[np.ndarray, " frame"], parameter_count: int) -> float:
    """Return the standard deviation of independent errors that would average out as slowly as these."""
    square_sum = residuals_mm @ residuals_mm + 1e-12
    correlation = np.clip(residuals_mm[1:] @ residuals_mm[:-1] / square_sum, 0, 0.9)
    variance = square_sum / max(len(residuals_mm) - parameter_count, 1) * (1 + correlation) / (1 - correlation)
    return max(math.sqrt(variance), MIN_NOISE_MM)


@dataclass(frozen=True)
class PathModel:
    """Logged depth as a cubic in the path. `drift_bound_pct` bounds the change in the poses' scale from end to end."""

    path: Float[np.ndarray, " frame"]
    length_mm: float
    drift_bound_pct: float

    @cached_property
    def coordinates(self) -> Float[np.ndarray, " frame"]:
        """The path, from -1 to 1."""
        return np.asarray(2 * (self.path - self.path.min()) / np.ptp(self.path) - 1)

    @cached_property
    def design(self) -> Float[np.ndarray, "frame 4"]:
        return np.polynomial.legendre.legvander(self.coordinates, 3)

    def get_precision(self, noise_mm: float) -> Float[np.ndarray, "4 4"]:
        """Of the coefficients, in units of the noise's. A quadratic term c changes the scale by 12 c / length."""
        quadratic_std_mm = self.length_mm * max(self.drift_bound_pct, 0.01) / 100 / 2 / 12
        return np.diag([1e-12, 1e-12, (noise_mm / quadratic_std_mm) ** 2, (4 * noise_mm / quadratic_std_mm) ** 2])

    def fit(
        self, depths_mm: Float[np.ndarray, "trial frame"], noise_mm: float
    ) -> tuple[Float[np.ndarray, "trial 4"], Float[np.ndarray, " trial"]]:
        """Return the coefficients, and chi-square scaled up to all frames. NaN depths are left out."""
        valid, targets = np.isfinite(depths_mm), np.nan_to_num(depths_mm)
        precision, counts = self.get_precision(noise_mm), valid.sum(1)
        hessians = (self.design.T * valid[:, None]) @ self.design + precision
        coefficients = np.linalg.solve(hessians, (targets @ self.design)[..., None])[..., 0]
        square_sums = (((targets - coefficients @ self.design.T) * valid) ** 2).sum(1)
        costs = square_sums * (len(self.path) - 2) / np.maximum(counts - 2, 1) + (coefficients**2) @ np.diag(precision)
        # The path's own errors shrink with the scale, which must not count in favor of a smaller one.
        costs /= np.clip(2 * coefficients[:, 1] / self.length_mm, 0.1, 1) ** 2
        covered = (counts >= MIN_COVERAGE * len(self.path)) & (coefficients[:, 1] > 0)
        return coefficients, np.where(covered, costs / noise_mm**2, np.inf)


@dataclass(frozen=True)
class SlipFits:
    """The path model with a ramp added over each of many intervals, whose `widths` are fractions of the path."""

    coefficients: Float[np.ndarray, "interval 5"]
    residuals_mm: Float[np.ndarray, "interval frame"]
    costs: Float[np.ndarray, " interval"]
    widths: Float[np.ndarray, " interval"]

    def get_scales(self, max_cost: float) -> Float[np.ndarray, " candidate"]:
        """The log is right outside the interval or, if that is over a quarter of the path, perhaps inside it."""
        outside, inside = self.coefficients[:, 1], self.coefficients[:, 1] + self.coefficients[:, 4]
        plausible = self.costs <= max_cost
        return np.append(outside[plausible], inside[plausible & (self.widths > 0.25)])


def fit_slips(depths_mm: Float[np.ndarray, " frame"], model: PathModel, noise_mm: float) -> SlipFits:
    knots = np.quantile(model.coordinates, np.linspace(0, 1, min(SLIP_KNOT_COUNT, len(model.path) // 2)))
    starts, ends = knots[np.array(np.triu_indices(len(knots), 1))]
    partial = (ends - starts < 1.9) & (ends > starts) & (len(model.path) >= MIN_SLIP_FRAME_COUNT)
    ramps = model.coordinates.clip(starts[partial, None], ends[partial, None])
    designs = np.concatenate([np.broadcast_to(model.design, (*ramps.shape, 4)), ramps[..., None]], 2)
    precision = np.pad(model.get_precision(noise_mm), (0, 1)) + 1e-9 * np.eye(5)
    coefficients = np.linalg.solve(designs.mT @ designs + precision, (depths_mm @ designs)[..., None])[..., 0]
    residuals_mm = depths_mm - (designs @ coefficients[..., None])[..., 0]
    costs = ((residuals_mm**2).sum(1) + coefficients**2 @ np.diag(precision)) / noise_mm**2
    return SlipFits(coefficients, residuals_mm, costs, (ends - starts)[partial] / 2)


def find_slip_scales(depths_mm: Float[np.ndarray, " frame"], model: PathModel) -> Float[np.ndarray, " candidate"]:
    """Return the scales, in mm per unit of path, that may be true if the log slips over an interval; else none."""
    slips = fit_slips(depths_mm, model, noise_mm := 1e-4 * model.length_mm)
    if not len(slips.costs):
        return np.empty(0)
    for _ in range(2):
        noise_mm = estimate_noise_mm(slips.residuals_mm[slips.costs.argmin()], 7)
        slips = fit_slips(depths_mm, model, noise_mm)
    if model.fit(depths_mm[None], noise_mm)[1][0] - slips.costs.min() < SLIP_COST:
        return np.empty(0)
    return np.asarray(slips.get_scales(slips.costs.min() + CONFIDENCE_COST) * 2 / np.ptp(model.path))
