"""Checks a capture against a run that stored only its sampled fingerprint, which misses edits inside large files."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from trainer.capture.footage import Stream
from trainer.capture.winch import read_winch_log
from trainer.data.images import resized
from trainer.errors import InputError, reading
from trainer.files import compute_file_digest, is_sampled_match
from trainer.io.images import read_image
from trainer.runs import Run
from trainer.stages.prepare import Preparation

BLOCK_SIZE_PX = 16
MAX_BLOCK_DIFFERENCE = 4  # Of 255. JPEG compression and another video decoder move a block's mean by less.
MAX_DEPTH_DIFFERENCE_MM = 0.1  # frames.csv rounds times and depths.


def _compute_block_means(rgb: np.ndarray) -> np.ndarray:
    height, width = (max(side // BLOCK_SIZE_PX, 1) for side in rgb.shape[:2])
    return resized(rgb.mean(-1, np.float32), width, height)


def _has_same_keyframes(stream: Stream, rows: list[dict[str, str]], image_directory: Path) -> bool:
    """Return whether each frame of `stream` that `rows` mark as kept is among the images in `image_directory`."""
    stored = np.array([_compute_block_means(read_image(path)) for path in image_directory.glob("*.jpg")])
    stored_means = stored.mean((1, 2))

    def is_stored(_index: int, _time_s: float, rgb: np.ndarray) -> bool:
        blocks = _compute_block_means(rgb)
        candidates = np.argsort(np.abs(stored_means - blocks.mean()))
        return blocks.shape == stored.shape[1:] and any(
            np.abs(stored[index] - blocks).max() <= MAX_BLOCK_DIFFERENCE for index in candidates
        )

    kept_indices = [index for index, row in enumerate(rows) if row["kept"] == "1"]
    return sum(stream.each(is_stored, "Checking", kept_indices)) == len(kept_indices)


def _has_same_depth_frames(stream: Stream, depth_directory: Path) -> bool:
    return set(map(compute_file_digest, depth_directory.glob("*"))) <= set(map(compute_file_digest, stream.depths))


def _has_same_log(stream: Stream, rows: list[dict[str, str]], preparation: Preparation) -> bool:
    assert preparation.winch is not None
    times_s, depths_mm = np.array([[float(row[name] or "nan") for row in rows] for name in ("time_s", "depth_mm")])
    log = read_winch_log(preparation.winch, preparation.depth_unit, preparation.log_start).on_clock_of(stream, times_s)
    return bool(np.allclose(log.depth_at(times_s), depths_mm, rtol=0, atol=MAX_DEPTH_DIFFERENCE_MM, equal_nan=True))


def require_same_capture(run: Run, streams: list[Stream], preparation: Preparation, inputs: dict[str, Any]) -> None:
    """Refuse `inputs` other than those of the finished `prepare` stage of `run`.

    Where only a sampled fingerprint was stored, the files are compared with what the scene took from them, and the
    full fingerprints are then stored.
    """
    if not run.finished("prepare"):
        return
    stored = run.inputs("prepare")
    run.require_same("prepare", inputs | {key: inputs.get(key) for key in stored})
    unverified = [key for key, value in inputs.items() if is_sampled_match(stored.get(key), value)]
    if not unverified:
        return
    with reading(table_path := run.scene / "frames.csv", "a table of frames"):
        all_rows = list(csv.DictReader(table_path.read_text("utf-8-sig").splitlines()))
        cameras = list(dict.fromkeys(row["camera"] for row in all_rows))
    for sensor, (stream, camera) in enumerate(zip(streams, cameras, strict=True)):
        rows = [row for row in all_rows if row["camera"] == camera]
        for key in unverified:
            match key:
                case "footage":
                    is_same = _has_same_keyframes(stream, rows, run.scene / "images" / f"cam{sensor}")
                case "depth frames":
                    is_same = _has_same_depth_frames(stream, run.scene / "depths" / f"cam{sensor}")
                case "winch":
                    is_same = sensor > 0 or _has_same_log(stream, rows, preparation)
                case _:
                    is_same = False
            if not is_same:
                raise InputError(
                    f"{run.folder} already holds a run with different {key}. Choose another --out, or use "
                    "`fit --resume` and `measure` to continue with the frames that the run holds."
                )
    run.update_inputs("prepare", inputs)
