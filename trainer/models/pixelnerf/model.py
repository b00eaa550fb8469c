"""PixelNeRF (Yu and others, 2021), with one network for the coarse and the fine samples."""

import math
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trainer.data.crops import Sources
from trainer.data.toy_batch import ToyBatch
from trainer.hub import fetch_model_file
from trainer.models.fewview.base import FewViewModel, picture_losses
from trainer.models.fewview.frustums import Frustums
from trainer.rendering.compositor import composite, sample_weights
from trainer.rendering.grids import read_grids
from trainer.rendering.rays import Rays, Rendering
from trainer.rendering.samplers import resample

ENCODER = "resnet18.a1_in1k"
FREQUENCIES, VIEW_BLOCKS, POOLED_BLOCKS = 6, 3, 2
DENSITY_GAIN, SURFACE_DENSITY = 10.0, 3.0


def encoder_weights() -> dict[str, Tensor]:
    overlay = {"file": str(fetch_model_file(f"timm/{ENCODER}"))}
    return dict(timm.create_model(ENCODER, pretrained=True, pretrained_cfg_overlay=overlay).state_dict())


@dataclass(frozen=True)
class Encoding:
    frustums: Frustums
    maps: Float[Tensor, "picture row column 1 channel"]


class PixelNeRF(FewViewModel[Encoding]):
    """A fine-tuned ResNet's pyramid conditions a residual MLP in each view's frame; the views are then averaged.

    Args:
        side: Of the encoder's input.
        width: Of the MLP.
        samples: Coarse, then fine, on each ray.
    """

    def __init__(
        self,
        steps: int = 12_000,
        learning_rate: float = 0.002,
        side: int = 128,
        width: int = 64,
        samples: tuple[int, int] = (24, 12),
    ) -> None:
        super().__init__(steps, learning_rate)
        self.side, self.samples = side, samples
        self.pretrained: Any = timm.create_model(ENCODER, features_only=True, out_indices=(0, 1, 2, 3))
        # The paper adds a linear map of the features before each block. Mapping before interpolating is the same.
        self.maps = nn.ModuleList(
            nn.Conv2d(count, VIEW_BLOCKS * width, 1) for count in self.pretrained.feature_info.channels()
        )
        self.enter, self.out = nn.Linear(6 + 6 * FREQUENCIES, width), nn.Linear(width, 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, width))
            for _ in range(VIEW_BLOCKS + POOLED_BLOCKS)
        )

    def setup(self, stage: str) -> None:
        """Before a checkpoint, if there is one, is loaded."""
        self.pretrained.load_state_dict(encoder_weights(), strict=False)

    def encode(self, sources: Sources) -> Encoding:
        pictures = sources.pictures.flatten(0, 1).permute(0, 3, 1, 2) / 255
        on_grey = F.interpolate(4 * (pictures[:, :3] - 0.45 * pictures[:, 3:]), self.side, mode="bilinear")
        *finer, total = (project(level) for project, level in zip(self.maps, self.pretrained(on_grey), strict=True))
        for level in reversed(finer):
            total = level + F.interpolate(total, level.shape[2:], mode="bilinear")
        return Encoding(
            Frustums(sources, sources.depths), total.permute(0, 2, 3, 1)[:, :, :, None].float().contiguous()
        )

    def _query(self, encoding: Encoding, toys: Tensor, projected: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        places, relief = encoding.frustums.places(toys, projected)
        features = read_grids(encoding.maps, encoding.frustums.owners(toys), places).chunk(VIEW_BLOCKS, -1)
        local = torch.cat([places[..., :2], relief[..., None]], -1)
        angles = (local[..., None] * 1.5 * 2 ** torch.arange(FREQUENCIES, device=local.device)).flatten(2)
        hidden = self.enter(torch.cat([local, directions, angles.sin(), angles.cos()], -1))
        for index, block in enumerate(self.blocks):
            hidden = hidden + features[index].to(hidden) if index < VIEW_BLOCKS else hidden.mean(1, keepdim=True)
            hidden = hidden + block(hidden)
        out = self.out(hidden[:, 0].relu()).float()
        return DENSITY_GAIN * F.softplus(out[:, 0] - 2), out[:, 1:].sigmoid()

    def probe(self, encoding: Encoding, toys: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        density, rgb = self._query(encoding, toys, projected, projected.new_tensor([0, 0, 1]).expand_as(projected))
        return (density + 1e-6).log() - math.log(SURFACE_DENSITY), rgb

    def _passes(self, encoding: Encoding, rays: Rays) -> list[Rendering]:
        frustums, renderings = encoding.frustums, []
        (near, far), (origins, directions) = frustums.span(rays), frustums.project_rays(rays)
        local = (frustums.sources.world_from_camera[rays.views, :, :3, :3] * rays.directions[:, None, :, None]).sum(2)
        edges, weights = torch.stack([near, far], 1), torch.ones_like(near)[:, None]
        for count in self.samples:
            edges = resample(edges, weights.detach(), count, rays.jitter, 1e-3)
            middles = (edges[:, 1:] + edges[:, :-1]) / 2
            projected = (origins[:, None] + middles[..., None, None] * directions[:, None]).flatten(0, 1)
            density, rgb = self._query(
                encoding, rays.views.repeat_interleave(count), projected, local.repeat_interleave(count, 0)
            )
            weights = sample_weights(density.view_as(middles) * edges.diff() / frustums.unit[rays.views, None])
            renderings.append(composite(weights, middles, rgb.T.view(3, -1, count), torch.zeros_like(rays.origins)))
        return renderings

    def forward(self, encoding: Encoding, rays: Rays) -> Rendering:
        return self._passes(encoding, rays)[-1]

    def losses(self, batch: ToyBatch) -> tuple[dict[str, Tensor], Tensor]:
        (coarse, _), (fine, error) = (
            picture_losses(part, batch) for part in self._passes(self.encode(batch.sources), batch.rays)
        )
        return {"coarse": coarse, "fine": fine}, error
