"""Readers of posed scenes, one module per format."""

import math
from dataclasses import replace
from pathlib import Path

from trainer.data.dataparsers import blender, co3d, colmap, llff, metashape, polycam, transforms
from trainer.data.dataparsers.image_directories import substitute_downscaled_images
from trainer.data.images import require_aspect_ratio
from trainer.data.scene import Scene, View
from trainer.errors import InputError
from trainer.io.images import stored_size
from trainer.progress import console

PARSERS = (transforms, blender, colmap, llff, metashape, polycam, co3d)  # In order of precedence.


def _fit_lens_to_image(view: View, source: Path) -> View:
    lens = view.lens
    if not (all(map(math.isfinite, lens)) and min(lens.width, lens.height, lens.fx, lens.fy) > 0):
        raise InputError(f"In {source}, the size and focal length of {view.name} must be positive and finite.")
    size = stored_size(view.image)
    require_aspect_ratio(view.image, size, lens.width, lens.height)
    return view if size == (lens.width, lens.height) else replace(view, lens=lens.resize(*size))


def _read_first_format(path: Path) -> Scene | None:
    scene = next(filter(None, (parser.find_scene(path) for parser in PARSERS)), None)
    if scene is None:
        return None
    directory = (path if path.is_dir() else path.parent).resolve()
    if scene.survey or (directory.parent / "run.json").is_file():  # A model may depend on these exact cameras.
        return scene.without_missing(path)
    validation_views = [view for view in substitute_downscaled_images(scene.validation_views) if view.image.is_file()]
    scene = replace(scene, views=substitute_downscaled_images(scene.views)).without_missing(path)
    return replace(
        scene,
        views=[_fit_lens_to_image(view, path) for view in scene.views],
        validation_views=[_fit_lens_to_image(view, path) for view in validation_views],
    ).recenter_if_distant()


def find_scene(path: Path, quiet: bool = False) -> Scene | None:
    """Read the posed scene at `path`, with each lens at its image's size. Return None for unposed footage."""
    was_quiet = console.quiet
    console.quiet = quiet or was_quiet
    try:
        return _read_first_format(path)
    finally:
        console.quiet = was_quiet


def read_scene(path: Path) -> Scene:
    """As `find_scene`, but a run stands for its scene, and anything else is refused."""
    if scene := find_scene(path / "scene" if (path / "run.json").is_file() else path):
        return scene
    raise InputError(f"{path} is not a posed scene or a run.")
