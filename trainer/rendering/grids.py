"""Linear interpolation in dense, channel-last grids. A picture is a grid with one layer."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from trainer.kernels import Kernel, accumulate, inlined


@inlined
def _between(place: float, cells: int) -> tuple[int, int, float]:
    """The two cells around a place from -1 to 1, and the second's share. Past the edge, the edge's cell."""
    position = (place + 1) * 0.5 * cells - 0.5
    position = min(position, cells - 1.0) if position > 0 else 0.0
    return int(position), min(int(position) + 1, cells - 1), position - int(position)


@inlined
def _corner(grids: Any, owners: Any, places: Any, point: int, corner: int) -> tuple[Any, float]:
    """One of the cells around a point, and its share."""
    i, i1, a = _between(places[point, 1], grids.shape[1])
    j, j1, b = _between(places[point, 0], grids.shape[2])
    k, k1, c = _between(places[point, 2], grids.shape[3])
    share = (a if corner & 1 else 1 - a) * (b if corner & 2 else 1 - b) * (c if corner & 4 else 1 - c)
    return grids[owners[point], i1 if corner & 1 else i, j1 if corner & 2 else j, k1 if corner & 4 else k], share


@Kernel
def _read(point: int, _: int, grids: Any, owners: Any, places: Any, values: Any) -> None:
    for corner in range(8 if grids.shape[3] > 1 else 4):
        cell, share = _corner(grids, owners, places, point, corner)
        for channel in range(grids.shape[4]):
            values[point, channel] += share * cell[channel]


@Kernel
def _read_backward(_: int, point: int, gradient: Any, owners: Any, places: Any, upstream: Any) -> None:
    for corner in range(8 if gradient.shape[3] > 1 else 4):
        cell, share = _corner(gradient, owners, places, point, corner)
        for channel in range(gradient.shape[4]):
            accumulate(cell, channel, share * upstream[point, channel])


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grids: Tensor, owners: Tensor, places: Tensor) -> Tensor:
        values = places.new_zeros(len(places), grids.shape[4])
        _read((len(places), 1), grids, owners, places, values)
        ctx.save_for_backward(owners, places)
        ctx.shape = grids.shape
        return values

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        gradient = upstream.new_zeros(ctx.shape)
        _read_backward((1, len(upstream)), gradient, *ctx.saved_tensors, upstream.contiguous())
        return gradient, None, None


def prefers_torch_operators(tensor: Tensor) -> bool:
    """Whether to use torch's operators on static shapes instead of Numba kernels: true on a GPU."""
    return tensor.is_cuda


def _sample_stacked_grids(grids: Tensor, grid_indices: Tensor, coordinates: Tensor) -> Float[Tensor, "point channel"]:
    """One `grid_sample` call, on the grids stacked along their rows. Clamping keeps each point in its own grid."""
    grid_count, row_count = grids.shape[:2]
    x, y, w = coordinates.unbind(1)
    stacked_y = (y.clamp(1 / row_count - 1, 1 - 1 / row_count) + (2 * grid_indices + 1 - grid_count)) / grid_count
    volume = grids.float().flatten(0, 1).permute(3, 0, 1, 2)[None]
    queries = torch.stack([w, x, stacked_y], 1)[None, None, None]
    return F.grid_sample(volume, queries, padding_mode="border", align_corners=False).flatten(0, 3).T.contiguous()


def read_grids(
    grids: Float[Tensor, "grid row column layer channel"],
    owners: Int[Tensor, "*point"],
    places: Float[Tensor, "*point 3"],
) -> Float[Tensor, "*point channel"]:
    """Each point in its owner's grid. Places are (column, row, layer) from -1 to 1, and get no gradient."""
    owners = owners.expand(places.shape[:-1]).reshape(-1).contiguous()
    read = _sample_stacked_grids if prefers_torch_operators(grids) else _Read.apply
    values: Tensor = read(grids.contiguous(), owners, places.detach().reshape(-1, 3).contiguous())
    return values.view(*places.shape[:-1], grids.shape[4])
