"""The run folder: its format version, its lock, and the record of finished stages."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainer import __version__
from trainer.errors import InputError
from trainer.files import is_locked, is_sampled_match, read_json, read_result, remove_drafts, require_unused, write_json
from trainer.progress import note

FORMAT = 1
STAGES = ("prepare", "fit", "export", "measure")
PLAN = "keyframes.json"  # In place of transforms.json, in the scene of a deep shaft.
DEFAULT_FOLDER = Path("checkpoints")
VERDICT_FILES = ("report.html", "report.json", "sections.csv", "defects.csv", "profile.npz")
MODEL_RESULT_FILES = ("metrics.json", "sweeps", "renders", "wall.ply", "cloud.ply", "mesh.ply", "evidence.npz")


class Run:
    """A folder that holds everything about one result, so it can be moved or copied whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scene = folder / "scene"
        self.config = folder / "config.yaml"
        self.checkpoint = folder / "checkpoint.safetensors"
        self.weights = folder / "weights.safetensors"
        self.history = folder / "history.csv"
        self.metrics = folder / "metrics.json"
        self.sweeps = folder / "sweeps"
        self.wall = folder / "wall.ply"
        self.cloud = folder / "cloud.ply"
        self.mesh = folder / "mesh.ply"
        self.evidence = folder / "evidence.npz"
        self.profile = folder / "profile.npz"
        self.segment_table = folder / "segments.csv"
        self.failures = folder / "segments" / "failures.json"
        self._record = folder / "run.json"
        self._lock = FileLock(folder.resolve() / ".lock", timeout=0.5, is_singleton=True)

    @classmethod
    def open(cls, folder: Path) -> "Run":
        run = cls(folder)
        if not run._record.is_file():
            raise InputError(f"{folder} is not a run: it has no run.json.")
        run.record()
        return run

    @property
    def deep(self) -> bool:
        """Whether it is made of segments."""
        return (self.scene / PLAN).is_file()

    @property
    def of_toys(self) -> bool:
        return "data" in self.record()

    @property
    def measured(self) -> bool:
        return self._record.is_file() and self.finished("measure")

    def segment(self, number: int) -> "Run":
        return Run(self.folder / "segments" / f"{number + 1:03d}")

    def segments(self) -> list["Run"]:
        """Those that were begun."""
        return [Run(folder) for folder in sorted(self.folder.glob("segments/[0-9]*"))]

    def get_parent(self) -> "Run | None":
        """Return the deep run of which this run is a segment, if it is one."""
        directory = self.folder.resolve()
        parent = Run(directory.parent.parent)
        return parent if directory.parent.name == "segments" and parent.deep and parent._record.is_file() else None

    def record(self) -> dict[str, Any]:
        record = read_result(self._record, FORMAT)
        stages = record.get("stages")
        if not isinstance(stages, dict) or not all(isinstance(stage, dict) for stage in stages.values()):
            raise InputError(f"{self._record} is not a run record: `stages` must map names to objects.")
        return record

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the run's lock, making the run if the folder is unused. A new run with no result is removed."""
        existed = self.folder.exists()
        if new := not self._record.exists():
            require_unused(self.folder)
            created = datetime.now(UTC).isoformat(timespec="microseconds")
            write_json(self._record, {"format": FORMAT, "fieldgauge": __version__, "created": created, "stages": {}})
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another process is working in {self.folder}.") from None
        try:
            if self._lock.lock_counter == 1:
                remove_drafts(self.folder)
            yield
        finally:
            self._lock.release()
            if new and {path.name for path in self.folder.iterdir()} <= {self._record.name, ".lock"}:
                self._record.unlink()
                (self.folder / ".lock").unlink(missing_ok=True)
                if not existed:
                    self.folder.rmdir()

    def state(self) -> str:
        """Of the last stage: running, crashed, stopped or done."""
        states = [stage["state"] for stage in self.record()["stages"].values()] or ["done"]
        return "crashed" if states[-1] == "running" and not is_locked(self.folder / ".lock") else str(states[-1])

    def note_source(self, name: str) -> None:
        """What the data was called, for lists of runs."""
        write_json(self._record, {"source": name} | self.record())

    def note_data(self, folder: Path) -> None:
        """Record the data set's directory, relative to the run if they are on one drive."""
        try:
            location = Path(os.path.relpath(folder.resolve(), self.folder.resolve()))
        except ValueError:  # Windows has no relative path between drives.
            location = folder.resolve()
        write_json(self._record, self.record() | {"data": location.as_posix()})

    def data(self) -> Path:
        """The data set that a few-view model learns from, which stays outside the run."""
        folder = Path(os.path.normpath(self.folder.resolve() / self.record().get("data", "")))
        if not self.of_toys or not folder.is_dir():
            raise InputError(f"The data set of {self.folder} is no longer at {folder}. Name it as DATA.")
        return folder

    def finished(self, stage: str) -> bool:
        return bool(self.record()["stages"].get(stage, {}).get("state") == "done")

    def inputs(self, stage: str) -> dict[str, Any]:
        """What a stage was last started with."""
        return dict(self.record()["stages"].get(stage, {}).get("inputs", {}))

    def require_same(self, stage: str, inputs: dict[str, Any]) -> None:
        """Refuse `inputs` that differ from the stored ones. A sampled fingerprint is compared as far as it goes."""
        stored = self.inputs(stage)
        for key, value in json.loads(json.dumps(inputs)).items():
            if value != stored.get(key) and not is_sampled_match(stored.get(key), value):
                raise InputError(f"{self.folder} already holds a run with different {key}. Choose another --out.")

    def update_inputs(self, stage: str, inputs: dict[str, Any]) -> None:
        """Replace the stored inputs of `stage` with equivalent `inputs`, and keep the later stages."""
        record = self.record()
        record["stages"][stage]["inputs"] = inputs
        write_json(self._record, record)

    def stage(self, name: str, inputs: dict[str, Any], work: Callable[[], object], again: bool = False) -> None:
        """Do a stage unless it is done, or do it `again`. Later stages are then undone, and their results archived."""
        with self.claimed():
            if self.finished(name) and not again:
                self.require_same(name, inputs)
                note(f"{name}: already done")
                return
            self._archive_dependent_results(name)
            start, state = time.perf_counter(), "stopped"
            self._set(name, {"state": "running", "inputs": inputs})
            try:
                work()
                state = "done"
            finally:
                seconds = time.perf_counter() - start
                self._set(name, {"state": state, "inputs": inputs, "seconds": round(seconds, 1)})
            note(f"{name}: {seconds:.1f} s")

    def archive_results(self, *names: str) -> None:
        """Move the verdict, and the files or directories `names`, into a new directory `earlier/N`."""
        paths = [self.folder / name for name in (*VERDICT_FILES, *names) if (self.folder / name).exists()]
        if not paths:
            return
        if self.segment_table.exists() and (self.folder / "report.json").exists():
            paths.append(self.segment_table)
        numbers = [int(path.name) for path in self.folder.glob("earlier/*") if path.name.isdecimal()]
        archive_directory = self.folder / "earlier" / str(max(numbers, default=0) + 1)
        archive_directory.mkdir(parents=True)
        for path in paths:
            path.rename(archive_directory / path.name)
        note(f"The earlier result is now in {archive_directory}.")

    def _archive_dependent_results(self, stage: str) -> None:
        """Archive what repeating `stage` makes outdated, here and in the deep run of which this is a segment.

        `measure` archives its own verdict, once it has a new one.
        """
        if (parent := self.get_parent()) and (stage != "measure" or not self.measured):
            with parent.claimed():
                parent.archive_results(parent.wall.name)
                record = parent.record()
                record["stages"].pop("measure", None)
                write_json(parent._record, record)
        if stage == "fit":
            self.archive_results(*MODEL_RESULT_FILES)
        elif stage == "export":
            scores_cloud = self.metrics.exists() and read_json(self.metrics).get("chamfer") is not None
            self.archive_results(*([self.metrics.name] if scores_cloud else []))

    def _set(self, name: str, entry: dict[str, Any]) -> None:
        record, earlier = self.record(), STAGES[: STAGES.index(name)]
        record["stages"] = {key: value for key, value in record["stages"].items() if key in earlier} | {name: entry}
        write_json(self._record, record)


def unused_path(name: str, suffix: str = "") -> Path:
    """A new place under the default folder."""
    number = 1
    while (path := DEFAULT_FOLDER / f"{name}-{number}{suffix}").exists():
        number += 1
    return path
