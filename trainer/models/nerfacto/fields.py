"""Nerfacto's networks. Points are in the unit cube, and densities are per unit of the scene's length."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from trainer.rendering import harmonics
from trainer.rendering.hash_grid import HashGrid
from trainer.rendering.layers import MLP, truncated_exp

GEOMETRY = 15


class ProposalField(nn.Module):
    """Density alone, from a small grid."""

    def __init__(self, grid: HashGrid, width: int, start_density: float) -> None:
        super().__init__()
        self.grid, self.network = grid, MLP(grid.width, width, 1)
        self.network.shift_output(0, math.log(start_density))

    def forward(self, points: Float[Tensor, "3 ray sample"]) -> Float[Tensor, "ray sample"]:
        return truncated_exp(self.network(self.grid(points.flatten(1))).float().view(points.shape[1:]))


class RadianceField(nn.Module):
    def __init__(
        self, grid: HashGrid, width: int, appearance: int, start_density: float, predict_normals: bool
    ) -> None:
        super().__init__()
        self.grid, self.base = grid, MLP(grid.width, width, 1 + GEOMETRY)
        self.base.shift_output(0, math.log(start_density))
        self.head, self.per_ray = MLP(GEOMETRY, width, width, 3), MLP(harmonics.WIDTH + appearance, width)
        self.normal_head = MLP(GEOMETRY + 12, 64, 64, 64, 3) if predict_normals else None

    def forward(
        self, points: Float[Tensor, "3 ray sample"], directions: Tensor, appearance: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Density, colour, and the geometry features."""
        density, geometry = self.base(self.grid(points.flatten(1))).split([1, GEOMETRY])
        shared = self.per_ray(torch.cat([harmonics.harmonics(directions.detach()), appearance.T]))
        colour = self.head(geometry, shared).float().sigmoid().view(points.shape)
        return truncated_exp(density.float().view(points.shape[1:])), colour, geometry

    def density_normals(self, points: Float[Tensor, "3 ray sample"]) -> Float[Tensor, "3 ray sample"]:
        """Down the density's gradient in the cube; not of unit length, and with no gradient of its own."""
        with torch.no_grad():
            features = self.grid(points.flatten(1))
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(self.base(features.requires_grad_())[0].sum(), features)
        return -self.grid.point_gradient(points.detach().flatten(1), slope).view(points.shape)

    def predicted_normals(
        self, points: Float[Tensor, "3 ray sample"], geometry: Tensor
    ) -> Float[Tensor, "3 ray sample"]:
        assert self.normal_head is not None
        angles = 2 * math.pi * torch.cat([flat := points.detach().flatten(1), 2 * flat])
        normals: Tensor = self.normal_head(torch.cat([geometry, angles.sin().to(geometry), angles.cos().to(geometry)]))
        return normals.float().tanh().view(points.shape)
