"""On a GPU: stock Nerfacto beside nerfstudio with tiny-cuda-nn for the same steps, and our render against the CPU.

Both rates leave out the first 50 steps, in which kernels are compiled or loaded. Nothing is fitted to the test views.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from timing import trainer

from trainer.training.trained import Trained


def benchmark_preset(scene: Path, run_directory: Path, preset: str, step_count: int, downscale: int) -> dict:
    options = "--preset", preset, "--downscale", downscale, "--trainer.max_steps", step_count
    command_s = trainer("fit", scene, "--out", run_directory, *options)["seconds"]
    history = np.genfromtxt(run_directory / "history.csv", delimiter=",", names=True)
    trained = Trained.open(run_directory)
    model, data = trained.model, trained.data
    views = np.flatnonzero(data.scene.test)
    model.render_view(data.cameras, 0, novel=True)  # Warm-up.
    start_time = time.perf_counter()
    renders = np.stack([model.render_view(data.cameras, view, novel=True).rgb.numpy() for view in views])
    render_s = time.perf_counter() - start_time
    images = np.stack([data.picture(view)[..., :3] / 255 for view in views])
    model.cpu().half_precision = False
    cpu_render = model.render_view(data.cameras, views[0], stride=4, novel=True).rgb.numpy()
    return {
        "preset": preset,
        "steps": step_count,
        "command_s": command_s,
        "training_s": history["seconds"][-1],
        "train_rays_per_s": round(data.rays * np.ptp(history["step"]) / np.ptp(history["seconds"])),
        "render_rays_per_s": round(renders[..., 0].size / render_s),
        "psnr": round(float(-10 * np.log10(np.square(renders - images).mean((1, 2, 3))).mean()), 2),
        "psnr_against_cpu": round(float(-10 * np.log10(np.square(renders[0, ::4, ::4] - cpu_render).mean())), 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="a directory with transforms.json")
    parser.add_argument("--nerfstudio-python", required=True, help="a Python with nerfstudio 1.1.5 and tinycudann")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--downscale", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    result = benchmark_preset(options.scene, options.out / "stock", "nerfacto-stock", options.steps, options.downscale)
    print(json.dumps(result), flush=True)
    command = [options.nerfstudio_python, Path(__file__).with_name("nerfstudio_baseline.py"), options.scene]
    command += ["--downscale", str(options.downscale), "--steps", str(options.steps)]
    baseline = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    print(json.dumps({"preset": "nerfstudio"} | baseline))
    for kind in ("train", "render"):
        print(f"{kind}: {result[f'{kind}_rays_per_s'] / baseline[f'{kind}_rays_per_s']:.1f}x")
