"""What goes into a model, and what comes out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from trainer.cameras import Cameras
from trainer.rendering.transfers import copy_to_device

NOVEL = -1


@dataclass
class Rays:
    """Unit directions in the world and in the camera's frame.

    `views` picks a training view's appearance, or is `NOVEL`. `spread` is a pixel's angle. `jitter`
    places samples within their intervals; it comes with the rays so that a step depends on its batch alone.
    `background` is what stands behind a picture's transparent pixels. `prior` is a rough distance, or NaN.
    """

    origins: Float[Tensor, "ray 3"]
    directions: Float[Tensor, "ray 3"]
    local: Float[Tensor, "ray 3"]
    views: Int[Tensor, " ray"]
    sensors: Int[Tensor, " ray"]
    spread: Float[Tensor, " ray"]
    jitter: Float[Tensor, " ray"]
    background: Float[Tensor, "ray 3"] | None = None
    prior: Float[Tensor, " ray"] | None = None

    @classmethod
    def through(
        cls, cameras: Cameras, views: np.ndarray, pixels: np.ndarray, sensors: np.ndarray | None = None
    ) -> "Rays":
        local, world = cameras.directions(views, pixels)
        origins, spread = (
            cameras.centres.astype(np.float32)[views],
            (1 / cameras.lenses[:, 2]).astype(np.float32)[views],
        )
        sensors = np.zeros_like(views) if sensors is None else sensors[views]
        jitter = np.full(len(views), 0.5, np.float32)
        return cls(*map(torch.from_numpy, (origins, world, local, views, sensors, spread, jitter)))

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, chosen: slice | Tensor) -> Self:
        return replace(self, **{name: value[chosen] for name, value in self.get_tensors().items()})

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: copy_to_device(value, device) for name, value in self.get_tensors().items()})

    def get_tensors(self) -> dict[str, Any]:
        """Return the fields that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def at(self, distances: Float[Tensor, "ray sample"]) -> Float[Tensor, "3 ray sample"]:
        return torch.addcmul(
            self.origins.T.contiguous()[..., None], self.directions.T.contiguous()[..., None], distances
        )


@dataclass
class Rendering:
    """Distances run along the ray, in the scene's units; they are not camera z.

    `distance` is where half the light has been stopped, and `expected_distance` the mean. `normals`
    are in the world. `albedo` is the colour without the lamp, where a model knows it. AS-NeRF adds
    each ray's `spectrum`, its `scale` (equation 8) and the number of `samples` that it took.
    """

    rgb: Float[Tensor, "*ray 3"]
    opacity: Float[Tensor, "*ray"]
    distance: Float[Tensor, "*ray"]
    expected_distance: Float[Tensor, "*ray"]
    normals: Float[Tensor, "*ray 3"] | None = None
    albedo: Float[Tensor, "*ray 3"] | None = None
    spectrum: Float[Tensor, "*ray band"] | None = None
    scale: Float[Tensor, "*ray"] | None = None
    samples: Int[Tensor, "*ray"] | None = None
