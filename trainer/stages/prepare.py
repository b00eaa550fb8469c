"""Footage to a posed scene."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from trainer.capture.calibration import read_focal_bound_pct, read_lenses, read_mounts_mm
from trainer.capture.footage import Stream, find_beside, find_streams, require_own_log
from trainer.capture.keyframes import select_keyframes
from trainer.capture.plan import Plan
from trainer.capture.scaling import KnownDiameter, Rulers
from trainer.capture.winch import read_winch_log
from trainer.data.scene import Scene
from trainer.data.scene_writer import write_scene
from trainer.errors import InputError
from trainer.files import replacing, require_unused
from trainer.progress import note


@dataclass(frozen=True)
class Preparation:
    """How to read a capture. `kind` is "shaft" or "photos"; left out, a calibration or a scale means a shaft."""

    cameras: Path | None = None
    winch: Path | None = None
    known_diameter: KnownDiameter | None = None
    winch_bound_pct: float = 0.1
    spacing_mm: float = 40.0
    keep_percent: float | None = None
    kind: str | None = None
    seed: int = 0
    depth_unit: str | None = None
    log_start: str | None = None
    segment_mm: float | None = None
    frame_rate: float | None = None
    depth_frame_unit_mm: float | None = None

    def found_in(self, capture: Path) -> "Preparation":
        """With the files that the capture holds filled in."""
        cameras, winch = (
            self.cameras or find_beside(capture, "cameras.json"),
            self.winch or find_beside(capture, "winch.csv"),
        )
        if winch and not self.winch and self.kind != "photos":
            require_own_log(capture, winch)
        kind = self.kind or ("shaft" if cameras or winch or self.known_diameter else "photos")
        return replace(self, cameras=cameras, winch=winch, kind=kind)


def _describe_inputs(capture: Path, streams: list[Stream], how: Preparation) -> tuple[str, ...]:
    """Return the report's sentences on the side files, on how they were read, and on what checks the scale."""
    notes = []
    for title, path, default_name in (
        ("calibration", how.cameras, "cameras.json"),
        ("winch log", how.winch, "winch.csv"),
    ):
        if path:
            origin = " beside the footage" if path == find_beside(capture, default_name) else ""
            notes.append(f"The {title} is {'/'.join(path.absolute().parts[-2:])}{origin}.")
    if how.frame_rate:
        notes.append(f"The numbers in the frames' names were read as frame numbers, at {how.frame_rate:g} a second.")
    elif how.winch and streams[0].frames and not streams[0].has_counter_names and (stamps := streams[0].stamps):
        notes.append(f"The frames' names were read as times, which span {max(stamps) - min(stamps):.1f} s.")
    if depth_frame_count := sum(len(stream.depths) for stream in streams):
        unit = f"units of {how.depth_frame_unit_mm:g} mm" if how.depth_frame_unit_mm else "mm, since no unit was stated"
        notes.append(f"{depth_frame_count:,} depth frames were read in {unit}.")
    sources = {
        "the winch log. A wrong unit, an even slip of the cable or a wrong clock rate at an even speed": how.winch,
        "the known diameter. A wrong value or a squeeze at its depth": how.known_diameter,
        "the depth frames. A wrong unit or gain": depth_frame_count,
    }
    if len(present := [text for text, source in sources.items() if source]) == 1:
        second_source = "a winch log" if how.known_diameter else "--known-diameter"
        notes.append(
            f"The scale has one unchecked source, {present[0]} would not show in the footage, and is not in the "
            f"uncertainty. Add {second_source} to check it."
        )
    return tuple(notes)


def build_plan(capture: Path, streams: list[Stream], folder: Path, how: Preparation) -> Plan:
    """Select a shaft's keyframes, and save them in `folder`."""
    names, lenses, focal_pct, mounts = [stream.name for stream in streams], None, None, None
    if how.cameras:
        lenses, focal_pct = read_lenses(how.cameras, names), read_focal_bound_pct(how.cameras, names) or 0.0
        mounts = read_mounts_mm(how.cameras, names)
    log = read_winch_log(how.winch, how.depth_unit, how.log_start) if how.winch else None
    chosen, damage_notes = select_keyframes(
        streams, lenses, log, folder, how.spacing_mm, how.keep_percent, how.segment_mm
    )
    rulers = Rulers(how.known_diameter, how.winch_bound_pct, how.depth_frame_unit_mm)
    notes = (*_describe_inputs(capture, streams, how), *damage_notes)
    return Plan(chosen, rulers, focal_pct, mounts, notes=notes).cut(how.segment_mm)


def save_posed(folder: Path, scene: Scene) -> None:
    write_scene(folder, scene)
    note(
        f"{len(scene.views)} frames posed on {len(scene.points):,} points. "
        f"Scale: {scene.survey.scale_source if scene.survey else 'none'}."
    )


def prepare(capture: Path, out: Path, how: Preparation | None = None) -> None:
    """Write the scene folder `out`, whole or not at all. A deep shaft's keyframes are posed later, by segment."""
    streams, how = find_streams(capture), (how or Preparation()).found_in(capture)
    for name in ("frame_rate", "depth_frame_unit_mm"):
        if (value := getattr(how, name)) is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be positive and finite, not {value}.")
    streams = [stream.apply_frame_rate(how.frame_rate) for stream in streams]
    for stream in streams:
        stream.require_within_limits()
    require_unused(out)
    with replacing(out) as draft:
        if how.kind != "shaft":
            from trainer.capture.photos import pose_photos

            save_posed(draft, pose_photos(streams, draft, how.keep_percent, how.seed))
        elif (plan := build_plan(capture, streams, draft, how)).cuts_mm:
            plan.check_inputs().save(draft)
            note(f"{len(plan.chosen.frames):,} keyframes in {len(plan.cuts_mm)} segments.")
        else:
            save_posed(draft, plan.posed())
