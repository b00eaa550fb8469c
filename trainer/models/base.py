"""What models share: rendering whole views; and for per-scene ones, training steps, schedules and pose refinement."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pytorch_lightning import LightningModule
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from trainer.cameras import Cameras
from trainer.data.pixels import Batch, ScenePixels
from trainer.models.cuda_graphs import GraphedStep, StepFunction, StepSettings
from trainer.rendering.rays import NOVEL, Rays, Rendering


class PoseRefiner(nn.Module):
    """A small turn about each camera's centre and a shift, in the world's axes. A shift of 1 is `length` long."""

    def __init__(self, views: int, length: float) -> None:
        super().__init__()
        self.changes, self.length = nn.Parameter(torch.zeros(views, 6)), length

    def forward(self, rays: Rays) -> Rays:
        turn, shift = self.changes.index_select(0, rays.views).chunk(2, 1)
        swept = torch.linalg.cross(turn, rays.directions)
        directions = rays.directions + swept + 0.5 * torch.linalg.cross(turn, swept)  # Rodrigues, to second order.
        return replace(rays, origins=rays.origins + self.length * shift, directions=directions)

    def applied_to(self, cameras: Cameras) -> Cameras:
        changes, poses = self.changes.detach().cpu().double().numpy(), cameras.world_from_camera.copy()
        poses[:, :3, :3] = Rotation.from_rotvec(changes[:, :3]).as_matrix() @ poses[:, :3, :3]
        poses[:, :3, 3] += self.length * changes[:, 3:]
        return Cameras(cameras.lenses, poses)


class PerView(nn.Module):
    """A learned vector for each training view. Every other view gets their mean."""

    trained: Tensor
    trained_indices: Tensor

    def __init__(self, test: np.ndarray, width: int) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(len(test), width))
        self.register_buffer("trained", torch.from_numpy(np.append(~test, False)), persistent=False)
        self.register_buffer("trained_indices", torch.from_numpy(np.flatnonzero(~test)), persistent=False)

    def forward(self, views: Tensor) -> Float[Tensor, "ray width"]:
        padded = nn.functional.pad(self.values, (0, 0, 0, 1))
        table = torch.where(self.trained[:, None], padded, padded.index_select(0, self.trained_indices).mean(0))
        return table.index_select(0, views % len(table))


class Renderer:
    """A function from `Rays` to a `Rendering`, applied to whole pictures. Subclasses are callable."""

    chunk = 16384
    gpu_chunk_factor = 1

    @torch.no_grad()
    def render(self: Any, rays: Rays, shape: tuple[int, ...], normals: bool = False) -> Rendering:
        """Any number of rays, a chunk at a time. The result is on the CPU, with this leading shape."""
        rays = rays.to(self.device)
        chunk = self.chunk * (self.gpu_chunk_factor if self.device.type == "cuda" else 1)
        with self.fast():
            parts = [self(rays[start : start + chunk], normals) for start in range(0, len(rays), chunk)]
        joined: dict[str, Any] = {
            field.name: torch.cat([getattr(part, field.name) for part in parts]).cpu().unflatten(0, shape)
            for field in fields(Rendering)
            if getattr(parts[0], field.name) is not None
        }
        return Rendering(**joined)

    def render_view(
        self,
        cameras: Cameras,
        view: int,
        stride: int = 1,
        sensors: np.ndarray | None = None,
        novel: bool = False,
        normals: bool = False,
    ) -> Rendering:
        """A whole picture. Unless it is `novel`, `cameras` are the scene's own and `view` keeps its appearance."""
        pixels = cameras.lens(view).pixels(stride)
        rays = Rays.through(cameras, np.full(pixels[..., 0].size, view), pixels.reshape(-1, 2), sensors)
        if novel:
            rays.views = torch.full_like(rays.views, NOVEL)
        return self.render(rays, pixels.shape[:2], normals)


class Model(LightningModule):
    """`progress` runs from 0 to 1 over training, by steps or by time."""

    def __init__(self) -> None:
        super().__init__()
        self.progress, self.half_precision = 1.0, False

    def default_steps(self) -> int:
        """The length of training where `trainer.max_steps` is not given."""
        raise NotImplementedError

    def fast(self) -> torch.autocast:
        """Outside training, the precision that the model was trained in, if this machine has it."""
        return torch.autocast(self.device.type, torch.bfloat16, self.half_precision)


class SceneModel(Model, Renderer):
    """A model of one scene."""

    poses: PoseRefiner
    gpu_chunk_factor = 16
    _step_function: StepFunction

    def forward(self, rays: Rays, normals: bool = False) -> Rendering:
        raise NotImplementedError

    def losses(self, rays: Rays, rgb: Float[Tensor, "ray 3"], settings: Any) -> tuple[dict[str, Tensor], Tensor]:
        """Return the loss terms and the colors' mean squared error.

        On a GPU this is captured as a CUDA graph, so whatever changes between steps must come from `settings`, the
        result of `get_step_settings`, in which each float is then a tensor.
        """
        raise NotImplementedError

    def get_step_settings(self) -> StepSettings:
        """Return the values in `losses` that depend on the step or on `progress`."""
        raise NotImplementedError

    def compute_loss(self, batch: Batch, settings: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Return the total loss and the mean squared error of `batch`, with refined poses."""
        rays = self.poses(batch.rays) if self.poses.changes.requires_grad else batch.rays
        losses, mse = self.losses(rays, batch.rgb, settings)
        return torch.stack(list(losses.values())).sum(), mse.detach()

    def on_fit_start(self) -> None:
        # A graph's gradients bypass loss scaling, and would underflow in float16.
        use_graphs = self.device.type == "cuda" and self.trainer.world_size == 1 and self.trainer.scaler is None
        self._step_function = GraphedStep(self, self.compute_loss) if use_graphs else self.compute_loss

    def on_fit_end(self) -> None:
        del self._step_function  # Frees the graphs' memory.

    def schedules(self) -> list[tuple[list[nn.Parameter], float, float]]:
        """Parameters with their first and last learning rate; the rate falls exponentially between."""
        raise NotImplementedError

    @property
    def data(self) -> ScenePixels:
        """While training."""
        data: ScenePixels = self.trainer.datamodule  # type: ignore[attr-defined]
        return data

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": parameters, "lr": first} for parameters, first, _ in self.schedules()]
        return torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-15, fused=True)

    def training_step(self, batch: Batch, _: int) -> dict[str, Tensor]:
        for group, (_parameters, first, last) in zip(
            self.trainer.optimizers[0].param_groups, self.schedules(), strict=True
        ):
            group["lr"] = first * (last / first) ** self.progress if first else 0.0
        loss, mse = self._step_function(batch, self.get_step_settings())
        return {"loss": loss, "mse": mse}
