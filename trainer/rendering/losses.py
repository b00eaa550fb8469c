"""Mip-NeRF 360's losses on the weights along a ray."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from trainer.kernels import Kernel


@Kernel
def _interlevel(
    ray: int, _: int, edges: Any, weights: Any, coarse_edges: Any, coarse_weights: Any, loss: Any, gradient: Any
) -> None:
    first, last = 0, coarse_weights.shape[1] - 1
    for sample in range(weights.shape[1]):
        while first < last and coarse_edges[ray, first + 1] <= edges[ray, sample]:
            first += 1
        end, bound = first, coarse_weights[ray, first] * 1.0
        while end < last and coarse_edges[ray, end + 1] < edges[ray, sample + 1]:
            end += 1
            bound += coarse_weights[ray, end]
        if weights[ray, sample] > bound:
            excess = (weights[ray, sample] - bound) / (weights[ray, sample] + 1e-7)
            loss[ray] += excess * (weights[ray, sample] - bound)
            for interval in range(first, end + 1):
                gradient[ray, interval] -= 2 * excess


def interlevel(
    edges: Float[Tensor, "ray edge"], weights: Float[Tensor, "ray sample"], coarse_edges: Tensor, coarse_weights: Tensor
) -> Tensor:
    """How far the weights exceed the proposal's over the same stretch. Only the proposal gets a gradient."""
    loss, gradient = weights.new_zeros(len(weights)), torch.zeros_like(coarse_weights)
    _interlevel((len(weights), 1), edges, weights, coarse_edges, coarse_weights, loss, gradient)
    linear = (gradient * coarse_weights).sum()
    return (loss.sum() + (linear - linear.detach())) / weights.numel()


def distortion(edges: Float[Tensor, "ray edge"], weights: Float[Tensor, "ray sample"]) -> Tensor:
    """The weighted mean distance between pairs of places on a ray, in linear time."""
    moments = weights * (edges[:, 1:] + edges[:, :-1]) / 2
    between = 2 * (moments * weights.cumsum(1) - weights * moments.cumsum(1))
    return (between + weights.square() * edges.diff() / 3).sum(1).mean()
