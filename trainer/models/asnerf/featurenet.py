"""MTL-FeatureNet: from a crop and its backbone tokens to feature maps, a global vector and the four tasks."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trainer.data.toy_batch import MAP_SIDE
from trainer.models.asnerf.attention import TASKS, Adapters, TaskBlock
from trainer.models.asnerf.backbone import GRID

TASK_WEIGHTS = {"texture": 1.0, "shape": 1.0, "colour": 0.8, "depth": 1.0}
TASK_CHANNELS = {"texture": 3, "shape": 4, "colour": 3, "depth": 1}
MIDDLE_WIDTH, FINE_WIDTH = 96, 32


class ChannelNorm(nn.GroupNorm):
    """With a group for each channel. In channel-last bfloat16 on a CPU, torch's own kernel is six times slower."""

    def forward(self, features: Tensor) -> Tensor:
        cells = features.movedim(1, -1)
        centred = cells.flatten(1, -2) - cells.flatten(1, -2).mean(1, keepdim=True)
        gain = self.weight * ((centred * centred).mean(1, keepdim=True).float() + self.eps).rsqrt()
        return torch.addcmul(self.bias.to(centred), centred, gain.to(centred)).view_as(cells).movedim(-1, 1)


class Residual(nn.Module):
    """Two convolutions that start as the identity.

    In 3-D each channel is normalised between them: without that, Muon soon pushes every unit below 0 for good.
    """

    def __init__(self, convolution: type[nn.Conv2d] | type[nn.Conv3d], width: int) -> None:
        super().__init__()
        self.first, self.second = (
            convolution(width, width, 3, padding=1),
            convolution(width, width, 3, padding=1, bias=False),
        )
        self.norm = ChannelNorm(width, width) if convolution is nn.Conv3d else nn.Identity()
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.second(self.norm(self.first(features)).relu_())
        return result


@dataclass(frozen=True)
class Features:
    """All channel-last. The tasks are the high-pass picture, normals with a mask logit, albedo, and relief.

    `camera` holds the relief of the toy's centre, the inverse focal length, and the up direction.
    """

    coarse: Float[Tensor, "picture 16 16 width"]
    middle: Float[Tensor, "picture 32 32 96"]
    fine: Float[Tensor, "picture 64 64 32"]
    overall: Float[Tensor, "picture width"]
    adapted: Float[Tensor, "picture token width"]
    tasks: dict[str, Float[Tensor, "picture 64 64 channel"]]
    camera: Float[Tensor, "picture 5"]


def shrunk(pictures: Float[Tensor, "picture channel side side"], side: int) -> Tensor:
    return F.interpolate(pictures, side, mode="bilinear", antialias=pictures.shape[-1] > 2 * side)


def _spread(tokens: Tensor, factor: int) -> Tensor:
    """Channel-last cells to `factor` times as many rows and columns, in a convolution's axis order."""
    count, rows, columns, _ = tokens.shape
    cells = tokens.view(count, rows, columns, factor, -1).transpose(2, 3)
    return cells.reshape(count, rows * factor, columns * factor, -1).permute(0, 3, 1, 2)


class FeatureNet(nn.Module):
    camera_prior: Tensor

    def __init__(
        self, token_width: int, width: int, layers: int, relevance_width: int, modulated: bool, adapters: bool
    ) -> None:
        super().__init__()
        self.stem = nn.ModuleList(
            [
                nn.Conv2d(4, FINE_WIDTH, 4, 2, 1),
                nn.Conv2d(FINE_WIDTH, MIDDLE_WIDTH, 4, 2, 1),
                nn.Conv2d(MIDDLE_WIDTH, width, 2, 2),
            ]
        )
        self.project, self.places = nn.Linear(token_width, width), nn.Parameter(0.1 * torch.randn(1 + GRID**2, width))
        self.blocks = nn.Sequential(
            *(TaskBlock(width, 1 + GRID**2, relevance_width, modulated) for _ in range(layers)), nn.LayerNorm(width)
        )
        self.adapters = Adapters(width) if adapters else nn.Identity()
        self.to_middle, self.middle = nn.Linear(width, 4 * MIDDLE_WIDTH), Residual(nn.Conv2d, MIDDLE_WIDTH)
        self.to_fine, self.fine = nn.Linear(MIDDLE_WIDTH, 4 * FINE_WIDTH), Residual(nn.Conv2d, FINE_WIDTH)
        self.own = nn.ModuleDict(
            {task: nn.Linear(width // len(TASKS), 16 * count) for task, count in TASK_CHANNELS.items()}
        )
        self.shared = nn.Linear(FINE_WIDTH, sum(TASK_CHANNELS.values()))
        self.overall = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width))
        self.camera = nn.Linear(width, 5)
        self.register_buffer("camera_prior", torch.tensor([0.3, 0.25, 0, -0.95, -0.3]), persistent=False)
        for head in (*self.own.values(), self.shared, self.camera):
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    def forward(
        self, pictures: Float[Tensor, "picture 4 side side"], tokens: Float[Tensor, "picture token width"]
    ) -> Features:
        fine = self.stem[0](2 * shrunk(pictures, 2 * MAP_SIDE) - 1).relu_()
        middle = self.stem[1](fine).relu_()
        tokens = self.project(tokens) + self.stem[2](middle).flatten(2).mT
        tokens = self.blocks(torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + self.places.to(tokens))
        adapted = self.adapters(tokens[:, 1:])
        coarse = (tokens[:, 1:] + adapted).unflatten(1, (GRID, GRID))
        middle = self.middle(middle + _spread(self.to_middle(coarse), 2)).permute(0, 2, 3, 1)
        fine = self.fine(fine + _spread(self.to_fine(middle), 2)).permute(0, 2, 3, 1)
        own = adapted.unflatten(1, (GRID, GRID)).chunk(len(TASKS), -1)
        shared = self.shared(fine).float().split(list(TASK_CHANNELS.values()), -1)
        tasks = {
            task: shared[place] + _spread(self.own[task](own[place]), 4).permute(0, 2, 3, 1)
            for place, task in enumerate(TASKS)
        }
        overall = self.overall(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
        camera = 0.3 * self.camera(overall).float() + self.camera_prior
        return Features(
            coarse, middle, fine, overall, adapted, {task: 0.3 * value for task, value in tasks.items()}, camera
        )


def known_mean(errors: Tensor, weights: Tensor) -> Tensor:
    """Weights have the errors' shape but for the last axis."""
    return (errors.mean(-1) * weights).sum() / weights.sum().clamp(min=1)


def task_losses(
    tasks: dict[str, Tensor], pictures: Tensor, maps: Float[Tensor, "picture side side 7"]
) -> dict[str, Tensor]:
    """Equation 6's terms, with its weights. `maps` hold relief, normals and albedo, or NaN.

    Without true albedo the picture stands in. Without true depth or normals, those terms are 0.
    """
    small = shrunk(pictures, MAP_SIDE)
    high_pass = (small - F.avg_pool2d(small, 5, 1, 2))[:, :3].permute(0, 2, 3, 1)
    rgb, mask = small.permute(0, 2, 3, 1)[..., :3], small[:, 3]
    known, maps = maps.isfinite() * (mask > 0.5)[..., None], maps.nan_to_num()
    albedo = torch.where(known[..., 4:], maps[..., 4:], rgb)
    losses = {
        "texture": (tasks["texture"] - high_pass).abs().mean(),
        "shape": known_mean((tasks["shape"][..., :3] - maps[..., 1:4]).abs(), known[..., 1])
        + F.binary_cross_entropy_with_logits(20 * tasks["shape"][..., 3], mask),
        "colour": known_mean((tasks["colour"] + 0.5 - albedo).abs(), mask > 0.5),
        "depth": known_mean(2 * (tasks["depth"] - maps[..., :1]).abs(), known[..., 0]),
    }
    return {task: TASK_WEIGHTS[task] * loss for task, loss in losses.items()}
