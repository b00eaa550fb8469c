"""Will the capsule pass?"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import ndimage

from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.shaft.blockers import BlockerCode, DepthRange, PassBlocker, merge_blockers
from trainer.shaft.free_space.path_search import BoreSurface, find_widest_path
from trainer.shaft.measurement import Measurement
from trainer.shaft.passage import Placement
from trainer.shaft.profile import Profile
from trainer.shaft.wall_map import SLICE_MM

FORMAT = 1
RULES_VERSION = 2  # `rules` in report.json. Raised when a stored pass may no longer hold; absent in version 1.
UNBOUNDED_DRIFT_MESSAGE = (
    "An earlier version posed this footage without a winch log and did not bound the drift of its scale, "
    "so no pass can be given. Inspect it again, with a new --out."
)
ASSUMED_UNIT_MESSAGE = (
    "The scale comes from depth frames whose unit was not stated. Give --depth-frame-unit, such as 1, 0.25 or 0.1 (mm)."
)
GRATE_FRACTION = 0.35  # Of the bore. One bar or pipe leaves more than this beside it.
CLOSED_FRACTION = 0.2  # A passage narrower than this fraction of the bore is reported as a plug or a grate.
Status = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Capsule:
    diameter_mm: float
    length_mm: float

    def __post_init__(self) -> None:
        if not (20 <= self.diameter_mm <= 10_000 and 20 <= self.length_mm <= 100_000):
            raise InputError(
                f"A capsule of {self.diameter_mm:g} x {self.length_mm:g} mm is not plausible. Give both in mm."
            )

    @classmethod
    def parse(cls, text: str) -> "Capsule":
        size = r"\s*(\d+(?:[.,]\d{1,2})?)\s*(?:mm)?\s*"
        if not (found := re.fullmatch(f"{size}[x*\N{MULTIPLICATION SIGN}]{size}", text.lower())):
            raise InputError(f"The capsule '{text}' is not a diameter x length in mm, such as 540x1000.")
        return cls(*(float(part.replace(",", ".")) for part in found.groups()))


@dataclass(frozen=True)
class Passage:
    """The widest capsule of one length, the spot that limits it, and the parts of its 95% bound in mm.

    `outside_restriction` is the diameter and depth of a narrower position in the data outside the default span.
    """

    placement: Placement
    spot: np.ndarray
    bounds: dict[str, float]
    outside_restriction: tuple[float, float] | None = None

    @property
    def either_way_mm(self) -> float:
        """Independent errors, which may as well make the true capsule wider."""
        return math.hypot(*(size for part, size in self.bounds.items() if part != "unresolved"))

    @property
    def uncertainty_mm(self) -> float:
        """What may be hidden adds in full."""
        return self.either_way_mm + self.bounds["unresolved"]


@dataclass(frozen=True)
class Verdict:
    """`status` is "pass" exactly if `pass_blockers` is empty. `report` is report.json without its provenance."""

    status: Status
    pass_blockers: tuple[PassBlocker, ...]
    passage: Passage
    report: dict[str, Any]


def clock(azimuth_deg: float) -> str:
    """Looking down the shaft, to the quarter hour."""
    hour, quarter = divmod(round(azimuth_deg / 7.5), 4)
    return f"{hour % 12 or 12}:{15 * quarter:02d}"


def place(depth: float, turns: float) -> dict[str, Any]:
    return {
        "depth_mm": round(float(depth), 1),
        "azimuth_deg": round(360 * float(turns), 1),
        "clock": clock(360 * turns),
    }


def resolve_span(profile: Profile, depth_range_mm: DepthRange | None) -> DepthRange:
    """Return the depths that the verdict covers: `depth_range_mm`, or by default the profile's own span."""
    if depth_range_mm is None:
        return float(profile.span_mm[0]), float(profile.span_mm[1])
    top, bottom = validate_depth_range(depth_range_mm)
    fitted_depths = profile.grid.depths[np.isfinite(profile.kasa[:, 2])]
    if not ((fitted_depths > top) & (fitted_depths < bottom)).any():
        raise InputError(
            f"No wall was measured in the depth range {top:g} to {bottom:g} mm. "
            f"The data covers {fitted_depths[0]:.0f} to {fitted_depths[-1]:.0f} mm. Check --depth-range."
        )
    return top, bottom


def validate_depth_range(depth_range_mm: DepthRange) -> DepthRange:
    """Return `depth_range_mm` as two floats, or raise InputError unless they are finite and increasing."""
    if len(depth_range_mm) != 2 or not -math.inf < depth_range_mm[0] < depth_range_mm[1] < math.inf:
        raise InputError(f"The depth range {tuple(depth_range_mm)} is not TOP,BOTTOM in mm with TOP less than BOTTOM.")
    return float(depth_range_mm[0]), float(depth_range_mm[1])


def _search_ends(profile: Profile, length_mm: float, upper_bound_mm: float) -> tuple[float, float] | None:
    """Return the diameter and depth of the narrowest position that reaches outside the span, if it is narrower."""
    (top, bottom), restrictions = profile.span_mm, []
    data_top, data_bottom = profile.grid.top, profile.grid.top + profile.grid.rows * SLICE_MM
    ends = [(data_top, min(top + length_mm, data_bottom))] * (data_top < top)
    ends += [(max(bottom - length_mm, data_top), data_bottom)] * (bottom < data_bottom)
    for end_mm in ends:
        end = profile.crop(end_mm)
        outside = end.cautions[(end.cautions[:, 2] < top) | (end.cautions[:, 2] > bottom)]
        surface = BoreSurface(
            end.grid, end.get_outline_radii(), np.concatenate([end.obstructions, outside]), profile.wall_step_mm
        )
        bottleneck = find_widest_path(surface, end_mm, length_mm, upper_bound_mm)
        if bottleneck.diameter < upper_bound_mm - 0.2:
            restrictions.append((bottleneck.diameter, float(bottleneck.find_contact_point(surface)[2])))
    return min(restrictions, default=None)


def find_passage(
    profile: Profile, survey: Survey, length_mm: float, depth_range_mm: DepthRange | None = None
) -> Passage:
    """Search three times: as measured, with longer obstructions, and with all possibly occupied space as well."""
    survey, grid, (top, bottom) = survey.add_unchecked_allowance(), profile.grid, resolve_span(profile, depth_range_mm)
    span_mm = max(top, grid.top), min(bottom, grid.top + grid.rows * SLICE_MM)
    part = profile.crop(span_mm)
    radii, points = part.get_outline_radii(), part.obstructions
    surface = BoreSurface(part.grid, radii, points, profile.wall_step_mm)
    bottleneck = find_widest_path(surface, span_mm, length_mm)
    diameters = [bottleneck.diameter]
    for more_points in (part.lengthen_obstructions(radii), part.cautions):
        points, diameter = np.concatenate([points, more_points]), diameters[-1]
        if len(more_points):
            diameter = find_widest_path(
                BoreSurface(part.grid, radii, points, profile.wall_step_mm), span_mm, length_mm, diameter
            ).diameter
        diameters.append(min(diameter, diameters[-1]))
    measured, lengthened, doubted = diameters
    bounds = {
        "scale": measured * survey.scale_bound_pct / 100,
        "poses": survey.pose_bound_mm,
        "surface": profile.surface_bound_mm,
    }
    if survey.seam_bound_mm:
        bounds["seams"] = survey.seam_bound_mm + survey.kink_bound * length_mm / 4
    if profile.detection_limit_mm is not None:
        # A stub may be lower than `tip_bound_mm`, and a small capsule can sink into a hole between surface points.
        # In a grate, whose bars are sampled with gaps on every side of the capsule, it sinks further.
        is_grate = measured < GRATE_FRACTION * 2 * part.grid.centreline.circles[:, 2].min()
        hole_ratio = min(profile.gap_mm / max(measured, 1e-9), 1)
        bounds["sampling"] = max(profile.tip_bound_mm, measured * hole_ratio ** (1.5 if is_grate else 3))
    bounds |= {"obstructions": measured - lengthened, "unresolved": lengthened - doubted}
    spot = bottleneck.find_contact_point(surface)
    spot[2] = np.clip(spot[2], *span_mm)
    outside = _search_ends(profile, length_mm, measured) if depth_range_mm is None else None
    return Passage(bottleneck.placement, spot, bounds, outside)


def _unseen_stretches(profile: Profile, among: np.ndarray | bool = True) -> list[list[float]]:
    labels, _ = ndimage.label(profile.in_span & ~profile.seen.all(1) & among)
    depths = profile.grid.depths
    return [
        [depths[rows][0] - SLICE_MM / 2, depths[rows][-1] + SLICE_MM / 2] for (rows,) in ndimage.find_objects(labels)
    ]


def _listed(gaps: list[list[float]]) -> str:
    return ", ".join(f"{start:.0f} to {end:.0f}" for start, end in gaps[:5]) + (", ..." if len(gaps) > 5 else "")


def _why_unseen(profile: Profile) -> list[str]:
    if profile.in_view is None:
        return []
    causes = {
        "the frames show too little steady texture: the wall is blank, blurred or lost in glare": profile.in_view,
        "too few posed frames show it: it is outside the picture, masked, or beyond the posed travel": ~profile.in_view,
    }
    return [
        f"At {_listed(gaps)} mm, {cause}."
        for cause, rows in causes.items()
        if (gaps := _unseen_stretches(profile, rows))
    ]


def _find_data_blockers(
    profile: Profile, survey: Survey, length_mm: float, depth_range_mm: DepthRange | None
) -> tuple[PassBlocker, ...]:
    """Return the blockers in `depth_range_mm`, by default all the data, that hold for any capsule diameter."""
    top, bottom = resolve_span(profile, depth_range_mm)
    blockers = [blocker for blocker in profile.pass_blockers if not depth_range_mm or blocker.overlaps((top, bottom))]
    if profile.from_footage and survey.log_rms_mm is None and survey.drift_pct is None:
        blockers.append(PassBlocker(BlockerCode.UNBOUNDED_SCALE_DRIFT, UNBOUNDED_DRIFT_MESSAGE))
    if profile.is_outdated_cloud:
        message = "An earlier version measured this cloud, and may have discarded obstructions. Measure it again."
        blockers.append(PassBlocker(BlockerCode.OUTDATED_MEASUREMENT, message))
    if survey.scale_unit_assumed:
        blockers.append(PassBlocker(BlockerCode.ASSUMED_SCALE_UNIT, ASSUMED_UNIT_MESSAGE))
    tolerance_mm = 2 * profile.wall_step_mm  # A scan's last points lie about this far from its true end.
    for start, end in ((top, min(profile.span_mm[0], bottom)), (max(profile.span_mm[1], top), bottom)):
        if end - start > tolerance_mm:
            message = f"The requested depths from {start:.0f} to {end:.0f} mm are outside the measured span."
            blockers.append(PassBlocker(BlockerCode.RANGE_NOT_MEASURED, message, (start, end)))
    if bottom - top < length_mm:
        message = (
            f"The span of {bottom - top:.0f} mm is shorter than the capsule's {length_mm:g} mm, "
            "so the capsule was never tried over its whole length."
        )
        blockers.append(PassBlocker(BlockerCode.SPAN_SHORTER_THAN_CAPSULE, message, (top, bottom)))
    return merge_blockers(blockers)


def _compare_capsule(capsule: Capsule | None, passage: Passage, location: str) -> PassBlocker | None:
    """Return the blocker for a `capsule` that does not clear `passage` by more than the uncertainty."""
    if capsule is None:
        return PassBlocker(BlockerCode.NO_CAPSULE, "No capsule was given.")
    margin_mm = passage.placement.diameter - capsule.diameter_mm
    depth_range_mm = passage.spot[2] - SLICE_MM / 2, passage.spot[2] + SLICE_MM / 2
    if margin_mm < -passage.either_way_mm:
        message = f"The capsule is {-margin_mm:.1f} mm too wide at {location}."
        return PassBlocker(BlockerCode.CAPSULE_TOO_WIDE, message, depth_range_mm)
    if not margin_mm > passage.uncertainty_mm:
        message = (
            f"The margin of {margin_mm:.1f} mm at {location} is within the uncertainty of "
            f"{passage.uncertainty_mm:.1f} mm."
        )
        return PassBlocker(BlockerCode.MARGIN_WITHIN_UNCERTAINTY, message, depth_range_mm)
    return None


def _find_restriction_blockers(capsule: Capsule | None, passage: Passage, bore_mm: float) -> list[PassBlocker]:
    """Return blockers for a closed bore, and for a restriction outside the span that `capsule` may not clear."""
    blockers: list[PassBlocker] = []
    advice = "If the capsule need not go there, give --depth-range."
    restrictions = [(passage.placement.diameter, float(passage.spot[2]))]
    restrictions += [passage.outside_restriction] if passage.outside_restriction else []
    for is_outside, (diameter_mm, depth_mm) in enumerate(restrictions):
        depth_range_mm = depth_mm - SLICE_MM / 2, depth_mm + SLICE_MM / 2
        if capsule is None or diameter_mm - capsule.diameter_mm > passage.uncertainty_mm:
            continue
        if diameter_mm < CLOSED_FRACTION * bore_mm:
            message = f"The bore is closed at {depth_mm:.0f} mm. {advice}"
            return [*blockers, PassBlocker(BlockerCode.BORE_CLOSED, message, depth_range_mm)]
        if is_outside and diameter_mm < passage.placement.diameter - passage.bounds["surface"] / 2:
            message = (
                f"Outside the span, near {depth_mm:.0f} mm, the data may admit only {diameter_mm:.1f} mm. {advice}"
            )
            blockers.append(PassBlocker(BlockerCode.RESTRICTION_OUTSIDE_SPAN, message, depth_range_mm))
    return blockers


def _get_detection_limits(profile: Profile) -> tuple[float, float]:
    """Return the thinnest obstruction, and wire across the bore, that the data reliably shows. Rounded up to 0.1 mm.

    Footage resolves no finer than its bound on an obstruction's tip (5.5 pixels on the wall) or its smallest hole.
    """
    limit_mm = profile.detection_limit_mm or max(profile.tip_bound_mm, profile.gap_mm)
    return math.ceil(10 * limit_mm) / 10, math.ceil(10 * (profile.wire_detection_limit_mm or limit_mm)) / 10


def _least(values: np.ndarray) -> float | None:
    return round(float(np.nanmin(values)), 2) if np.isfinite(values).any() else None


def _extreme(profile: Profile, deviation: np.ndarray) -> dict[str, Any]:
    row, column = np.unravel_index(np.nanargmax(deviation), deviation.shape)
    return {"mm": round(float(deviation[row, column]), 1)} | place(
        profile.grid.depths[row], (column + 0.5) / profile.grid.columns
    )


def _reasons(profile: Profile, passage: Passage, gaps: list[list[float]], clearance: float | None) -> list[str]:
    (top, bottom), reasons = profile.span_mm, []
    if gaps:
        share = 100 * (1 - profile.seen[profile.in_span].mean())
        reasons.append(f"Some wall was not measured, at {_listed(gaps)} mm ({share:.2g}% of the span).")
        reasons += _why_unseen(profile)
    if passage.bounds["unresolved"] > 1:
        reasons.append(
            f"Hidden or unresolved space could take {passage.bounds['unresolved']:.1f} mm more; "
            "the uncertainty includes that."
        )
    if clearance and clearance - passage.placement.diameter > 2:
        reasons.append(
            f"Bends and offset narrowings cost a rigid capsule {clearance - passage.placement.diameter:.1f} mm."
        )
    return [*reasons, f"The verdict covers {top:.0f} to {bottom:.0f} mm and says nothing of the shaft above or below."]


def radius_error_pct(profile: Profile, survey: Survey, reference_mm: float | None) -> np.ndarray:
    """Equation 10. Against the diameter that set the scale it would be circular, so it is then left out."""
    if reference_mm is None or math.isclose(reference_mm, survey.known_diameter_mm or 0, rel_tol=0.02):
        return np.full(profile.grid.rows, np.nan)
    return np.asarray(100 * np.abs(2 * profile.kasa[:, 2] / reference_mm - 1))


def evaluate_capsule(
    measurement: Measurement,
    capsule: Capsule | None,
    depth_range_mm: DepthRange | None = None,
    reference_diameter_mm: float | None = None,
    passage: Passage | None = None,
) -> Verdict:
    """Return the verdict on `capsule` over `depth_range_mm`, by default all the data. Pure: no file and no clock.

    Without a capsule the verdict is inconclusive, and the widest capsule is for a length of 1000 mm.
    `passage` skips the search; it must come from `find_passage` with the same length and depth range.
    """
    survey, reference_mm = measurement.survey.add_unchecked_allowance(), reference_diameter_mm
    length = capsule.length_mm if capsule else 1000.0
    passage = passage or find_passage(measurement.profile, survey, length, depth_range_mm)
    profile = replace(measurement.profile, span_mm=resolve_span(measurement.profile, depth_range_mm))
    gaps = _unseen_stretches(profile)
    spot = place(passage.spot[2], profile.grid.centreline.polar(passage.spot[None])[0][0])
    judged = profile.in_span & np.isfinite(profile.kasa[:, 2])
    judged = judged if judged.any() else np.isfinite(profile.kasa[:, 2])
    clearance = _least(2 * profile.inscribed[profile.in_span, 2])
    median = profile.compute_median_diameter(judged)
    location = f"{spot['depth_mm']:.0f} mm, {spot['clock']} o'clock"
    capsule_blocker = _compare_capsule(capsule, passage, location)
    blockers = merge_blockers(
        [capsule_blocker] if capsule_blocker else [],
        _find_restriction_blockers(capsule, passage, median),
        _find_data_blockers(measurement.profile, survey, length, depth_range_mm),
    )
    reasons = [blocker.message for blocker in blockers]
    blockers += tuple(
        PassBlocker(BlockerCode.UNSEEN_WALL, f"Wall was not measured from {a:.0f} to {b:.0f} mm.", (a, b))
        for a, b in gaps
    )
    verdict: Status = "inconclusive" if blockers else "pass"
    if capsule_blocker and capsule_blocker.code == BlockerCode.CAPSULE_TOO_WIDE:
        verdict = "fail"
    if capsule and not blockers:
        reasons.append(
            f"The capsule clears the tightest place, {location}, by "
            f"{passage.placement.diameter - capsule.diameter_mm:.1f} mm. "
            f"The uncertainty is {passage.uncertainty_mm:.1f} mm."
        )
    reasons += _reasons(profile, passage, gaps, clearance)
    limit_mm, wire_limit_mm = _get_detection_limits(profile)
    wire = f", or a wire across the bore thinner than {wire_limit_mm:g} mm" if wire_limit_mm < limit_mm else ""
    reasons.append(f"The data could miss an obstruction thinner than {limit_mm:g} mm{wire}.")
    errors = radius_error_pct(profile, survey, reference_mm)[judged]
    if reference_mm and np.isnan(errors).all():
        reasons.append("No radius error is given: the reference diameter is the one that set the scale.")
    deviation = np.where(judged[:, None], measurement.profile.deviation((reference_mm or median) / 2), np.nan)
    report = {
        "format": FORMAT,
        "rules": RULES_VERSION,
        "verdict": verdict,
        "pass_blockers": [blocker.to_json() for blocker in blockers],
        "capsule_diameter_mm": capsule.diameter_mm if capsule else None,
        "capsule_length_mm": length,
        "max_capsule_diameter_mm": round(passage.placement.diameter, 2),
        "margin_mm": round(passage.placement.diameter - capsule.diameter_mm, 2) if capsule else None,
        "uncertainty_mm": math.ceil(100 * passage.uncertainty_mm) / 100,
        "uncertainty_parts_mm": {part: round(size, 2) for part, size in passage.bounds.items()},
        "min_clearance_mm": clearance,
        "median_diameter_mm": round(median, 2),
        "depth_span_mm": list(profile.span_mm),
        "requested_depth_range_mm": depth_range_mm and list(profile.span_mm),
        "unseen_mm": gaps,
        "coverage_pct": math.floor(1e4 * profile.seen[profile.in_span].mean()) / 100,
        "smallest_gap_mm": profile.gap_mm,
        "detection_limit_mm": limit_mm,
        "wire_detection_limit_mm": wire_limit_mm,
        "tight_spot": spot,
        "worst_compression": _extreme(profile, -deviation),
        "worst_expansion": _extreme(profile, deviation),
        "reference_diameter_mm": reference_mm,
        "radius_error_pct": round(float(errors.mean()), 4) if np.isfinite(errors).all() else None,
        "scale_source": survey.scale_source,
        "reasons": [*reasons, *profile.notes, *survey.notes],
    }
    return Verdict(verdict, blockers, passage, report)


def sections(profile: Profile, survey: Survey, reference_mm: float | None) -> dict[str, np.ndarray]:
    """The columns of sections.csv."""
    return {
        "depth_mm": profile.grid.depths,
        "radius_mm": profile.kasa[:, 2],
        "clearance_mm": 2 * profile.inscribed[:, 2],
        "pratt_radius_mm": profile.pratt[:, 2],
        "rmse_mm": profile.rmse,
        "radius_error_pct": radius_error_pct(profile, survey, reference_mm),
        "ovality_pct": profile.ovality_pct,
        "coverage_deg": 360 * profile.seen.mean(1),
        "centre_x_mm": profile.kasa[:, 0],
        "centre_y_mm": profile.kasa[:, 1],
    }
