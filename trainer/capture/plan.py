"""keyframes.json: a shaft's keyframes and what is known about them, cut into the segments that are posed alone."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainer.cameras import Lens
from trainer.capture import lenses, log_fit, mapping, scaling
from trainer.capture.bundle import Bundle
from trainer.capture.keyframes import MIN_INSTANTS, Keyframe, Selection, require_posable
from trainer.capture.lens_check import (
    UNSTATED_BOUND_PCT,
    LensCheck,
    ScalesDisagree,
    build_lens_check,
    refine_shape_if_needed,
)
from trainer.capture.scaling import KnownDiameter, Rulers
from trainer.capture.travel import BRISK, find_travel
from trainer.capture.winch import WinchLog
from trainer.data.scene import Scene
from trainer.errors import InputError, reading
from trainer.files import read_result, write_json
from trainer.runs import PLAN
from trainer.sfm.clock import MAX_OFFSET_S, Clock

FORMAT = 2
SEGMENT_RADII, OVERLAP_RADII = 16.0, 2.2
MIN_NOTED_BOUND_PCT = 0.3
FILES = ("image", "mask", "depth_frame")


@dataclass(frozen=True)
class Plan:
    """`focal_bound_pct` is None while the lenses are guesses, and 0 for a calibration that states no bound.

    `cuts_mm` are the depths that each segment travels. Where `is_segment`, the inputs were checked for the whole shaft:
    a contradiction then widens the bound and is not refused, and the log's clock stays that of the other segments.
    """

    chosen: Selection
    rulers: Rulers
    focal_bound_pct: float | None
    mounts_mm: np.ndarray | None
    cuts_mm: tuple[tuple[float, float], ...] = ()
    notes: tuple[str, ...] = ()
    lens_source: Literal["calibration", "refined", "estimated"] = "calibration"
    clock_offset_s: float = 0.0
    is_segment: bool = False

    def add_note(self, note: str) -> "Plan":
        return replace(self, notes=(*self.notes, note))

    def cut(self, length_mm: float | None) -> "Plan":
        """Into as few equal segments as are no longer than this, or than `SEGMENT_RADII`. It takes a log."""
        own, cuts = [frame for frame in self.chosen.frames if frame.sensor == 0], np.empty((0, 2))
        if self.chosen.reached_mm:
            depths = np.array([frame.depth_mm for frame in own])
            radius = float(np.quantile(np.abs(np.diff(depths)), BRISK)) / find_travel(own).pace
            overlap, travel = OVERLAP_RADII * radius, np.ptp(depths)
            count = math.ceil((travel - overlap) / (max(length_mm or SEGMENT_RADII * radius, 2 * overlap) - overlap))
            if count > 1:
                edges = np.linspace(depths.min(), depths.max() - overlap, count + 1)
                cuts = np.column_stack([edges[:-1], edges[1:] + overlap])
                cuts[0, 0], cuts[-1, 1] = self.chosen.reached_mm
        require_posable(len(self.chosen.frames) / max(len(cuts), 1), bool(self.chosen.reached_mm))
        return replace(self, cuts_mm=tuple((top, bottom) for top, bottom in cuts.tolist()))

    def _checking_segment(self) -> int | None:
        """The one that sees the known diameter best."""
        known, tops = self.rulers.known, np.array(self.cuts_mm)[:, 0]
        if known is None:
            return None
        return max(int(np.searchsorted(tops + self.cuts_mm[0][1] - tops[1], known.depth_mm)) - 1, 0)

    def segment(self, number: int) -> "Plan":
        top, bottom = self.cuts_mm[number]
        frames = [frame for frame in self.chosen.frames if top <= frame.depth_mm <= bottom]
        frames = [replace(frame, instant=frame.instant - frames[0].instant) for frame in frames]
        rulers = self.rulers if number == self._checking_segment() else replace(self.rulers, known=None)
        log, times_s = self.chosen.log, [frame.time_s for frame in frames]
        if log and frames:
            log = log.crop(min(times_s) - 2 * MAX_OFFSET_S, max(times_s) + 2 * MAX_OFFSET_S)
        chosen = Selection(frames, (top, bottom), self.chosen.frames_scored, log)
        return replace(self, chosen=chosen, rulers=rulers, cuts_mm=(), is_segment=True)

    def _find_most_informative_segment(self) -> int:
        """Return the segment that sees the known diameter; without one, that whose speed shows the clock best."""
        if (index := self._checking_segment()) is not None:
            return index
        depths_mm, times_s = np.array([(frame.depth_mm, frame.time_s) for frame in self.chosen.frames]).T
        assert self.chosen.log is not None
        speeds = self.chosen.log.extrapolate_depths(times_s + 0.5) - self.chosen.log.extrapolate_depths(times_s - 0.5)
        members = [(depths_mm >= top) & (depths_mm <= bottom) for top, bottom in self.cuts_mm]
        return int(np.argmax([speeds[member].var() * member.sum() if member.any() else 0 for member in members]))

    def solve_poses(self) -> tuple["Plan", Bundle]:
        """Return the bundle of a plan in one piece, and the plan with estimated lenses if it had only guesses."""
        if len(self.chosen.frames) < MIN_INSTANTS:
            raise InputError("There are too few keyframes at these depths.")
        if self.focal_bound_pct is not None:
            return self, mapping.solve(self.chosen.frames, self.mounts_mm)
        rig, bound_pct = lenses.estimate(self.chosen, self.mounts_mm, self.rulers)
        note = f"The lens was estimated from the footage, with a focal length of {rig.lenses[0].fx:.0f} pixels."
        return replace(self, focal_bound_pct=bound_pct, lens_source="estimated").add_note(note), rig

    def check_lenses(self, rig: Bundle) -> tuple["Plan", LensCheck]:
        """Refine a calibration's distortion if the footage contradicts it; refuse a contradicted focal length."""
        assert self.focal_bound_pct is not None
        mounts_fixed = mapping.are_mounts_fixed(rig.frames, self.mounts_mm)
        plan, given = self, build_lens_check(rig, mounts_fixed, shape_fitted=self.lens_source != "calibration")
        if self.lens_source == "estimated":
            return plan, given
        check = refine_shape_if_needed(given, self.mounts_mm)
        if check is not given:
            plan = replace(plan, lens_source="refined").add_note(
                "The calibration's distortion and principal point were refined from the footage, which took the "
                f"median reprojection error from {given.fixed_fit.solution.median_error_px:.2f} to "
                f"{check.fixed_fit.solution.median_error_px:.2f} px."
            )
        if not self.is_segment:
            check.require_consistent_focal(self.focal_bound_pct)
            stated = f"a bound of {self.focal_bound_pct:g}%" if self.focal_bound_pct else "no bound"
            plan = plan.add_note(
                f"The calibration states {stated} on the focal length. The footage alone confirms that length to "
                f"{check.focal_confirmation_pct:.1f}%, and would not show a smaller error."
            )
        return plan, check

    def _check_clock(self, check: LensCheck) -> tuple["Plan", Clock, float]:
        """Return the correction that the log's clock needs, and the scale bound that is left after it."""
        if self.chosen.log is None:
            return self, Clock(), 0.0
        rig = log_fit.assign_logged_depths(check.model.rig, self.chosen.log)
        estimate = log_fit.estimate_log_clock(rig, self.chosen.log, check.compute_total_drift_bound_pct())
        if self.is_segment:
            return self, Clock(), estimate.uncorrected_bound_pct
        log_fit.require_small_correction(estimate)
        plan, clock = self, estimate.clock
        if clock.offset_s or clock.rate:
            rate = f", and at {1 + clock.rate:.3f} times its rate" if clock.rate else ""
            plan = replace(plan, clock_offset_s=clock.offset_s).add_note(
                f"By the camera's path, the winch log's clock runs {abs(clock.offset_s):.2f} s "
                f"{'ahead of' if clock.offset_s > 0 else 'behind'} the footage's{rate}. That was corrected."
            )
        return plan, clock, estimate.bound_pct

    def check_inputs(self) -> "Plan":
        """Check or estimate a deep shaft's lenses and clock on one segment, and apply the results to all."""
        segment = replace(self.segment(self._find_most_informative_segment()), is_segment=False)
        try:
            segment, rig = segment.solve_poses()
            segment, check = segment.check_lenses(rig)
            segment, clock, _ = segment._check_clock(check)
        except InputError as error:
            if isinstance(error, ScalesDisagree) or self.focal_bound_pct is None:
                raise
            return self  # That segment is reported as not measured, and every other one bounds its own errors.
        assert self.chosen.log is not None
        chosen = replace(self.chosen, frames=lenses.with_lenses(self.chosen.frames, check.model.rig))
        chosen = chosen.apply_log(self.chosen.log.apply_clock(clock))
        # Each cut keeps its keyframes.
        old_mm, new_mm = (
            np.sort([*(f.depth_mm for f in own.frames), *(own.reached_mm or ())]) for own in (self.chosen, chosen)
        )
        cuts = np.interp(self.cuts_mm, old_mm, new_mm)
        cuts[0, 0], cuts[-1, 1] = new_mm[[0, -1]]
        cuts_mm = tuple((top, bottom) for top, bottom in cuts.tolist())
        return replace(segment, chosen=chosen, rulers=self.rulers, cuts_mm=cuts_mm)

    def build_scene(self, check: LensCheck) -> Scene:
        """Scale the bundle of a plan in one piece, given the results of `check_lenses`."""
        assert self.focal_bound_pct is not None
        plan, clock, clock_bound_pct = self._check_clock(check)
        rig, chosen, lens_bound_pct = check.model.rig, plan.chosen, self.focal_bound_pct
        if chosen.log:
            log = chosen.log.apply_clock(clock)
            rig, chosen = log_fit.assign_logged_depths(rig, log), chosen.apply_log(log)
        if self.lens_source != "estimated":
            lens_bound_pct = check.compute_diameter_bound_pct(self.focal_bound_pct)
            if lens_bound_pct > max(self.focal_bound_pct or UNSTATED_BOUND_PCT, MIN_NOTED_BOUND_PCT):
                plan = plan.add_note(
                    "The footage departs from the calibration, so lengths across the shaft are uncertain by "
                    f"{lens_bound_pct:.1f}% against lengths along it."
                )
        if self.rulers.known:  # Its difference from the log enters the bound, whatever the cause.
            clock_bound_pct = min(clock_bound_pct, self.rulers.known.tape_bound_pct)
        if clock_bound_pct > MIN_NOTED_BOUND_PCT:
            plan = plan.add_note(
                f"The scale bound includes {clock_bound_pct:.1f}% for what the camera's path leaves open about the "
                "winch log's clock."
            )
        scene = scaling.to_scene(rig, chosen, plan.rulers, plan.mounts_mm, check, lens_bound_pct, clock_bound_pct)
        assert scene.survey is not None
        survey = scene.survey.noting(*plan.notes)
        return replace(scene, survey=replace(survey, clock_offset_s=plan.clock_offset_s))

    def posed(self) -> Scene:
        plan, rig = self.solve_poses()
        plan, check = plan.check_lenses(rig)
        return plan.build_scene(check)

    def files(self) -> set[Path]:
        return {file for frame in self.chosen.frames for key in FILES if (file := getattr(frame, key))}

    def described(self, folder: Path) -> dict[str, Any]:
        """As JSON, with paths from `folder`."""
        fields: dict[str, Any] = asdict(self) | {
            "format": FORMAT,
            "mounts_mm": self.mounts_mm is not None and self.mounts_mm.tolist(),
        }
        if log := self.chosen.log:
            fields["chosen"]["log"] = {"times_s": log.times_s.tolist(), "depths_mm": log.depths_mm.tolist()}
        for frame in fields["chosen"]["frames"]:
            frame |= {key: frame[key].relative_to(folder).as_posix() for key in FILES if frame[key]}
        return fields

    @classmethod
    def of(cls, fields: dict[str, Any], folder: Path) -> "Plan":
        chosen, rulers = fields["chosen"], fields["rulers"]
        frames = [
            Keyframe(
                **frame | {key: folder / frame[key] for key in FILES if frame[key]} | {"lens": Lens(*frame["lens"])}
            )
            for frame in chosen["frames"]
        ]
        if "log" in chosen:
            log = WinchLog(np.array(chosen["log"]["times_s"], float), np.array(chosen["log"]["depths_mm"], float))
        else:  # Format 1 kept the log only at the keyframes.
            log = WinchLog(*np.array(sorted({frame.time_s: frame.depth_mm for frame in frames}.items())).T)
        known = rulers["known"] and KnownDiameter(**rulers["known"])
        plan = cls(
            Selection(frames, (chosen["reached_mm"][0], chosen["reached_mm"][1]), chosen["frames_scored"], log),
            Rulers(known, rulers["winch_bound_pct"], rulers.get("depth_frame_unit_mm")),
            fields["focal_bound_pct"],
            np.array(fields["mounts_mm"]) if fields["mounts_mm"] else None,
            tuple((top, bottom) for top, bottom in fields["cuts_mm"]),
            tuple(fields["notes"]),
            **{key: fields[key] for key in ("lens_source", "clock_offset_s", "is_segment") if key in fields},
        )
        if any(".." in file.relative_to(folder).parts for file in plan.files()):
            raise ValueError("it names a file outside its folder")
        return plan

    def save(self, folder: Path) -> None:
        write_json(folder / PLAN, self.described(folder))

    @classmethod
    def load(cls, folder: Path) -> "Plan":
        with reading(folder / PLAN, "a list of keyframes", TypeError, AttributeError):
            return cls.of(read_result(folder / PLAN, FORMAT), folder)
