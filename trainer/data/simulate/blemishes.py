"""What field footage has in it besides the wall. Pictures are grey, from 0 to 1, and are changed in place."""

import cv2
import numpy as np
from jaxtyping import Float

from trainer.cameras import Lens

Picture = Float[np.ndarray, "height width"]


def add_weather(tone: Picture, conditions: tuple[str, ...], rng: np.random.Generator) -> None:
    """Dust and drops that the lamp catches in one frame only."""
    size, glow = np.array(tone.shape[::-1]), np.zeros(tone.shape, np.uint8)
    for _ in range(rng.poisson(40) if "dust" in conditions else 0):
        radius = round(size[0] * rng.uniform(0.001, 0.007))
        cv2.circle(glow, (rng.random(2) * size).astype(int).tolist(), radius, int(rng.integers(15, 70)), -1)
    for _ in range(rng.poisson(2) if "drips" in conditions else 0):
        start = rng.random(2) * size
        end = start + rng.uniform(0.15, 0.5) * (size / 2 - start)
        ends = (place.astype(int).tolist() for place in (start, end))
        cv2.line(glow, *ends, int(rng.integers(30, 90)), round(size[0] * 0.008), cv2.LINE_AA)
    if glow.any():
        tone += cv2.GaussianBlur(glow, (0, 0), 0.002 * size[0]) / np.float32(255)


def add_strut(tone: Picture) -> None:
    """A lit arm of the rig that reaches into one corner, with two screws."""
    height, width = tone.shape
    arm = np.array([[1, 0.2], [0.87, 0.14], [0.84, 0], [1, 0]]) * [width, height]
    cv2.fillPoly(tone, [arm.astype(np.int32)], 0.62)
    for across in (0.96, 0.9):
        cv2.circle(tone, (round(across * width), round(0.08 * height)), round(0.012 * width), 0.3, -1)


def add_frame(tone: Picture, lens: Lens, conditions: tuple[str, ...], time_s: float, depth_mm: float) -> None:
    """What the lens barrel and the recorder add."""
    height, width = tone.shape
    if lens.fisheye:
        tone *= ((0.49 * height - np.linalg.norm(lens.pixels() - [lens.cx, lens.cy], axis=-1)) / 2).clip(0, 1)
    if "border" in conditions:
        tone[:, : round(0.03 * width)] = tone[:, -round(0.03 * width) :] = 0.02
    if "text" in conditions:
        lines = {"SHAFT 7 NORTH": (0.05, 0.07), f"{depth_mm / 1000:05.2f} m {time_s:05.1f}": (0.74, 0.96)}
        for colour, thickness in ((0.05, 3), (0.95, 1)):
            ink = np.zeros(tone.shape, np.uint8)
            for text, (across, down) in lines.items():
                place = round(across * width), round(down * height)
                cv2.putText(ink, text, place, cv2.FONT_HERSHEY_SIMPLEX, width / 1300, 255, thickness, cv2.LINE_AA)
            tone += (colour - tone) * (ink / np.float32(255))
