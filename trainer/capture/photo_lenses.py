"""Recognizes circular fisheye and equirectangular images, which SfM would otherwise solve as pinholes."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from trainer.data.images import DARK, resized
from trainer.io.images import read_image

SAMPLE_COUNT = 12
MAX_SAMPLE_WIDTH = 640
MIN_RIM_FRACTION = 0.03  # Of the image. Less is vignetting.
MAX_CIRCLE_ERROR = 0.03  # Of the circle's area.
RIM_MARGIN = 0.02  # Of the radius. The rim is blurred, and its edge would match between all views.
MAX_SEAM_RATIO = 2.0


@dataclass(frozen=True)
class LensPrior:
    """A COLMAP camera `model` with initial `parameters`, and the pixels inside a fisheye's image circle."""

    model: str
    parameters: tuple[float, ...]
    usable: Bool[np.ndarray, "height width"] | None = None


def _is_panorama(grays: UInt8[np.ndarray, "image height width"]) -> bool:
    """A whole sphere's left and right edges differ no more than adjacent columns do, and far less than distant ones."""
    if abs(grays.shape[2] - 2 * grays.shape[1]) > 1:
        return False
    values = grays.astype(np.float32)
    seam = np.abs(values[..., 0] - values[..., -1]).mean()
    adjacent = np.abs(values[..., [0, -2]] - values[..., [1, -1]]).mean()
    distant = np.abs(values[..., 0] - values[..., values.shape[2] // 8]).mean()
    return bool(seam < MAX_SEAM_RATIO * adjacent and MAX_SEAM_RATIO * seam < distant)


def _create_disk(width: int, height: int, x: float, y: float, radius: float) -> Bool[np.ndarray, "height width"]:
    return np.asarray(np.hypot(np.arange(0.5, width) - x, np.arange(0.5, height)[:, None] - y) < radius)


def _find_image_circle(grays: UInt8[np.ndarray, "image height width"]) -> tuple[float, float, float] | None:
    """Return the center and radius of the disk outside which every image is black."""
    _, height, width = grays.shape
    is_lit = cv2.medianBlur(grays.max(0), 5) > 2 * DARK
    if not 0.25 < is_lit.mean() < 1 - MIN_RIM_FRACTION:
        return None
    contours, _ = cv2.findContours(is_lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    (x, y), radius = cv2.minEnclosingCircle(max(contours, key=cv2.contourArea))
    disk = _create_disk(width, height, x + 0.5, y + 0.5, radius)
    is_centered = math.hypot(x - width / 2, y - height / 2) < 0.2 * radius
    is_round = (disk != is_lit).sum() < MAX_CIRCLE_ERROR * disk.sum()
    return (x + 0.5, y + 0.5, radius) if is_centered and is_round and 1 - disk.mean() > MIN_RIM_FRACTION else None


def detect_lens(images: list[Path], width: int, height: int) -> LensPrior | None:
    """Return a prior for one camera's `images` of this size, or None for an ordinary lens."""
    scale = max(1.0, width / MAX_SAMPLE_WIDTH)
    samples = images[:: len(images) // SAMPLE_COUNT + 1]
    grays = np.array([resized(read_image(path, "L"), round(width / scale), round(height / scale)) for path in samples])
    if _is_panorama(grays):
        return LensPrior("EQUIRECTANGULAR", (width, height))
    if not (circle := _find_image_circle(grays)):
        return None
    x, y, radius = (scale * value for value in circle)
    focal = radius / (math.pi / 2)  # A field of view of 180 degrees, which bundle adjustment refines.
    usable = _create_disk(width, height, x, y, (1 - RIM_MARGIN) * radius)
    return LensPrior("RADIAL_FISHEYE", (focal, x, y, 0.0, 0.0), usable)
