"""The papers' sweeps, gathered from whichever runs have them."""

from collections import defaultdict
from typing import Any

import pandas as pd

from trainer.evaluation import FORMAT
from trainer.files import read_result
from trainer.runs import Run

SWEEPS = ("retention", "sources", "resolution", "noise", "allotment")


def gather_sweeps(runs: dict[str, Run]) -> dict[str, dict[str, pd.DataFrame]]:
    """For each sweep, a table for each line. Retention joins tested runs that kept different shares of one footage."""
    rows: dict[str, dict[str, list[dict[str, Any]]]] = {over: defaultdict(list) for over in SWEEPS}
    lines: dict[tuple[str, str], str] = {}
    tests: dict[str, list[str]] = defaultdict(list)

    def labelled(over: str, name: str, result: dict[str, Any]) -> str:
        """Lines are comparable only if they had the same test pictures."""
        known, pictures = tests[over], result["protocol"]["test_pictures"]
        known += [pictures] * (pictures not in known)
        return name + f" (other test views, set {known.index(pictures) + 1})" * bool(known.index(pictures))

    for name, run in runs.items():
        scores, inputs = read_result(run.metrics, FORMAT) if run.metrics.exists() else {}, run.inputs("prepare")
        if scores and inputs.get("keep_percent"):
            line = lines.setdefault(
                (inputs["footage"], scores["method"]), f"{scores['method']} on the footage of {name}"
            )
            rows["retention"][line].append(scores | {"retention": inputs["keep_percent"]})
        if "by_sources" in scores:
            rows["sources"][labelled("sources", name, scores)] = scores["by_sources"]
        for over in SWEEPS:
            if (path := run.sweeps / f"{over}.json").exists():
                result = read_result(path, FORMAT)
                rows[over][labelled(over, name, result)] = result["rows"]
    return {
        over: {line: pd.DataFrame(own).sort_values(over).dropna(axis=1, how="all") for line, own in named.items()}
        for over, named in rows.items()
        if named
    }
