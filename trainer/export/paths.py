"""Camera paths for videos."""

import numpy as np

from trainer.cameras import Cameras, Lens, bearing, frame_along, looking_at
from trainer.shaft.axis import Centreline

SHAFT_LENS = Lens(480, 360, 200, 200, 240, 180)


def pinhole(cameras: Cameras) -> Lens:
    lens = cameras.lens(0)
    return Lens(lens.width, lens.height, lens.fx, lens.fx, lens.width / 2, lens.height / 2)


def orbit(cameras: Cameras, frames: int) -> Cameras:
    """Around what the cameras look at, at their usual distance and height. It swings if they did not go round."""
    focus, up = cameras.focus(), cameras.up()
    offsets = cameras.centres - focus
    frame = frame_along(up)
    x, y, height = frame @ offsets.T
    azimuths = np.sort(np.arctan2(y, x))
    gaps = np.diff(azimuths, append=azimuths[0] + 2 * np.pi)
    turn = np.linspace(0, 2 * np.pi, frames, endpoint=False)
    if gaps.max() > np.pi / 2:
        turn = azimuths[gaps.argmax()] + gaps.max() / 2 + np.pi + 0.85 * (np.pi - gaps.max() / 2) * np.sin(turn)
    radius = np.quantile(np.hypot(x, y), 0.6)
    eyes = (
        focus
        + np.column_stack([radius * np.cos(turn), radius * np.sin(turn), np.full(frames, np.median(height))]) @ frame
    )
    return Cameras.of([pinhole(cameras)] * frames, [looking_at(eye, focus, up) for eye in eyes])


def turned(
    pose: np.ndarray, focus: np.ndarray, up: np.ndarray, azimuth_deg: float, rise_deg: float = 0, zoom: float = 1
) -> np.ndarray:
    """A camera carried around the focus, raised and brought nearer, and then aimed at it."""
    frame = frame_along(up, pose[:3, 3] - focus)
    out, _, height = frame @ (pose[:3, 3] - focus)
    turn, rise = np.radians(azimuth_deg), np.clip(np.arctan2(height, out) + np.radians(rise_deg), -1.55, 1.55)
    away = bearing(turn, rise) @ frame[[1, 2, 0]]
    return looking_at(focus + away * np.hypot(out, height) / zoom, focus, up)


def turntable(cameras: Cameras, focus: np.ndarray, up: np.ndarray, frames: int) -> Cameras:
    """All the way round, from the first camera."""
    poses = [turned(cameras.world_from_camera[0], focus, up, 360 * frame / frames) for frame in range(frames)]
    return Cameras.of([pinhole(cameras)] * frames, poses)


def fly_through(cameras: Cameras, centreline: Centreline, frames: int) -> Cameras:
    """Down a shaft's centreline with a wide lens, 12 o'clock up."""
    depths = np.linspace(
        centreline.depths[0], max(cameras.centres[:, 2].max() - centreline.radius, centreline.depths[0]), frames
    )
    return Cameras.of([SHAFT_LENS] * frames, [in_shaft(centreline, depth, 0, 0) for depth in depths])


def in_shaft(centreline: Centreline, depth_mm: float, azimuth_deg: float, tilt_deg: float) -> np.ndarray:
    """On the centreline, tilted from straight down towards a clock position, which is then at the picture's top."""
    turn, tilt = np.radians([azimuth_deg, tilt_deg])
    eye, out = np.append(centreline.at(np.array(depth_mm))[:2], depth_mm), np.array([np.cos(turn), np.sin(turn), 0])
    down = np.eye(3)[2]
    return looking_at(eye, eye + np.cos(tilt) * down + np.sin(tilt) * out, np.cos(tilt) * out - np.sin(tilt) * down)
