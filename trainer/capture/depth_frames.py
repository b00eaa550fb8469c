"""A depth camera's frames, paired with the keyframes by nearest time."""

import shutil
from pathlib import Path

import numpy as np

from trainer.capture.footage import Stream, stamps_of
from trainer.errors import InputError
from trainer.io.images import read_samples


def _check(path: Path, size: tuple[int, int]) -> None:
    samples = read_samples(path)
    if samples.ndim != 2 or samples.dtype.itemsize < 2 or samples.dtype.kind == "f":
        raise InputError(
            f"{path} is not raw 16-bit depth. rs-convert and the RealSense Viewer save colourised depth, "
            "which holds no distances. Save the raw frames, or remove these."
        )
    if abs(samples.shape[1] * size[1] / (samples.shape[0] * size[0]) - 1) > 0.01:
        raise InputError(
            f"{path} is {samples.shape[1]}x{samples.shape[0]} and its pictures are {size[0]}x{size[1]}. "
            "Align depth to colour before saving it."
        )


def copy_depth_frames(stream: Stream, times_s: np.ndarray, size: tuple[int, int], folder: Path) -> list[Path | None]:
    """For each time, a copy in `folder` of the depth frame that was taken then, if one was."""
    if not stream.depths:
        return [None] * len(times_s)
    _check(stream.depths[0], size)
    if len(stamps := np.array(stamps_of(stream.depths, stream.frame_rate) or [])) < 2:
        raise InputError(f"The depth frames of '{stream.name}' are not named by their time, as its pictures must be.")
    order = np.argsort(stamps)
    nearest = order[np.rint(np.interp(times_s, stamps[order], np.arange(len(order)))).astype(int)]
    paired = np.abs(stamps[nearest] - times_s) <= min(0.51 * np.median(np.diff(stamps[order])), 0.1)
    if paired.mean() < 0.2:
        raise InputError(f"The depth frames of '{stream.name}' were not taken at the same times as its pictures.")
    folder.mkdir(parents=True)
    copies: list[Path | None] = [None] * len(times_s)
    for place in np.flatnonzero(paired):
        _check(source := stream.depths[nearest[place]], size)
        copies[place] = shutil.copyfile(source, folder / f"{place:05d}{source.suffix.lower()}")
    return copies
