"""The hash encoding as a torch module."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from trainer.rendering import hash_kernels

PRIMES = (1, 2654435761, 805459861)


class HashGrid(nn.Module):
    """Two features a level, for points in the unit cube. `aspect` stretches the cell counts along each axis."""

    levels: Tensor
    cells: Tensor

    def __init__(
        self, levels: int, coarsest: float, finest: float, log2_size: int, aspect: tuple[float, ...] = (1, 1, 1)
    ):
        super().__init__()
        self.resolutions = np.geomspace(coarsest, finest, levels)
        cells = np.floor(self.resolutions[:, None] * aspect + 1e-6).clip(1)
        rows, first = [], 0
        for bits in np.ceil(np.log2(cells + 2)).astype(int):
            size = 2 ** min(int(bits.sum()), log2_size)
            rows.append([first, size - 1, *(2 ** (np.cumsum(bits) - bits) if bits.sum() <= log2_size else PRIMES)])
            first += size
        self.register_buffer("levels", torch.from_numpy(np.array(rows, np.uint32)), persistent=False)
        self.register_buffer("cells", torch.from_numpy(cells).float(), persistent=False)
        self.table = nn.Parameter(torch.empty(first, 2).uniform_(-1e-3, 1e-3))
        self.width = 2 * levels

    def forward(self, points: Float[Tensor, "3 sample"]) -> Float[Tensor, "feature sample"]:
        features: Tensor = _Encode.apply(points.contiguous(), self.table, self)
        return features

    def point_gradient(
        self, points: Float[Tensor, "3 sample"], upstream: Float[Tensor, "feature sample"]
    ) -> Float[Tensor, "3 sample"]:
        """The gradient of `(features * upstream).sum()`."""
        shape = len(self.levels), points.shape[1]
        parts = points.new_empty(shape[0], 3, shape[1])
        upstream = upstream.float().contiguous().view(shape[0], 2, -1)
        hash_kernels.point_gradient(shape, points.contiguous(), self.levels, self.cells, self.table, upstream, parts)
        return parts.sum(0)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, grid: HashGrid) -> Tensor:
        shape = len(grid.levels), points.shape[1]
        features = points.new_empty(shape[0], 2, shape[1])
        hash_kernels.encode(shape, points, grid.levels, grid.cells, table, features)
        ctx.save_for_backward(points)
        ctx.grid = grid
        return features.flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (points,), grid, upstream = ctx.saved_tensors, ctx.grid, upstream.contiguous()
        to_table, shape = None, (len(grid.levels), points.shape[1])
        if ctx.needs_input_grad[1]:
            to_table = torch.zeros_like(grid.table)
            hash_kernels.table_gradient(
                shape, points, grid.levels, grid.cells, upstream.view(shape[0], 2, -1), to_table
            )
        return grid.point_gradient(points, upstream) if ctx.needs_input_grad[0] else None, to_table, None
