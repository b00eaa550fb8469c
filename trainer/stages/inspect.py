"""Footage to a verdict: `prepare`, `fit`, `export` and `measure` in one run folder."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trainer.capture.footage import find_streams
from trainer.errors import InputError
from trainer.files import fingerprint
from trainer.progress import note
from trainer.runs import Run
from trainer.shaft.blockers import DepthRange
from trainer.shaft.verdict import Capsule, validate_depth_range
from trainer.stages.cluster import require_ray
from trainer.stages.measure import NO_SCALE, measure
from trainer.stages.prepare import Preparation, prepare
from trainer.stages.segments import train_segments
from trainer.stages.source_check import require_same_capture
from trainer.stages.train import train
from trainer.training.config import Setup, read_preset


def inspect(
    capture: Path,
    out: Path,
    capsule: str,
    how: Preparation | None = None,
    preset: str = "shaft",
    overrides: Sequence[str] = (),
    reference_diameter_mm: float | None = None,
    ray: str | None = None,
    depth_range_mm: DepthRange | None = None,
) -> dict[str, Any]:
    """Returns the contents of report.json. Stages that `out` has finished are skipped.

    `ray` is the address of a cluster for the segments of a deep shaft.
    """
    Capsule.parse(capsule)
    if depth_range_mm is not None:
        validate_depth_range(depth_range_mm)
    if ray:
        require_ray()
    streams, how, run = find_streams(capture), (how or Preparation(kind="shaft")).found_in(capture), Run(out)
    if not (how.winch or how.known_diameter or any(stream.depths for stream in streams)):
        raise InputError(f"No winch.csv was found. {NO_SCALE}")
    for path in (how.cameras, how.winch):
        if path and not path.exists():
            raise InputError(f"{path} does not exist.")
    setup = Setup(read_preset(preset) | {"seed_everything": how.seed}, list(overrides), run.scene)
    if setup.distributed:
        raise InputError("inspect trains in one process. For more, run prepare, fit and measure one by one.")
    inputs = {"footage": fingerprint(*(file for stream in streams for file in stream.files))}
    inputs |= {"depth frames": fingerprint(*files)} if (files := [f for own in streams for f in own.depths]) else {}
    inputs |= {name: fingerprint(value) if isinstance(value, Path) else value for name, value in asdict(how).items()}

    def pose() -> None:
        shutil.rmtree(run.scene, ignore_errors=True)
        prepare(capture, run.scene, how)

    with run.claimed():
        run.note_source("/".join(capture.absolute().parts[-2:]))
        require_same_capture(run, streams, how, inputs)
        run.stage("prepare", inputs, pose)
        if run.deep:
            train_segments(run, setup, capsule, ray)
        elif run.finished("fit") and not overrides and run.inputs("fit")["settings"]["preset"] == preset:
            note("fit: already done")  # Perhaps for longer than the preset says, through `fit --resume`.
        else:
            train(run, setup)
        return measure(out, out, capsule, reference_diameter_mm=reference_diameter_mm, depth_range_mm=depth_range_mm)
