"""The two folders that pages may read and write."""

import os
import re
from itertools import count
from pathlib import Path

from trainer.errors import InputError
from trainer.runs import DEFAULT_FOLDER

RUNS_VARIABLE, DATA_VARIABLE = "FIELDGAUGE_RUNS", "FIELDGAUGE_DATA"
MAX_UPLOAD_MB = 2048


def runs() -> Path:
    return Path(os.environ.get(RUNS_VARIABLE, DEFAULT_FOLDER)).resolve()


def data() -> Path:
    return Path(os.environ.get(DATA_VARIABLE, "datasets")).resolve()


def name_of(folder: Path) -> str:
    return folder.relative_to(runs() if folder.is_relative_to(runs()) else data()).as_posix()


def inside(path: Path) -> Path:
    """The path, unless it or a link in it leads out of both folders."""
    if not any(path.resolve().is_relative_to(root) for root in (runs(), data())):
        raise InputError(f"{path} leads outside the runs and data folders, so the dashboard does not read it.")
    return path


def sealed(folder: Path, deep: bool = True) -> Path:
    """The folder, unless a link in it leads outside."""
    for entry in os.scandir(folder):
        if entry.is_symlink():
            inside(Path(entry))
        elif deep and entry.is_dir():
            sealed(Path(entry))
    return folder


def claim(parent: Path, name: str, *also_free_in: Path) -> Path:
    """Make a new folder under a plain form of this name. Two tabs never get the same one."""
    stem = re.sub(r"[^\w. -]+", "_", name).strip(". -")[:50] or "run"
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = parent / (stem if number == 1 else f"{stem}-{number}")
        if not any(os.path.lexists(other / folder.name) for other in also_free_in):
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    return folder
