"""Give fixed simulated footage 100 wrong winch logs and calibrations, and count the errors that the scale bound misses.

Each footage is posed once. A log's case relabels the keyframes' times to suit its winch; a calibration's case adjusts
the same tracks under the wrong lenses, or with --retrack poses the footage again. The product's checks then run as in
`prepare`. The error is the worst of three stretches' median radius, against the same footage with correct inputs.
Seeds below 1000 were used in development.
"""

import argparse
import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from trainer.cameras import Lens
from trainer.capture import mapping
from trainer.capture.footage import find_streams
from trainer.capture.lens_check import LensCheck
from trainer.capture.plan import Plan
from trainer.capture.sensitivity import FIXED_LENS_STD, RadiusModel
from trainer.capture.winch import WinchLog
from trainer.data.scene import Scene
from trainer.data.simulate.filming import Filming, simulate_shaft
from trainer.data.simulate.geometry import Shaft
from trainer.errors import InputError
from trainer.shaft.axis import trace_bore
from trainer.stages.prepare import Preparation, build_plan

FOOTAGE = {
    "single": (Shaft(length_mm=2400, bend_mm=10), Filming(rig=False, width=640, seed=31)),
    "rig": (Shaft(length_mm=1600, bend_mm=10), Filming(width=480, step_mm=35, seed=32)),
}
LOG_FAULTS = {"offset": 20, "clock rate": 8, "slip": 8, "jump": 5, "another day": 7, "even slip": 2, "unit": 2}
LENS_FAULTS = {"focal": 14, "one focal": 4, "crop": 8, "no distortion": 3, "distortion": 10, "principal point": 9}
FAULTS = [fault for fault, count in (LOG_FAULTS | LENS_FAULTS).items() for _ in range(count)]
WINCHES = ("wobbling", "accelerating", "slowing", "exponential", "steady")
TIMES_S = np.arange(-20, 60, 0.01)
LOG_NOISE_MM = MAX_UNOBSERVABLE_RMS_MM = 0.7


@dataclass(frozen=True)
class Footage:
    """Posed with its correct inputs. `true_depths_mm` are by instant."""

    plan: Plan
    check: LensCheck
    true_depths_mm: np.ndarray
    reference_radii_mm: np.ndarray


@dataclass(frozen=True)
class Result:
    """`outcome` is "refused", "within" or "missed"; or, for an error beyond the bound that the report declares it
    cannot see, "unobservable" (a rescaled log) or "unresolved" (a lens error below the check's resolution)."""

    fault: str
    description: str
    outcome: str
    error_pct: float | None = None
    bound_pct: float | None = None
    message: str = ""


def measure_radii_mm(scene: Scene) -> np.ndarray:
    """Return the median radius of three stretches, without the ends, where the sparse points are noisy."""
    radii_mm = trace_bore(scene.points).circles[:, 2]
    margin = len(radii_mm) // 6
    return np.array([np.median(stretch) for stretch in np.array_split(radii_mm[margin : len(radii_mm) - margin], 3)])


def get_true_depths_mm(plan: Plan, poses: dict[str, list]) -> np.ndarray:
    """Return the depth of the rig's center at each instant."""
    times_s = {frame.instant: frame.time_s for frame in plan.chosen.frames}
    names = {key.split("/")[0] for key in poses}
    return np.mean([[poses[f"{name}/{time_s:.3f}"][2][3] for time_s in times_s.values()] for name in names], 0)


def pose_footage(directory: Path, shaft: Shaft, filming: Filming) -> Footage:
    if not (directory / "shaft").exists():
        simulate_shaft(directory / "shaft", shaft, filming)
    capture = directory / "shaft" / "capture"
    plan = build_plan(capture, find_streams(capture), directory, Preparation().found_in(capture))
    plan, rig = plan.solve_poses()
    _, check = plan.check_lenses(rig)
    poses = json.loads((directory / "shaft" / "truth" / "poses.json").read_text())
    true_depths_mm = get_true_depths_mm(plan, poses)
    return Footage(plan, check, true_depths_mm, measure_radii_mm(plan.build_scene(check)))


def generate_depths_mm(winch: str, length_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Return a winch's depth at `TIMES_S`. It is 0 at time 0, and `length_mm` 6 to 20 s later."""
    duration_s, gain = rng.uniform(6, 20), rng.uniform(1.3, 2.5)
    progress = TIMES_S / duration_s
    wobble = sum(0.1 * np.sin(TIMES_S * rng.uniform(0.5, 3) + rng.uniform(0, 7)) for _ in range(2))
    speeds = {
        "wobbling": 1 + wobble,
        "accelerating": 1 + (gain - 1) * progress,
        "slowing": gain - (gain - 1) * progress,
        "exponential": gain**progress,
        "steady": np.ones_like(progress),
    }[winch]
    depths = np.cumsum(speeds.clip(0.05))
    start, end = np.interp([0, duration_s], TIMES_S, depths)
    return (depths - start) * length_mm / (end - start)


def is_rescaled_log(log: WinchLog, frame_times_s: np.ndarray, true_depths_mm: np.ndarray) -> bool:
    """Whether a noiseless log is, at some offset, within `MAX_UNOBSERVABLE_RMS_MM` of a multiple of the true one."""
    for offset_s in np.arange(-0.3, 0.3, 0.005) * np.ptp(frame_times_s):
        logged_mm = log.depth_at(frame_times_s + offset_s)
        covered = np.isfinite(logged_mm)
        line = np.polynomial.Polynomial.fit(true_depths_mm[covered], logged_mm[covered], 1)
        if np.std(line(true_depths_mm[covered]) - logged_mm[covered]) < MAX_UNOBSERVABLE_RMS_MM:
            return True
    return False


def build_log_case(
    footage: Footage, fault: str, winch: str, rng: np.random.Generator
) -> tuple[Plan, LensCheck, str, bool]:
    """Also return a description, and whether the fault is one of scale that no footage could show."""
    length_mm, sign = footage.true_depths_mm.max(), rng.choice([-1, 1])
    depths_mm = generate_depths_mm(winch, length_mm, rng)
    frame_times_s = np.interp(footage.true_depths_mm, depths_mm, TIMES_S)
    log_times_s = np.arange(frame_times_s.min() - 0.1, frame_times_s.max() + 0.3, 1 / rng.choice([4, 15, 50]))
    size, event_times_s = 0.0, log_times_s
    if fault == "offset":
        event_times_s = log_times_s + (size := sign * float(np.exp(rng.uniform(np.log(0.05), np.log(2)))))
    elif fault == "clock rate":
        event_times_s = log_times_s * (1 + (size := sign * float(np.exp(rng.uniform(np.log(0.005), np.log(0.2))))))
    elif fault == "another day":
        depths_mm = generate_depths_mm(rng.choice(WINCHES[:4]), length_mm, rng)
    logged_mm = np.interp(event_times_s, TIMES_S, depths_mm)
    start_mm = rng.uniform(0.1, 0.7) * length_mm
    if fault == "slip":
        size = sign * rng.uniform(0.01, 0.1)
        logged_mm += size * (logged_mm - start_mm).clip(0, rng.uniform(0.2, 0.8) * length_mm)
    elif fault == "jump":
        logged_mm += (size := sign * rng.uniform(5, 60)) * (logged_mm > start_mm)
    elif fault in ("even slip", "unit"):
        logged_mm *= (size := 1 + sign * rng.uniform(0.01, 0.05) if fault == "even slip" else 0.3048**sign)
    log = WinchLog(log_times_s, logged_mm + rng.normal(0, LOG_NOISE_MM, len(logged_mm)))

    def relabel(frames: list) -> list:
        return [replace(frame, time_s=float(frame_times_s[frame.instant])) for frame in frames]

    chosen, check = footage.plan.chosen, footage.check
    plan = replace(footage.plan, chosen=replace(chosen, frames=relabel(chosen.frames)).apply_log(log))
    model = replace(check.model, rig=replace(check.model.rig, frames=relabel(check.model.rig.frames)))
    relabeled = replace(check, model=model)
    # The adjustments do not depend on the times, so their cached results carry over.
    vars(relabeled).update({name: getattr(check, name) for name in ("fixed_fit", "shape_fit", "free_fit")})
    unobservable = fault in ("clock rate", "another day", "even slip", "unit") and is_rescaled_log(
        WinchLog(log_times_s, logged_mm), frame_times_s, footage.true_depths_mm
    )
    return plan, relabeled, f"{winch} winch, {size:+.3g}", unobservable


def corrupt_lenses(lenses: list[Lens], fault: str, rng: np.random.Generator) -> tuple[list[Lens], float]:
    sign, angle = rng.choice([-1, 1]), rng.uniform(0, 2 * np.pi)
    low, high = {"crop": (0.03, 0.2), "distortion": (0.005, 0.1), "principal point": (0.005, 0.06)}.get(
        fault, (0.005, 0.08)
    )
    size = float(np.exp(rng.uniform(np.log(low), np.log(high)))) * (-1 if fault == "crop" else sign)

    def corrupt(lens: Lens) -> Lens:
        if fault == "no distortion":
            return lens._replace(k1=0.0, k2=0.0)
        if fault == "distortion":
            return lens._replace(k1=lens.k1 + size)
        if fault == "principal point":
            shift_px = size * lens.width
            return lens._replace(cx=lens.cx + shift_px * np.cos(angle), cy=lens.cy + shift_px * np.sin(angle))
        if fault == "crop":  # The calibration is of the wider image from which this footage was cut.
            lens = lens._replace(
                cx=lens.cx + size * (lens.cx - lens.width / 2), cy=lens.cy + size * (lens.cy - lens.height / 2)
            )
        return lens._replace(fx=lens.fx * (1 + size), fy=lens.fy * (1 + size))

    count = 1 if fault == "one focal" else len(lenses)
    return [*map(corrupt, lenses[:count]), *lenses[count:]], size


def build_lens_case(footage: Footage, lenses: list[Lens], stated: bool, retrack: bool) -> tuple[Plan, LensCheck]:
    frames = [replace(frame, lens=lenses[frame.sensor]) for frame in footage.plan.chosen.frames]
    plan = replace(footage.plan, chosen=replace(footage.plan.chosen, frames=frames))
    plan = plan if stated else replace(plan, focal_bound_pct=0.0)
    if retrack:
        plan, rig = plan.solve_poses()
        return plan.check_lenses(rig)
    model = RadiusModel.from_bundle(replace(footage.check.model.rig, lenses=lenses), mounts_fixed=False, sampled=False)
    return plan.check_lenses(mapping.upright(model.to_bundle(model.fit(FIXED_LENS_STD)).without_outliers()))


def run_case(footage: Footage, fault: str, seed: int, retrack: bool = False) -> Result:
    rng, winch, description = np.random.default_rng(seed), WINCHES[seed % len(WINCHES)], ""
    unobservable = False
    try:
        if fault in LENS_FAULTS:
            lenses, size = corrupt_lenses(footage.check.model.rig.lenses, fault, rng)
            stated = bool(rng.integers(2))
            description = f"{size:+.3g}, {'a bound of 0.05%' if stated else 'no bound'} stated"
            plan, check = build_lens_case(footage, lenses, stated, retrack)
        else:
            plan, check, description, unobservable = build_log_case(footage, fault, winch, rng)
        scene = plan.build_scene(check)
    except InputError as error:
        return Result(fault, description, "refused", message=str(error))
    error_pct = float(100 * np.abs(measure_radii_mm(scene) / footage.reference_radii_mm - 1).max())
    bound_pct = scene.survey.scale_bound_pct
    outcome = "within" if error_pct <= bound_pct else "missed"
    if outcome == "missed" and unobservable and any("one unchecked source" in note for note in scene.survey.notes):
        outcome = "unobservable"
    if outcome == "missed" and fault in LENS_FAULTS and error_pct < check.focal_confirmation_pct:
        outcome = "unresolved"
    notes = " ".join(note for note in scene.survey.notes if note not in footage.plan.notes)
    return Result(fault, description, outcome, round(error_pct, 2), round(bound_pct, 2), notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="footage there is not simulated again")
    parser.add_argument("--seed", type=int, default=1000, help="of the first case")
    parser.add_argument("--faults", nargs="+", choices=sorted(set(FAULTS)), default=FAULTS)
    parser.add_argument("--retrack", action="store_true", help="pose the footage again for each calibration")
    options = parser.parse_args()
    footage = {name: pose_footage(options.out / name, *settings) for name, settings in FOOTAGE.items()}
    outcomes: dict[str, Counter[str]] = {}
    for index, fault in enumerate(FAULTS):
        if fault in options.faults:
            # The simulated rig has no distortion to drop.
            name = "rig" if fault == "one focal" or (index % 4 == 3 and fault != "no distortion") else "single"
            result = run_case(footage[name], fault, options.seed + index, options.retrack)
            outcomes.setdefault(fault, Counter())[result.outcome] += 1
            print(json.dumps({"seed": options.seed + index, "footage": name} | asdict(result)), flush=True)
    print(json.dumps(outcomes | {"all": sum(outcomes.values(), Counter())}))


if __name__ == "__main__":
    main()
