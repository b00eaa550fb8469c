"""COLMAP's sparse models."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trainer.data.dataparsers.image_directories import list_image_directories
from trainer.data.scene import Scene, View
from trainer.errors import reading
from trainer.progress import note

if TYPE_CHECKING:
    import pycolmap


def find_model_directories(directory: Path) -> list[Path]:
    candidates = [directory]
    for parent in (directory / "sparse", directory / "colmap" / "sparse"):
        candidates += [parent, *parent.glob("*")]
    return sorted(path for path in candidates if (path / "cameras.bin").is_file() or (path / "cameras.txt").is_file())


def convert_model(model: "pycolmap.Reconstruction", image_directory: Path) -> Scene:
    from trainer.data.dataparsers.colmap_cameras import to_lens

    images = [image for image in model.images.values() if image.has_pose]
    lenses = {camera_id: to_lens(model.camera(camera_id)) for camera_id in {image.camera_id for image in images}}
    views = []
    for image in images:
        try:
            name = image.name
        except UnicodeDecodeError as error:  # COLMAP stores a file name's bytes.
            name = os.fsdecode(error.object)
        world_from_camera = np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]])
        views.append(View(name, image_directory / name, lenses[image.camera_id], world_from_camera))
    return Scene(views, np.array([point.xyz for point in model.points3D.values()]).reshape(-1, 3))


def find_scene(path: Path) -> Scene | None:
    """Read the largest model of a project directory or of a model directory."""
    if not (model_directories := find_model_directories(path)):
        return None
    import pycolmap

    models = []
    for directory in model_directories:
        with reading(directory, "a COLMAP model", RuntimeError):
            models.append(pycolmap.Reconstruction(directory))
    largest, *others = sorted(models, key=lambda model: -model.num_reg_images())
    if others:
        note(
            f"Using the largest of {len(models)} COLMAP models; "
            f"the others hold {sum(model.num_reg_images() for model in others)} pictures."
        )
    roots = (root for root in (path, *path.absolute().parents[:2]) if list_image_directories(root))
    root = next(roots, None)
    return convert_model(largest, root / "images" if root else path)
