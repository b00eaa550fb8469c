"""Lifts the views' features into the reference frustum and refines them there."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trainer.models.asnerf.featurenet import MIDDLE_WIDTH, Features, Residual, shrunk
from trainer.models.asnerf.symmetry import Mirror
from trainer.models.fewview.frustums import Frustums, cell_centres, relief_of
from trainer.rendering.grids import read_grids

CELLS, WIDTH = 32, 16
EMPTY_LOGIT = -3.0
MIRROR_CUE_COUNT, MIRROR_WIDTH = 8, 24


def surface_cues(behind: Tensor, mask: Tensor) -> list[Tensor]:
    """What a view says of points so far `behind` the surface that it sees: in front or behind, at it, how deep."""
    side = (10 * behind).tanh()
    return [mask * (side + 1) - 1, mask * (1 - side * side), mask * (1.5 * behind).tanh(), mask]


def _planes(features: Tensor) -> Tensor:
    """Channel-last to a convolution's axis order, without a copy."""
    return features.permute(0, 4, 1, 2, 3)


def _reflect_cells(mirror: Mirror, frustums: Frustums, cell_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each toy's index as a column, and `Mirror.reflect_points` of its grid's cell centers."""
    toys = torch.arange(len(frustums.anchors), device=frustums.anchors.device)
    centers = cell_centres(cell_count, cell_count, cell_count, device=toys.device).view(1, -1, 3)
    return toys[:, None], *mirror.reflect_points(
        frustums, toys, frustums.to_projected(centers.expand(len(toys), -1, -1))
    )


def _compute_mirror_cues(
    mirror: Mirror, frustums: Frustums, surfaces: Tensor, layer_reliefs: Tensor
) -> Float[Tensor, "toy row column layer 8"]:
    """The `surface_cues` of each cell's reflection, and the cell's position relative to the plane."""
    toys, coordinates, relief, distance = _reflect_cells(mirror, frustums, CELLS)
    depth, mask = read_grids(surfaces[:, :, :, None], toys, coordinates).unbind(-1)
    far_side = (2 * (layer_reliefs - relief.view(len(toys), -1, CELLS))).tanh().flatten(1)
    position_cues = [far_side, (-6 * distance).exp(), (-1.5 * distance).exp(), torch.ones_like(distance)]
    cues = torch.stack([*surface_cues(relief - depth, mask), *position_cues], -1)
    return (cues * mirror.confidence[:, None, None]).view(-1, CELLS, CELLS, CELLS, MIRROR_CUE_COUNT)


class MirrorFusion(nn.Module):
    """Adds the features of each cell's reflection, weighted by the plane's confidence, and refines the sum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.compress = nn.Linear(width, MIRROR_WIDTH)
        self.expand = nn.Linear(MIRROR_WIDTH, width, bias=False)
        self.blocks = nn.Sequential(Residual(nn.Conv3d, width), Residual(nn.Conv3d, width))

    def forward(
        self, features: Float[Tensor, "toy width row column layer"], mirror: Mirror, frustums: Frustums
    ) -> Tensor:
        compressed = self.compress(features.permute(0, 2, 3, 4, 1)).float()
        toys, coordinates, _, _ = _reflect_cells(mirror, frustums, features.shape[-1])
        weights = mirror.confidence[:, None] * (coordinates.abs().amax(-1) < 1)
        reflected = (read_grids(compressed, toys, coordinates) * weights[..., None]).view_as(compressed)
        result: Tensor = self.blocks(features + _planes(self.expand(reflected)))
        return result


class VolumeNet(nn.Module):
    """A 3-D U-Net. Its result is `WIDTH` features, an occupancy logit and equation 8's scale, in each cell."""

    def __init__(self, token_width: int, width: int, symmetry: bool) -> None:
        super().__init__()
        self.lift_coarse, self.lift_middle = (
            nn.Linear(token_width, CELLS // 2 * width),
            nn.Linear(MIDDLE_WIDTH, CELLS * 8),
        )
        self.turn, self.direction, self.merge = (
            nn.Linear(width, width),
            nn.Linear(9, width),
            nn.Linear(width, width, bias=False),
        )
        self.enter = nn.Conv3d(WIDTH + (MIRROR_CUE_COUNT if symmetry else 0), WIDTH, 3, padding=1)
        self.leave = nn.Conv3d(WIDTH, WIDTH, 3, padding=1)
        self.down = nn.ModuleList([nn.Conv3d(WIDTH, width, 2, 2), nn.Conv3d(width, 2 * width, 2, 2)])
        self.up = nn.ModuleList([nn.ConvTranspose3d(2 * width, width, 2, 2), nn.ConvTranspose3d(width, WIDTH, 2, 2)])
        self.before, self.after = Residual(nn.Conv3d, width), Residual(nn.Conv3d, width)
        self.inner = nn.Sequential(Residual(nn.Conv3d, 2 * width), Residual(nn.Conv3d, 2 * width))
        self.overall = nn.Linear(token_width, 2 * width + WIDTH)
        self.complexity, self.beta = nn.Linear(WIDTH, 2), nn.Parameter(torch.ones(()))
        self.mirror_fusion = MirrorFusion(width) if symmetry else None

    def _others(self, frustums: Frustums, coarse: Tensor, surfaces: Tensor) -> tuple[Tensor, Tensor]:
        """What the views after the first add: their coarse features' mean, and the space that they rule out."""
        toys, views = frustums.anchors.shape

        def seen(cells: int) -> tuple[Tensor, Tensor, Tensor]:
            centres = cell_centres(cells, cells, cells, device=coarse.device).view(1, -1, 3).expand(toys, -1, -1)
            owners, projected = frustums.project(frustums.world(centres))
            places, relief = frustums.places(owners, projected)
            return frustums.owners(owners)[:, 1:], places[:, 1:], relief[:, 1:]

        owners, places, _ = seen(CELLS // 2)
        rotations = frustums.sources.world_from_camera[..., :3, :3]
        turns = self.direction((rotations[:, :1].mT @ rotations).flatten(0, 1).flatten(1))
        turned = (self.turn(coarse) + turns[:, None, None, None]).relu().float()
        mean = self.merge(read_grids(turned, owners, places).mean(1)).view(toys, *coarse.shape[1:])
        owners, places, relief = seen(CELLS)
        depth, mask = read_grids(surfaces[:, :, :, None], owners, places).unbind(-1)
        side, at, _, mask = surface_cues(relief - depth, mask)
        cues = torch.stack([side.amin(1), at.amax(1), 2 * mask.amin(1) - 1, torch.full_like(mask[:, 0], views / 3)], -1)
        return mean, cues.view(toys, CELLS, CELLS, CELLS, 4)

    def forward(
        self, features: Features, masks: Float[Tensor, "picture 1 side side"], frustums: Frustums, mirror: Mirror | None
    ) -> Float[Tensor, "toy row column layer 18"]:
        first = slice(None, None, frustums.views)
        surfaces = torch.cat([features.tasks["depth"].detach(), shrunk(masks, 2 * CELLS).permute(0, 2, 3, 1)], -1)
        coarse = self.lift_coarse(features.coarse).unflatten(-1, (CELLS // 2, -1))
        depth, mask = F.avg_pool2d(surfaces[first].permute(0, 3, 1, 2), 2)[..., None].unbind(1)
        layers = relief_of(cell_centres(1, 1, CELLS, device=depth.device)[0, 0, :, 2])
        cues = torch.stack(surface_cues(layers - depth, mask.expand(-1, -1, -1, CELLS)), -1).to(coarse)
        added, ruled_out = (
            self._others(frustums, coarse, surfaces) if frustums.views > 1 else (0, torch.zeros_like(cues))
        )
        lifted = self.lift_middle(features.middle[first]).unflatten(-1, (CELLS, -1))
        inner_shift, outer_shift = self.overall(features.overall[first])[:, :, None, None, None].split(
            [self.overall.out_features - WIDTH, WIDTH], 1
        )

        inputs = [lifted, cues, ruled_out.to(cues)]
        if mirror is not None:
            inputs.append(_compute_mirror_cues(mirror, frustums, surfaces[first], layers).to(cues))
        outer = self.enter(_planes(torch.cat(inputs, -1))).relu_()
        middle = self.before(self.down[0](outer) + _planes(coarse[first] + added))
        middle = self.after(middle + self.up[0](self.inner(self.down[1](middle) + inner_shift)))
        if self.mirror_fusion is not None:
            middle = self.mirror_fusion(middle, mirror, frustums)
        local = self.leave((outer + self.up[1](middle) + outer_shift).relu_()).permute(0, 2, 3, 4, 1)
        logit, complexity = self.complexity(local).float().unbind(-1)
        return torch.cat(
            [local.float(), torch.stack([logit + EMPTY_LOGIT, (self.beta * complexity).sigmoid()], -1)], -1
        )
