"""Which way a camera travels, and how fast, from patches that it saw twice."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from trainer.cameras import frame_along
from trainer.capture.bundle import NOT_A_BORE
from trainer.capture.keyframes import Keyframe
from trainer.data.images import DARK, flat_field
from trainer.errors import InputError

PAIRS = 24
BRISK = 0.7  # The quantile of the steps that is their pace, so that stops do not count.
WIDTH, PATCH, SEARCH = 256, 21, 40  # In pixels.
MIN_LIKENESS, MISS = 0.45, 0.012


@dataclass(frozen=True)
class Travel:
    """`direction` is in the camera's frame. `pace` is the usual step between keyframes, in distances to the wall."""

    direction: Float[np.ndarray, " 3"]
    pace: float

    @property
    def bore_from_camera(self) -> Float[np.ndarray, "4 4"]:
        pose = np.eye(4)
        pose[:3, :3] = frame_along(self.direction, np.eye(3)[2 if abs(self.direction[2]) < 0.98 else 0])
        return pose


def way_down(world_from_camera: Float[np.ndarray, "frame 4 4"]) -> Travel:
    """Of a camera that has been posed."""
    steps = np.einsum("vij,vi->vj", world_from_camera[:-1, :3, :3], np.diff(world_from_camera[:, :3, 3], axis=0))
    return Travel(steps.mean(0) / (pace := float(np.linalg.norm(steps.mean(0)))), pace)


def _matches(first: np.ndarray, second: np.ndarray, usable: np.ndarray) -> Float[np.ndarray, "patch 2 2"]:
    """The middles of a lattice of patches in both pictures; NaN where one is masked or finds no likeness."""
    height, width = first.shape
    corners = [(x, y) for y in range(0, height - PATCH + 1, PATCH) for x in range(0, width - PATCH + 1, PATCH)]
    found = np.full((len(corners), 2, 2), np.nan)
    for row, (x, y) in zip(found, corners, strict=True):
        if usable[y : y + PATCH, x : x + PATCH].mean() > 0.9:
            left, top, patch = max(x - SEARCH, 0), max(y - SEARCH, 0), first[y : y + PATCH, x : x + PATCH]
            near = second[top : y + PATCH + SEARCH, left : x + PATCH + SEARCH]
            _, likeness, _, (across, down) = cv2.minMaxLoc(cv2.matchTemplate(near, patch, cv2.TM_CCOEFF_NORMED))
            if likeness > MIN_LIKENESS:
                row[:] = np.array([[x, y], [left + across, top + down]]) + PATCH / 2
    return found


def _steps(rays: Float[np.ndarray, "pair patch 2 3"], way: np.ndarray) -> tuple[np.ndarray, float]:
    """Were this the way down: each pair's step, and how many matches agree with their pair's step and twist."""
    x, y, z = np.moveaxis(rays @ frame_along(way).T, -1, 0)
    across = np.hypot(x, y)
    twists = np.arctan2(x[..., 0] * y[..., 1] - y[..., 0] * x[..., 1], x[..., 0] * x[..., 1] + y[..., 0] * y[..., 1])
    steps = -np.diff(z / across)[..., 0]
    usual = [
        np.take_along_axis(np.sort(part), np.isfinite(part).sum(1, keepdims=True) // 2, 1) for part in (twists, steps)
    ]
    misses = np.hypot((twists - usual[0]) * across[..., 0], (steps - usual[1]) * across.prod(-1))
    return usual[1][:, 0], float(np.nansum(1 / (1 + (misses / MISS) ** 2)))


def find_travel(frames: list[Keyframe]) -> Travel:
    """`frames` are one camera's, in order."""
    lens = frames[0].lens.shrunk(frames[0].lens.width / WIDTH)
    starts = np.unique(np.linspace(0, len(frames) - 2, PAIRS).astype(int))
    wanted = np.union1d(starts, starts + 1)
    greys = np.array([frames[place].grey(lens.width, lens.height) for place in wanted])
    flat = np.array([flat_field(grey * (grey > DARK), 4) for grey in greys], np.float32)
    pictures = dict(zip(wanted, flat - flat.mean(0), strict=True))
    usable = dict(zip(wanted, greys > DARK, strict=True))
    pixels = np.array([_matches(pictures[start], pictures[start + 1], usable[start]) for start in starts])
    pixels = pixels[np.isfinite(pixels[..., 0, 0]).sum(1) >= 5]
    if len(pixels) >= 2:
        pixels = np.concatenate([pixels, np.full_like(pixels[:, :1], np.nan)], 1)
        rays, best = np.where(np.isfinite(pixels[..., :1]), lens.unproject(np.nan_to_num(pixels)), np.nan), np.eye(3)[2]
        for reach, count in ((1.75, 15), (0.25, 7), (0.06, 5)):
            turns = np.stack(np.meshgrid(*[np.linspace(-reach, reach, count)] * 2), -1).reshape(-1, 2)
            ways = Rotation.from_rotvec(turns @ frame_along(best)[:2]).apply(best)
            best = max(ways, key=lambda way: _steps(rays, way)[1])
        steps = _steps(rays, best)[0]
        pace = float(np.quantile(np.abs(steps), BRISK))
        if pace > 0.005 and abs(heading := np.sign(steps[np.abs(steps) > pace / 3]).mean()) > 0.35:
            return Travel(best * np.sign(heading), pace)
    raise InputError(f"{NOT_A_BORE}: '{frames[0].camera}' shows no steady motion along a textured wall.")
