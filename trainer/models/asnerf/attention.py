"""Task-modulated attention and dynamic adapters (equations 1 to 5, and 7)."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trainer.rendering.grids import prefers_torch_operators

TASKS = ("texture", "shape", "colour", "depth")
HEAD_WIDTH = 64


def sinusoid(tokens: int, width: int) -> Float[Tensor, "token width"]:
    angles = torch.arange(tokens)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class TaskBlock(nn.Module):
    """A transformer layer whose heads are shared out among the tasks.

    Equation 1 gives each token a relevance to each task, here bounded and starting at 0. Equation 2 scales that
    task's attention logits by its exponential. Equations 3 and 4 multiply the position code by it, which at 0 would
    erase position, so that code is added to the backbone's own.
    """

    code: Tensor

    def __init__(self, width: int, tokens: int, relevance_width: int, modulated: bool) -> None:
        super().__init__()
        self.heads, self.modulated = width // HEAD_WIDTH, modulated
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.relevance = nn.Sequential(
            nn.Linear(width, relevance_width), nn.ReLU(), nn.Linear(relevance_width, len(TASKS))
        )
        self.split, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 3 * width), nn.ReLU(True), nn.Linear(3 * width, width))
        self.register_buffer("code", sinusoid(tokens, width // len(TASKS))[:, None], persistent=False)
        for parameter in self.relevance[2].parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Float[Tensor, "picture token width"]) -> Tensor:
        normed = self.before(tokens).to(tokens)
        if self.modulated:
            relevance = self.relevance(normed).tanh()[..., None]
            normed = normed + (relevance * self.code.to(relevance)).flatten(2)
        queries, keys, values = self.split(normed).unflatten(2, (3, self.heads, HEAD_WIDTH)).unbind(2)
        if self.modulated:
            queries = queries * relevance.exp().to(queries).repeat_interleave(self.heads // len(TASKS), 2)
        queries, keys, values = (part.transpose(1, 2) for part in (queries * HEAD_WIDTH**-0.5, keys, values))
        if prefers_torch_operators(values):
            attended = F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
        else:  # On a CPU, the fused kernel is slower at this size.
            attended = (queries @ keys.mT).softmax(-1) @ values
        tokens = tokens + self.join(attended.transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.feed(self.between(tokens))
        return result


class Adapters(nn.Module):
    """Equation 5 for the four tasks at once, with SiLU for its activation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Linear(width, width, bias=False)
        self.gamma, self.bias = (
            nn.Parameter(torch.ones(len(TASKS), 1)),
            nn.Parameter(torch.zeros(len(TASKS), width // len(TASKS))),
        )

    def forward(self, tokens: Tensor) -> Float[Tensor, "picture token width"]:
        own = self.weigh(tokens).unflatten(2, self.bias.shape)
        return F.silu(torch.addcmul(self.bias.to(own), self.gamma.to(own), own)).flatten(2)


def cross_task_loss(features: Float[Tensor, "picture token width"]) -> Tensor:
    """Equation 7 on a normalised quarter of each task's features, so they can neither shrink nor all become one.

    Each pair's weight starts near 0.5 and follows how alike the pair is. It has no gradient, or it would fall to 0.
    """
    tasks = features.unflatten(2, (len(TASKS), -1))
    shared = tasks[..., : tasks.shape[-1] // 4].float().flatten(0, 1)
    shared = F.normalize(shared - shared.mean(0), dim=-1).transpose(0, 1).flatten(1)
    likeness = (shared @ shared.T).float() / features[..., 0].numel()
    pairs = ~torch.eye(len(TASKS), dtype=torch.bool, device=features.device)
    return ((0.5 + 0.5 * likeness.detach()) * (2 - 2 * likeness) * pairs).sum() / (len(TASKS) * (len(TASKS) - 1))
