"""Finds runs, toys and data under a folder, and sums each up without loading it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.data.dataparsers import co3d
from trainer.errors import InputError, reading
from trainer.evaluation import FORMAT as METRICS_FORMAT
from trainer.files import read_result
from trainer.io import images, video
from trainer.runs import PLAN, Run
from trainer.shaft.verdict import FORMAT as REPORT_FORMAT

MAX_DEPTH = 4
CAPTURE_FILES = {"cameras.json", "winch.csv"}
SCENE_FILES = {"transforms.json", "transforms_train.json", PLAN, "sparse", co3d.ANNOTATIONS}
SCENE_FILES |= {"poses_bounds.npy", "cameras.xml", "keyframes"}  # LLFF, Metashape, Polycam


def _folders(root: Path, wanted: Callable[[list[str]], bool], depth: int = MAX_DEPTH) -> Iterator[Path]:
    """The outermost folders whose entries are `wanted`. Links are not followed."""
    try:
        entries = [entry for entry in os.scandir(root) if not entry.name.startswith(".") and entry.name != "truth"]
    except OSError:
        return
    if depth < MAX_DEPTH and wanted([entry.name.lower() for entry in entries]):
        yield root
    elif depth:
        for entry in sorted(entries, key=lambda entry: images.name_order(entry.name)):
            if entry.is_dir(follow_symlinks=False):
                yield from _folders(Path(entry), wanted, depth - 1)


def find_results(root: Path, record: str = "run.json") -> list[Path]:
    """Runs, or with "toy.json" reconstructed toys; the last changed first."""
    found = _folders(root, lambda names: "run.json" in names or "toy.json" in names)
    return sorted(
        (folder for folder in found if (folder / record).is_file()),
        key=lambda folder: -(folder / record).stat().st_mtime,
    )


def _is_capture(names: list[str]) -> bool:
    return any(name in CAPTURE_FILES or Path(name).suffix in video.SUFFIXES for name in names)


def _is_data(names: list[str]) -> bool:
    pictures = sum(Path(name).suffix in images.SUFFIXES for name in names)
    return _is_capture(names) or bool(SCENE_FILES.intersection(names)) or pictures > 5


def find_captures(root: Path) -> list[Path]:
    return [folder for folder in find_data(root) if _is_capture([name.lower() for name in os.listdir(folder)])]


def find_data(root: Path) -> list[Path]:
    """Whatever `fit` can train on."""
    return list(_folders(root, _is_data))


@dataclass(frozen=True)
class Summary:
    """`report` is empty unless it is of the run as it now stands. An unreadable run has a `fault`."""

    run: Run
    state: str
    kind: str = ""
    model: str = ""
    data: str = ""
    stages: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    fault: str = ""

    @classmethod
    def of(cls, folder: Path) -> "Summary":
        run = Run(folder)
        try:
            with reading(folder, "a run", TypeError, AttributeError):
                return cls._read(run)
        except InputError as error:
            return cls(run, "unreadable", fault=str(error))

    @classmethod
    def _read(cls, run: Run) -> "Summary":
        stages = (record := run.record())["stages"]
        measured = stages.get("measure", {}).get("state") == "done"
        report = read_result(run.folder / "report.json", REPORT_FORMAT) if measured else {}
        metrics = read_result(run.metrics, METRICS_FORMAT) if run.metrics.exists() else {}
        settings = stages.get("fit", {}).get("inputs", {}).get("settings", {})
        model = settings.get("preset") or settings.get("method") or metrics.get("method") or ""
        shaft = (
            measured or settings.get("method") == "shaft" or "footage" in stages.get("prepare", {}).get("inputs", {})
        )
        kind = "shaft" if shaft else "toy model" if run.of_toys else "imported" if "imported" in metrics else "scene"
        data = (
            record.get("source") or Path(record.get("data", "")).name or report.get("provenance", {}).get("source", "")
        )
        return cls(run, run.state(), kind, str(model), str(data), stages, report, metrics)

    def picture(self) -> Path | None:
        """One of the pictures that it was made from, or that it made."""
        for folder in (self.run.scene / "images", self.run.folder / "renders" / "test" / "colour"):
            for place, folders, names in os.walk(folder):
                folders.sort()
                if names:
                    return Path(place, sorted(names)[len(names) // 2])
        return next(self.run.data().glob("*/*/images/*"), None) if self.kind == "toy model" else None
