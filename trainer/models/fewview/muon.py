"""Muon for weight matrices and convolutions, and AdamW for the rest, as one optimiser.

torch's own Muon takes only 2-D weights, and Lightning steps only one optimiser by itself.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from trainer.rendering.grids import prefers_torch_operators

MOMENTUM, DECAY, MIN_SIDE = 0.9, 0.05, 16
PRETRAINED_PACE = 0.1
SMALL_SIDE = 128


def orthogonalize_matrices(matrices: Float[Tensor, "matrix row column"], dtype: torch.dtype) -> Tensor:
    """Keep the singular vectors and bring the singular values near 1, by five Newton-Schulz steps."""
    result = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result


def _orthogonalize_updates(updates: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Orthogonalize each update as a matrix. A GPU takes few batches, with zero padding, which changes no result."""
    matrices = [update.flatten(1) for update in updates]
    wide = [matrix.T if matrix.shape[0] > matrix.shape[1] else matrix for matrix in matrices]
    batches: dict[object, list[Tensor]] = {}
    for matrix in wide:
        batches.setdefault(len(matrix) > SMALL_SIDE if prefers_torch_operators(matrix) else matrix.shape, []).append(
            matrix
        )
    for batch in batches.values():
        row_count, column_count = (math.ceil(max(m.shape[axis] for m in batch) / 8) * 8 for axis in (0, 1))
        padded = batch[0].new_zeros(len(batch), row_count, column_count)
        views = [slot[: matrix.shape[0], : matrix.shape[1]] for slot, matrix in zip(padded, batch, strict=True)]
        torch._foreach_copy_(views, batch)
        padded.copy_(orthogonalize_matrices(padded, dtype))
        torch._foreach_copy_(batch, views)
    return [matrix.view(update.shape) for matrix, update in zip(matrices, updates, strict=True)]


class Muon(torch.optim.AdamW):
    """A group's `pace` is its share of the learning rate. It is lower under a submodule named `pretrained`."""

    def __init__(self, model: nn.Module, learning_rate: float, dtype: torch.dtype) -> None:
        groups: dict[tuple[bool, float], list[nn.Parameter]] = {}
        for name, weight in model.named_parameters():
            matrix = name.endswith("weight") and weight.dim() > 1 and min(len(weight), weight[0].numel()) >= MIN_SIDE
            groups.setdefault((matrix, PRETRAINED_PACE if name.startswith("pretrained") else 1.0), []).append(weight)
        listed = [{"params": weights, "matrix": matrix, "pace": pace} for (matrix, pace), weights in groups.items()]
        super().__init__(listed, learning_rate, (0.9, 0.98), weight_decay=0)
        self.dtype = dtype

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                if group["matrix"] and weights:
                    self._update_matrices(weights, group["lr"])
        super().step()
        return loss

    def _update_matrices(self, weights: list[Any], learning_rate: float) -> None:
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None  # So that AdamW skips it.
            if not self.state[weight]:
                self.state[weight] |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = _orthogonalize_updates(torch._foreach_lerp(gradients, momenta, MOMENTUM), self.dtype)
        # These factors give an update the RMS of Adam's.
        torch._foreach_mul_(updates, [math.sqrt(max(len(w), w.numel() // len(w))) * 0.2 for w in weights])
        torch._foreach_mul_(weights, 1 - learning_rate * DECAY)
        torch._foreach_add_(weights, updates, alpha=-learning_rate)
