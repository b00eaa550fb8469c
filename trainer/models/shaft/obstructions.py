"""Free density, inside the space that the wall alone cannot explain."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from trainer.rendering.hash_grid import HashGrid
from trainer.rendering.rays import Rays
from trainer.rendering.samplers import gaps_around, through_voxels
from trainer.rendering.transfers import get_constant
from trainer.shaft.unexplained import Voxels

START, BOUNDS = -5.0, (-9.0, 2.0)


class Obstructions(nn.Module):
    """Hash grids of log density and log albedo, summed over levels with no network: each voxel answers for itself.

    Brightness may vary with how steeply a ray descends, as the top of a bolt does under a passing lamp.
    """

    suspects: Tensor
    gaps: Tensor
    corner: Tensor

    def __init__(self, voxels: Voxels, samples: int) -> None:
        super().__init__()
        self.voxels, self.samples = voxels, samples
        self.shape = HashGrid(2, 0.5, 1.2, 17, voxels.shape)
        self.paint = HashGrid(3, 0.3, 1.4, 17, voxels.shape)
        self.hues = HashGrid(1, 0.25, 0.25, 15, voxels.shape)
        self.register_buffer("suspects", torch.empty(0, 3, dtype=torch.int32))
        self.register_buffer("gaps", torch.empty(0, 0, 0, dtype=torch.uint8), persistent=False)
        self.register_buffer("corner", torch.zeros(3), persistent=False)
        self.register_load_state_dict_pre_hook(self._take_suspects)

    @staticmethod
    def _take_suspects(module: "Obstructions", state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        module.open_space(state[prefix + "suspects"].cpu().numpy())

    def open_space(self, suspects: Int[np.ndarray, "voxel 3"]) -> None:
        """Allow density in these voxels and the ones beside them."""
        device = self.corner.device
        self.suspects = torch.tensor(suspects, dtype=torch.int32, device=device)
        if len(suspects):
            low = suspects.min(0) - 1
            occupancy = np.zeros(suspects.max(0) + 2 - low, bool)
            for beside in np.ndindex(3, 3, 3):
                occupancy[tuple((suspects - low + beside - 1).T)] = True
            self.gaps = torch.tensor(gaps_around(occupancy), device=device)
            self.corner = torch.tensor(self.voxels.corner + low * self.voxels.size, dtype=torch.float32, device=device)

    def sample(self, rays: Rays, far: Float[Tensor, " ray"]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the indices of the rays that cross open space before `far`, their samples' distances and length.

        Off the CPU every ray is returned, with length 0 if it does not cross: a CUDA graph needs static shapes.
        """
        distances, lengths = through_voxels(rays, far, self.gaps, self.corner, self.voxels.size, self.samples)
        crossing = lengths.nonzero()[:, 0] if far.is_cpu else torch.arange(len(far), device=far.device)
        return crossing, distances[crossing], lengths[crossing, None]

    def _unit(self, points: Tensor) -> Tensor:
        corner = get_constant(tuple(self.voxels.corner), points.device)
        extent = get_constant(tuple(self.voxels.shape), points.device) * self.voxels.size
        return (points.detach().flatten(1) - corner[:, None]) / extent[:, None]

    def _log_density(self, unit: Tensor) -> Tensor:
        """Per voxel. It is bounded, so space that was emptied or filled too early can change again."""
        raw = self.shape(unit)[::2].sum(0) + START
        bounded: Tensor = raw + (raw.clamp(*BOUNDS) - raw).detach()
        return bounded

    def forward(self, rays: Rays, distances: Float[Tensor, "ray sample"]) -> tuple[Tensor, Tensor]:
        """Density per unit length, and log albedo as seen along each ray."""
        unit = self._unit(rays.at(distances))
        paint = self.paint(unit).view(-1, 2, *distances.shape)
        red, blue = self.hues(unit).view(2, *distances.shape)
        steepness = 6 * (rays.directions[:, 2:].detach().abs() - 0.75)
        grey = paint[:, 0].sum(0) + steepness * paint[:2, 1].sum(0)
        return self._log_density(unit).view(distances.shape).exp() / self.voxels.size, torch.stack(
            [grey + red, grey, grey + blue]
        )

    def normals(self, points: Float[Tensor, "3 point"]) -> Float[Tensor, "3 point"]:
        """Down the density's slope, over one voxel."""
        steps = torch.eye(3, device=points.device)[:, :, None] * self.voxels.size
        behind, ahead = (self._log_density(self._unit(points[:, None] + side * steps)) for side in (-1, 1))
        return nn.functional.normalize((behind - ahead).view(3, -1), dim=0)
