"""Maps an unbounded scene into the hash grid's unit cube, and ray intervals to points there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numba import float32
from torch import Tensor

from trainer.kernels import Kernel, accumulate, inlined
from trainer.rendering.rays import Rays
from trainer.rendering.transfers import get_constant


@inlined
def _distance(edge: Any, near: Any, far: Any) -> Any:
    """Edges from 0 to 1 are spaced evenly up to a distance of 1, and evenly in disparity beyond."""
    spacing = near + edge * (far - near)
    return spacing + spacing if spacing < float32(0.5) else float32(0.5) / (float32(1) - spacing)


def _spacing(distances: Tensor) -> Tensor:
    return torch.where(distances < 1, distances / 2, 1 - 0.5 / distances)


@inlined
def _point(ray: int, distance: Any, origins: Any, directions: Any) -> tuple[Any, Any, Any, Any]:
    """A point and its L-infinity norm, or 1 inside the uncontracted box."""
    x = origins[ray, 0] + distance * directions[ray, 0]
    y = origins[ray, 1] + distance * directions[ray, 1]
    z = origins[ray, 2] + distance * directions[ray, 2]
    return x, y, z, max(max(abs(x), abs(y)), max(abs(z), float32(1)))


@Kernel
def _place(
    ray: int,
    sample: int,
    origins: Any,
    directions: Any,
    edges: Any,
    near: Any,
    far: Any,
    points: Any,
    distances: Any,
    lengths: Any,
) -> None:
    start, end = _distance(edges[ray, sample], near, far), _distance(edges[ray, sample + 1], near, far)
    middle = float32(0.5) * (start + end)
    x, y, z, norm = _point(ray, middle, origins, directions)
    gain = (float32(0.5) - float32(0.25) / norm) / norm
    points[0, ray, sample] = float32(0.5) + gain * x
    points[1, ray, sample] = float32(0.5) + gain * y
    points[2, ray, sample] = float32(0.5) + gain * z
    distances[ray, sample], lengths[ray, sample] = middle, end - start


@Kernel
def _place_backward(
    ray: int, sample: int, origins: Any, directions: Any, distances: Any, upstream: Any, gradient: Any
) -> None:
    distance = distances[ray, sample]
    x, y, z, norm = _point(ray, distance, origins, directions)
    gain = (0.5 - 0.25 / norm) / norm
    through_norm = (
        (upstream[0, ray, sample] * x + upstream[1, ray, sample] * y + upstream[2, ray, sample] * z)
        * 0.5
        * (1 - norm)
        / norm**3
    )
    for axis in range(3):
        own = x if axis == 0 else y if axis == 1 else z
        pull = gain * upstream[axis, ray, sample] + (through_norm * own / norm if abs(own) == norm else 0.0)
        accumulate(gradient, (0, ray, axis), pull)
        accumulate(gradient, (1, ray, axis), pull * distance)


class _Place(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, origins: Tensor, directions: Tensor, edges: Tensor, near: float, far: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        shape = len(edges), edges.shape[1] - 1
        points, distances, lengths = edges.new_empty(3, *shape), edges.new_empty(shape), edges.new_empty(shape)
        _place(shape, origins, directions, edges, np.float32(near), np.float32(far), points, distances, lengths)
        ctx.save_for_backward(origins, directions, distances)
        ctx.mark_non_differentiable(distances, lengths)
        return points, distances, lengths

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        gradient = upstream.new_zeros(2, upstream.shape[1], 3)
        _place_backward((upstream.shape[1], upstream.shape[2]), *ctx.saved_tensors, upstream.contiguous(), gradient)
        return gradient[0], gradient[1], None, None, None


@dataclass(frozen=True)
class Space:
    """The box `centre` +- `length` x `aspect` fills the middle half of the cube, and all else is contracted around it.

    `near` and `far` are in units of `length`, as are the distances and lengths that `place` returns.
    """

    centre: Float[np.ndarray, " 3"]
    length: float
    aspect: tuple[float, ...] = (1.0, 1.0, 1.0)
    near: float = 0.05
    far: float = 1000.0

    @cached_property
    def _limits(self) -> list[float]:
        return _spacing(torch.tensor([self.near, self.far])).tolist()

    def edge_at(self, distances: Tensor) -> Tensor:
        """Where, from 0 to 1, distances in the scene's units fall along a ray."""
        near, far = self._limits
        return (_spacing(distances / self.length) - near) / (far - near)

    def place(
        self, rays: Rays, edges: Float[Tensor, "ray edge"]
    ) -> tuple[Float[Tensor, "3 ray sample"], Tensor, Tensor]:
        """Each interval's middle in the cube, its distance and its length."""
        aspect = get_constant(self.aspect, edges.device)
        origins = (rays.origins - get_constant(tuple(self.centre), edges.device)) / (self.length * aspect)
        near, far = self._limits
        placed: tuple[Tensor, Tensor, Tensor] = _Place.apply(
            origins.contiguous(), (rays.directions / aspect).contiguous(), edges, near, far
        )
        return placed
