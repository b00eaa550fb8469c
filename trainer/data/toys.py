"""Training batches for few-view models: source crops, target rays, and whatever other truth the data set has."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from pytorch_lightning import LightningDataModule
from scipy.spatial.transform import Rotation
from torch import Tensor

from trainer.cameras import Cameras
from trainer.data.crops import Photo, Sources, Window
from trainer.data.dataparsers.co3d import listed_for_training
from trainer.data.sequences import Sequence, read_sequences
from trainer.data.solids import Solid
from trainer.data.symmetry import estimate_symmetry_plane
from trainer.data.toy_batch import MAP_SIDE, Solids, ToyBatch, sample_view_count
from trainer.data.toy_batch import MAX_VIEWS as MAX_VIEWS
from trainer.errors import InputError, reading
from trainer.io.images import read_image
from trainer.progress import note
from trainer.rendering.rays import Rays
from trainer.spectra import WAVELENGTHS_NM

if TYPE_CHECKING:
    from trainer.data.simulate.toys.stream import ToyStream
    from trainer.data.toy_pool import ToyPool

SOLID_POINTS = 768
WHOLE_VIEWS = 2
TRIES = 200
WARM_UP_BATCHES = 2  # Training starts when the pool has toys for this many batches.


@dataclass(frozen=True)
class _Example:
    sequence: Sequence
    crops: list[Photo]
    maps: list[np.ndarray]
    targets: list[Photo]
    pixels: np.ndarray
    truth: np.ndarray
    solid: Solid | None


def _maps(sequence: Sequence, number: int, window: Window) -> Float[np.ndarray, "side side 7"]:
    maps = np.full((MAP_SIDE, MAP_SIDE, 7), np.nan, np.float32)
    if (depth := sequence.depth(number)) is not None:
        known = window.cut((depth > 0).astype(np.float32), MAP_SIDE)
        np.divide(window.cut(depth, MAP_SIDE), known, out=maps[..., 0], where=known > 0.3)
    if path := sequence.path(sequence.frames[number].get("normals")):
        maps[..., 1:4] = window.cut(read_image(path), MAP_SIDE) / 127.5 - 1
    if path := sequence.path(sequence.frames[number].get("albedo")):
        maps[..., 4:] = window.cut(read_image(path), MAP_SIDE) / 255
    return maps


def _draw_pixels(
    sequence: Sequence, number: int, photo: Photo, rays: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels around the toy, and their colour, mask and spectrum."""
    window, size = photo.window, np.array(photo.lens[:2])
    low = np.array([window.left, window.top]) - window.side // 10
    pixels = rng.integers(low.clip(0), np.minimum(low + window.side * 6 // 5, size), (rays, 2))
    truth = np.full((rays, 4 + len(WAVELENGTHS_NM)), np.nan, np.float32)
    truth[:, :4] = photo.pixels[pixels[:, 1], pixels[:, 0]] / 255
    if path := sequence.path(sequence.frames[number].get("spectrum")):
        with reading(path, "a picture of 31 bands"):
            bands = np.load(path, "r")
            columns, rows = (pixels * bands.shape[1::-1] // size).T
            truth[:, 4:] = bands[rows, columns] * truth[:, 3:4]
    return pixels + 0.5, truth


def every_pixel(photos: list[Photo]) -> Rays:
    """Row by row through photos of one size, each of which is the next toy's."""
    pixels = photos[0].lens.pixels().reshape(-1, 2)
    cameras = Cameras.of([photo.lens for photo in photos], [photo.world_from_camera for photo in photos])
    return Rays.through(cameras, np.arange(len(photos)).repeat(len(pixels)), np.tile(pixels, (len(photos), 1)))


class ToyViews(LightningDataModule):
    """A tree's batch depends only on the seed, the step and the process, so a resumed run goes on as it would have.

    With `pool_size`, a batch also depends on how many toys the workers have finished.

    Args:
        folder: A CO3D tree, or with `pool_size` a directory of Y-up meshes.
        categories: By default, all that it has.
        subset: One of its set lists, such as fewview_dev. By default `test_share` of the sequences are held out.
        test_share: Of the sequences.
        pictures: Source pictures in a step.
        rays: For each toy in a step.
        single_share: Of the steps that show one view of each toy. The others show two to five.
        cache: A folder for the frozen backbone's features, which runs may share. By default, one in the run.
        pool_size: If positive, toys are simulated during training, and the device holds this many (1.7 MB each).
        procedural: With `pool_size`, the fraction of toys that are procedural and not from a mesh.
        workers: With `pool_size`, the number of simulating processes. By default, one less than the CPU count.
    """

    def __init__(
        self,
        folder: Path,
        categories: tuple[str, ...] = (),
        subset: str | None = None,
        test_share: float = 0.2,
        pictures: int = 8,
        rays: int = 128,
        single_share: float = 0.8,
        cache: str | None = None,
        seed: int = 0,
        pool_size: int = 0,
        procedural: float = 0.5,
        workers: int | None = None,
    ) -> None:
        super().__init__()
        if not (0 <= test_share < 1 and 0 <= single_share <= 1 and pictures >= 1 and rays >= 2):
            raise InputError(
                "data.test_share and data.single_share lie between 0 and 1; data.pictures and data.rays are positive."
            )
        if pool_size < 0 or not 0 <= procedural <= 1 or (workers is not None and workers < 1):
            raise InputError(
                f"data.pool_size ({pool_size}) must be at least 0, data.procedural ({procedural}) between 0 and 1, "
                f"and data.workers ({workers}) at least 1."
            )
        self.pool_size = pool_size
        self.procedural = procedural
        self.workers = workers
        self.stream: ToyStream | None = None
        self.pool: ToyPool | None = None
        self.folder, self.categories, self.subset, self.test_share = folder, categories, subset, test_share
        self.pictures, self.rays, self.single_share, self.cache, self.seed = (
            pictures,
            rays // 2 * 2,
            single_share,
            cache,
            seed,
        )
        self.skipped: dict[tuple[str, int], str] = {}

    @cached_property
    def sequences(self) -> list[Sequence]:
        return read_sequences(self.folder, self.categories)

    @cached_property
    def training(self) -> list[Sequence]:
        if self.subset:
            listed = {
                category: listed_for_training(category, self.subset)
                for category in {s.category for s in self.sequences}
            }
            kept = [
                replace(s, frames={n: f for n, f in s.frames.items() if (s.name, n) in listed[s.category]})
                for s in self.sequences
            ]
        else:
            kept = [sequence for sequence in self.sequences if not sequence.held_out(self.test_share)]
        if not (kept := [sequence for sequence in kept if len(sequence.frames) > 1]):
            raise InputError(
                f"{self.folder} has no training sequence" + (f" in the subset '{self.subset}'." if self.subset else ".")
            )
        return kept

    def _photo(self, sequence: Sequence, number: int) -> Photo:
        try:
            return sequence.photo(number)
        except InputError as error:
            self.skipped[sequence.name, number] = str(error)
            raise

    def _example(self, views: int, rng: np.random.Generator) -> _Example:
        sequence = self.training[rng.integers(len(self.training))]
        usable = [number for number in sequence.frames if (sequence.name, number) not in self.skipped] or [
            *sequence.frames
        ]
        numbers = np.resize(rng.permutation(usable), views + 2).tolist()
        photos = [self._photo(sequence, number) for number in numbers]
        maps = [_maps(sequence, number, photo.window) for number, photo in zip(numbers[:views], photos, strict=False)]
        drawn = [_draw_pixels(sequence, numbers[place], photos[place], self.rays // 2, rng) for place in (-2, -1)]
        solid = Solid.read(path) if (path := sequence.path(sequence.about.get("solid"))) else None
        pixels, truth = map(np.concatenate, zip(*drawn, strict=True))
        return _Example(
            sequence, [photo.cropped() for photo in photos[:views]], maps, photos[-2:], pixels, truth, solid
        )

    def _sound_example(self, views: int, rng: np.random.Generator) -> _Example:
        for _ in range(TRIES):
            try:
                return self._example(views, rng)
            except InputError as error:
                last = error
        raise InputError(f"{self.folder} has too few usable frames. The last one tried: {last}")

    def batch(self, step: int, rank: int = 0) -> ToyBatch:
        rng = np.random.default_rng([self.seed, step, rank])
        views = sample_view_count(self.single_share, rng)
        toys = [
            self._sound_example(views, rng)
            for _ in range(max(round(self.pictures * (1.2 if views > 1 else 1) / views), 1))
        ]
        targets = [target for toy in toys for target in toy.targets]
        cameras = Cameras.of([target.lens for target in targets], [target.world_from_camera for target in targets])
        rays = Rays.through(
            cameras, np.arange(len(targets)).repeat(self.rays // 2), np.concatenate([toy.pixels for toy in toys])
        )
        rays = replace(rays, views=rays.views // 2, jitter=torch.from_numpy(rng.random(len(rays), np.float32)))
        truth = torch.from_numpy(np.concatenate([toy.truth for toy in toys]))
        whole = [toy.targets[0].cropped(MAP_SIDE) for toy in toys[:WHOLE_VIEWS]]
        orbit, first = np.eye(4), toys[0].sequence
        orbit[:3, :3] = Rotation.from_rotvec(first.up * rng.uniform(0, 2 * np.pi)).as_matrix()
        orbit[:3, 3] = first.centre - orbit[:3, :3] @ first.centre
        return ToyBatch(
            Sources.of([toy.crops for toy in toys], [toy.sequence.centre for toy in toys]),
            rays,
            truth[:, :3],
            truth[:, 3],
            truth[:, 4:],
            _stacked([toy.maps for toy in toys]),
            _stacked([toy.sequence.up for toy in toys]).float(),
            _solids([toy.solid for toy in toys], rng),
            every_pixel(whole),
            _stacked([photo.pixels[..., :3] for photo in whole]) / 255,
            every_pixel([replace(whole[0], world_from_camera=orbit @ whole[0].world_from_camera)]),
            int(rng.integers(2**31)),
        )

    def train_dataloader(self) -> Iterator[int]:
        """Lightning reads ahead, so batches are made only when they are asked for, in the hook below."""
        return count()

    def on_before_batch_transfer(self, batch: int, dataloader_idx: int) -> ToyBatch:
        assert self.trainer is not None
        step, rank = self.trainer.global_step, self.trainer.global_rank
        return self._sample_pool_batch(step, rank) if self.pool_size else self.batch(step, rank)

    def _sample_pool_batch(self, step: int, rank: int) -> ToyBatch:
        if self.stream is None or self.pool is None:
            from trainer.data.simulate.toys.shelf import compute_source_weights
            from trainer.data.simulate.toys.stream import ToyStream
            from trainer.data.toy_pool import ToyPool

            assert self.trainer is not None
            worker_count = self.workers or max((os.cpu_count() or 1) // self.trainer.num_devices - 1, 1)
            source_weights = compute_source_weights(self.folder, self.procedural)
            self.stream = ToyStream(source_weights, worker_count, (self.seed, step, rank))
            self.pool = ToyPool(self.pool_size, self.trainer.strategy.root_device)
        min_toy_count = min(WARM_UP_BATCHES * self.pictures, self.pool_size)
        while True:
            for record_bytes in self.stream.read_finished(block=len(self.pool) < min_toy_count):
                self.pool.add_record(record_bytes)
            if len(self.pool) >= min_toy_count:
                break
        rng = np.random.default_rng([self.seed, step, rank])
        view_count = sample_view_count(self.single_share, rng)
        return self.pool.sample_batch(self.pictures, view_count, self.rays, int(rng.integers(2**31)))

    def on_exception(self, exception: BaseException) -> None:
        self._close_stream()

    def _close_stream(self) -> None:
        if self.stream is not None:
            self.stream.close()
        self.stream = self.pool = None

    def teardown(self, stage: str) -> None:
        if self.pool is not None:
            note(f"Simulated {self.pool.added_count} toys.")
        self._close_stream()
        if self.skipped:
            note(f"Skipped {len(self.skipped)} frames. The first: {next(iter(self.skipped.values()))}")


def _stacked(arrays: list[Any]) -> Tensor:
    return torch.from_numpy(np.array(arrays))


def _solids(solids: list[Solid | None], rng: np.random.Generator) -> Solids | None:
    if len(known := [solid for solid in solids if solid]) < len(solids):
        return None
    chosen = rng.integers(min(len(solid.points) for solid in known), size=SOLID_POINTS)
    return Solids(
        _stacked([solid.inside.view(np.uint8) for solid in known]),
        _stacked([solid.bounds for solid in known]).float(),
        _stacked([solid.points[chosen] for solid in known]),
        _stacked([solid.colours[chosen] for solid in known]),
        _stacked([np.hstack(estimate_symmetry_plane(solid.points)) for solid in known]).float(),
    )
