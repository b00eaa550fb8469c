"""Polycam's raw data export."""

from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np

from trainer.cameras import Lens
from trainer.data.images import DARK
from trainer.data.scene import FLIP_Y_Z, Scene, View, create_pose
from trainer.errors import InputError, reading
from trainer.files import read_json
from trainer.io.images import list_images, read_image, visible
from trainer.progress import note
from trainer.validation import require_type

# Image and camera directories. The corrected ones are undistorted and bundle-adjusted; the others are ARKit's.
DIRECTORY_PAIRS = (("corrected_images", "corrected_cameras"), ("images", "cameras"))
BORDER_SAMPLE_COUNT = 8
MAX_BORDER_FRACTION = 0.025
POSE_KEYS = [f"t_{row}{column}" for row in range(3) for column in range(4)]  # Camera to world, in OpenGL axes.


def _read_view(camera_file: Path, image: Path) -> View:
    with reading(camera_file, "a Polycam camera"):
        camera = require_type(read_json(camera_file), dict, "the top level")
        width, height, fx, fy, cx, cy, *pose = (
            float(require_type(camera[key], float, key))
            for key in ("width", "height", "fx", "fy", "cx", "cy", *POSE_KEYS)
        )
        lens = Lens(round(width), round(height), fx, fy, cx, cy)
        return View(image.name, image, lens, create_pose(np.reshape(pose, (3, 4))) @ FLIP_Y_Z)


def _measure_border(images: list[Path]) -> int:
    """Return the width in pixels of the black margin that undistortion leaves, or 0 if there is none."""
    samples = [read_image(path, "L", upright=False) for path in images[:: len(images) // BORDER_SAMPLE_COUNT + 1]]
    if len({sample.shape for sample in samples}) != 1:
        return 0
    rows, columns = np.nonzero(np.max(samples, 0) <= DARK)
    height, width = samples[0].shape
    depths = np.min([rows + 1, height - rows, columns + 1, width - columns], 0)
    return int(depths[depths <= MAX_BORDER_FRACTION * max(width, height)].max(initial=0))


def _refuse_archive(path: Path) -> None:
    if path.suffix.lower() == ".zip" and is_zipfile(path):
        with reading(path, "a zip archive", BadZipFile), ZipFile(path) as archive:
            if any("keyframes/" in name for name in archive.namelist()):
                raise InputError(f"{path} is a Polycam export. Extract it, and name the directory.")


def find_scene(path: Path) -> Scene | None:
    """`path` is the export's directory, its `keyframes` directory, or the directory that it was extracted into."""
    _refuse_archive(path)
    nested = list(path.glob("*/keyframes"))
    for keyframes in (path / "keyframes", path, *(nested if len(nested) == 1 else ())):
        for image_name, camera_name in DIRECTORY_PAIRS:
            if not ((keyframes / image_name).is_dir() and (keyframes / camera_name).is_dir()):
                continue
            cameras = [file for file in visible(keyframes / camera_name) if file.suffix == ".json"]
            if not cameras or (keyframes.name != "keyframes" and b'"t_00"' not in cameras[0].read_bytes()):
                continue
            images = {image.stem: image for image in list_images(keyframes / image_name)}
            views = [_read_view(file, images.pop(file.stem, keyframes / image_name / file.name)) for file in cameras]
            if images:
                note(f"{len(images)} images in {keyframes / image_name} have no camera and were skipped.")
            border_px = _measure_border([view.image for view in views if view.image.is_file()])
            return Scene([replace(view, border_px=border_px) for view in views])
    return None
