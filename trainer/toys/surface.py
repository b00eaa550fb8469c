"""The closed surface of a toy's field."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from trainer.data.images import resized
from trainer.data.meshes import Mesh, level_surface
from trainer.errors import InputError
from trainer.models.fewview.base import Field

CELLS, COARSENESS = 144, 3
LIMIT, MARGIN, SMOOTHING_CELLS = 5.0, 0.4, 1.2
RIM_CELLS, ROD_CELLS = 2.5, 3.0
MIN_PIECE_SHARE = 0.02


def _world(field: Field, cells: Float[Tensor, "point 3"], count: int) -> Float[Tensor, "point 3"]:
    """Of rows, columns and layers in a grid over the first photo's frustum."""
    places = ((2 * cells[:, [1, 0, 2]] + 1) / count - 1).float()
    return field.encoding.frustums.world(places[None].to(field.device))[0].cpu()


def _probe(field: Field, levels: Float[Tensor, "row column layer"], chosen: Bool[Tensor, "row column layer"]) -> None:
    if chosen.any():
        levels[chosen] = field.probe(_world(field, chosen.nonzero(), len(levels)))[0].clamp(min=-4 * LIMIT)


def _grown(cells: Bool[Tensor, "row column layer"]) -> Bool[Tensor, "row column layer"]:
    return torch.from_numpy(ndimage.binary_dilation(cells.numpy()))


def _levels(field: Field, mask: Bool[Tensor, "row column"]) -> Float[np.ndarray, "row column layer"]:
    """Coarsely everywhere behind the mask; finely near the surface, and on rays that have still met nothing."""
    outline = F.max_pool2d(mask[None].float(), COARSENESS)[0].bool()
    coarse = torch.full((len(outline),) * 3, -4 * LIMIT)
    _probe(field, coarse, outline[..., None].expand_as(coarse))
    levels = F.interpolate(coarse[None, None], scale_factor=COARSENESS, mode="trilinear")[0, 0]
    near = F.interpolate((_grown(coarse > -1) & _grown(coarse < 1))[None, None].float(), scale_factor=COARSENESS)
    _probe(field, levels, near[0, 0].bool() & _grown(mask[..., None]))
    _probe(field, levels, (mask & (levels.amax(2) < MARGIN))[..., None].expand_as(levels))
    return np.asarray(levels.numpy())


def _rods(
    levels: Float[np.ndarray, "row column layer"], mask: Bool[np.ndarray, "row column"]
) -> Float[np.ndarray, "row column layer"]:
    """Thin matter at the likeliest depth, on rays that the mask says meet the toy and the field says miss it."""
    layers, peak = np.arange(levels.shape[2], dtype=np.float32), levels.max(2)
    weights = (
        np.exp(2 * levels.clip(max=2))
        * ((levels - levels.min(2, keepdims=True)) / (np.ptp(levels, axis=2, keepdims=True) + 1e-6)) ** 8
        * mask[..., None]
    )
    moment, total = (ndimage.gaussian_filter(part, 2) for part in (weights @ layers, weights.sum(2)))
    inward = ndimage.distance_transform_edt(mask)
    missed = mask & (peak < 0) & (np.maximum(ndimage.distance_transform_edt(peak < 0), inward - 1) > RIM_CELLS)
    thickness = np.minimum(inward, ROD_CELLS) + 0.5
    radius = ndimage.gaussian_filter(
        np.where(ndimage.binary_dilation(missed, iterations=4, mask=mask), thickness, -1), 0.6
    )
    return np.asarray(radius[..., None] - np.abs(layers - (moment / (total + 1e-30))[..., None]), np.float32)


def _one_body(levels: Float[np.ndarray, "row column layer"]) -> Float[np.ndarray, "row column layer"]:
    """Without crumbs and closed hollows. No level is so near 0 that two vertices would coincide."""
    pieces = ndimage.label(levels > 0)[0]
    sizes = np.bincount(pieces[pieces > 0], minlength=1)
    spaces = ndimage.label(~(sizes > MIN_PIECE_SHARE * sizes.max())[pieces])[0]
    return np.asarray(np.where(spaces == 1, -1, 1).astype(np.float32) * np.maximum(np.abs(levels), 0.02))


def toy_surface(field: Field, cells: int = CELLS) -> Mesh:
    """Watertight, facing outwards, and with the first photo's outline."""
    alpha = resized(field.encoding.frustums.sources.pictures[0, 0, ..., 3].cpu().numpy(), cells, cells) / np.float32(
        255
    )
    levels = _levels(field, torch.from_numpy(alpha > 0.4))
    levels = ndimage.gaussian_filter(levels.clip(-LIMIT, LIMIT), SMOOTHING_CELLS)
    levels = np.maximum(levels, _rods(levels, alpha > 0.5))
    levels = np.minimum(levels, 2 * LIMIT * (ndimage.gaussian_filter(alpha, 0.7)[..., None] - 0.4))
    mesh = level_surface(-_one_body(np.pad(levels, 1, constant_values=-LIMIT)), np.full(3, -1), 1)
    if not len(mesh.triangles):
        raise InputError("The model finds no solid toy behind the cut-out.")
    vertices = _world(field, torch.from_numpy(mesh.vertices), cells).double().numpy()
    outward = np.linalg.det((vertices - vertices.mean(0))[mesh.triangles]).sum() > 0
    return Mesh(vertices, mesh.triangles if outward else mesh.triangles[:, ::-1])
