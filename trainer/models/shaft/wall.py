"""The learned wall: a radius for every azimuth and depth, about a fixed centreline."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from trainer.cameras import Cameras
from trainer.kernels import Kernel, inlined
from trainer.rendering.rays import Rays
from trainer.shaft.axis import Centreline
from trainer.shaft.sparse_wall import COLUMNS, fit_wall

FINEST_COLUMNS = 3 * COLUMNS
PYRAMID = (1, 2, 4, 8)


@inlined
def _gap(
    radii: Any, centres: Any, top: float, spacing: float, x: float, y: float, z: float
) -> tuple[float, float, float, float, float]:
    """How far a point is inside the wall, its place in the grid, and its offset from the centreline."""
    row = min(max((z - top) / spacing, 0.0), radii.shape[0] - 1.001)
    above, down = int(row), row - int(row)
    x -= centres[above, 0] + down * (centres[above + 1, 0] - centres[above, 0])
    y -= centres[above, 1] + down * (centres[above + 1, 1] - centres[above, 1])
    column = (math.atan2(y, x) / (2 * math.pi) + (y < 0)) * (radii.shape[1] - 1.001)
    left, right = int(column), column - int(column)
    upper = radii[above, left] + right * (radii[above, left + 1] - radii[above, left])
    lower = radii[above + 1, left] + right * (radii[above + 1, left + 1] - radii[above + 1, left])
    return upper + down * (lower - upper) - math.sqrt(x * x + y * y), row, column, x, y


@Kernel
def _intersect(
    ray: int, _: int, origins: Any, directions: Any, radii: Any, centres: Any, top: float, spacing: float, hits: Any
) -> None:
    """Writes distance, row, column, the outward unit vector's x and y, and the wall's two slopes."""
    ox, oy, oz = origins[ray, 0], origins[ray, 1], origins[ray, 2]
    dx, dy, dz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
    far = ((top + spacing * (radii.shape[0] - 1) if dz > 0 else top) - oz) / dz if abs(dz) > 1e-6 else 1e9
    far, pace = max(far, spacing), 1 / (math.sqrt(dx * dx + dy * dy) + 0.35 * abs(dz))
    t, gap = 0.0, max(_gap(radii, centres, top, spacing, ox, oy, oz)[0], 1e-3)
    while t < far:
        step = min(max(gap * pace, 0.5 * spacing), far - t + 1e-3)
        ahead = _gap(radii, centres, top, spacing, ox + (t + step) * dx, oy + (t + step) * dy, oz + (t + step) * dz)[0]
        if not ahead > 0:
            t += step * gap / (gap - ahead)
            break
        t, gap = t + step, ahead
    gap, row, column, x, y = _gap(radii, centres, top, spacing, ox + t * dx, oy + t * dy, oz + t * dz)
    above, left, distance = int(row), int(column), math.sqrt(x * x + y * y) + 1e-6
    x, y = x / distance, y / distance
    drift = (centres[above + 1, 0] - centres[above, 0]) * x + (centres[above + 1, 1] - centres[above, 1]) * y
    hits[0, ray], hits[1, ray], hits[2, ray], hits[3, ray], hits[4, ray] = t, row, column, x, y
    hits[5, ray] = (radii[above + 1, left] - radii[above, left] + drift) / spacing
    hits[6, ray] = (
        (radii[above, left + 1] - radii[above, left]) * (radii.shape[1] - 1) / (2 * math.pi * max(distance, spacing))
    )


def _enlarged(grid: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(grid[None, None], shape, mode="bilinear", align_corners=True)[0, 0]


def _closed(grid: Tensor) -> Tensor:
    """The last column repeats the first."""
    return torch.cat([grid, grid[:, :1]], 1)


class Wall(nn.Module):
    """A robust fit to the scene's points, plus a pyramid of learned corrections in units of 1/300 radius."""

    start: Tensor
    centres: Tensor
    lean: Tensor

    def __init__(self, points: np.ndarray, centreline: Centreline, cameras: Cameras, top: float, bottom: float) -> None:
        super().__init__()
        self.radius, self.top = centreline.radius, top
        self.spacing = 2 * math.pi * self.radius / FINEST_COLUMNS
        rows = math.ceil((bottom - top) / self.spacing / PYRAMID[-1]) * PYRAMID[-1]
        self.bottom = top + rows * self.spacing
        fitted = torch.from_numpy(fit_wall(points, centreline, top, self.bottom)[0]).float()
        self.register_buffer("start", _enlarged(_closed(fitted), (rows + 1, FINEST_COLUMNS + 1)))
        self.register_buffer(
            "centres", torch.from_numpy(centreline.at(np.linspace(top, self.bottom, rows + 1))[:, :2]).float()
        )
        self.corrections = nn.ParameterList(torch.zeros(rows // step + 1, FINEST_COLUMNS // step) for step in PYRAMID)
        self.register_buffer("lean", self._usual_lean(cameras))

    def _hits(self, rays: Rays, radii: Tensor) -> Float[Tensor, "7 ray"]:
        hits, origins, directions = (
            rays.origins.new_empty(7, len(rays)),
            rays.origins.contiguous(),
            rays.directions.contiguous(),
        )
        _intersect((len(rays), 1), origins, directions, radii, self.centres, self.top, self.spacing, hits)
        return hits

    def _usual_lean(self, cameras: Cameras) -> Float[Tensor, "row column"]:
        """How far the rays that reach each place descend, on average, for each unit that they go outwards."""
        rng = np.random.default_rng(0)
        views = rng.integers(len(cameras), size=1000 * len(cameras))
        rays = Rays.through(cameras, views, rng.random((len(views), 2)) * cameras.lenses[views, :2])
        _, rows, columns, x, y, *_ = self._hits(rays, self.start).numpy()
        dx, dy, dz = rays.directions.T.numpy()
        lean, cells = (
            (dz / np.maximum(dx * x + dy * y, 1e-3)).clip(-3, 3),
            rows.astype(int) * self.start.shape[1] + columns.astype(int),
        )
        sums = [np.bincount(cells, values, self.start.numel()).reshape(self.start.shape) for values in (lean, None)]
        total, count = ndimage.gaussian_filter(
            np.array(sums, float), (0, FINEST_COLUMNS / 30, FINEST_COLUMNS / 60), mode=("nearest", "nearest", "wrap")
        )
        total[:, -1], count[:, -1] = total[:, 0], count[:, 0]
        return torch.from_numpy(total / (count + 1e-3)).float()

    def radii(self) -> Float[Tensor, "row column"]:
        """The levels' nodes nest, so each is enlarged only to the next."""
        change, *finer = map(_closed, reversed(self.corrections))
        for grid in finer:
            change = _enlarged(change, grid.shape) + grid
        return self.start + self.radius / 300 * change

    def roughness(self, radii: Float[Tensor, "row column"]) -> Tensor:
        """The mean curvature penalty: quadratic for ripples, linear for real edges."""
        around = torch.cat([radii, radii[:, 1:2]], 1)
        bends = [torch.diff(radii, 2, 0) * 300 / self.radius, torch.diff(around, 2, 1) * 300 / self.radius]
        return torch.stack([(bend.square() + 0.25).sqrt().mean() - 0.5 for bend in bends]).sum()

    def forward(self, rays: Rays, radii: Float[Tensor, "row column"]) -> tuple[Tensor, Tensor, Tensor]:
        """Each ray's distance to the wall, the place of the texture there, and the inward normal.

        The search has no gradient; one Newton step from its result has the right one. The place is the
        hit's offset from the centreline and its depth, slid back along the usual ray to the starting wall.
        Otherwise, with every view coming from above, the wall could move only as fast as its texture is relearned.
        """
        found, row, column, x, y, down, around = self._hits(rays, radii)
        outward = torch.stack([x + y * around, y - x * around, -down])
        cell = torch.stack([column / (radii.shape[1] - 1), row / (radii.shape[0] - 1)], -1) * 2 - 1
        maps = torch.stack([radii, self.lean * (radii - self.start)])
        radius, slide = functional.grid_sample(maps[None], cell[None, None], align_corners=True)[0, :, 0]
        if torch.is_grad_enabled():
            gap = radius - (rays.at(found[:, None])[..., 0] * outward).sum(0)
            found = found + (gap - gap.detach()) / (rays.directions.T * outward).sum(0).clamp(min=0.25)
        point, above = rays.at(found[:, None])[..., 0], row.long()
        centre = torch.lerp(self.centres[above], self.centres[above + 1], (row - above)[:, None]).T
        return found, torch.cat([point[:2] - centre, point[2:] - slide]), -outward * outward.square().sum(0).rsqrt()
