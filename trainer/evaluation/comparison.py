"""A table of runs: a row for each method, and columns for each protocol."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from trainer.errors import InputError, reading
from trainer.evaluation import FORMAT
from trainer.files import is_sampled_match, read_result
from trainer.io.tables import write_table
from trainer.runs import Run
from trainer.validation import require_type

DESCRIBED = ("psnr", "ssim", "lpips", "perceptual")
PROTOCOL_OF = dict.fromkeys(DESCRIBED, "protocol") | {"chamfer": "chamfer_protocol"}


@dataclass(frozen=True)
class Comparison:
    """`values[row][metric, protocol]` lists one value for each seed. Protocols are numbered from 1."""

    values: dict[str, dict[tuple[str, int], list[float]]]
    protocols: list[dict[str, Any]]

    @property
    def columns(self) -> list[tuple[str, int]]:
        return sorted(
            {column for row in self.values.values() for column in row},
            key=lambda c: (c[1], list(PROTOCOL_OF).index(c[0])),
        )

    def summary(self, row: str, column: tuple[str, int]) -> tuple[float, float, int]:
        """The mean, the sample standard deviation and the count; NaN where there are too few."""
        values = self.values[row].get(column, [])
        return (
            float(np.mean(values)) if values else np.nan,
            float(np.std(values, ddof=1)) if len(values) > 1 else np.nan,
            len(values),
        )

    def cell(self, row: str, column: tuple[str, int]) -> str:
        mean, spread, count = self.summary(row, column)
        return f"{mean:.4g}" * bool(count) + f" +- {spread:.2g} (n={count})" * (count > 1)

    def text(self) -> str:
        table = Table("method", *(f"{metric} [{protocol}]" for metric, protocol in self.columns), box=box.SIMPLE)
        for row in self.values:
            table.add_row(row, *(self.cell(row, column) for column in self.columns))
        with (console := Console(width=250, markup=False, emoji=False, color_system=None)).capture() as captured:
            console.print(table)
        legend = [
            {key: value for key, value in protocol.items() if key not in DESCRIBED} for protocol in self.protocols
        ]
        lines = [
            f"[{number}] " + "; ".join(f"{key}: {value}" for key, value in own.items())
            for number, own in enumerate(legend, 1)
        ]
        return captured.get() + "\n".join(lines)

    def table(self) -> dict[str, Any]:
        """Columns, with a row for each method, metric and protocol."""
        rows = [
            (row, metric, *self.summary(row, (metric, protocol)), protocol, json.dumps(self.protocols[protocol - 1]))
            for row, own in self.values.items()
            for metric, protocol in own
        ]
        titles = "method", "metric", "mean", "spread", "runs", "protocol", "protocol_details"
        return dict(zip(titles, zip(*rows, strict=True), strict=True))

    def save(self, path: Path) -> None:
        if path.exists():
            raise InputError(f"{path} already exists. Choose another --out.")
        write_table(path, self.table())


def _is_same_protocol(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Earlier releases stored only the sampled part of the true cloud's fingerprint."""
    return first.keys() == second.keys() and all(
        value == second[key] or is_sampled_match(value, second[key]) or is_sampled_match(second[key], value)
        for key, value in first.items()
    )


def _get_protocol_number(protocols: list[dict[str, Any]], protocol: dict[str, Any]) -> int:
    """Return the number of `protocol` in `protocols`, from 1. Append it if it is new."""
    for number, known in enumerate(protocols, 1):
        if _is_same_protocol(known, protocol):
            return number
    protocols.append(protocol)
    return len(protocols)


def compare(folders: list[Path]) -> Comparison:
    """Runs share a row only if nothing but their seed differs."""
    values: dict[str, dict[tuple[str, int], list[float]]] = defaultdict(lambda: defaultdict(list))
    protocols: list[dict[str, Any]] = []
    variants: dict[str, list[str]] = defaultdict(list)
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        if not (run := Run.open(folder)).metrics.exists():
            raise InputError(f"{folder} has no metrics.json. Run `test` on it first.")
        with reading(run.metrics, "a run's metrics"):
            scores = read_result(run.metrics, FORMAT)
            known = variants[require_type(scores["method"], str, "method")]
            settings = json.dumps(scores["settings"], sort_keys=True)
            known += [settings] * (settings not in known)
            row = scores["method"] + (f" (variant {known.index(settings) + 1})" if known.index(settings) else "")
            for metric, key in PROTOCOL_OF.items():
                if scores.get(metric) is not None:
                    number = _get_protocol_number(protocols, require_type(scores[key], dict, key))
                    values[row][metric, number].append(require_type(scores[metric], float, metric))
    return Comparison(values, protocols)
