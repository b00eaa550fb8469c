"""A deep run's segments as one shaft."""

from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from trainer.cameras import transformed
from trainer.capture.plan import Plan
from trainer.data.dataparsers.transforms import read_transforms
from trainer.data.scene import Scene
from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.files import read_json
from trainer.io.clouds import Cloud, read_cloud, write_ply
from trainer.reports.segments import segment_row
from trainer.runs import Run
from trainer.shaft import seams
from trainer.shaft.blockers import RUN_EXPORT_COMMENT
from trainer.shaft.measurement import Measurement
from trainer.shaft.verdict import RULES_VERSION, Capsule, evaluate_capsule
from trainer.shaft.wall_map import PROUD, evenly


@dataclass(frozen=True)
class Deep:
    run: Run
    plan: Plan
    scenes: dict[int, Scene]
    pieces: list[seams.Piece]
    survey: Survey

    @classmethod
    def open(cls, run: Run) -> "Deep":
        if not run.finished("fit"):
            raise InputError(f"The segments of {run.folder} are not all made. Run `inspect` again, or `fit --resume`.")
        plan = Plan.load(run.scene)
        measured = {number: own for number in range(len(plan.cuts_mm)) if (own := run.segment(number)).measured}
        if not measured:
            raise InputError(f"{run.folder} has no measured segment. Run `inspect` again, or `fit --resume`.")
        scenes = {number: read_transforms(own.scene / "transforms.json") for number, own in measured.items()}
        both = {number: (Measurement.load(own.profile), scenes[number]) for number, own in measured.items()}
        return cls(run, plan, scenes, *seams.place(both))

    def _failures(self) -> dict[int, str]:
        stated, missing = read_json(self.run.failures), set(range(len(self.plan.cuts_mm))) - set(self.scenes)
        return {number: stated.get(str(number + 1), "Its folder has no measurement.") for number in sorted(missing)}

    def _notes(self) -> list[str]:
        notes = list(self.plan.notes)
        for number, why in self._failures().items():
            top, bottom = self.plan.cuts_mm[number]
            notes.append(f"Segment {number + 1}, {top:.0f} to {bottom:.0f} mm, was not measured. {why}")
        segment_notes = {
            piece.number: (*piece.measurement.profile.notes, *piece.measurement.survey.add_unchecked_allowance().notes)
            for piece in self.pieces
        }
        for number, texts in segment_notes.items():
            for text in texts:
                if text not in notes:
                    is_shared = all(text in others for others in segment_notes.values())
                    notes.append(text if is_shared else f"Segment {number + 1}: {text}")
        return notes

    def measurement(self) -> Measurement:
        first, last, cuts = self.pieces[0], self.pieces[-1], self.plan.cuts_mm
        top = first.measurement.profile.span_mm[0] if first.number == 0 else cuts[0][0]
        bottom = last.measurement.profile.span_mm[1] if last.number == len(cuts) - 1 else cuts[-1][1]
        profile = replace(seams.joined(self.pieces, (top, bottom)), notes=tuple(self._notes()))
        previews = [own.placed((cloud := own.measurement.preview)[own.part_of(cloud.points)]) for own in self.pieces]
        return Measurement.of(profile, self.survey, Cloud.of(previews))

    def rows(self, capsule: Capsule | None) -> list[dict[str, Any]]:
        """Of segments.csv: each segment's own verdict on this capsule, or why it has none."""
        reports, failures = {}, self._failures()
        for piece in self.pieces:
            report, own = read_json(self.run.segment(piece.number).folder / "report.json"), piece.measurement
            same = capsule and astuple(capsule) == (report["capsule_diameter_mm"], report["capsule_length_mm"])
            same = same and report.get("rules") == RULES_VERSION and not report["requested_depth_range_mm"]
            reports[piece.number] = report if same else evaluate_capsule(own, capsule).report
        return [segment_row(n, cut, reports.get(n), failures.get(n, "")) for n, cut in enumerate(self.plan.cuts_mm)]

    def locate(self, spot: np.ndarray) -> tuple[int, np.ndarray]:
        """The segment that holds a spot, and the spot in its frame."""
        piece = next((piece for piece in self.pieces if spot[2] < piece.bottom), self.pieces[-1])
        return piece.number, transformed(np.linalg.inv(piece.shaft_from_segment), spot)

    def scene_at(self, spot: np.ndarray) -> tuple[Scene, np.ndarray]:
        number, own = self.locate(spot)
        return self.scenes[number], own

    def write_cloud(self, max_points: int) -> None:
        """Cut as the profile is. Crowded wall is thinned; obstructions only past half of a segment's share."""
        parts = []
        for piece in self.pieces:
            cloud, profile = read_cloud(self.run.segment(piece.number).wall), piece.measurement.profile
            cells, distance = profile.grid.locate(cloud.points)
            share, located = max_points // len(self.pieces), cells >= 0
            on_wall = distance > profile.radii.ravel()[cells] - PROUD * profile.grid.centreline.radius
            loose = np.flatnonzero(located & ~on_wall)
            wall = np.flatnonzero(located & on_wall & piece.part_of(cloud.points))
            if len(loose) > share // 2:  # Each cell keeps its innermost point, even past the budget.
                loose = loose[np.argsort(distance[loose])]
                loose = loose[evenly(cells[loose], max(share // 2, len(np.unique(cells[loose]))))]
            wall = wall[evenly(cells[wall], max(share - len(loose), share // 2))]
            parts.append(piece.placed(cloud[np.append(wall, loose)]))
        write_ply(self.run.wall, Cloud.of(parts), comments=[RUN_EXPORT_COMMENT])
