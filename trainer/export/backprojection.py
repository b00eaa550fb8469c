"""Rendered depth to points (equation 5)."""

import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.cameras import Cameras
from trainer.io.clouds import Cloud
from trainer.io.images import to_bytes
from trainer.rendering.rays import Rendering


class Backprojection:
    """Gathers views' points. `depth` is "median", or the paper's "expected", which floats at the edges of things."""

    def __init__(self, cameras: Cameras, depth: str) -> None:
        self.cameras, self.depth = cameras, depth
        self.parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add_picture(self, view: int, stride: int, rendering: Rendering, wanted: Bool[np.ndarray, "row column"]) -> None:
        self.add(np.full(wanted.shape, view), self.cameras.lens(view).pixels(stride), rendering, wanted)

    def add(
        self,
        views: Int[np.ndarray, "*ray"],
        pixels: Float[np.ndarray, "*ray 2"],
        rendering: Rendering,
        wanted: Bool[np.ndarray, "*ray"],
    ) -> None:
        wanted = wanted & (rendering.opacity.numpy() > 0.5)
        views = views[wanted]
        directions = self.cameras.directions(views, pixels[wanted])[1]
        distance = (rendering.distance if self.depth == "median" else rendering.expected_distance).numpy()[wanted]
        colours = (rendering.rgb if rendering.albedo is None else rendering.albedo).numpy()[wanted]
        self.parts.append(
            (self.cameras.centres[views] + distance[:, None] * directions, to_bytes(colours), views.astype(np.int32))
        )

    def cloud(self) -> tuple[Cloud, Int[np.ndarray, " point"]]:
        """The points so far, and the view that each came from."""
        points, colours, views = map(np.concatenate, zip(*self.parts, strict=True))
        self.parts = [(points, colours, views)]
        return Cloud(points, colours), views
