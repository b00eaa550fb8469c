"""Typed reasons for which a verdict cannot be a pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

DepthRange = tuple[float, float]
RUN_EXPORT_COMMENT = (
    "Fieldgauge run export"  # In the PLY header of a cloud that lacks its run's evidence and scale bound.
)


class BlockerCode(StrEnum):
    """The values of `pass_blockers[].code` in report.json. docs/verdict.md describes each."""

    NO_CAPSULE = "no_capsule"
    CAPSULE_TOO_WIDE = "capsule_too_wide"
    MARGIN_WITHIN_UNCERTAINTY = "margin_within_uncertainty"
    UNSEEN_WALL = "unseen_wall"
    RANGE_NOT_MEASURED = "range_not_measured"
    SPAN_SHORTER_THAN_CAPSULE = "span_shorter_than_capsule"
    RESTRICTION_OUTSIDE_SPAN = "restriction_outside_span"
    BORE_CLOSED = "bore_closed"
    UNEXPLAINED_POINTS = "unexplained_points"
    SPARSE_SAMPLING = "sparse_sampling"
    EXPORTED_CLOUD = "exported_cloud"
    SHORT_TRAINING = "short_training"
    UNSUPPORTED_MODEL = "unsupported_model"
    UNBOUNDED_SCALE_DRIFT = "unbounded_scale_drift"
    ASSUMED_SCALE_UNIT = "assumed_scale_unit"
    OUTDATED_MEASUREMENT = "outdated_measurement"


@dataclass(frozen=True)
class PassBlocker:
    """One reason for no pass. `depth_range_mm` is None if it applies at every depth."""

    code: BlockerCode
    message: str
    depth_range_mm: DepthRange | None = None

    def overlaps(self, span_mm: DepthRange) -> bool:
        if self.depth_range_mm is None:
            return True
        return self.depth_range_mm[0] < span_mm[1] and self.depth_range_mm[1] > span_mm[0]

    def to_json(self) -> dict[str, Any]:
        depths = self.depth_range_mm and [round(float(depth), 1) for depth in self.depth_range_mm]
        return {"code": self.code.value, "message": self.message, "depth_range_mm": depths}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "PassBlocker":
        depths = fields["depth_range_mm"]
        return cls(BlockerCode(fields["code"]), fields["message"], depths and (depths[0], depths[1]))


def merge_blockers(*groups: Iterable[PassBlocker]) -> tuple[PassBlocker, ...]:
    """Return every distinct blocker of `groups`, in order."""
    return tuple(dict.fromkeys(blocker for group in groups for blocker in group))
