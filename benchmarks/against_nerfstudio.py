"""Our Nerfacto beside nerfstudio's, on one scene and one machine. Both score the same test views, with nothing fitted.

nerfstudio's result is kept in OUT/nerfstudio.json and used again, since it takes a quarter of an hour.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
from timing import trainer, training_speed

from trainer.training.trained import Trained


def ours(scene: Path, run: Path, preset: str, seconds: int, downscale: int) -> dict:
    limit = f"00:00:{seconds // 60:02d}:{seconds % 60:02d}"
    options = "--preset", preset, "--downscale", downscale, "--trainer.max_time", limit, "--trainer.max_steps", 10**6
    result = {"preset": preset, "training_s": seconds} | trainer("fit", scene, "--out", run, *options)
    trained = Trained.open(run)
    views = np.flatnonzero(trained.data.scene.test)
    trained.model.render_view(trained.data.cameras, views[0], stride=8, novel=True)  # Loads the kernels.
    start = time.perf_counter()
    rays = sum(trained.model.render_view(trained.data.cameras, view, novel=True).opacity.numel() for view in views)
    result |= {
        "train_rays_per_s": training_speed(run),
        "render_rays_per_s": round(rays / (time.perf_counter() - start)),
    }
    trainer("test", run, "--raw")
    return result | {"psnr": round(json.loads((run / "metrics.json").read_text())["psnr"], 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="a folder with transforms.json")
    parser.add_argument("--nerfstudio-python", required=True, help="the Python of an environment with nerfstudio 1.1.5")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--downscale", type=int, default=2)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if not (kept := options.out / "nerfstudio.json").exists():
        script = Path(__file__).with_name("nerfstudio_baseline.py")
        command = [options.nerfstudio_python, script, options.scene, "--downscale", str(options.downscale)]
        kept.write_text(subprocess.check_output(command, text=True).splitlines()[-1])
    theirs = json.loads(kept.read_text())
    print(json.dumps({"preset": "nerfstudio", "training_s": 600} | theirs), flush=True)
    for preset, seconds in (("nerfacto-stock", 60), ("nerfacto", 30), ("nerfacto", 300)):
        result = ours(options.scene, options.out / f"{preset}-{seconds}s", preset, seconds, options.downscale)
        result |= {
            f"{kind}_speedup": round(result[f"{kind}_rays_per_s"] / theirs[f"{kind}_rays_per_s"], 1)
            for kind in ("train", "render")
        }
        print(json.dumps(result), flush=True)
