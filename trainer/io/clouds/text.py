"""Point clouds as delimited text."""

import csv
import mmap
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer.errors import InputError, reading
from trainer.io.clouds.cloud import Cloud, CloudFile, CloudUnits
from trainer.io.tables import MILLIMETRES, SEPARATORS, split

HEAD_LINE_COUNT = 50
COMMENT_PREFIXES = ("#", "//")
SPREADSHEET_ERROR_PATTERN = re.compile(rb"#(N/A|DIV/0!|NAME\?|[A-Z]{3,6}!)")
# In order of preference: a file with both `z` and `height` columns has its coordinate in `z`.
AXIS_NAMES = (
    ("x", "easting", "east", "e"),
    ("y", "northing", "north", "n"),
    ("z", "elevation", "elev", "height", "altitude", "rl", "level", "h"),
)
NAME_QUALIFIERS = {"point", "points", "pos", "position", "coord", "coordinate", "cartesian"}
GEOGRAPHIC_NAMES = {"lat", "latitude", "lon", "long", "longitude"}
UNIT_PATTERNS = {
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "m": r"m|met(er|re)s?",
    "ft": r"(us|i)?ft(us)?|feet|foot",
    "in": r"in|inch(es)?",
}
# A malformed number matches too, so that its row is refused and not skipped as a title.
NUMBER_PATTERN = re.compile(r"[\We]*\d[\W\de]*|[+-]?(nan|inf)")


class Column(NamedTuple):
    name: str
    unit: str | None


def _parse_column(title: str) -> Column:
    """Parse a lower-case title such as `easting (m)`, `z_mm` or `position x`."""
    words = [word for word in re.findall(r"[^\W_]+", title) if word not in NAME_QUALIFIERS] or [""]
    units = [unit for word in words[1:] for unit, pattern in UNIT_PATTERNS.items() if re.fullmatch(pattern, word)]
    return Column(words[0], units[-1] if units else None)  # The last, for "x in m".


def _is_damaged_row(line: str, separator: str, cell_count: int) -> bool:
    """Whether `line` is data with an empty or non-numeric cell, which must not be skipped as a title."""
    cells = split(line, separator)
    number_count = sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
    return len(cells) == cell_count and number_count >= 2 and not line.lstrip().startswith(COMMENT_PREFIXES)


def _refuse_spreadsheet_errors(path: Path) -> None:
    """A cell such as #DIV/0! would be taken for a comment, and its point lost."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if match := SPREADSHEET_ERROR_PATTERN.search(data):
            line_number = data[: match.start()].count(b"\n") + 1
            raise InputError(f"Line {line_number} of {path} holds the spreadsheet error {match[0].decode()}.")


def _find_first_row(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the index of the first line with three numbers, and its separator."""
    for index, line in enumerate(lines):
        if line.lstrip().startswith(COMMENT_PREFIXES):
            continue
        for separator in SEPARATORS:
            cells = split(line, separator)
            if separator == ",":  # In '1,5 2,5 3,5' the commas are decimal.
                cells = [cell for cell in cells if " " not in cell]
            is_number = [bool(NUMBER_PATTERN.fullmatch(cell)) for cell in cells]
            # Between spaces the numbers must be adjacent, or "Scan 7 of 12 on 2027-01-08" would be data.
            is_adjacent = any(all(is_number[start : start + 3]) for start in range(len(cells) - 2))
            if sum(is_number) >= 3 and (separator != " " or is_adjacent):
                while index and _is_damaged_row(lines[index - 1], separator, len(cells)):
                    index -= 1
                return index, separator
    raise InputError(f"{path} has no row of 3 numbers in its first {HEAD_LINE_COUNT} lines.")


def _find_coordinate_columns(path: Path, titles: list[str], separator: str, cell_count: int) -> dict[int, Column]:
    """Return the x, y and z columns by index, from the last of `titles` that names them; empty if none does."""
    for title in reversed(titles):
        title = re.sub(r"^\s*(#+|//|%)?\s*((columns|fields|format)\s*[:=])?", "", title, flags=re.IGNORECASE)
        title = re.sub(r" +(?=[(\[])", "", title)
        for title_separator in (separator, *SEPARATORS):
            columns = [_parse_column(cell) for cell in split(title, title_separator)]
            names = [column.name for column in columns]
            indices = [next((names.index(name) for name in axis if name in names), cell_count) for axis in AXIS_NAMES]
            if max(indices) < cell_count:
                return {index: columns[index] for index in indices}
            if len(names) != cell_count:
                continue
            if len(GEOGRAPHIC_NAMES.intersection(names)) >= 2:
                raise InputError(f"{path} holds latitudes and longitudes. Reproject the cloud to a metric grid.")
            if indices.count(cell_count) == 1 and any(
                index not in (axis, cell_count) for axis, index in enumerate(indices)
            ):
                raise InputError(f"The header of {path} names no {'xyz'[indices.index(cell_count)]} column.")
    return {}


def _get_stated_units(path: Path, columns: list[Column]) -> CloudUnits | None:
    stated = [column.unit for column in columns if column.unit]
    if not stated:
        return None
    x_unit, y_unit, z_unit = (column.unit or stated[0] for column in columns)
    if x_unit != y_unit:
        raise InputError(f"The header of {path} states x in {x_unit} but y in {y_unit}.")
    name = x_unit if x_unit == z_unit else f"{x_unit}, with z in {z_unit}"
    return CloudUnits(MILLIMETRES[x_unit], MILLIMETRES[z_unit], f"{name} (from its header)")


def read_text_cloud(path: Path) -> CloudFile:
    """Read the columns that a header names as coordinates, or the first three."""
    import pandas as pd

    with reading(path, "a point cloud", csv.Error), path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(islice(file, HEAD_LINE_COUNT))
        if "\0" in "".join(lines):
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        first_row, separator = _find_first_row(path, lines)
        _refuse_spreadsheet_errors(path)
        cell_count = len(split(lines[first_row], separator))
        columns = _find_coordinate_columns(path, lines[:first_row], separator, cell_count)
        indices = list(columns) or [0, 1, 2]
        cells = [cell for line in lines[first_row:] for cell in split(line, separator)]
        has_decimal_comma = any("," in cell and NUMBER_PATTERN.fullmatch(cell) for cell in cells)
        file.seek(0)
        for _ in range(first_row):
            file.readline()
        table = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            decimal="," if has_decimal_comma else ".",
            header=None,
            usecols=indices,
            comment="#",
            skipinitialspace=True,
            dtype=np.float64,
        )
    points = np.ascontiguousarray(table[indices].to_numpy())
    first_column = points[np.isfinite(points[:, 0]), 0]
    is_numbered = len(first_column) > 3 and (first_column % 1 == 0).all() and (np.diff(first_column) > 0).all()
    if not columns and cell_count > 3 and is_numbered:
        raise InputError(
            f"The first column of {path} holds point numbers, and the order of the others is not stated. "
            "Add a header line, such as Point,Easting,Northing,Elevation."
        )
    return CloudFile(path, Cloud(points), stated_units=_get_stated_units(path, list(columns.values())))
