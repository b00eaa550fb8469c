"""Volume rendering (equation 2). It knows nothing of models or cameras."""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from trainer.kernels import Kernel
from trainer.rendering.rays import Rendering


@Kernel
def _weigh(ray: int, _: int, opacities: Any, weights: Any) -> None:
    light = 1.0
    for sample in range(opacities.shape[1]):
        weights[ray, sample] = light * opacities[ray, sample]
        light = light - light * opacities[ray, sample] if light > 1e-9 else 0.0


@Kernel
def _weigh_backward(ray: int, _: int, weights: Any, upstream: Any, gradient: Any) -> None:
    light, behind = 1.0, 0.0
    for sample in range(weights.shape[1]):
        light -= weights[ray, sample]
    light = max(light, 0.0) if light > 1e-6 else 0.0
    for sample in range(weights.shape[1] - 1, -1, -1):
        gradient[ray, sample] = upstream[ray, sample] * light - behind
        behind += upstream[ray, sample] * weights[ray, sample]
        light += weights[ray, sample]


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, thickness: Tensor) -> Tensor:
        weights = torch.empty_like(thickness)
        _weigh((len(weights), 1), 1 - thickness.neg().exp_(), weights)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        gradient = torch.empty_like(ctx.saved_tensors[0])
        _weigh_backward((len(gradient), 1), ctx.saved_tensors[0], upstream.contiguous(), gradient)
        return gradient


def sample_weights(thickness: Float[Tensor, "ray sample"]) -> Float[Tensor, "ray sample"]:
    """The share of a ray's light that each interval stops. Thickness is density times length, and may be `OPAQUE`."""
    weights: Tensor = _Weights.apply(thickness.float().contiguous())
    return weights


OPAQUE = math.inf


def blend(
    weights: Float[Tensor, "ray sample"], values: Float[Tensor, "channel ray sample"]
) -> Float[Tensor, "ray channel"]:
    return (weights * values).sum(-1).T


def composite(
    weights: Float[Tensor, "ray sample"],
    distances: Float[Tensor, "ray sample"],
    colours: Float[Tensor, "3 ray sample"],
    background: Float[Tensor, "ray 3"] | None = None,
) -> Rendering:
    """Light that no sample stops comes from `background`, or else has the last sample's colour."""
    opacity = weights.sum(-1)
    rgb = blend(weights, colours) + (1 - opacity[:, None]) * (colours[..., -1].T if background is None else background)
    with torch.no_grad():
        halfway = (weights.cumsum(-1) < 0.5).sum(-1, keepdim=True).clamp(max=weights.shape[1] - 1)
        expected = (weights * distances).sum(-1) / opacity.clamp(min=1e-9)
    return Rendering(rgb, opacity, distances.detach().gather(1, halfway)[:, 0], expected)
