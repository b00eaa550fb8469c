"""A model that is given photos, and the field that it then stands for."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from trainer.data.crops import Sources
from trainer.data.toy_batch import ToyBatch
from trainer.models.base import Model, Renderer
from trainer.models.fewview.frustums import Frustums
from trainer.models.fewview.muon import Muon
from trainer.rendering.rays import Rays, Rendering

WARM_UP_STEPS, COOLING_SHARE = 60, 0.7
MASK_WEIGHT = 0.5


class HasFrustums(Protocol):
    @property
    def frustums(self) -> Frustums: ...


def picture_losses(rendering: Rendering, batch: ToyBatch) -> tuple[Tensor, Tensor]:
    """The loss on the target pixels' colours and mask, and the colours' mean squared error."""
    error = (rendering.rgb - batch.rgb).square().mean()
    return error + MASK_WEIGHT * (rendering.opacity - batch.mask).square().mean(), error


class FewViewModel[Encoding: HasFrustums](Model):
    def __init__(self, steps: int, learning_rate: float) -> None:
        super().__init__()
        self.steps, self.learning_rate = steps, learning_rate

    def encode(self, sources: Sources) -> Encoding:
        raise NotImplementedError

    def forward(self, encoding: Encoding, rays: Rays) -> Rendering:
        """On black. A ray's `views` is its toy."""
        raise NotImplementedError

    def probe(
        self, encoding: Encoding, toys: Int[Tensor, " point"], projected: Float[Tensor, "point view 3"]
    ) -> tuple[Tensor, Tensor]:
        """A level that is positive inside the toy, and the colour."""
        raise NotImplementedError

    def losses(self, batch: ToyBatch) -> tuple[dict[str, Tensor], Tensor]:
        """The terms to minimise, and the mean squared error of the colours."""
        raise NotImplementedError

    def aim(self, sources: Sources) -> tuple[Float[np.ndarray, " picture"], Float[np.ndarray, "picture 3"]]:
        """From each picture alone, its focal length in half crops and which way is up. By default, a usual photo's."""
        return np.full(sources.focals.numel(), 4.0), np.tile([0, -0.95, -0.3], (sources.focals.numel(), 1))

    def default_steps(self) -> int:
        return self.steps

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Muon(self, self.learning_rate, torch.bfloat16 if "16" in str(self.trainer.precision) else torch.float32)

    def training_step(self, batch: ToyBatch, _: int) -> dict[str, Tensor]:
        share = min((self.global_step + 1) / WARM_UP_STEPS, 1, 0.01 + (1 - self.progress) / COOLING_SHARE)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.learning_rate * share * group["pace"]
        torch.manual_seed(batch.seed)
        losses, error = self.losses(batch)
        return {"loss": torch.stack(list(losses.values())).sum(), "mse": error.detach()}

    @torch.no_grad()
    def given(self, sources: Sources) -> "Field[Encoding]":
        """The field of one toy."""
        with self.fast():
            return Field(self, self.encode(sources.to(self.device)))


@dataclass(frozen=True)
class Field[Encoding: HasFrustums](Renderer):
    """One toy's function from `Rays` to a `Rendering`."""

    model: FewViewModel[Encoding]
    encoding: Encoding

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    def fast(self) -> torch.autocast:
        return self.model.fast()

    def __call__(self, rays: Rays, normals: bool = False) -> Rendering:
        rays.views = torch.zeros_like(rays.views)
        rendering: Rendering = self.model(self.encoding, rays)
        if normals:
            surface, step = rays.at(rendering.distance[:, None])[..., 0].T, 0.03 * self.encoding.frustums.unit
            nudges = step * torch.eye(3, device=self.device)[:, None]
            slopes = self.probe((surface - nudges).flatten(0, 1))[0] - self.probe((surface + nudges).flatten(0, 1))[0]
            rendering.normals = torch.nn.functional.normalize(slopes.view(3, -1).T, dim=1).to(self.device) * (
                rendering.opacity[:, None] > 0.5
            )
        return rendering

    @torch.no_grad()
    def probe(self, points: Float[Tensor, "point 3"]) -> tuple[Float[Tensor, " point"], Float[Tensor, "point 3"]]:
        """`FewViewModel.probe` at any number of world points. The result is on the CPU."""
        with self.fast():
            parts = [
                self.model.probe(self.encoding, *self.encoding.frustums.project(part[None].to(self.device)))
                for part in points.split(self.chunk)
            ]
        return torch.cat([part[0] for part in parts]).cpu(), torch.cat([part[1] for part in parts]).cpu()
