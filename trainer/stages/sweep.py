"""Tests a toy model: by the number of views, and through AS-NeRF's other experiments."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.errors import InputError
from trainer.evaluation import FORMAT
from trainer.evaluation.cases import VIEWS, at_most, cases_for
from trainer.evaluation.fewview import SCORES, Trial, score_cases
from trainer.files import write_json
from trainer.runs import Run
from trainer.training.weights import Learned

RESOLUTIONS = (64, 128, 256, 512, 768, 1024, 1280)
NOISE_PCT = (0, 10, 20, 30, 40)


def _about(learned: Learned, run: Run) -> dict[str, Any]:
    config = learned.config
    data = {key: value for key, value in config["data"].items() if key not in ("seed", "cache")}
    settings = {"model": config["model"], "data": data, "trainer": config["trainer"], "tree": run.inputs("prepare")}
    return {"method": config["preset"] or config["method"], "seed": config["seed_everything"], "settings": settings}


def test_toys(
    folder: Path,
    data: Path | None = None,
    cases: int = 30,
    downscale: float | None = None,
    views: Sequence[int] = VIEWS,
) -> dict[str, Any]:
    """Write and return metrics.json, on at most so many `cases` for each number of sources."""
    learned, run = Learned.open(folder), Run(folder)
    with run.claimed():
        scores = score_cases(learned.model, at_most(cases_for(run, data), cases, views), Trial(downscale))
        write_json(run.metrics, scores := scores | _about(learned, run) | {"poses_aligned": False})
    return scores


def sweep(
    folder: Path, over: str, data: Path | None = None, cases: int = 10, downscale: float | None = None
) -> dict[str, Any]:
    """Write and return sweeps/`over`.json, from one source view. `over` is resolution, noise or allotment."""
    learned, run, plain = Learned.open(folder), Run(folder), Trial(downscale, shapes=False)
    model: Any = learned.model
    if not (chosen := at_most(cases_for(run, data), cases, [1])):
        raise InputError("There is no test case with one source view.")
    if over == "allotment" and not getattr(model, "allot", False):
        raise InputError(f"{folder} has no adaptive scale, so it allots no samples.")
    longest = min(max(case.sequence.frames[case.sources[0]]["image"]["size"]) for case in chosen)
    trials = {
        "resolution": {
            side: replace(plain, resolution=side) for side in sorted({*RESOLUTIONS, longest}) if side <= longest
        },
        "noise": {pct: replace(plain, noise=pct / 100) for pct in NOISE_PCT},
        "allotment": {0: plain, 1: plain},
    }[over]
    rows = []
    with run.claimed():
        for value, trial in trials.items():
            if over == "allotment":
                model = copy(model)  # The loaded one is shared.
                model.allot = bool(value)
            scores = score_cases(model, chosen, trial)
            rows.append({over: value} | {name: scores[name] for name in SCORES})
        result = {"format": FORMAT, "rows": rows, "protocol": scores["protocol"]} | _about(learned, run)
        write_json(run.sweeps / f"{over}.json", result)
    return result
