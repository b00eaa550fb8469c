"""Square crops around a toy, and the source views that few-view models are given."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from trainer.cameras import Lens

SIDE = 224
MARGIN = 1.08


@dataclass(frozen=True)
class Window:
    """A square in a picture that is `width` pixels wide. It may reach past the edges."""

    left: int
    top: int
    side: int
    width: int

    @classmethod
    def around(cls, mask: UInt8[np.ndarray, "height width"]) -> "Window":
        left, top, across, down = cv2.boundingRect((mask > 127).view(np.uint8))
        half = int(MARGIN * max(across, down) / 2) + 1  # Even corners also suit pictures of half the size.
        return cls((left + across // 2 - half) // 2 * 2, (top + down // 2 - half) // 2 * 2, 2 * half, mask.shape[1])

    def cut(self, picture: np.ndarray, size: int) -> np.ndarray:
        """From the picture or a resized copy of it, with zeros past its edges."""
        left, top, side = (round(value * picture.shape[1] / self.width) for value in (self.left, self.top, self.side))
        square = np.zeros((side, side, *picture.shape[2:]), picture.dtype)
        held = picture[max(top, 0) : top + side, max(left, 0) : left + side]
        square[max(-top, 0) :, max(-left, 0) :][: held.shape[0], : held.shape[1]] = held
        return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR)

    def lens(self, whole: Lens, size: int) -> Lens:
        moved = whole._replace(width=self.side, height=self.side, cx=whole.cx - self.left, cy=whole.cy - self.top)
        return moved.shrunk(self.side / size)


def on_black(
    rgb: UInt8[np.ndarray, "height width 3"], mask: UInt8[np.ndarray, "height width"]
) -> UInt8[np.ndarray, "height width 4"]:
    """RGBA whose colours are multiplied by the mask."""
    return cv2.cvtColor(cv2.merge([rgb, mask]), cv2.COLOR_RGBA2mRGBA)


@dataclass(frozen=True)
class Photo:
    """A toy on black, with its pinhole camera."""

    pixels: UInt8[np.ndarray, "height width 4"]
    lens: Lens
    world_from_camera: Float[np.ndarray, "4 4"]

    @property
    def window(self) -> Window:
        return Window.around(self.pixels[..., 3])

    def cutout(self) -> UInt8[np.ndarray, "height width 4"]:
        """Ordinary RGBA, which `on_black` turns back."""
        return cv2.cvtColor(self.pixels, cv2.COLOR_mRGBA2RGBA)

    def cropped(self, size: int = SIDE) -> "Photo":
        window = self.window
        return Photo(window.cut(self.pixels, size), window.lens(self.lens, size), self.world_from_camera)


@dataclass
class Sources:
    """The crops of each toy in a batch. The first view is the reference.

    `projections` take a world point to (x z, y z, z), where x and y run from -1 to 1 across the crop and z is camera
    depth. `focals` are in half crops. `depths` are those of the toy's centre.
    """

    pictures: UInt8[Tensor, "toy view side side 4"]
    projections: Float[Tensor, "toy view 3 4"]
    world_from_camera: Float[Tensor, "toy view 4 4"]
    focals: Float[Tensor, "toy view"]
    depths: Float[Tensor, "toy view"]

    @classmethod
    def of(cls, crops: list[list[Photo]], centres: list[np.ndarray]) -> "Sources":
        poses = np.array([[crop.world_from_camera for crop in toy] for toy in crops])
        lenses = np.array(
            [
                [
                    [[c.lens.fx, 0, c.lens.cx - SIDE / 2], [0, c.lens.fy, c.lens.cy - SIDE / 2], [0, 0, SIDE / 2]]
                    for c in toy
                ]
                for toy in crops
            ]
        ) / (SIDE / 2)
        depths = ((np.array(centres)[:, None] - poses[..., :3, 3]) * poses[..., :3, 2]).sum(-1)
        numbers = (lenses @ np.linalg.inv(poses)[..., :3, :], poses, lenses[..., 0, 0], depths)
        pictures = torch.from_numpy(np.array([[crop.pixels for crop in toy] for toy in crops]))
        return cls(pictures, *(torch.from_numpy(value).float() for value in numbers))

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: value.to(device) for name, value in vars(self).items()})
