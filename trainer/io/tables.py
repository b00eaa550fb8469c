"""Text tables as loggers and spreadsheets save them, and as we write them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from trainer.errors import InputError
from trainer.files import write_text

SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_LINES = 50
MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "ft": 304.8, "in": 25.4}


def split(line: str, separator: str) -> list[str]:
    """A line's cells, trimmed and in lower case."""
    cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip().lower() for cell in cells]


def number(cell: str) -> float:
    """A cell with a decimal point or comma; NaN for anything else."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def read_number_columns(path: Path, names: tuple[str, ...]) -> Float[np.ndarray, "row column"]:
    """The columns that a header calls `names`, or the first ones where there is no such header."""
    import pandas as pd

    with path.open(encoding="utf-8-sig") as file:
        head = list(islice(file, HEAD_LINES))
    for first, line in enumerate(head):
        for separator in SEPARATORS:
            cells = split(line, separator)
            if separator == ",":  # In '1,5 2,5 3,5' the commas are decimal.
                cells = [cell for cell in cells if " " not in cell]
            # A row with a malformed number is data too, to be refused below and not skipped as a title.
            if sum(bool(re.fullmatch(r"[\We]*\d[\W\de]*", cell)) for cell in cells) < len(names):
                continue
            titles = ([re.sub(r"^\W+|[\W_].*", "", cell) for cell in split(above, separator)] for above in head[:first])
            header = next((title for title in titles if set(names) <= set(title)), list(names))
            columns = [header.index(name) for name in names]
            table = pd.read_csv(
                path,
                sep=r"\s+" if separator == " " else separator,
                decimal="," if separator != "," and any("," in later for later in head[first:]) else ".",
                header=None,
                skiprows=first,
                usecols=columns,
                comment="#",
                skipinitialspace=True,
                dtype=np.float64,
                encoding="utf-8-sig",
            )
            return np.ascontiguousarray(table[columns].to_numpy())
    raise InputError(f"{path} has no row of {len(names)} numbers in its first {HEAD_LINES} lines.")


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # A leading apostrophe keeps a spreadsheet from running a name as a formula.
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if isinstance(value, float):
        return round(value, 4) if math.isfinite(value) else ""
    return value


def table_text(columns: Mapping[str, Iterable[Any]]) -> str:
    """CSV in which unmeasured cells are empty."""
    text = io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def write_table(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    write_text(path, table_text(columns))
