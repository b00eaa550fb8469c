"""A deep shaft's segments, each a run of its own, made here or on a cluster."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.capture.plan import Plan
from trainer.capture.scaling import ScalesDisagree
from trainer.errors import InputError
from trainer.files import read_json, remove_drafts, replacing, write_json
from trainer.progress import note
from trainer.reports.segments import segment_row, write_segments
from trainer.runs import Run
from trainer.stages.cluster import on_cluster
from trainer.stages.measure import measure
from trainer.stages.prepare import save_posed
from trainer.stages.train import train
from trainer.training.config import Config, Setup
from trainer.training.devices import release_memory


@dataclass(frozen=True)
class Order:
    """What is asked of every segment."""

    settings: Config
    capsule: str | None

    def carry_out(self, plan: Plan, folder: Path) -> str:
        """Pose, train and measure one segment. Returns why that failed, or nothing."""
        run = Run(folder)

        def pose() -> None:
            shutil.rmtree(run.scene, ignore_errors=True)
            with replacing(run.scene) as draft:
                save_posed(draft, plan.posed())

        try:
            with run.claimed():
                run.note_source("{:z.0f} to {:.0f} mm".format(*plan.chosen.reached_mm or ()))
                run.stage("prepare", {"depths": plan.chosen.reached_mm}, pose)
                if not run.finished("fit"):
                    train(run, Setup(self.settings, [], run.scene))
                measure(folder, folder, self.capsule)
        except (OSError, ScalesDisagree):
            raise
        except Exception as error:  # Whatever one stretch of footage breaks, the others are still measured.
            return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        finally:
            release_memory()
        return ""


def _locally(order: Order, plan: Plan, run: Run, numbers: list[int]) -> Iterator[tuple[int, str]]:
    for number in numbers:
        note(f"Segment {number + 1} of {len(plan.cuts_mm)}")
        yield number, order.carry_out(plan.segment(number), run.segment(number).folder)


def _work(run: Run, plan: Plan, order: Order, ray: str | None) -> None:
    def row_of(number: int, failure: str = "") -> dict[str, Any]:
        report = read_json(own.folder / "report.json") if (own := run.segment(number)).measured else None
        return segment_row(number, plan.cuts_mm[number], report, failure)

    def record() -> None:
        write_json(run.failures, {row["segment"]: row["reason"] for row in rows if row["verdict"] == "not measured"})
        write_segments(run.segment_table, rows)

    rows = [row_of(number) for number in range(len(plan.cuts_mm))]
    numbers = [number for number, row in enumerate(rows) if row["verdict"] == "waiting"]
    record()
    remove_drafts(run.failures.parent)
    finished = on_cluster(ray, order.carry_out, plan, run, numbers) if ray else _locally(order, plan, run, numbers)
    for number, failure in finished:
        row = rows[number] = row_of(number, failure)
        record()
        note("Segment {segment}, {top_mm:z.0f} to {bottom_mm:.0f} mm, by itself: {verdict}. {reason}".format(**row))
    if all(row["verdict"] == "not measured" for row in rows):
        raise InputError(f"No segment could be measured. The first: {rows[0]['reason']}")


def train_segments(run: Run, setup: Setup, capsule: str | None = None, ray: str | None = None) -> None:
    """The `fit` stage of a deep run. Segments that are not yet measured, failed ones too, are tried again."""
    if setup.distributed:
        raise InputError("Each segment of a deep shaft trains in one process. For more, use --ray.")
    plan, inputs = Plan.load(run.scene), {"settings": setup.settings()}
    if any(segment.checkpoint.exists() for segment in run.segments()):
        run.require_same("fit", inputs)
    waiting = not all(run.segment(number).measured for number in range(len(plan.cuts_mm)))
    run.stage("fit", inputs, lambda: _work(run, plan, Order(inputs["settings"], capsule), ray), again=waiting)
