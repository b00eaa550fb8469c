"""Inspect random simulated shafts under field conditions, and count false passes and bounds that hold.

Each shaft is asked to pass a capsule half a millimetre wider than the true limit, so any pass is false.
Seeds below 2050 were used in development; the published figures start there.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainer.data.simulate import conditions
from trainer.data.simulate.filming import Filming, simulate_shaft
from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter, true_sections
from trainer.errors import InputError
from trainer.stages.inspect import inspect
from trainer.stages.prepare import KnownDiameter, Preparation

ROOMY_MM = 15
OTHERS = ("faint", "blank", "segments", "taped")  # "taped" is uncalibrated, with a diameter known at one depth.


def random_conditions(seed: int) -> list[str]:
    """Each camera's conditions take turns, and two shafts in three get one or two more by chance."""
    rng, own = np.random.default_rng([seed, 1]), [*conditions.ANY, *(conditions.RIG if seed % 2 else conditions.SINGLE)]
    extra = rng.choice([name for name in [*own, "faint"] if name != "uncalibrated"], rng.integers(3), replace=False)
    return sorted({[*own, *OTHERS][seed // 2 % (len(own) + len(OTHERS))], *extra.tolist()})


def random_shaft(seed: int) -> tuple[Shaft, Filming]:
    """Two shafts in three have bolts, half of them 12 mm thick. Odd seeds get the rig, even ones a video."""
    rng = np.random.default_rng(seed)
    diameter = rng.uniform(500, 760)
    named = random_conditions(seed)
    length = diameter * (rng.uniform(2.3, 2.7) + 2 * ("segments" in named))

    def place() -> tuple[float, float]:
        return rng.uniform(1.05 * diameter, length - 0.65 * diameter), rng.uniform(0, 360)

    dents = [
        Dent(*place(), rng.uniform(10, 45), rng.uniform(55, 140), rng.uniform(12, 35)) for _ in range(rng.integers(3))
    ]
    bolts = [Bolt(*place(), rng.uniform(15, 90), max(12, rng.uniform(0, 24))) for _ in range(rng.integers(3))]
    shaft = Shaft(diameter, length, rng.uniform(0, 1.5), rng.uniform(0, 20), tuple(dents), tuple(bolts))
    contrast, middle = rng.uniform(0.8, 1.3) / (3 if "faint" in named else 1), place()[0]
    filming = Filming(rig=bool(seed % 2), width=480 if seed % 2 else 640, contrast=contrast, seed=seed)
    filmed = [name for name in named if name not in OTHERS] + ["uncalibrated"] * ("taped" in named)
    return shaft, replace(
        filming, conditions=tuple(filmed), blank_mm=(middle, middle + 80) if "blank" in named else None
    )


def preparation(shaft: Shaft, named: list[str]) -> Preparation:
    how = Preparation(kind="shaft", segment_mm=3 * shaft.diameter_mm if "segments" in named else None)
    if "taped" in named:
        depth, radius, _ = true_sections(shaft)[round(shaft.diameter_mm / 5)]
        return replace(how, known_diameter=KnownDiameter(round(2 * radius), depth))
    return how


def trial(seed: int, folder: Path) -> dict:
    shaft, filming = random_shaft(seed)
    if not (folder / "shaft").exists():
        simulate_shaft(folder / "shaft", shaft, filming)
    # Every dent and bolt lies between these depths, whatever span the verdict then claims.
    top, bottom = shaft.diameter_mm, shaft.length_mm - 0.6 * shaft.diameter_mm
    row = {"seed": seed, "rig": filming.rig, "bolts": len(shaft.bolts), "conditions": random_conditions(seed)}
    start, jamming = time.perf_counter(), true_capsule_diameter(shaft, top, bottom, 1000) + 0.5
    try:
        report = inspect(
            folder / "shaft" / "capture", folder / "run", f"{jamming:.2f}x1000", preparation(shaft, row["conditions"])
        )
    except InputError as error:
        return row | {
            "verdict": "refused",
            "false_pass": False,
            "bound_holds": False,
            "roomy_passes": False,
            "why": str(error),
        }
    first, last = report["depth_span_mm"]
    truth = true_capsule_diameter(shaft, min(top, first), max(bottom, last), 1000)
    error, doubt = report["max_capsule_diameter_mm"] - truth, report["uncertainty_mm"]
    return row | {
        "verdict": report["verdict"],
        "error_mm": round(error, 2),
        "uncertainty_mm": doubt,
        "false_pass": report["verdict"] == "pass" or (error > doubt and not report["unseen_mm"]),
        "bound_holds": abs(error) <= doubt,
        "roomy_passes": error - doubt > -ROOMY_MM and not report["unseen_mm"],
        "unseen": len(report["unseen_mm"]),
        "seconds": round(time.perf_counter() - start),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="finished shafts there are not inspected again")
    parser.add_argument("--first", type=int, default=2050)
    parser.add_argument("--count", type=int, default=50)
    options = parser.parse_args()
    rows = []
    for seed in range(options.first, options.first + options.count):
        if not (saved := options.out / f"{seed}.json").exists():
            saved.write_text(json.dumps(trial(seed, options.out / str(seed))))
        rows.append(json.loads(saved.read_text()))
        print(json.dumps(rows[-1]), flush=True)
    print(
        json.dumps(
            {key: sum(row[key] for row in rows) for key in ("false_pass", "bound_holds", "roomy_passes")}
            | {"shafts": len(rows)}
        )
    )
