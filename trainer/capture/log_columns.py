"""Finds a winch log's time and depth columns, and their units."""

import re
from dataclasses import dataclass
from pathlib import Path

from trainer.errors import InputError
from trainer.io.tables import HEAD_LINES, MILLIMETRES, SEPARATORS, split

# Each is tried only if no title fits the one before it.
TIME_TITLES = (
    r"time.*",
    r".*\b(time|timestamp|datetime|elapsed|clock|zeit|uhrzeit|temps|tiempo)\b.*|(t|sec|secs|seconds)\b.*",
)
FRAME_TITLE = r"(frame|image|bild)( ?(no|nr|num|number|index|id))?"
DEPTH_TITLES = (
    r"depth.*",
    r".*\b(depth|tiefe|teufe|profondeur|profundidad)\b.*",
    r".*\b(distance|payout|cable (out|length))\b.*",
)
NOT_A_READING = r".*\b(rate|speed|error|max|min(imum)? depth|water|zone|step)\b.*"
SECONDS = dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0) | {
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
    "min": 60.0,
    "minutes": 60.0,
}
NO_TIME_UNIT = {
    "time",
    "timestamp",
    "datetime",
    "elapsed",
    "clock",
    "t",
    "zeit",
    "uhrzeit",
    "temps",
    "tiempo",
    "utc",
    "local",
    "stamp",
    "ss",
    "ts",
}
SPELLINGS = {"metre": "m", "meter": "m", "metres": "m", "meters": "m", "feet": "ft", "inch": "in", "inches": "in"}


@dataclass(frozen=True)
class Columns:
    """The header's line and number of cells; each column's place, and the size of its unit."""

    line: int
    separator: str
    count: int
    time: int
    second: float
    by_frame: bool
    depth: int
    millimetre: float


def _words(line: str, separator: str) -> list[str]:
    return [" ".join(re.findall(r"[^\W\d_]+", cell)) for cell in split(line.lstrip("# "), separator)]


def _places(titles: list[str], patterns: tuple[str, ...]) -> list[int]:
    readings = [(place, title) for place, title in enumerate(titles) if not re.fullmatch(NOT_A_READING, title)]
    fitting = ([place for place, title in readings if re.fullmatch(pattern, title)] for pattern in patterns)
    return next(filter(None, fitting), [])


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[int], list[int]]:
    """The last line to name both columns, since a title may too."""
    for line in reversed(range(min(len(lines), HEAD_LINES))):
        for separator in SEPARATORS:
            titles = _words(lines[line], separator)
            times, depths = _places(titles, (*TIME_TITLES, FRAME_TITLE)), _places(titles, DEPTH_TITLES)
            if times and depths and not set(times) & set(depths):
                return line, separator, times, depths
    raise InputError(f"{path} has no header with a time and a depth column, such as time_s,depth_m.")


def find_columns(path: Path, lines: list[str], depth_unit: str | None) -> Columns:
    """A unit ends its column's title, or stands alone in the line below. A depth's is never guessed."""
    line, separator, times, depths = _header(path, lines)
    for places, name in ((times, "time"), (depths, "depth")):
        if len(places) > 1:
            raise InputError(f"{path} has {len(places)} {name} columns. Keep one.")
    titles, below = _words(lines[line], separator), "".join(lines[line + 1 : line + 2])
    units = [] if re.search(r"\d", below) else _words(below, separator)
    time_word, depth_word = (
        " ".join([titles[place], *units[place : place + 1]]).split()[-1] for place in times + depths
    )
    by_frame, named = bool(re.fullmatch(FRAME_TITLE, titles[times[0]])), SPELLINGS.get(depth_word, depth_word)
    if not (by_frame or time_word in SECONDS or time_word in NO_TIME_UNIT):
        raise InputError(
            f"{path}: the column '{titles[times[0]]}' does not name a known unit. Call it time_s or time_ms."
        )
    if named in MILLIMETRES and depth_unit not in (None, named):
        raise InputError(f"{path} gives its depths in {named}, but --depth-unit says {depth_unit}.")
    if (unit := depth_unit or named) not in MILLIMETRES:
        raise InputError(
            f"{path}: the column '{titles[depths[0]]}' does not name a known unit. "
            f"Give --depth-unit: {', '.join(MILLIMETRES)}."
        )
    second = SECONDS.get(time_word, 1.0)
    return Columns(line, separator, len(titles), times[0], second, by_frame, depths[0], MILLIMETRES[unit])
