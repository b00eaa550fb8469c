"""A textured ball in a textured spherical room, traced exactly, far from the origin and at an odd scale."""

import json

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

from trainer.cameras import Lens, looking_at

CENTRE, BALL, ROOM = np.array([40.0, -7.0, 12.0]), 3.0, 14.0
NOISE = np.random.default_rng(0).random((3, 32, 32, 32))


def poses(count):
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = CENTRE + np.column_stack([9 * np.cos(turns), 9 * np.sin(turns), 2 + 2 * np.sin(3 * turns)])
    return [looking_at(eye, CENTRE, np.eye(3)[2]) for eye in eyes]


def photograph(lens, pose, grain=0.7):
    """RGB bytes, and which pixels show the ball."""
    directions, origin = lens.unproject(lens.pixels()) @ pose[:3, :3].T, pose[:3, 3] - CENTRE
    along = directions @ origin
    to_ball = along**2 - origin @ origin + BALL**2
    distance = -along + np.where(to_ball > 0, -np.sqrt(np.abs(to_ball)), np.sqrt(to_ball - BALL**2 + ROOM**2))
    points = (origin + distance[..., None] * directions) * np.where(to_ball > 0, 1.6, 0.8)[..., None]
    rgb = [map_coordinates(channel, np.moveaxis(points, -1, 0) * grain, order=1, mode="grid-wrap") for channel in NOISE]
    return (np.stack(rgb, -1) * 255).astype(np.uint8), to_ball > 0


def write_room(folder, count=30, alpha=False):
    lens, frames = Lens(48, 40, 45, 45, 24, 20, k1=-0.05), []
    (folder / "images").mkdir(parents=True)
    for index, pose in enumerate(poses(count)):
        rgb, ball = photograph(lens, pose)
        Image.fromarray(np.dstack([rgb, ball * np.uint8(255)]) if alpha else rgb).save(
            folder / "images" / f"{index:03d}.png"
        )
        frames.append({"file_path": f"images/{index:03d}.png", "transform_matrix": (pose * [1, -1, -1, 1]).tolist()})
    (folder / "transforms.json").write_text(json.dumps({"fl_x": 45, "w": 48, "h": 40, "k1": -0.05, "frames": frames}))
    return folder
