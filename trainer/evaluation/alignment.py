"""Moves test cameras to where a model with refined poses has put the scene."""

import numpy as np
import torch

from trainer.cameras import Cameras
from trainer.data.pixels import ScenePixels
from trainer.models.base import PoseRefiner, SceneModel
from trainer.progress import track
from trainer.rendering.rays import NOVEL

STEPS, RAYS_PER_VIEW, MAX_RAYS = 80, 512, 16384
FIRST_RATE, LAST_RATE = 5e-4, 2e-5


def aligned_cameras(model: SceneModel, data: ScenePixels, views: np.ndarray) -> Cameras:
    """Fits six numbers for each view to its own pixels, with the model frozen."""
    poses, rng = PoseRefiner(len(data.cameras), model.poses.length).to(model.device), np.random.default_rng(0)
    gains = torch.zeros(len(data.cameras), 3, device=model.device, requires_grad=True)
    optimizer = torch.optim.Adam([poses.changes], eps=1e-15)
    optimizer.add_param_group({"params": [gains]})
    for rate in track(np.geomspace(FIRST_RATE, LAST_RATE, STEPS), "Aligning test views"):
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, 20 * rate
        batch = data.batch(data.draw(views, rng, min(RAYS_PER_VIEW * len(views), MAX_RAYS)), rng, white=True).to(
            model.device
        )
        rays, gain = poses(batch.rays), gains[batch.rays.views].exp()
        rays.views = torch.full_like(rays.views, NOVEL)
        optimizer.zero_grad()
        with model.fast():
            (gain * model(rays).rgb - batch.rgb).square().mean().backward()
        optimizer.step()
    return poses.applied_to(data.cameras)
