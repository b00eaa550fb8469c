"""Renderings as pictures for people."""

from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from trainer.cameras import Lens
from trainer.io.images import to_bytes
from trainer.rendering.rays import Rendering

Picture = UInt8[np.ndarray, "height width 3"]


def heat(values: Float[np.ndarray, "height width"]) -> Picture:
    """From blue at 0 to red at 1."""
    return np.ascontiguousarray(cv2.applyColorMap(to_bytes(values), cv2.COLORMAP_TURBO)[..., ::-1])


def camera_depth(rendering: Rendering, lens: Lens) -> Float[np.ndarray, "height width"]:
    return np.asarray(rendering.distance.numpy() * lens.unproject(lens.pixels())[..., 2])


def depth_limits(depth: Float[np.ndarray, "height width"], rendering: Rendering) -> Float[np.ndarray, " 2"]:
    """Logarithms, over the pixels that show something."""
    solid = rendering.opacity.numpy() > 0.5
    limits = np.quantile(np.log(np.abs(depth[solid] if solid.any() else depth) + 1e-9), [0.01, 0.95])
    return np.asarray(limits + np.array([-1, 1]) * np.clip(np.ptp(limits) / 4, 0.01, 0.2))


def masked(picture: np.ndarray, rendering: Rendering) -> Picture:
    """White where nothing is."""
    return np.where(rendering.opacity.numpy()[..., None] > 0.5, to_bytes(picture), np.uint8(255))


def depth_picture(depth: Float[np.ndarray, "height width"], rendering: Rendering, limits: np.ndarray) -> Picture:
    """Coloured by its logarithm, near in red."""
    return masked(heat((limits[1] - np.log(np.abs(depth) + 1e-9)) / np.ptp(limits)), rendering)


def normal_picture(rendering: Rendering, world_from_camera: Float[np.ndarray, "4 4"]) -> Picture:
    assert rendering.normals is not None
    return masked(0.5 + 0.5 * rendering.normals.numpy() @ world_from_camera[:3, :3] * [1, -1, -1], rendering)


def error_picture(rendered: np.ndarray, truth: np.ndarray) -> tuple[Picture, float]:
    """Each pixel's mean error, and the error that is drawn in red."""
    error = np.abs(rendered - truth).mean(2)
    most = max(float(np.quantile(error, 0.995)), 0.01)
    return heat(error / most), most


def magnified(picture: np.ndarray, across: float, down: float, times: int) -> Picture:
    """The region around a place, given as shares of the width and height, with its pixels as blocks."""
    size = np.array(picture.shape[:2])
    extent = np.maximum(size // times, 1)
    top, left = (np.array([down, across]) * size - extent / 2).clip(0, size - extent).astype(int)
    return to_bytes(picture)[top : top + extent[0], left : left + extent[1]].repeat(times, 0).repeat(times, 1)


def task_pictures(encoding: Any) -> dict[str, Picture]:
    """What AS-NeRF's four task heads make of the first photo."""
    tasks = {task: maps[0].float().cpu().numpy() for task, maps in encoding.features.tasks.items()}
    drawn = {
        "texture": 0.5 + 3 * tasks["texture"],
        "shape": 0.5 + 0.5 * tasks["shape"][..., :3] * [1, -1, -1],
        "colour": 0.5 + tasks["colour"],
        "depth": heat(0.5 - tasks["depth"][..., 0] / 1.6),
    }
    return {task: np.where(tasks["shape"][..., 3:] > 0, to_bytes(maps), np.uint8(255)) for task, maps in drawn.items()}
