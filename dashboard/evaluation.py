"""Evaluates a capsule against a run's present measurement. Every banner and report download comes from here."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dashboard import folders, loading
from trainer.catalogue import Summary
from trainer.errors import InputError
from trainer.files import read_json
from trainer.shaft.blockers import DepthRange
from trainer.shaft.measurement import Measurement
from trainer.shaft.verdict import RULES_VERSION, Capsule, Verdict, evaluate_capsule


class SavedRequest(BaseModel):
    """What a run's report.json was asked for. The verdict in that file is deliberately left out."""

    capsule_diameter_mm: float | None
    capsule_length_mm: float
    requested_depth_range_mm: DepthRange | None = None
    reference_diameter_mm: float | None
    provenance: dict[str, Any]

    @property
    def capsule(self) -> Capsule | None:
        return Capsule(self.capsule_diameter_mm, self.capsule_length_mm) if self.capsule_diameter_mm else None


@dataclass(frozen=True)
class MeasuredShaft:
    """A run's measurement, as it was when the run's files had the modification times in `stamp`."""

    directory: Path
    stamp: loading.Stamp
    measurement: Measurement
    saved_request: SavedRequest
    measured_at: datetime

    @property
    def name(self) -> str:
        return folders.name_of(self.directory)

    def is_current(self) -> bool:
        return loading.stamp(self.directory) == self.stamp


@dataclass(frozen=True)
class Evaluation:
    """`report` is the report.json of `verdict`."""

    shaft: MeasuredShaft
    capsule: Capsule | None
    verdict: Verdict
    report: dict[str, Any]


def is_report_current(summary: Summary) -> bool:
    """Return whether the run's saved report is of its present model, and was decided by the present rules."""
    return summary.report.get("rules") == RULES_VERSION


def load_shaft(directory: Path) -> MeasuredShaft:
    stamp = loading.stamp(directory)
    measurement = loading.measurement(directory, stamp)
    report_path = directory / "report.json"
    try:
        request = SavedRequest.model_validate(read_json(report_path))
    except ValidationError as error:
        fields = ", ".join(".".join(map(str, problem["loc"])) for problem in error.errors())
        raise InputError(f"{report_path} is damaged: missing or invalid {fields}. Measure the run again.") from error
    if "measured_at" in request.provenance:
        measured_at = datetime.fromisoformat(request.provenance["measured_at"]).astimezone(UTC)
    else:
        measured_at = datetime.fromtimestamp(report_path.stat().st_mtime, UTC)
    return MeasuredShaft(directory, stamp, measurement, request, measured_at)


def evaluate_shaft(shaft: MeasuredShaft, capsule: Capsule | None, depth_range_mm: DepthRange | None) -> Evaluation:
    request = shaft.saved_request
    passage = loading.passage(shaft.directory, shaft.stamp, capsule.length_mm, depth_range_mm) if capsule else None
    verdict = evaluate_capsule(shaft.measurement, capsule, depth_range_mm, request.reference_diameter_mm, passage)
    provenance = request.provenance | {"measured_at": shaft.measured_at.isoformat(timespec="seconds")}
    return Evaluation(shaft, capsule, verdict, verdict.report | {"provenance": provenance})


def evaluate_saved_request(shaft: MeasuredShaft) -> Evaluation:
    """Evaluate the capsule and the depth range that `shaft` was measured with, by the present rules."""
    return evaluate_shaft(shaft, shaft.saved_request.capsule, shaft.saved_request.requested_depth_range_mm)
