"""Simulates toys in worker processes during training, as fixed-size records."""

import os
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from trainer.data.crops import SIDE, Photo, on_black
from trainer.data.simulate.toys.dataset import use_one_thread
from trainer.data.simulate.toys.shelf import attach_toy, take
from trainer.data.simulate.toys.studio import SURFACE_POINTS, Shot, Studio
from trainer.data.solids import CELLS
from trainer.data.symmetry import estimate_symmetry_plane
from trainer.data.toy_batch import MAP_SIDE, MAX_VIEWS
from trainer.io.images import to_bytes

VIEW_COUNT = MAX_VIEWS + 1
SLOTS_PER_WORKER = 4
ATTACHMENT_PROBABILITY = 0.06
# `intrinsics` are the focal length and the principal point in half crops, from the crop's center.
RECORD = np.dtype(
    [
        ("images", np.uint8, (VIEW_COUNT, SIDE, SIDE, 4)),
        ("maps", np.float16, (VIEW_COUNT, MAP_SIDE, MAP_SIDE, 7)),
        ("intrinsics", np.float32, (VIEW_COUNT, 3)),
        ("world_from_camera", np.float32, (VIEW_COUNT, 4, 4)),
        ("occupancy_bits", np.uint8, (CELLS**3 // 8,)),
        ("bounds", np.float32, (2, 3)),
        ("points", np.float32, (SURFACE_POINTS, 3)),
        ("colors", np.uint8, (SURFACE_POINTS, 3)),
        ("symmetry", np.float32, (5,)),
    ]
)


def _store_view(record: np.void, view: int, shot: Shot, rng: np.random.Generator) -> None:
    rgb = cv2.GaussianBlur(to_bytes(shot.rgb), (5, 5), max(rng.uniform(-1, 1.1), 0.01))
    photo = Photo(on_black(rgb, to_bytes(shot.mask)), shot.lens, shot.world_from_camera)
    crop, window = photo.cropped(), photo.window
    record["images"][view] = crop.pixels
    record["intrinsics"][view] = np.array([crop.lens.fx, crop.lens.cx, crop.lens.cy]) / (SIDE / 2) - [0, 1, 1]
    record["world_from_camera"][view] = shot.world_from_camera
    coverage = window.cut((shot.depth > 0).astype(np.float32), MAP_SIDE)
    maps = np.dstack([window.cut(layer, MAP_SIDE) for layer in (shot.depth, shot.normals, shot.albedo)])
    record["maps"][view] = maps / np.where(coverage > 0.3, coverage, np.nan)[..., None]


def simulate_record(source_weights: dict[Path | str, float], seed: tuple[int, ...]) -> np.void:
    """Return the `RECORD` of one toy, whose mesh or procedural kind is drawn by `source_weights`."""
    rng, sources = np.random.default_rng(seed), list(source_weights)
    base_index, attachment_index = rng.choice(len(sources), 2, p=list(source_weights.values()))
    toy = take(sources[base_index], rng)
    if rng.random() < ATTACHMENT_PROBABILITY:
        toy = attach_toy(toy, take(sources[attachment_index], rng), rng)
    studio, record = Studio(*toy, rng), np.zeros(1, RECORD)[0]
    for view, azimuth in enumerate(studio.sample_azimuths(VIEW_COUNT)):
        _store_view(record, view, studio.shoot(*studio.camera(azimuth, SIDE)), rng)
    solid = studio.solid()
    record["occupancy_bits"] = np.packbits(solid.inside)
    record["bounds"] = solid.bounds
    record["points"] = solid.points
    record["colors"] = solid.colours
    record["symmetry"] = np.hstack(estimate_symmetry_plane(solid.points))
    result: np.void = record
    return result


_worker_source_weights: dict[Path | str, float] = {}


def _initialize_worker(source_weights: dict[Path | str, float]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The training process handles Ctrl-C and closes the stream.
    if hasattr(os, "nice"):
        os.nice(10)
    use_one_thread()
    threadpool_limits(1)
    _worker_source_weights.update(source_weights)


def _fill_slot(buffer_path: Path, slot: int, seed: tuple[int, ...]) -> int:
    with buffer_path.open("r+b") as file:
        file.seek(slot * RECORD.itemsize)
        file.write(simulate_record(_worker_source_weights, seed).tobytes())
    return slot


class ToyStream:
    """An endless sequence of records. They pass through a mapped file: a pipe's reader would contend for the GIL."""

    def __init__(self, source_weights: dict[Path | str, float], worker_count: int, seed: tuple[int, ...]) -> None:
        self.seed = seed
        self.submitted_count = 0
        self.directory = tempfile.TemporaryDirectory(prefix="fieldgauge-", ignore_cleanup_errors=True)
        self.buffer_path = Path(self.directory.name, "records")
        self.buffer = np.memmap(
            self.buffer_path, np.uint8, "w+", shape=(worker_count * SLOTS_PER_WORKER, RECORD.itemsize)
        )
        self.executor = ProcessPoolExecutor(worker_count, get_context("spawn"), _initialize_worker, (source_weights,))
        self.pending = {self._submit_slot(slot) for slot in range(len(self.buffer))}

    def _submit_slot(self, slot: int) -> Future[int]:
        self.submitted_count += 1
        return self.executor.submit(_fill_slot, self.buffer_path, slot, (*self.seed, self.submitted_count))

    def read_finished(self, block: bool) -> Iterator[np.ndarray]:
        """Yield the bytes of each finished record, valid until the next. With `block`, wait for at least one."""
        finished, self.pending = wait(self.pending, None if block else 0, FIRST_COMPLETED)
        for future in finished:
            slot = future.result()
            yield self.buffer[slot]
            self.pending.add(self._submit_slot(slot))

    def close(self) -> None:
        self.executor.shutdown(cancel_futures=True)
        self.directory.cleanup()
