"""Reads a cloud file for a verdict: its unit, its faces, and whether it is a run's export."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.data.survey import Survey
from trainer.errors import reading
from trainer.io.clouds import Cloud, read_cloud_file
from trainer.shaft.blockers import RUN_EXPORT_COMMENT, BlockerCode, PassBlocker

SCALE_COMMENT_PREFIX = "Fieldgauge scale_bound_pct "
FACE_SPACING_MM = 5.0
MAX_FACE_SAMPLE_COUNT = 4_000_000
# What release c29cc69 wrote for a run, without any comment.
RELEASED_EXPORT_HEADER = re.compile(
    rb"ply\nformat binary_little_endian 1\.0\nelement vertex \d+\n(property float [xyz]\n){3}"
    rb"(property uchar (red|green|blue)\n){3}(element face \d+\n.*\n)?end_header\n"
)
EXPORT_BLOCKER = PassBlocker(
    BlockerCode.EXPORTED_CLOUD,
    "This cloud was exported from footage, and lacks its run's scale bound and unresolved space. "
    "Measure the run's directory instead.",
)


@dataclass(frozen=True)
class ScanInput:
    """`cloud` is in mm. `comments` go into the copy of it, so that the copy cannot pass where this input would not."""

    cloud: Cloud
    unit_name: str
    survey: Survey
    pass_blockers: tuple[PassBlocker, ...]
    comments: tuple[str, ...]


def _is_released_export(path: Path) -> bool:
    """Return whether `path` has the header of an unmarked export, and its name or a run's scene beside it."""
    if not (path.parent / "scene").is_dir() and not re.match(r"(wall|mesh)\b", path.stem.lower()):
        return False
    if (path.parent / "run.json").exists() and "shaft_from_cloud_mm" in _read_report_text(path.parent):
        return False  # The copy of a measured cloud.
    with reading(path, "a point cloud"), path.open("rb") as file:
        return RELEASED_EXPORT_HEADER.match(file.read(512)) is not None


def _read_report_text(directory: Path) -> str:
    path = directory / "report.json"
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _sample_faces(path: Path, scale_mm: np.ndarray, vertices: Cloud) -> Cloud:
    """Return points on the faces of a mesh. A large triangle across the bore has no vertex there."""
    import trimesh

    with reading(path, "a mesh"):
        mesh = trimesh.load_mesh(path, process=False)
    mesh.vertices = mesh.vertices * scale_mm
    count = int(min(mesh.area / FACE_SPACING_MM**2, MAX_FACE_SAMPLE_COUNT))
    points, face_indices = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    colors = None
    if vertices.colours is not None and len(vertices) == len(mesh.vertices):
        colors = np.concatenate([vertices.colours, vertices.colours[mesh.faces[face_indices, 0]]])
    return Cloud(np.concatenate([vertices.points, points]), colors)


def read_scan_input(path: Path, units: str | None, scale_bound_pct: float) -> ScanInput:
    """Read `path`. `units` is None unless the user gave them; the file's own unit is then the default."""
    scan = read_cloud_file(path)
    resolved_units, notes = scan.resolve_units(units), []
    cloud = Cloud(scan.cloud.points * resolved_units.scale_mm, scan.cloud.colours)
    if scan.dropped.total:
        notes.append(f"Left out on reading: {scan.dropped.describe()}.")
    if scan.face_count:
        cloud = _sample_faces(path, np.asarray(resolved_units.scale_mm), cloud)
        notes.append(f"The mesh's {scan.face_count:,} faces were sampled and count as measured surface.")
    for comment in scan.comments:
        if match := re.fullmatch(SCALE_COMMENT_PREFIX + r"(\d+\.\d+)", comment):
            scale_bound_pct = max(scale_bound_pct, float(match[1]))
    is_export = RUN_EXPORT_COMMENT in scan.comments or _is_released_export(path)
    return ScanInput(
        cloud=cloud,
        unit_name=resolved_units.description,
        survey=Survey(f"the cloud's own, read as {resolved_units.description}", scale_bound_pct, 0.0).noting(*notes),
        pass_blockers=(EXPORT_BLOCKER,) if is_export else (),
        comments=(f"{SCALE_COMMENT_PREFIX}{scale_bound_pct:.6f}", *([RUN_EXPORT_COMMENT] if is_export else [])),
    )
