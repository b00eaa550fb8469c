"""LLFF's poses_bounds.npy."""

from pathlib import Path

import numpy as np

from trainer.cameras import Lens
from trainer.data.dataparsers.image_directories import list_image_directories
from trainer.data.scene import Scene, View, create_pose
from trainer.errors import InputError, reading
from trainer.io.images import list_images

FILE = "poses_bounds.npy"


def find_scene(path: Path) -> Scene | None:
    """Each row is a 3 x 5 matrix and two depth bounds, for one image in lexicographic order.

    The matrix's columns are the camera's down, right and backward axes, its center, and (height, width, focal).
    """
    file = path if path.name == FILE else path / FILE
    if not file.is_file():
        return None
    with reading(file, "LLFF poses"), file.open("rb") as stream:
        rows = np.lib.format.read_array(stream, allow_pickle=False)
        if rows.dtype.kind != "f" or rows.ndim != 2 or rows.shape[1] != 17:
            raise ValueError(f"expected N x 17 floats, found {rows.dtype} of shape {rows.shape}")
        candidates = {directory.name: list_images(directory) for directory in list_image_directories(file.parent)}
        images = next((paths for paths in candidates.values() if len(paths) == len(rows)), None)
        if images is None:
            counts = ", ".join(f"{name}/ has {len(paths)}" for name, paths in candidates.items())
            raise InputError(
                f"{file} has {len(rows)} poses, which match images by order, but {counts or 'there is no images/'}."
            )
        views = []
        for image, row in zip(sorted(images, key=lambda image: image.name), rows.astype(float), strict=True):
            down, right, backward, center, (height, width, focal) = row[:15].reshape(3, 5).T
            lens = Lens(round(width), round(height), *np.array([focal, focal, width / 2, height / 2]).tolist())
            views.append(View(image.name, image, lens, create_pose(np.column_stack([right, down, -backward, center]))))
    return Scene(views)
