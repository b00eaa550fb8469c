"""A scene's pixels in memory, served as batches of rays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from pytorch_lightning import LightningDataModule
from torch import Tensor

from trainer.data import depth_priors
from trainer.data.dataparsers import read_scene
from trainer.errors import InputError, reading
from trainer.progress import threaded
from trainer.rendering.rays import Rays
from trainer.rendering.transfers import copy_to_device

MAX_PIXELS = 1_500_000_000
FOCUS_SHARE = 0.25


@dataclass
class Batch:
    rays: Rays
    rgb: Float[Tensor, "ray 3"]

    def to(self, device: torch.device, **_: object) -> "Batch":
        return Batch(self.rays.to(device), copy_to_device(self.rgb, device))


class ScenePixels(LightningDataModule):
    """Random rays from the training views. A batch depends only on the seed, the step and the process.

    Args:
        folder: A posed scene of any kind.
        rays: Rays in each step, in each process.
        downscale: Shrink the pictures by this factor.
        max_focal_px: Without `downscale`, shrink the pictures until the focal length is no longer than this.
        seed: Seeds the choice of rays.
    """

    def __init__(
        self,
        folder: Path,
        rays: int = 4096,
        downscale: float | None = None,
        max_focal_px: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if rays < 1 or (downscale or 1) < 1:
            raise InputError("The rays in a step and the downscale factor must each be at least 1.")
        self.scene = read_scene(folder)
        self.rays, self.seed = rays, seed
        self.downscale = downscale or max(
            1.0, float(np.median(self.scene.cameras.lenses[:, 2])) / (max_focal_px or np.inf)
        )
        self.cameras = self.scene.cameras.shrunk(self.downscale)
        self.sensors = np.array([view.sensor for view in self.scene.views])
        self.train_views = np.flatnonzero(~self.scene.test)
        self.widths, self.heights = self.cameras.lenses[:, :2].astype(np.int64).T
        self.starts = np.concatenate([[0], np.cumsum(self.widths * self.heights)])
        if self.starts[-1] > MAX_PIXELS:
            raise InputError(f"The scene has {self.starts[-1]:,} pixels; the limit is {MAX_PIXELS:,}. Use --downscale.")
        self.ties_file = folder / depth_priors.FILE
        self.priors: np.ndarray | None = None
        self.focus = np.empty(0, np.int64)

    @cached_property
    def _store(self) -> tuple[UInt8[np.ndarray, "pixel 4"], np.ndarray | None]:
        """Every view's RGBA, end to end, and which pixels are usable if any view has a mask."""
        colours = np.empty((self.starts[-1], 4), np.uint8)
        usable = np.empty(self.starts[-1], bool) if any(view.mask for view in self.scene.views) else None

        def load(index: int) -> None:
            view, lens, own = self.scene.views[index], self.cameras.lens(index), slice(*self.starts[index : index + 2])
            colours[own] = view.pixels(lens).reshape(-1, 4)
            if usable is not None:
                usable[own] = view.usable(lens).ravel()

        threaded(load, range(len(self.cameras)), "Loading pictures")
        if usable is not None and not any(
            usable[slice(*self.starts[view : view + 2])].any() for view in self.train_views
        ):
            raise InputError("The masks black out every training pixel. Black means ignored.")
        return colours, usable

    @cached_property
    def has_alpha(self) -> bool:
        return bool(self._store[0][:, 3].min() < 255)

    @cached_property
    def _measured_z(self) -> Float[np.ndarray, " pixel"] | None:
        """The depth frames in the scene's scale, end to end like the colours."""
        if self.scene.survey is None or not any(view.depth for view in self.scene.views):
            return None
        frames = [view.measured_z(self.cameras.lens(index)).ravel() for index, view in enumerate(self.scene.views)]
        return np.concatenate(frames) * np.float32(self.scene.survey.depth_gain)

    def move_origin(self, origin: Float[np.ndarray, " 3"]) -> None:
        """Express the cameras about another scene's `origin`, so that a model of that scene can render them."""
        self.scene = self.scene.move_origin(origin)
        self.cameras = self.scene.cameras.shrunk(self.downscale)

    def add_priors(self) -> None:
        """From now on, rays carry a rough distance, if the scene has points to give one."""
        if self.scene.survey:
            self.priors = depth_priors.prior_maps(depth_priors.wall_ties(self.scene.points, self.cameras), self.cameras)
        elif self.ties_file.is_file():
            with reading(self.ties_file, "a scene's ties"):
                self.priors = depth_priors.prior_maps(np.load(self.ties_file, allow_pickle=False), self.cameras)

    def _of_view(self, values: np.ndarray, view: int) -> np.ndarray:
        return values[self.starts[view] : self.starts[view + 1]].reshape(
            self.heights[view], self.widths[view], *values.shape[1:]
        )

    def picture(self, view: int) -> UInt8[np.ndarray, "height width 4"]:
        return self._of_view(self._store[0], view)

    def usable(self, view: int) -> Bool[np.ndarray, "height width"]:
        every = self._store[1]
        return np.ones((self.heights[view], self.widths[view]), bool) if every is None else self._of_view(every, view)

    def measured_z(self, view: int) -> Float[np.ndarray, "height width"] | None:
        return None if self._measured_z is None else self._of_view(self._measured_z, view)

    def draw(self, views: Int[np.ndarray, " view"], rng: np.random.Generator, count: int) -> Int[np.ndarray, " ray"]:
        """Return `count` usable pixels of `views`, as indices into the store."""
        chosen, usable = views[rng.integers(len(views), size=count)], self._store[1]
        places = self.starts[chosen] + rng.integers(self.widths[chosen] * self.heights[chosen])
        for _ in range(20 if usable is not None else 0):
            assert usable is not None
            again = np.flatnonzero(~usable[places])
            chosen = views[rng.integers(len(views), size=len(again))]
            places[again] = self.starts[chosen] + rng.integers(self.widths[chosen] * self.heights[chosen])
        return places if usable is None or not usable[places].any() else np.resize(places[usable[places]], count)

    def batch(self, places: Int[np.ndarray, " ray"], rng: np.random.Generator, white: bool = False) -> Batch:
        """Transparent pixels get a random background, so that only empty space explains them; or a `white` one."""
        views = np.searchsorted(self.starts, places, "right") - 1
        rows, columns = np.divmod(places - self.starts[views], self.widths[views])
        rays = Rays.through(self.cameras, views, np.column_stack([columns, rows]) + 0.5, self.sensors)
        rays.jitter = torch.from_numpy(rng.random(len(places), np.float32))
        if self._measured_z is not None:
            rays.prior = torch.from_numpy(self._measured_z[places]) / rays.local[:, 2]
        elif self.priors is not None:
            cell = (
                views,
                rows * depth_priors.SIDE // self.heights[views],
                columns * depth_priors.SIDE // self.widths[views],
            )
            rays.prior = 1 / (torch.from_numpy(self.priors[cell]) * rays.local[:, 2])
        rgb, alpha = (torch.from_numpy(self._store[0].take(places, 0)) / 255).split([3, 1], 1)
        if self.has_alpha:
            rays.background = torch.ones_like(rgb) if white else torch.from_numpy(rng.random(rgb.shape, np.float32))
            rgb = torch.lerp(rays.background, rgb, alpha)
        return Batch(rays, rgb)

    def training_batch(self, step: int, rank: int = 0) -> Batch:
        """A share of the rays comes from `focus`, the pixels that a model has asked to see more often."""
        rng = np.random.default_rng([self.seed, step, rank])
        focused = rng.choice(self.focus, min(int(FOCUS_SHARE * self.rays), len(self.focus) // 16))
        return self.batch(
            np.sort(np.concatenate([self.draw(self.train_views, rng, self.rays - len(focused)), focused])), rng
        )

    def setup(self, stage: str) -> None:
        if not len(self.train_views):
            raise InputError("Every view of the scene is a test view, so there is nothing to train on.")
        self.picture(0)  # Loading is not training time.

    def train_dataloader(self) -> Iterator[int]:
        """Lightning reads ahead, so batches are made only when they are asked for, in the hook below."""
        return count()

    def on_before_batch_transfer(self, batch: int, dataloader_idx: int) -> Batch:
        assert self.trainer is not None
        return self.training_batch(self.trainer.global_step, self.trainer.global_rank)
