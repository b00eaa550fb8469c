"""Finds the footage and the point clouds that the Inspect page offers."""

import os
from pathlib import Path

from trainer.capture.footage import find_streams
from trainer.catalogue import MAX_DEPTH, find_captures, find_data
from trainer.errors import InputError
from trainer.io.clouds import SUFFIXES
from trainer.io.images import name_order

CLOUD_SUFFIXES = tuple(sorted(set(SUFFIXES) - {".csv", ".tsv", ".txt"}))  # Those are more often logs than clouds.


def _has_footage(directory: Path) -> bool:
    try:
        return bool(find_streams(directory))
    except (InputError, OSError):
        return False


def find_footage(root: Path) -> list[Path]:
    """Return the captures under `root` in which `inspect` finds a video or frames."""
    return [directory for directory in find_captures(root) if _has_footage(directory)]


def find_clouds(root: Path) -> list[Path]:
    """Return the cloud files under `root`, except those inside captures, scenes and data sets."""
    excluded_directories = set(find_data(root))
    clouds = []
    for parent, directory_names, file_names in os.walk(root):
        directory = Path(parent)
        can_descend = len(directory.relative_to(root).parts) < MAX_DEPTH
        directory_names[:] = [
            name
            for name in directory_names
            if can_descend and not name.startswith(".") and name != "truth"
            if directory / name not in excluded_directories
        ]
        clouds += [
            directory / name
            for name in file_names
            if name.lower().endswith(CLOUD_SUFFIXES) and not name.startswith(".")
        ]
    return sorted(clouds, key=lambda path: name_order(path.as_posix()))
