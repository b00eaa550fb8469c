"""segments.csv: each segment of a deep shaft, judged by itself."""

from pathlib import Path
from typing import Any

import numpy as np

from trainer.io.tables import write_table

NUMBERS = ("max_capsule_diameter_mm", "uncertainty_mm", "coverage_pct")
CAPSULE = ("capsule_diameter_mm", "capsule_length_mm")


def segment_row(
    number: int, cut_mm: tuple[float, float], report: dict[str, Any] | None, failure: str = ""
) -> dict[str, Any]:
    """With neither a report nor a failure, the segment is still waiting."""
    fields = report or {"verdict": "not measured" if failure else "waiting", "reasons": [failure]}
    numbers = {key: np.nan if fields.get(key) is None else fields[key] for key in (*NUMBERS, *CAPSULE)}
    return (
        {"segment": number + 1, "top_mm": cut_mm[0], "bottom_mm": cut_mm[1]}
        | {key: numbers[key] for key in NUMBERS}
        | {"verdict": fields["verdict"], "reason": fields["reasons"][0]}
        | {key: numbers[key] for key in CAPSULE}
    )


def write_segments(path: Path, rows: list[dict[str, Any]]) -> None:
    write_table(path, {key: [row[key] for row in rows] for key in rows[0]})
