"""Volume rendering in which the scale decides how many samples a ray gets (equations 8 and 9)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from trainer.models.asnerf.decoder import Decoder, Encoding
from trainer.rendering.compositor import composite, sample_weights
from trainer.rendering.grids import prefers_torch_operators, read_grids
from trainer.rendering.rays import Rays, Rendering
from trainer.rendering.samplers import resample

SCOUTS = 40
SCALE_STEPS = (0.4, 0.6)
MIN_OPACITY = 0.1
WEIGHT_PADDING = 1e-4


def density_of(logit: Tensor) -> Tensor:
    """For each half crop of length. Where the toy is in doubt it is a haze, and where it is certain, opaque."""
    return 24 * F.softplus(1.5 * logit - 1.5)


@dataclass(frozen=True)
class Marched:
    """`scouted` is each ray's opacity by the coarse grid alone."""

    rendering: Rendering
    scouted: Float[Tensor, " ray"]


def _compute_weights(optical_depth: Float[Tensor, "ray sample"]) -> Float[Tensor, "ray sample"]:
    if not prefers_torch_operators(optical_depth):
        return sample_weights(optical_depth)
    return (optical_depth - optical_depth.cumsum(1)).exp() * -(-optical_depth).expm1()


def _resample_padded(
    edges: Tensor, weights: Tensor, counts: Tensor, max_count: int, jitter: Tensor
) -> Float[Tensor, "ray edge"]:
    """`resample` with a count for each ray. Intervals past a ray's count have length 0."""
    if prefers_torch_operators(edges):
        cdf = F.pad((weights + WEIGHT_PADDING).cumsum(1), (1, 0))
        edge_indices = torch.arange(max_count + 1, device=edges.device).minimum(counts[:, None])
        targets = (edge_indices + jitter[:, None]) * cdf[:, -1:] / (counts[:, None] + 1)
        upper = torch.searchsorted(cdf, targets).clamp(1, weights.shape[1])
        low, high = cdf.gather(1, upper - 1), cdf.gather(1, upper)
        return edges.gather(1, upper - 1).lerp(edges.gather(1, upper), ((targets - low) / (high - low)).clamp(max=1))
    result = edges.new_zeros(len(edges), max_count + 1)
    for count in set(counts.unique().tolist()) - {0}:
        rows = (counts == count).nonzero()[:, 0]
        drawn = resample(edges[rows], weights[rows], count, jitter[rows], WEIGHT_PADDING)
        result[rows] = torch.cat([drawn, drawn[:, -1:].expand(-1, max_count - count)], 1)
    return result


def _list_samples(counts: Tensor, max_count: int) -> tuple[Tensor, ...]:
    """Return the ray and sample indices to decode. A GPU also decodes the padding, since `nonzero` synchronizes."""
    if prefers_torch_operators(counts):
        flat_indices = torch.arange(len(counts) * max_count, device=counts.device)
        return flat_indices // max_count, flat_indices % max_count
    return (torch.arange(max_count, device=counts.device) < counts[:, None]).nonzero().unbind(1)


def _scout(
    encoding: Encoding, rays: Rays, origins: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From the coarse grid, with no network: edges, generous weights, the scale on each ray, and its opacity."""
    near, far = encoding.frustums.span(rays)
    step = ((far - near) / SCOUTS)[:, None]
    edges = near[:, None] + step * torch.arange(SCOUTS + 1, device=near.device)
    middles = edges[:, :-1] + step * rays.jitter[:, None]
    places, _ = encoding.frustums.places(
        rays.views, origins[:, None, :1] + middles[..., None, None] * directions[:, None, :1]
    )
    logit, scale = read_grids(encoding.guide, rays.views[:, None], places[:, :, 0]).unbind(-1)
    length = step / encoding.frustums.unit[rays.views, None]
    opacity = 1 - (-(density_of(logit) * length).sum(1)).exp()
    with torch.no_grad():
        weights = _compute_weights(6 * logit.sigmoid() * length)
        widened = F.max_pool1d(weights[:, None], 3, 1, 1)[:, 0] * (weights.sum(1, keepdim=True) > MIN_OPACITY)
        return edges, widened, (weights * scale).sum(1) / weights.sum(1).clamp(min=1e-9), opacity


def march(decoder: Decoder, encoding: Encoding, rays: Rays, samples: int, allot: bool) -> Marched:
    """With `allot`, a ray gets a third, two thirds or all of `samples` by its scale, and none if it meets nothing."""
    origins, directions = encoding.frustums.project_rays(rays)
    scouts, guide, scale, scouted = _scout(encoding, rays, origins, directions)
    counts = (scouts[:, -1] > scouts[:, 0]) * samples
    if allot:
        thirds = 1 + (scale > SCALE_STEPS[0]).long() + (scale > SCALE_STEPS[1]).long()
        counts = thirds * samples // 3 * (guide.amax(1) > 0)
    edges = _resample_padded(scouts, guide / guide.sum(1, keepdim=True).clamp(min=1e-9), counts, samples, rays.jitter)
    middles, lengths = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff() / encoding.frustums.unit[rays.views, None]
    ray, sample = _list_samples(counts, samples)
    points = decoder(encoding, rays.views[ray], origins[ray] + middles[ray, sample, None, None] * directions[ray])

    thickness = torch.zeros_like(lengths).index_put(
        (ray, sample), density_of(points.logit + points.outside) * lengths[ray, sample]
    )
    colours = lengths.new_zeros(*lengths.shape, 3).index_put((ray, sample), points.rgb).permute(2, 0, 1)
    weights = _compute_weights(thickness)
    rendering = composite(weights, middles, colours, torch.zeros_like(rays.origins))
    weighted = weights[ray, sample, None] * torch.cat([points.spectrum, points.scale[:, None]], 1)
    summed = weighted.new_zeros(len(rays), weighted.shape[1]).index_add(0, ray, weighted)
    rendering.spectrum, rendering.scale, rendering.samples = summed[:, :-1], summed[:, -1], counts
    return Marched(rendering, scouted)
