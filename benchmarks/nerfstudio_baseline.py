"""Train nerfstudio's own Nerfacto and print its speed and test PSNR as JSON.

Runs in an environment that holds nerfstudio 1.1.5, never in ours; `against_nerfstudio.py` and `gpu.py` call it.
Rays come straight from memory, so nerfstudio pays nothing for its data loader, viewer or logging.
On a GPU it uses tiny-cuda-nn and mixed precision, as `ns-train nerfacto` does.
"""

import argparse
import json
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from nerfstudio.cameras import camera_utils
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.model_components.ray_generators import RayGenerator
from nerfstudio.models.nerfacto import NerfactoModelConfig
from PIL import Image

RAYS = 4096
USE_GPU = torch.cuda.is_available()
WARMUP_STEP_COUNT = 50 if USE_GPU else 0


def load(folder: Path, downscale: int) -> tuple[Cameras, torch.Tensor]:
    """Cameras, placed as nerfstudio's data parser places them, and images in name order."""
    meta = json.loads((folder / "transforms.json").read_text())
    frames = sorted((f for f in meta["frames"] if (folder / f["file_path"]).exists()), key=lambda f: f["file_path"])
    images = np.stack([Image.open(folder / f["file_path"]).reduce(downscale) for f in frames])
    poses, _ = camera_utils.auto_orient_and_center_poses(torch.tensor([f["transform_matrix"] for f in frames]))
    poses[:, :3, 3] /= poses[:, :3, 3].abs().max()
    lens = camera_utils.get_distortion_params(**{k: meta.get(k, 0.0) for k in ("k1", "k2", "p1", "p2")})
    intrinsics = [float(meta[k]) / downscale for k in ("fl_x", "fl_y", "cx", "cy")]
    cameras = Cameras(poses[:, :3], *intrinsics, images.shape[2], images.shape[1], lens)
    return cameras, torch.from_numpy(images) / 255


def read_clock() -> float:
    """Return the time in seconds, once the GPU has finished its queued work."""
    if USE_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def train_and_score(folder: Path, downscale: int, seconds: float, steps: int) -> dict[str, float]:
    """Train until `seconds` or `steps` is reached. On a GPU, the first `WARMUP_STEP_COUNT` steps are not timed."""
    torch.manual_seed(0)
    device = "cuda" if USE_GPU else "cpu"
    cameras, images = (value.to(device) for value in load(folder, downscale))
    test_mask = torch.arange(len(images), device=device) % 10 == 5
    train_images = images[~test_mask]
    config = NerfactoModelConfig(
        implementation="tcnn" if USE_GPU else "torch",
        average_init_density=0.01,
        camera_optimizer=CameraOptimizerConfig(mode="SO3xR3"),
        eval_num_rays_per_chunk=2**15 if USE_GPU else RAYS,
    )
    with mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity"):  # Unused, and a download.
        scene_box = SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]))
        model = config.setup(scene_box=scene_box, num_train_data=len(train_images)).to(device)
    if USE_GPU and model.field.mlp_head.tcnn_encoding is None:
        raise SystemExit("nerfstudio fell back to its torch implementation: tinycudann cannot be imported.")
    groups = model.get_param_groups().items()
    optimizer = torch.optim.Adam(
        [{"params": p, "lr": 1e-3 if k == "camera_opt" else 1e-2} for k, p in groups], eps=1e-15
    )
    scaler = torch.GradScaler(device, enabled=USE_GPU)
    callbacks = model.get_training_callbacks(None)
    generate_rays = RayGenerator(cameras[torch.nonzero(~test_mask)[:, 0]]).to(device)
    image_shape = torch.tensor(train_images.shape[:3], device=device)
    step = 0
    start_time = read_clock()
    while step < steps and time.perf_counter() - start_time < seconds:
        for callback in callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
        pixels = (torch.rand(RAYS, 3, device=device) * image_shape).long()
        batch = {"image": train_images[pixels[:, 0], pixels[:, 1], pixels[:, 2]]}
        optimizer.zero_grad()
        with torch.autocast(device, enabled=USE_GPU):
            outputs = model(generate_rays(pixels))
            loss = sum(model.get_loss_dict(outputs, batch, model.get_metrics_dict(outputs, batch)).values())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        for callback in callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)
        step += 1
        if step == WARMUP_STEP_COUNT:
            start_time = read_clock()
    training_s = read_clock() - start_time
    model.eval()
    views = torch.nonzero(test_mask)[:, 0].tolist()
    if USE_GPU:
        model.get_outputs_for_camera(cameras[:1])  # Warm-up.
    start_time = read_clock()
    errors = [(model.get_outputs_for_camera(cameras[i : i + 1])["rgb"] - images[i]).square().mean() for i in views]
    return {
        "steps": step,
        "train_rays_per_s": (step - WARMUP_STEP_COUNT) * RAYS / training_s,
        "render_rays_per_s": len(views) * images[0, ..., 0].numel() / (read_clock() - start_time),
        "psnr": float((-10 * torch.stack(errors).log10()).mean()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--downscale", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--steps", type=int, default=30_000)
    print(json.dumps(train_and_score(**vars(parser.parse_args()))))
