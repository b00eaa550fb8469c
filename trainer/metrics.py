"""Scores for pictures, whose values run from 0 to 1, and for clouds."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from trainer.hub import fetch_model_file

Picture = Float[np.ndarray, "height width 3"]
Mask = Bool[np.ndarray, "height width"]

BACKBONE = "vgg16.tv_in1k"
CHAMFER_POINTS = 100_000
DEFINITIONS = {
    "psnr": "equation 11 over each view's RGB, then the mean over views",
    "ssim": "equation 13, 11x11 Gaussian window with sigma 1.5, without the 5-pixel border, mean over RGB",
    "lpips": f"LPIPS 0.1 on {BACKBONE}",
    "perceptual": f"mean squared difference of the same five {BACKBONE} layers, averaged over the layers",
}


def psnr(rendered: Picture, truth: Picture, usable: Mask) -> float:
    return float(-10 * np.log10(max(np.square(rendered - truth)[usable].mean(dtype=np.float64), 1e-10)))


def compute_co3d_psnr(
    rendered: Picture, premultiplied: Picture, probability: Float[np.ndarray, "height width"]
) -> dict[str, float | None]:
    """Return the CO3D challenge's `psnr_masked` and `psnr_fg`, whose truth is black where `probability` <= 0.5.

    `premultiplied` is the true image times its foreground `probability`.
    """
    mask = probability > 0.5
    truth = np.divide(premultiplied, probability[..., None], np.zeros_like(premultiplied), where=mask[..., None])
    return {
        "psnr_masked": psnr(rendered, truth, np.ones_like(mask)),
        "psnr_fg": psnr(rendered, truth, mask) if mask.any() else None,
    }


def ssim(rendered: Picture, truth: Picture, usable: Mask) -> float:
    x, y = rendered.astype(np.float64), truth.astype(np.float64)
    mx, my, xx, yy, xy = (
        cv2.GaussianBlur(picture, (11, 11), 1.5)[5:-5, 5:-5] for picture in (x, y, x * x, y * y, x * y)
    )
    similarity = (
        (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4) / ((mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4))
    )
    return float(similarity[usable[5:-5, 5:-5]].mean())


def fitted_exposure(rendered: Picture, truth: Picture, usable: Mask) -> Picture:
    """The rendering times the one gain for each channel that brings it nearest the truth."""
    gains = (rendered * truth)[usable].sum(0, np.float64) / (np.square(rendered)[usable].sum(0, np.float64) + 1e-9)
    return np.asarray((rendered * gains.astype(np.float32)).clip(0, 1))


def backbone_weights() -> dict[str, torch.Tensor]:
    """From the Hugging Face hub or its local cache. Raises `InputError` where neither has them."""
    from safetensors import safe_open

    with safe_open(fetch_model_file(f"timm/{BACKBONE}"), "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys() if name.startswith("features.")}  # noqa: SIM118


@cache
def perceptual_network() -> Any:
    """LPIPS, whose own download of its backbone is replaced with the same weights from timm."""
    import lpips

    weights = backbone_weights()
    with warnings.catch_warnings(action="ignore"):
        network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    # The package's own linear weights predate the zip format that `weights_only` requires. They are not user input.
    linear_path = Path(lpips.__file__).parent / "weights" / "v0.1" / "vgg.pth"
    network.load_state_dict(torch.load(linear_path, "cpu", weights_only=False), strict=False)
    network.net.load_state_dict(
        {name: weights["features." + name.split(".", 1)[1]] for name in network.net.state_dict()}
    )
    return network.requires_grad_(False).to(memory_format=torch.channels_last)


def perceptual(rendered: Picture, truth: Picture) -> dict[str, float]:
    """LPIPS (equation 14) and the perceptual loss, from one pass of the backbone."""
    network, distance, loss = perceptual_network(), 0.0, 0.0
    layers = [
        network.net(network.scaling_layer(torch.from_numpy(2 * picture - 1).float()[None].permute(0, 3, 1, 2)))
        for picture in (rendered, truth)
    ]
    for weigh, ours, theirs in zip(network.lins, *layers, strict=True):
        unit_ours, unit_theirs = (layer / (layer.norm(dim=1, keepdim=True) + 1e-10) for layer in (ours, theirs))
        distance += float(weigh((unit_ours - unit_theirs).square()).mean())
        loss += float((ours - theirs).square().mean()) / len(network.lins)
    return {"lpips": distance, "perceptual": loss}


def chamfer(points: Float[np.ndarray, "point 3"], truth: Float[np.ndarray, "true_point 3"]) -> float:
    """The mean of the two directions' mean distances to the nearest point, not squared."""
    rng = np.random.default_rng(0)
    a, b = (
        cloud if len(cloud) <= CHAMFER_POINTS else rng.choice(cloud, CHAMFER_POINTS, replace=False)
        for cloud in (points, truth)
    )
    return float(KDTree(a).query(b, workers=-1)[0].mean() + KDTree(b).query(a, workers=-1)[0].mean()) / 2
