"""Resampling and filtering of images in memory."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from trainer.errors import InputError

DARK = 14  # Grey levels. Darker pixels hold only noise.


def over_white(rgba: UInt8[np.ndarray, "height width 4"]) -> Float[np.ndarray, "height width 3"]:
    unit = rgba / np.float32(255)
    return np.asarray(unit[..., :3] * unit[..., 3:] + (1 - unit[..., 3:]))


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def require_shape(path: Path, pixels: np.ndarray, width: int, height: int) -> None:
    """Refuse a picture that is not a `width` x `height` one at some scale."""
    require_aspect_ratio(path, (pixels.shape[1], pixels.shape[0]), width, height)


def require_aspect_ratio(path: Path, size: tuple[int, int], width: int, height: int) -> None:
    """Refuse an image `size` that is not `width` x `height` at some scale, to within rounding."""
    columns, rows = size
    if abs(columns * height - rows * width) > max(width, columns) + max(height, rows):
        raise InputError(f"{path} is {columns}x{rows}, but its camera is {width}x{height}.")


def marked(
    pixels: Float[np.ndarray, "point 2"], shape: tuple[int, ...], side: int
) -> UInt8[np.ndarray, "height width"]:
    """1 in a square around each pixel that is not NaN."""
    columns, rows = pixels[np.isfinite(pixels[:, 0])].astype(int).T
    marks = np.zeros(shape, np.uint8)
    marks[rows, columns] = 1
    return cv2.dilate(marks, np.ones((side, side), np.uint8))


def background(grey: Float[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """Broad shading, by a median over about 35 pixels, which a speck or a bolt does not move."""
    small = cv2.resize(grey, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(cv2.medianBlur(small, 5), 5), grey.shape[::-1])


def despeckled(grey: np.ndarray) -> Float[np.ndarray, "height width"]:
    """With dust and drops, which the lamp makes far brighter than any texture, cut down to the texture's level."""
    shading = background(grey := grey.astype(np.float32))
    texture = np.abs(grey - shading)[::3, ::3][shading[::3, ::3] > 0.3 * shading.max()]
    return np.minimum(grey, shading + 3.5 * np.median(texture) if len(texture) else np.inf)


def flat_field(grey: np.ndarray, blur: float) -> UInt8[np.ndarray, "height width"]:
    """Texture at even contrast, without the lamp's fall-off. Zero pixels are outside the picture."""
    inside = (grey > 0).astype(np.float32)

    def smooth(pixels: np.ndarray, sigma: float) -> np.ndarray:
        side = (2 * round(1.2 * sigma) + 1,) * 2
        return cv2.blur(cv2.blur(pixels, side), side)

    light = np.log(grey.astype(np.float32) + 4) * inside
    detail = (light - smooth(light, blur) / (smooth(inside, blur) + 1e-4)) * inside
    contrast = np.sqrt(np.abs(smooth(detail * detail, 2 * blur)) / (smooth(inside, 2 * blur) + 1e-4))
    return (128 + 40 * detail / (contrast + 0.002)).clip(0, 255).astype(np.uint8)
