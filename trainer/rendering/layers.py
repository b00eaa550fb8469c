"""Small networks. Their activations are (feature, sample), which keeps every row contiguous for narrow layers."""

from itertools import pairwise
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn


class MLP(nn.Module):
    """Linear layers with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))

    def forward(
        self, inputs: Float[Tensor, "feature sample"], per_ray: Float[Tensor, "hidden ray"] | None = None
    ) -> Tensor:
        """`per_ray` joins the first layer's output, so inputs that a ray's samples share are multiplied once."""
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Linear)
            inputs = torch.addmm(layer.bias[:, None], layer.weight, inputs.relu_() if index else inputs)
            if per_ray is not None and not index:
                inputs = (inputs.view(*per_ray.shape, -1) + per_ray[..., None]).flatten(1)
        return inputs

    @torch.no_grad()
    def shift_output(self, channel: int, amount: float) -> None:
        self.get_parameter(f"layers.{len(self.layers) - 1}.bias")[channel] += amount


class _TruncatedExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, exponent: Tensor) -> Tensor:
        result = exponent.clamp(max=15).exp_()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        result: Tensor = upstream * ctx.saved_tensors[0]
        return result


def truncated_exp(exponent: Tensor) -> Tensor:
    """An exponential that cannot overflow, and still has a gradient where it is capped."""
    result: Tensor = _TruncatedExp.apply(exponent)
    return result
