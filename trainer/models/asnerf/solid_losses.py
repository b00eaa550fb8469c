"""Supervision by a toy's true shape, where the data set has it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.data.toy_batch import Solids
from trainer.models.asnerf.decoder import Decoder, Encoding
from trainer.models.asnerf.volume import CELLS
from trainer.models.fewview.frustums import cell_centres
from trainer.rendering.grids import read_grids

DOUBTFUL_POINTS = 1024
NEAR = 0.05  # In half crops.


def _inside(solids: Solids, points: Tensor) -> Tensor:
    low, high = solids.bounds[:, :1], solids.bounds[:, 1:]
    x, y, z = (2 * (points - low) / (high - low) - 1).unbind(-1)
    toys = torch.arange(len(points), device=points.device)[:, None]
    within = (x.abs() < 1) & (y.abs() < 1) & (z.abs() < 1)
    return read_grids(solids.inside[..., None], toys, torch.stack([y, x, z], -1))[..., 0] * within


def solid_losses(decoder: Decoder, encoding: Encoding, solids: Solids) -> dict[str, Tensor]:
    """Every coarse cell; then the fine field near the true surface and where the coarse one is in doubt."""
    frustums, coarse = encoding.frustums, encoding.guide[..., 0].flatten(1)
    (toys, count), centres = (
        solids.points.shape[:2],
        cell_centres(CELLS, CELLS, CELLS, device=coarse.device).view(-1, 3),
    )
    with torch.no_grad():
        cells = _inside(solids, frustums.world(centres.expand(toys, -1, -1)))
        doubt = (coarse.sigmoid() * (1 - coarse.sigmoid()) + 1e-3).cumsum(1)
        drawn = torch.searchsorted(doubt, torch.rand(toys, DOUBTFUL_POINTS, device=doubt.device) * doubt[:, -1:]).clamp(
            max=len(centres) - 1
        )
        doubtful = frustums.world(centres[drawn] + (2 * torch.rand(*drawn.shape, 3, device=doubt.device) - 1) / CELLS)
        near = solids.points + NEAR * frustums.unit[:, None, None] * torch.randn_like(solids.points)
        places = torch.cat([solids.points[:, : count // 2], near, doubtful], 1)
        inside = _inside(solids, places[:, count // 2 :])
    points = decoder(encoding, *frustums.project(places))
    colours = points.rgb.view(toys, -1, 3)[:, : count // 2] - solids.colours[:, : count // 2] / 255
    return {
        "cells": 12 * F.binary_cross_entropy_with_logits(coarse, cells),
        "occupancy": 2 * F.binary_cross_entropy_with_logits(points.logit.view(toys, -1)[:, count // 2 :], inside),
        "surface_colour": 2 * F.smooth_l1_loss(colours, torch.zeros_like(colours), beta=0.1),
    }
