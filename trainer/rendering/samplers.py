"""Where along each ray to sample."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage
from torch import Tensor

from trainer.kernels import Kernel, inlined
from trainer.rendering.rays import Rays

BLOCK = 4


@Kernel
def _resample(ray: int, _: int, edges: Any, weights: Any, padding: float, jitter: Any, drawn: Any) -> None:
    count, total = weights.shape[1], 0.0
    for sample in range(count):
        total += weights[ray, sample]
    step = (total + padding * count) / drawn.shape[1]
    interval, before, mass = 0, 0.0, weights[ray, 0] + padding
    for edge in range(drawn.shape[1]):
        target = (edge + jitter[ray]) * step
        while before + mass < target and interval < count - 1:
            interval += 1
            before += mass
            mass = weights[ray, interval] + padding
        share = min((target - before) / mass, 1.0)
        drawn[ray, edge] = edges[ray, interval] + share * (edges[ray, interval + 1] - edges[ray, interval])


def resample(
    edges: Float[Tensor, "ray edge"],
    weights: Float[Tensor, "ray sample"],
    count: int,
    jitter: Float[Tensor, " ray"],
    padding: float,
) -> Float[Tensor, "ray new_edge"]:
    """Edges of `count` intervals that each hold an equal share of the weights, each raised by `padding`."""
    drawn = edges.new_empty(len(edges), count + 1)
    _resample((len(edges), 1), edges.contiguous(), weights, padding, jitter.contiguous(), drawn)
    return drawn


@inlined
def _gap(ray: int, distance: float, origins: Any, directions: Any, gaps: Any) -> int:
    x = int(origins[ray, 0] + distance * directions[ray, 0])
    y = int(origins[ray, 1] + distance * directions[ray, 1])
    z = int(origins[ray, 2] + distance * directions[ray, 2])
    inside = 0 <= x < gaps.shape[0] and 0 <= y < gaps.shape[1] and 0 <= z < gaps.shape[2]
    return int(gaps[x, y, z]) if inside else 1


@Kernel
def _march(
    ray: int, _: int, origins: Any, directions: Any, far: Any, jitter: Any, gaps: Any, drawn: Any, lengths: Any
) -> None:
    near, end = 0.0, far[ray] * 1.0
    for axis in range(3):
        slope = directions[ray, axis] if abs(directions[ray, axis]) > 1e-9 else 1e-9
        a, b = -origins[ray, axis] / slope, (gaps.shape[axis] - origins[ray, axis]) / slope
        near, end = max(near, min(a, b)), min(end, max(a, b))
    steps, filled, step, first = int(max(end - near, 0.0)), 0, 0, 0
    while step < steps:
        gap = _gap(ray, near + step + 0.5, origins, directions, gaps)
        first = first if filled else step
        filled, step = filled + (gap == 0), step + max(gap, 1)
    count = drawn.shape[1]
    lengths[ray] = filled / count
    passed = sample = 0
    step = first
    while passed < filled and step < steps:
        gap = _gap(ray, near + step + 0.5, origins, directions, gaps)
        if gap == 0:
            while sample < count and (sample + jitter[ray]) * filled / count <= passed + 1:
                drawn[ray, sample] = near + step + (sample + jitter[ray]) * filled / count - passed
                sample += 1
            passed += 1
        step += max(gap, 1)


def gaps_around(occupancy: Bool[np.ndarray, "x y z"]) -> UInt8[np.ndarray, "x y z"]:
    """0 in occupied voxels, and elsewhere a number of voxels that a ray can go before it may meet one."""
    blocks = np.zeros([-(-side // BLOCK) for side in occupancy.shape], bool)
    blocks[tuple(np.argwhere(occupancy).T // BLOCK)] = True
    gaps = ((ndimage.distance_transform_cdt(~blocks) - 1) * BLOCK).clip(1, 255).astype(np.uint8)
    x, y, z = occupancy.shape
    return np.asarray(gaps.repeat(BLOCK, 0)[:x].repeat(BLOCK, 1)[:, :y].repeat(BLOCK, 2)[..., :z] * ~occupancy)


def through_voxels(
    rays: Rays, far: Float[Tensor, " ray"], gaps: UInt8[Tensor, "x y z"], corner: Tensor, size: float, count: int
) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, " ray"]]:
    """Distances spread evenly over the occupied voxels on each ray, and the length each stands for (0 if none)."""
    drawn, lengths = far.new_zeros(len(rays), count), torch.empty_like(far)
    origins = ((rays.origins - corner) / size).contiguous()
    _march(
        (len(rays), 1),
        origins,
        rays.directions.contiguous(),
        far / size,
        rays.jitter.contiguous(),
        gaps,
        drawn,
        lengths,
    )
    return drawn * size, lengths * size
