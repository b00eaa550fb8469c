"""The source and the uncertainty of a shaft scene's metric scale."""

import math
from dataclasses import dataclass, replace

# 95% allowances for scenes whose calibration and log clock were never checked, by scale source. With a log: a 3%
# focal error and a 3.6% clock error in quadrature. Without one: the drift from unrefined distortion on real footage.
UNCHECKED_ALLOWANCE_PCT = {"winch log": 5.0, "known diameter": 8.0, "depth frames": 8.0}


@dataclass(frozen=True)
class Survey:
    """How a shaft's poses were scaled, and how far to trust them. Bounds are 95%.

    Without a scale (`scale_source` is "none") lengths are arbitrary and must not be measured.
    `unposed_mm` is the travel above the first posed frame and below the last. `depth_gain` takes depth frames to
    the scene's scale. Where segments were joined, each may be out by `seam_bound_mm` and `kink_bound` radians.
    `drift_pct` is the part of the scale's bound that is for its wander with depth; earlier formats lack it.
    `input_checks_applied` is false for footage posed without the calibration and clock checks (formats 1 to 3).
    `scale_unit_assumed` means that the scale rests on a unit that nobody stated, which must block a pass.
    `clock_offset_s` is the log's reading minus the footage's for one event, as applied to the log.
    `notes` name the side files and everything that was inferred; a report prints all of them.
    """

    scale_source: str
    scale_bound_pct: float
    pose_bound_mm: float
    unposed_mm: tuple[float, float] = (0.0, 0.0)
    known_diameter_mm: float | None = None
    log_rms_mm: float | None = None
    frames: int = 0
    notes: tuple[str, ...] = ()
    depth_gain: float = 1.0
    seam_bound_mm: float = 0.0
    kink_bound: float = 0.0
    drift_pct: float | None = None
    input_checks_applied: bool = False
    scale_unit_assumed: bool = False
    clock_offset_s: float = 0.0

    def widened(self, scale_pct: float) -> "Survey":
        return replace(self, scale_bound_pct=math.hypot(self.scale_bound_pct, scale_pct))

    def with_drift(self, drift_pct: float) -> "Survey":
        return replace(self.widened(drift_pct), drift_pct=drift_pct)

    def noting(self, *notes: str) -> "Survey":
        return replace(self, notes=(*self.notes, *notes))

    def add_unchecked_allowance(self) -> "Survey":
        """Return the survey that a new verdict must use. Idempotent, and the identity for clouds and checked scenes."""
        allowance_pct = UNCHECKED_ALLOWANCE_PCT.get(self.scale_source)
        if self.input_checks_applied or allowance_pct is None:
            return self
        survey = self.widened(allowance_pct).noting(
            "This scene was posed by an earlier release, which checked neither the calibration nor the log's clock. "
            f"Its scale bound includes an allowance of {allowance_pct:g}% for that, which does not cover a cropped "
            "video. Inspect the footage again with a new --out to remove the allowance."
        )
        return replace(survey, input_checks_applied=True, scale_unit_assumed=self.scale_source == "depth frames")
