"""The space in front of each source crop.

A point's *place* is (x, y, w), each from -1 to 1: across the crop, down it, and into it. Its *relief* is how far it
lies behind the view's anchor depth, in half crops. w is the relief, squeezed so that grids are finest at the toy.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from trainer.data.crops import Sources
from trainer.rendering.rays import Rays

MIDDLE, REACH, SQUEEZE = 0.25, 2.75, 1.5
_SCALE = math.asinh(SQUEEZE * REACH)


def squeezed(relief: Tensor) -> Tensor:
    scaled = SQUEEZE * (relief - MIDDLE)
    return (scaled + (scaled * scaled + 1).sqrt()).log() / _SCALE  # torch.asinh is not vectorised on a CPU.


def relief_of(w: Tensor) -> Tensor:
    return torch.sinh(w * _SCALE) / SQUEEZE + MIDDLE


def cell_centres(*cells: int, device: torch.device | None = None) -> Float[Tensor, "row column layer 3"]:
    """The places of a grid with so many rows, columns and layers."""
    y, x, w = torch.meshgrid(
        *((2 * torch.arange(count, device=device) + 1) / count - 1 for count in cells), indexing="ij"
    )
    return torch.stack([x, y, w], -1)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """In single precision, whatever the networks use."""
    with torch.autocast(vectors.device.type, enabled=False):
        return vectors @ matrices.mT


@dataclass(frozen=True)
class Frustums:
    sources: Sources
    anchors: Float[Tensor, "toy view"]

    @property
    def views(self) -> int:
        return self.anchors.shape[1]

    @property
    def unit(self) -> Float[Tensor, " toy"]:
        """Half the reference crop's width at the toy, in the world's units."""
        return self.sources.depths[:, 0] / self.sources.focals[:, 0]

    def owners(self, toys: Int[Tensor, " point"]) -> Int[Tensor, "point view"]:
        """Indices into anything whose toy and view axes are flattened together."""
        return toys[:, None] * self.views + torch.arange(self.views, device=toys.device)

    def project(self, points: Float[Tensor, "toy point 3"]) -> tuple[Int[Tensor, " all"], Float[Tensor, "all view 3"]]:
        """Each point's toy, and its (x z, y z, z) in that toy's views."""
        rows = self.sources.projections.flatten(1, 2)
        projected = _times(rows[..., :3], points) + rows[:, None, :, 3]
        toys = torch.arange(len(points), device=points.device).repeat_interleave(points.shape[1])
        return toys, projected.view(len(toys), self.views, 3)

    def project_rays(self, rays: Rays) -> tuple[Float[Tensor, "ray view 3"], Float[Tensor, "ray view 3"]]:
        """Origins and directions, which stay straight lines in (x z, y z, z)."""
        rows = self.sources.projections[rays.views]
        origins = (rows[..., :3] * rays.origins[:, None, None]).sum(-1) + rows[..., 3]
        return origins, (rows[..., :3] * rays.directions[:, None, None]).sum(-1)

    def places(
        self, toys: Int[Tensor, " point"], projected: Float[Tensor, "point *sample view 3"]
    ) -> tuple[Tensor, Tensor]:
        """Places and reliefs in as many of the views as `projected` has."""
        shape, views = (len(toys), *[1] * (projected.dim() - 3), projected.shape[-2]), slice(projected.shape[-2])
        anchors, focals = self.anchors[toys, views].view(shape), self.sources.focals[toys, views].view(shape)
        x, y, z = projected.unbind(-1)
        z = z.clamp(min=1e-6)
        relief = focals * (z / anchors).log()
        return torch.stack([x / z, y / z, squeezed(relief)], -1), relief

    @cached_property
    def inverse_projections(self) -> Float[Tensor, "toy 3 3"]:
        """The inverse of the reference projection's linear part. Unlike `inv`, `inv_ex` does not synchronize."""
        inverse: Tensor = torch.linalg.inv_ex(self.sources.projections[:, 0, :, :3]).inverse
        return inverse

    def to_projected(self, places: Float[Tensor, "toy point 3"]) -> Float[Tensor, "toy point 3"]:
        """Convert places in the reference view to its (x z, y z, z)."""
        z = self.anchors[:, :1, None] * (relief_of(places[..., 2:]) / self.sources.focals[:, :1, None]).exp()
        return torch.cat([places[..., :2] * z, z], -1)

    def unproject(self, projected: Float[Tensor, "toy point 3"]) -> Float[Tensor, "toy point 3"]:
        """Convert (x z, y z, z) in the reference view to world points."""
        return _times(self.inverse_projections, projected - self.sources.projections[:, :1, :, 3])

    def world(self, places: Float[Tensor, "toy point 3"]) -> Float[Tensor, "toy point 3"]:
        """Of places in the reference view."""
        return self.unproject(self.to_projected(places))

    def span(self, rays: Rays) -> tuple[Float[Tensor, " ray"], Float[Tensor, " ray"]]:
        """Where each ray enters and leaves the reference frustum. They are equal for a ray that misses it."""
        starts, slopes = (part[:, 0] for part in self.project_rays(rays))
        signs = 2 * torch.arange(2, device=starts.device) - 1
        limits = self.anchors[:, :1] * ((MIDDLE + REACH * signs) / self.sources.focals[:, :1]).exp()

        def margins(point: Tensor) -> Tensor:
            """Each is positive on the inner side of one wall."""
            return torch.cat([point[:, 2:] - point[:, :2], point[:, 2:] + point[:, :2], point[:, 2:], -point[:, 2:]], 1)

        start, slope = margins(starts), margins(slopes)
        start[:, 4:] += limits[rays.views] * signs
        slope = torch.where(slope.abs() < 1e-9, 1e-9, slope)
        near = torch.where(slope > 0, -start / slope, 0).amax(1).clamp(min=0)
        far = torch.where(slope < 0, -start / slope, math.inf).amin(1)
        return near.where(far > near, 0), far.where(far > near, 0)
