"""A run or a cloud to sections, a verdict and a report."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.dataparsers.transforms import read_transforms
from trainer.data.scene import Scene
from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.files import fingerprint, read_json, replacing, write_json, write_text
from trainer.io.clouds import read_cloud, write_ply
from trainer.io.tables import write_table
from trainer.reports.page import report_page, source_frame
from trainer.reports.segments import write_segments
from trainer.runs import Run
from trainer.shaft.axis import trace_bore
from trainer.shaft.blockers import BlockerCode, DepthRange, PassBlocker
from trainer.shaft.cloud_profile import measure_cloud, measure_cloud_profile
from trainer.shaft.evidence import Evidence
from trainer.shaft.geometry.cloud_centerline import trace_cloud_centerline
from trainer.shaft.measurement import Measurement
from trainer.shaft.profile import measure_profile
from trainer.shaft.scan_input import read_scan_input
from trainer.shaft.verdict import RULES_VERSION, Capsule, evaluate_capsule, sections, validate_depth_range
from trainer.stages.export import RULES as EXPORT_RULES
from trainer.stages.export import export, is_current

NO_SCALE = (
    "Without a scale there is no verdict: give a winch log (--winch), "
    "a known diameter (--known-diameter MM@DEPTH) or depth frames."
)
RESULTS = ("report.json", "report.html", "sections.csv")


@dataclass(frozen=True)
class Measured:
    measurement: Measurement
    provenance: dict[str, Any]
    scene_at: Callable[[np.ndarray], tuple[Scene, np.ndarray]] | None = None
    segment_rows: Callable[[Capsule | None], list[dict[str, Any]]] | None = None


def _shaft_scene(run: Run) -> tuple[Scene, Survey]:
    if not run.checkpoint.exists():
        raise InputError(f"{run.folder} has no trained model. To measure a cloud, name its file.")
    if not run.scene.exists():
        raise InputError(f"{run.folder} has no scene, so it is not a shaft.")
    scene = read_transforms(run.scene / "transforms.json")
    if scene.survey is None or scene.survey.scale_source == "none":
        raise InputError(f"{run.folder} was not made from shaft footage with a scale. {NO_SCALE}")
    if not run.finished("fit"):
        raise InputError(f"The training of {run.folder} was stopped early. Finish it first, with `fit --resume`.")
    return scene, scene.survey


def _provenance(run: Run, survey: Survey, keyframes: int, points: int) -> dict[str, Any]:
    stages = run.record()["stages"]
    return {
        "source": run.folder.absolute().name,
        "shaft_name": run.record().get("source") or run.folder.absolute().name,
        "frames": survey.frames,
        "keyframes": keyframes,
        "model": stages["fit"]["inputs"]["settings"]["preset"],
        "points": points,
        "path_against_log_rms_mm": survey.log_rms_mm and round(survey.log_rms_mm, 2),
        "stage_seconds": {name: stage["seconds"] for name, stage in stages.items() if name != "measure"},
    }


def _of_segments(run: Run) -> Measured:
    from trainer.export.deep import Deep

    deep = Deep.open(run)
    points = sum(
        read_json(run.segment(number).folder / "report.json")["provenance"]["points"] for number in deep.scenes
    )
    provenance = _provenance(run, deep.survey, len(deep.plan.chosen.frames), points)
    seams = [upper.bottom for upper, lower in pairwise(deep.pieces) if upper.bottom == lower.top]
    provenance |= {"segments": len(deep.plan.cuts_mm), "seams_mm": seams}
    return Measured(deep.measurement(), provenance, deep.scene_at, deep.rows)


def _of_run(run: Run) -> Measured:
    if run.deep:
        return _of_segments(run)
    (scene, survey), cloud = _shaft_scene(run), read_cloud(run.wall)
    profile = measure_profile(cloud, trace_bore(scene.points), Evidence.load(run.evidence))
    provenance = _provenance(run, survey, len(scene.views), len(cloud))
    return Measured(Measurement.of(profile, survey, cloud), provenance, lambda spot: (scene, spot))


def _of_cloud(path: Path, units: str | None, scale_bound_pct: float, out: Run) -> Measured:
    scan = read_scan_input(path, units, scale_bound_pct)
    profile, cloud, shaft_from_cloud = measure_cloud(scan.cloud, scan.unit_name)
    profile = replace(profile, pass_blockers=(*scan.pass_blockers, *profile.pass_blockers))
    write_ply(out.wall, cloud, comments=scan.comments)
    provenance = {
        "source": path.name,
        "shaft_name": path.name,
        "points": len(cloud),
        "shaft_from_cloud_mm": shaft_from_cloud.tolist(),
    }
    return Measured(Measurement.of(profile, scan.survey, cloud), provenance)


def open_measurement(run: Run) -> Measurement:
    """Return the measurement of `run`, with a pass blocker if `measure` would first repeat an export."""
    measurement = _load_measurement(run)
    exports = [run, *(segment for segment in run.segments() if segment.measured)] if run.scene.exists() else []
    if all(export.inputs("export").get("rules") == EXPORT_RULES for export in exports):
        return measurement
    message = "This run was exported by an earlier version, whose checks were weaker. Run `measure` on it again."
    blockers = (*measurement.profile.pass_blockers, PassBlocker(BlockerCode.OUTDATED_MEASUREMENT, message))
    return replace(measurement, profile=replace(measurement.profile, pass_blockers=blockers))


def _load_measurement(run: Run) -> Measurement:
    """Return the saved measurement. One that is missing, or that discarded points of a cloud, is made again."""
    if not run.finished("measure"):
        raise InputError(f"{run.folder} has no measurement of its present model. Run `measure`.")
    if run.profile.exists():
        measurement = Measurement.load(run.profile)
        if not measurement.profile.is_outdated_cloud or not run.wall.exists():
            return measurement
    if run.scene.exists():
        return _of_run(run).measurement
    if "shaft_from_cloud_mm" not in (report := read_json(run.folder / "report.json"))["provenance"]:
        raise InputError(f"{run.folder} holds only the report of another run. Open that run, or `measure` it again.")
    scan = read_scan_input(run.wall, None, run.inputs("measure")["scale"])  # Already in the shaft's frame.
    centerline = trace_cloud_centerline(scan.cloud.points, trace_bore(scan.cloud.points).radius)
    profile = measure_cloud_profile(scan.cloud, centerline)
    profile = replace(profile, pass_blockers=(*scan.pass_blockers, *profile.pass_blockers))
    return Measurement.of(profile, replace(scan.survey, scale_source=report["scale_source"]), scan.cloud)


def _write(
    folder: Path,
    measured: Measured,
    capsule: Capsule | None,
    reference_mm: float | None,
    depth_range_mm: DepthRange | None,
) -> None:
    profile, survey = measured.measurement.profile, measured.measurement.survey
    verdict = evaluate_capsule(measured.measurement, capsule, depth_range_mm, reference_mm)
    passage = verdict.passage
    measured_at = datetime.now(UTC).isoformat(timespec="seconds")
    report = verdict.report | {"provenance": measured.provenance | {"measured_at": measured_at}}
    page = report_page(
        report, profile, passage, source_frame(*measured.scene_at(passage.spot)) if measured.scene_at else None
    )
    rows = measured.segment_rows and measured.segment_rows(capsule)
    Run(folder).archive_results()
    if rows:
        write_segments(Run(folder).segment_table, rows)
    measured.measurement.save(Run(folder).profile)
    write_table(folder / "sections.csv", sections(profile, survey, reference_mm))
    write_text(folder / "report.html", page)
    write_json(folder / "report.json", report)


def _needs_measurement(run: Run, segment: Run) -> bool:
    """Return whether `segment` of the deep `run` has an outdated export, or was trained or exported again."""
    if segment.measured:
        return not is_current(segment)
    if not (run.finished("fit") and segment.checkpoint.exists() and segment.finished("fit")):
        return False
    return str(int(segment.folder.name)) not in read_json(run.failures)


def _bring_up_to_date(run: Run, capsule: str | None) -> None:
    """Export what has no current export, as it was last asked for."""
    if run.deep:
        with run.claimed():
            for segment in run.segments():
                if _needs_measurement(run, segment):
                    measure(segment.folder, segment.folder, capsule)
    else:
        _shaft_scene(run)
    if not is_current(run):
        asked = run.inputs("export") if run.finished("export") else {}
        export(run.folder, *(asked[key] for key in ("points", "depth") if asked))


def measure(
    source: Path,
    out: Path,
    capsule: str | None = None,
    units: str | None = None,
    reference_diameter_mm: float | None = None,
    scale_bound_pct: float = 0.2,
    depth_range_mm: DepthRange | None = None,
) -> dict[str, Any]:
    """Returns the contents of report.json. `out` may hold earlier results for the same source; they are kept."""
    size, result = Capsule.parse(capsule) if capsule else None, Run(out)
    depth_range_mm = depth_range_mm and validate_depth_range(depth_range_mm)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if run := Run.open(source) if source.is_dir() else None:
        if units not in (None, "mm"):
            raise InputError("--units is for clouds; a run is always in mm.")
        _bring_up_to_date(run, capsule)
    own = run is not None and out.resolve() == source.resolve()
    identity = {"source": fingerprint(run.wall if run else source)}

    def work() -> None:
        measured = _of_run(run) if run else _of_cloud(source, units, scale_bound_pct, result)
        if run and not own:
            with replacing(result.wall) as draft:
                shutil.copyfile(run.wall, draft)
        _write(out, measured, size, reference_diameter_mm, depth_range_mm)

    with result.claimed():
        if not own and result.scene.exists():
            raise InputError(f"{out} already holds a run. Choose another --out.")
        if not own and (out / "report.json").exists():
            result.require_same("measure", identity)
        inputs = identity | {
            "capsule": capsule,
            "units": units,
            "reference": reference_diameter_mm,
            "scale": scale_bound_pct,
            "rules": RULES_VERSION,
            "depth range": depth_range_mm and list(depth_range_mm),
        }
        missing = not all((out / name).exists() for name in (*RESULTS, result.profile.name))
        result.stage("measure", inputs, work, again=missing or result.inputs("measure") != inputs)
    report: dict[str, Any] = read_json(out / "report.json")
    return report
