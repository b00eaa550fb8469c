"""AS-NeRF's experiments that need several trainings: each part left out, and PixelNeRF after the same time.

Runs in OUT are used again, so a stopped experiment goes on.
"""

import argparse
import json
from pathlib import Path

from trainer.stages.fit import fit
from trainer.stages.sweep import test_toys

PARTS = ("modulation", "adapters", "tasks", "cross_task", "adaptive", "spectral", "diffusion", "solids")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["ablation", "baseline"])
    parser.add_argument("train", type=Path, help="a CO3D tree")
    parser.add_argument("test", type=Path, help="another")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=200, help="for each ablation")
    parser.add_argument("--minutes", type=int, default=16, help="for each of the two models")
    options = parser.parse_args()
    if options.experiment == "ablation":
        short = [f"--trainer.max_steps={options.steps}", "--data.pictures=4", f"--data.cache={options.out / 'cache'}"]
        runs = {"whole": ("asnerf", short), "whole-other-seed": ("asnerf", [*short, "--seed_everything=1"])}
        runs |= {f"no-{part}": ("asnerf", [*short, f"--model.{part}=false"]) for part in PARTS}
    else:
        timed = ["--trainer.max_steps=1000000", f"--trainer.max_time=00:00:{options.minutes}:00"]
        runs = {preset: (preset, timed) for preset in ("asnerf", "pixelnerf")}
    for name, (preset, overrides) in runs.items():
        run = fit(options.train, options.out / name, preset, overrides=overrides)
        trials = [(30, [1])] + [(10, [1, 2, 3, 4, 5])] * (options.experiment == "baseline")  # PixelNeRF renders slowly.
        for cases, views in trials:
            for row in test_toys(run.folder, options.test, cases, 4 if options.experiment == "ablation" else 2, views)[
                "by_sources"
            ]:
                print(
                    json.dumps({"run": name} | {key: value and round(value, 4) for key, value in row.items()}),
                    flush=True,
                )
