"""Aligns a winch log's clock with a camera path, and bounds the scale error of what the path cannot determine.

An offset t scales every length by about a t / v at acceleration a and speed v, and a linear fit hides it.
The model is log(time + offset + rate (time - mid time)) = a cubic in the path, whose nonlinear terms have the
poses' drift as their prior.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.signal import savgol_coeffs, savgol_filter

from trainer.sfm.path_model import CONFIDENCE_COST, MIN_COVERAGE, PathModel, estimate_noise_mm, fit_slips

MAX_OFFSET_S = 10.0
OFFSET_PRIOR_S = 2.0  # Where the confidence set ends if the path shows nothing. The prior is a Laplace distribution.
OFFSET_COST, RATE_COST = 25.0, 16.0  # The gain in chi-square that a correction needs.
MAX_UNCORRECTED_PCT = 0.5  # An offset that matters more than this needs only `CONFIDENCE_COST`.
MAX_RATE = 0.3


@dataclass(frozen=True)
class Clock:
    """The log reads `time_s + offset_s + rate * (time_s - reference_s)` at the footage's `time_s`."""

    offset_s: float = 0.0
    rate: float = 0.0
    reference_s: float = 0.0

    def to_footage_time(self, log_times_s: np.ndarray) -> np.ndarray:
        return np.asarray(self.reference_s + (log_times_s - self.reference_s - self.offset_s) / (1 + self.rate))


@dataclass(frozen=True)
class ClockEstimate:
    """`clock` is the identity unless the path rejects that. The scale's bounds are with and without it.

    `correction_pct` is how far it changes the scale.
    """

    clock: Clock
    bound_pct: float
    uncorrected_bound_pct: float
    correction_pct: float


def smooth_log(times_s: np.ndarray, depths_mm: np.ndarray, min_interval_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Resample evenly, and filter with the Savitzky-Golay window that generalized cross-validation prefers.

    Interpolating a noisy log halves its variance midway between rows, which would favor those offsets.
    """
    interval_s = max(float(np.median(np.diff(np.unique(times_s)))), min_interval_s)
    grid_s = np.linspace(times_s[0], times_s[-1], max(round((times_s[-1] - times_s[0]) / interval_s), 1) + 1)
    resampled = np.interp(grid_s, times_s, depths_mm)
    scores = {}
    for window in np.unique(2 * np.geomspace(2, 200, 24).astype(int) + 1).tolist():
        if window <= len(grid_s):
            errors = savgol_filter(resampled, window, 3) - resampled
            scores[window] = np.mean(errors**2) / (1 - savgol_coeffs(window, 3)[window // 2]) ** 2
    return grid_s, savgol_filter(resampled, min(scores, key=scores.__getitem__), 3) if scores else resampled


@dataclass(frozen=True)
class _Alignment:
    """Times count from the middle of the footage."""

    model: PathModel
    times_s: Float[np.ndarray, " frame"]
    log: tuple[np.ndarray, np.ndarray]
    smoothed_log: tuple[np.ndarray, np.ndarray]

    def sample(self, offsets_s: np.ndarray, rate: float, smoothed: bool = True) -> Float[np.ndarray, "trial frame"]:
        log_times_s, depths_mm = self.smoothed_log if smoothed else self.log
        times_s = offsets_s[:, None] + (1 + rate) * self.times_s
        outside = (times_s < log_times_s[0] - 0.005) | (times_s > log_times_s[-1] + 0.005)
        return np.where(outside, np.nan, np.interp(times_s, log_times_s, depths_mm))

    def compute_costs(self, offsets_s: np.ndarray, rate: float, noise_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each offset's cost with its prior, and its scale."""
        coefficients, costs = self.model.fit(self.sample(offsets_s, rate), noise_mm)
        return costs + CONFIDENCE_COST * np.abs(offsets_s) / OFFSET_PRIOR_S, coefficients[:, 1]

    def get_offset_grid(self) -> Float[np.ndarray, " trial"]:
        limit_s = min(MAX_OFFSET_S, (1 - MIN_COVERAGE) * np.ptp(self.times_s))
        return np.linspace(-limit_s, limit_s, 241)

    def search_offsets(self, rate: float, noise_mm: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return offsets, costs and scales on a grid that is refined around the lowest costs."""
        offsets_s = self.get_offset_grid()
        costs, scales = self.compute_costs(offsets_s, rate, noise_mm)
        for _ in range(2):
            indices = np.flatnonzero(costs <= costs.min() + 2 * CONFIDENCE_COST)
            first, last = np.take(offsets_s, [indices[0] - 1, indices[-1] + 1], mode="clip")
            offsets_s = np.union1d(offsets_s, np.linspace(first, last, 61))
            costs, scales = self.compute_costs(offsets_s, rate, noise_mm)
        return offsets_s, costs, scales

    def estimate_noise_mm(self, offset_s: float, rate: float, noise_mm: float) -> float:
        depths_mm = self.sample(np.array([offset_s]), rate, smoothed=False)
        residuals_mm = (depths_mm - self.model.fit(depths_mm, noise_mm)[0] @ self.model.design.T)[0]
        return estimate_noise_mm(residuals_mm[np.isfinite(residuals_mm)], 4)

    def fit_offset(self, rate: float) -> tuple[float, float]:
        """Return the best offset and the noise about it, each of which depends on the other."""
        offset_s, noise_mm = 0.0, 1e-4 * self.model.length_mm
        for _ in range(2):
            offsets_s, costs, _ = self.search_offsets(rate, noise_mm)
            offset_s = float(offsets_s[costs.argmin()])
            noise_mm = self.estimate_noise_mm(offset_s, rate, noise_mm)
        return offset_s, noise_mm

    def fit_rate(self, noise_mm: float) -> tuple[float, float]:
        """Return the best offset and rate."""
        half_duration_s = np.ptp(self.times_s) / 2

        def compute_cost(shifts_s: np.ndarray) -> float:
            rate = shifts_s[1] / half_duration_s
            return min(self.compute_costs(shifts_s[:1], rate, noise_mm)[0][0], 1e30) if abs(rate) < MAX_RATE else 1e30

        starts, offsets_s = [], self.get_offset_grid()
        for rate in np.linspace(-MAX_RATE, MAX_RATE, 21)[1:-1]:
            costs = self.compute_costs(offsets_s, rate, noise_mm)[0]
            starts.append((costs.min(), offsets_s[costs.argmin()], rate * half_duration_s))
        simplex = np.array(min(starts)[1:]) + 0.05 * np.eye(3, 2, -1)
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 0.05}
        shifts_s = minimize(compute_cost, simplex[0], method="Nelder-Mead", options=options).x
        return float(shifts_s[0]), float(shifts_s[1] / half_duration_s)

    def compute_gain(self, null: tuple[float, float], alternative: tuple[float, float], noise_mm: float) -> float:
        """Return how much better the alternative offset and rate fit the frames that the log covers under both."""
        offsets_s = np.array([null[0], alternative[0]])
        depths_mm = np.vstack([self.sample(np.array([offset_s]), rate) for offset_s, rate in (null, alternative)])
        costs = self.model.fit(depths_mm + 0 * depths_mm[::-1], noise_mm)[1]
        if not np.isfinite(costs).all():
            costs = self.model.fit(depths_mm, noise_mm)[1]
        costs = np.minimum(costs, 1e30) + CONFIDENCE_COST * np.abs(offsets_s) / OFFSET_PRIOR_S
        return float(costs[0] - costs[1])

    def find_plausible_scales(self, rate: float, noise_mm: float, rate_fitted: bool) -> np.ndarray:
        _, costs, scales = self.search_offsets(rate, noise_mm)
        limit = costs.min() + CONFIDENCE_COST
        plausible = [scales[costs <= limit]]
        for sign in (-1, 1) if rate_fitted else ():
            for step in 1e-4 * 2.0 ** np.arange(12):
                _, costs, scales = self.search_offsets(rate + sign * step, noise_mm)
                plausible.append(scales[costs <= max(limit, costs.min())])
                if costs.min() > limit:
                    break
        return np.concatenate(plausible)


def estimate_clock(
    log_times_s: np.ndarray, log_depths_mm: np.ndarray, frame_times_s: Float[np.ndarray, " frame"], model: PathModel
) -> ClockEstimate:
    """`frame_times_s` are those of `model.path`, and lie within the log, whose times ascend."""
    reference_s, duration_s = float(frame_times_s.min() + frame_times_s.max()) / 2, float(np.ptp(frame_times_s))
    margin_s = (1 + MAX_RATE) * duration_s / 2 + MAX_OFFSET_S
    first, last = np.searchsorted(log_times_s, [reference_s - margin_s, reference_s + margin_s])
    rows = slice(max(first - 1, 0), last + 1)
    log = log_times_s[rows] - reference_s, log_depths_mm[rows]
    smoothed_log = smooth_log(*log, float(np.median(np.abs(np.diff(frame_times_s)))) / 4)
    alignment = _Alignment(model, frame_times_s - reference_s, log, smoothed_log)

    offset_s, noise_mm = alignment.fit_offset(0.0)
    rate_noise_mm = 1e-3 * model.length_mm
    for _ in range(2):
        with_rate = alignment.fit_rate(rate_noise_mm)
        rate_noise_mm = alignment.estimate_noise_mm(*with_rate, rate_noise_mm)
    rate = 0.0
    if alignment.compute_gain((offset_s, 0.0), with_rate, rate_noise_mm) > RATE_COST and rate_noise_mm < noise_mm / 1.5:
        (offset_s, rate), noise_mm = with_rate, rate_noise_mm
    plausible_scales = alignment.find_plausible_scales(rate, noise_mm, rate_fitted=rate != 0)

    uncorrected_scale = alignment.compute_costs(np.zeros(1), 0.0, noise_mm)[1][0]
    uncorrected_bound_pct = float(100 * np.abs(uncorrected_scale / plausible_scales - 1).max())
    required_gain = CONFIDENCE_COST if uncorrected_bound_pct > MAX_UNCORRECTED_PCT else OFFSET_COST
    if not rate and alignment.compute_gain((0.0, 0.0), (offset_s, 0.0), noise_mm) < required_gain:
        return ClockEstimate(Clock(), uncorrected_bound_pct, uncorrected_bound_pct, 0.0)

    # A slip under the uncorrected clock can bend the log just as an offset does.
    (coefficients,), (cost,) = model.fit(alignment.sample(np.array([offset_s]), rate, smoothed=False), noise_mm)
    slips = fit_slips(np.interp(alignment.times_s, *log), model, noise_mm)
    slip_scales = slips.get_scales(min(cost, slips.costs.min(initial=np.inf)) + CONFIDENCE_COST)
    bound_pct = float(100 * np.abs(coefficients[1] / np.append(plausible_scales, slip_scales) - 1).max())
    correction_pct = float(100 * abs(coefficients[1] / uncorrected_scale - 1))
    return ClockEstimate(Clock(offset_s, rate, reference_s), bound_pct, uncorrected_bound_pct, correction_pct)
