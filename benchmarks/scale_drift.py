"""How far the scale wanders along simulated shafts that have no winch log, beside the bound that the verdict states.

The diameter is given near the top. Only poses are found, so the errors are those of the matched points.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from trainer.data.dataparsers import read_scene
from trainer.data.simulate.filming import Filming, simulate_shaft
from trainer.data.simulate.geometry import Shaft
from trainer.shaft.axis import trace_bore
from trainer.stages.prepare import KnownDiameter, Preparation, prepare

SHAFT = Shaft(length_mm=3000, bend_mm=15)
CASES = {
    "small": Filming(rig=False, width=400, seed=21),
    "plain": Filming(rig=False, width=720, seed=22),
    "half-faint": Filming(rig=False, width=640, contrast=0.55, seed=23),
    "faint": Filming(rig=False, width=560, contrast=0.4, seed=24),
    "wet": Filming(rig=False, width=560, conditions=("gloss", "dust", "swing"), seed=25),
    "interlaced": Filming(rig=False, width=560, conditions=("interlaced", "stops"), seed=26),
    "faint-rig": Filming(width=400, step_mm=35, contrast=0.4, seed=27),
    "unsynced-rig": Filming(width=400, step_mm=35, conditions=("unsynced", "swing"), seed=28),
}


def drifted(filming: Filming, folder: Path) -> dict:
    if not folder.exists():
        simulate_shaft(folder, SHAFT, filming)
        (folder / "capture" / "winch.csv").unlink()
        prepare(folder / "capture", folder / "scene", Preparation(known_diameter=KnownDiameter(SHAFT.diameter_mm, 600)))
    scene = read_scene(folder / "scene")
    line = trace_bore(scene.points)
    radii = line.circles[(line.depths > 600) & (line.depths < line.depths[-1] - line.radius), 2]
    errors = 100 * (2 * radii / SHAFT.diameter_mm - 1)
    bound = scene.survey.scale_bound_pct
    return {"worst_error_pct": round(errors[np.abs(errors).argmax()], 2), "bound_pct": round(bound, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--out", type=Path, required=True, help="shafts there are not posed again")
    options = parser.parse_args()
    for name in options.cases or CASES:
        print(json.dumps({"case": name} | drifted(CASES[name], options.out / name)), flush=True)
