"""Scores real verdicts on random clouds against their exact truth."""

import math
from dataclasses import dataclass

from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.io.clouds import Cloud
from trainer.shaft.cloud_profile import measure_cloud
from trainer.shaft.measurement import Measurement
from trainer.shaft.verdict import Capsule, evaluate_capsule
from trainer.simulation.random_clouds import CAPSULE_LENGTH_MM, RandomCloud, generate_cloud

SCALE_BOUND_PCT = 0.2  # The default of `measure`.
MARGIN_MM = 15.0
OVERSIZE_MM = 0.1


@dataclass(frozen=True)
class CloudScore:
    """`oversize_verdict` is on a capsule that jams, and `margin_verdict` on one `MARGIN_MM` under the true limit."""

    seed: int
    feature: str
    pattern: str
    dust: str
    diameter_mm: float
    pitch_mm: float
    noise_mm: float
    thickness_mm: float
    true_mm: float
    has_gap: bool
    sampling_allows_pass: bool
    oversize_verdict: str = "refused"
    margin_verdict: str = "refused"
    error_mm: float = math.nan
    uncertainty_mm: float = math.nan
    detection_limit_mm: float = math.nan
    margin_blockers: str = ""

    @property
    def is_detectable(self) -> bool:
        return not self.thickness_mm < self.detection_limit_mm

    @property
    def is_false_pass(self) -> bool:
        return self.oversize_verdict == "pass" or (self.has_gap and self.margin_verdict == "pass")

    @property
    def is_within_uncertainty(self) -> bool:
        return abs(self.error_mm) <= self.uncertainty_mm


def allows_pass(cloud: RandomCloud) -> bool:
    """Return whether the scan could support `MARGIN_MM`, from the generator's parameters alone.

    The shaft must be open and scanned throughout, any rod at least one pitch thick, and the margin must exceed the
    scale bound, four sigmas of noise and one pitch, in quadrature, plus the two sigmas that noise narrows a bore by.
    """
    floor_mm = math.hypot(cloud.diameter_mm * SCALE_BOUND_PCT / 100, 4 * cloud.noise_mm, cloud.pitch_mm)
    is_open = not cloud.has_gap and cloud.true_capsule_diameter_mm - MARGIN_MM >= 20
    return is_open and cloud.thickness_mm >= cloud.pitch_mm and floor_mm + 2 * cloud.noise_mm < MARGIN_MM


def score_cloud(seed: int) -> CloudScore:
    """Measure the cloud of `seed` as `measure` does, and judge two capsules."""
    cloud = generate_cloud(seed)
    true_mm = cloud.true_capsule_diameter_mm
    description = (seed, cloud.feature, cloud.pattern, cloud.dust, cloud.diameter_mm, cloud.pitch_mm, cloud.noise_mm)
    truth = (cloud.thickness_mm, true_mm, cloud.has_gap, allows_pass(cloud))
    try:
        profile, placed, _ = measure_cloud(Cloud(cloud.points), "mm")
    except InputError:
        return CloudScore(*description, *truth)
    measurement = Measurement(profile, Survey("simulated", SCALE_BOUND_PCT, 0.0), placed)
    oversize = evaluate_capsule(measurement, Capsule(max(true_mm + OVERSIZE_MM, 20), CAPSULE_LENGTH_MM))
    capsule = Capsule(max(true_mm - MARGIN_MM, 20), CAPSULE_LENGTH_MM)
    fitting = evaluate_capsule(measurement, capsule, passage=oversize.passage)
    return CloudScore(
        *description,
        *truth,
        oversize_verdict=oversize.status,
        margin_verdict=fitting.status,
        error_mm=oversize.report["max_capsule_diameter_mm"] - true_mm,
        uncertainty_mm=oversize.report["uncertainty_mm"],
        detection_limit_mm=oversize.report["wire_detection_limit_mm" if cloud.crosses_bore else "detection_limit_mm"],
        margin_blockers=" ".join(dict.fromkeys(blocker.code for blocker in fitting.pass_blockers)),
    )


def summarize_scores(scores: list[CloudScore]) -> dict[str, int]:
    detectable = [score for score in scores if score.is_detectable]
    allowed = [score for score in scores if score.sampling_allows_pass]
    passable = [score for score in scores if not score.has_gap and score.true_mm - MARGIN_MM >= 20]
    return {
        "clouds": len(scores),
        "refused": sum(score.oversize_verdict == "refused" for score in scores),
        "above_detection_limit": len(detectable),
        "false_passes_above_limit": sum(score.is_false_pass for score in detectable),
        "false_passes_below_limit": sum(score.is_false_pass for score in scores if not score.is_detectable),
        "within_uncertainty": sum(score.is_within_uncertainty for score in scores),
        "within_uncertainty_above_limit": sum(score.is_within_uncertainty for score in detectable),
        "sampling_allows_pass": len(allowed),
        "passes_where_allowed": sum(score.margin_verdict == "pass" for score in allowed),
        "passable": len(passable),
        "passes": sum(score.margin_verdict == "pass" for score in passable),
        "false_fails": sum(score.margin_verdict == "fail" for score in passable),
    }
