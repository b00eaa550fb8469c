"""Checkerboard footage to a cameras.json."""

from pathlib import Path
from typing import Any

from trainer.capture.checkerboard import calibrate_stream
from trainer.capture.footage import find_streams
from trainer.errors import InputError
from trainer.files import write_json

LENS_KEYS = ("width", "height", "fx", "fy", "cx", "cy", "k1", "k2", "k3", "k4", "p1", "p2", "fisheye")


def calibrate(footage: Path, out: Path, board: tuple[int, int]) -> dict[str, Any]:
    """Write and return an entry for each camera."""
    if out.exists():
        raise InputError(f"{out} already exists. Choose another --out.")
    entries = {}
    for stream in find_streams(footage):
        found = calibrate_stream(stream, board)
        statistics = {key: value for key, value in vars(found).items() if key != "lens"}
        entries[stream.name] = {key: getattr(found.lens, key) for key in LENS_KEYS} | statistics
    write_json(out, entries)
    return entries
