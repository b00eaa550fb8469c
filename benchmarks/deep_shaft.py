"""A 25 m shaft beside a 2.5 m one from the same camera: accuracy, a bolt on a seam, time and memory."""

import argparse
import json
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from timing import trainer

from trainer.data.simulate.filming import Filming, simulate_shaft
from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter
from trainer.reports.page import report_page
from trainer.shaft.axis import Centreline
from trainer.shaft.measurement import Measurement
from trainer.shaft.profile import BY_ROW
from trainer.shaft.verdict import Capsule, evaluate_capsule, sections
from trainer.shaft.wall_map import SLICE_MM

FILMING = Filming(rig=False, width=640, step_mm=32, seed=3000)
SEAM_MM = 12_770  # Both of the middle two of six segments see it.
SHORT = Shaft(length_mm=2500, ovality_pct=0.5, bend_mm=10, dents=(Dent(1700, 200, 25),), bolts=(Bolt(1100, 60, 55),))
DEEP = replace(SHORT, length_mm=25_000, bend_mm=90, bolts=(Bolt(SEAM_MM, 60, 55),))


def inspected(shaft: Shaft, folder: Path) -> dict:
    result = trainer("inspect", folder / "capture", "--out", run := folder / "run", "--capsule", "565x1000")
    report = json.loads((run / "report.json").read_text())
    top, bottom = report["depth_span_mm"]
    ours, truth = (pd.read_csv(own / "sections.csv", index_col=0).loc[top:bottom] for own in (run, folder / "truth"))
    near_bolt = shaft.bolts[0].depth_mm - 1200, min(shaft.bolts[0].depth_mm + 1200, bottom)
    widest = true_capsule_diameter(shaft, max(near_bolt[0], top), near_bolt[1], 1000)
    return result | {
        "radius_error_pct": round(100 * (ours.radius_mm / truth.radius_mm - 1).abs().mean(), 3),
        "capsule_error_mm": round(report["max_capsule_diameter_mm"] - widest, 1),
        "seams_mm": report["provenance"].get("seams_mm"),
        "stage_seconds": report["provenance"]["stage_seconds"],
        **{key: report[key] for key in ("verdict", "uncertainty_mm", "tight_spot", "depth_span_mm", "unseen_mm")},
    }


def judged_at_600_m(run: Path) -> dict:
    """The last step of `measure`, on the deep shaft's profile laid end to end."""
    measured = Measurement.load(run / "profile.npz")
    own, start = measured.profile, time.perf_counter()
    times = len(shifts := np.arange(0, 600_000, own.grid.rows * SLICE_MM))
    line = own.grid.centreline
    line = Centreline((shifts[:, None] + line.depths).ravel(), np.tile(line.circles, (times, 1)))
    fields = {name: np.concatenate([getattr(own, name)] * times) for name in BY_ROW}
    for name in ("obstructions", "cautions"):
        fields[name] = np.concatenate([getattr(own, name) + [0, 0, shift] for shift in shifts])
    grid = replace(own.grid, centreline=line, rows=times * own.grid.rows)
    long = replace(own, grid=grid, span_mm=(own.span_mm[0], own.span_mm[1] + shifts[-1]), **fields)
    verdict = evaluate_capsule(replace(measured, profile=long), Capsule(565, 1000))
    report_page(verdict.report | {"provenance": {"points": 0}}, long, verdict.passage, None)
    sections(long, measured.survey, None)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"seconds": round(time.perf_counter() - start), "peak_gb": round(peak_gb, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="footage there is not filmed again")
    options = parser.parse_args()
    for name, shaft in (("short", SHORT), ("deep", DEEP)):
        if not (options.out / name).exists():
            simulate_shaft(options.out / name, shaft, FILMING)
        print(json.dumps({"shaft": name} | inspected(shaft, options.out / name)), flush=True)
    print(json.dumps({"shaft": "600 m, judged only"} | judged_at_600_m(options.out / "deep" / "run")))
