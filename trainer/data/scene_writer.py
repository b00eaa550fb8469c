"""Writes a scene as a self-contained transforms.json that nerfstudio loads as the same cameras."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from trainer.cameras import Lens
from trainer.data.dataparsers.transforms import DISTORTION, FILE, FORMAT
from trainer.data.lens_fitting import create_pixel_grid, fit_distortion
from trainer.data.scene import FLIP_Y_Z, Scene, View
from trainer.errors import reading
from trainer.files import write_json
from trainer.io.clouds import Cloud, write_ply
from trainer.io.images import is_plain_mask, write_samples

UNSUPPORTED_MODEL = "FIELDGAUGE"  # nerfstudio refuses a model that it does not know, rather than misreading the scene.


def _get_model_name(lens: Lens) -> str:
    return "EQUIRECTANGULAR" if lens.equirectangular else "OPENCV_FISHEYE" if lens.fisheye else "OPENCV"


def _convert_lens(lens: Lens, model: str) -> Lens | None:
    """Return `lens` in the terms of nerfstudio's `model`, fitted if need be; None if it cannot be expressed so."""
    base = Lens(*lens[:6])._replace(fisheye=model == "OPENCV_FISHEYE", equirectangular=model == "EQUIRECTANGULAR")
    if base._replace(**{name: getattr(lens, name) for name in DISTORTION}) == lens:
        return lens
    if lens.equirectangular or base.equirectangular:
        return None
    pixels = create_pixel_grid(lens.width, lens.height)
    directions = lens.unproject(pixels).astype(float)
    is_valid = np.linalg.norm(lens.project(directions) - pixels, axis=1) < 0.01
    return fit_distortion(base, DISTORTION, directions[is_valid], pixels[is_valid]) if is_valid.mean() > 0.5 else None


def _convert_lenses(lenses: set[Lens]) -> tuple[str, dict[Lens, Lens]]:
    """nerfstudio takes one camera model for the whole scene. Return it, and each lens in its terms."""
    used_models = set(map(_get_model_name, lenses))
    candidates = [*used_models] if len(used_models) == 1 else []
    for model in dict.fromkeys([*candidates, "OPENCV_FISHEYE"]):
        converted = {lens: result for lens in lenses if (result := _convert_lens(lens, model))}
        if len(converted) == len(lenses):
            return model, converted
    return UNSUPPORTED_MODEL, {lens: lens for lens in lenses}


def _describe_lens(lens: Lens, converted: Lens, model: str) -> dict[str, Any]:
    focal_scale = math.pi if converted.equirectangular else 1
    entry: dict[str, Any] = {"w": lens.width, "h": lens.height, "cx": lens.cx, "cy": lens.cy}
    entry |= {"fl_x": converted.fx * focal_scale, "fl_y": converted.fy * focal_scale}
    entry |= {name: getattr(converted, name) for name in DISTORTION}
    if converted != lens or model == UNSUPPORTED_MODEL or lens.equirectangular:
        entry["fieldgauge_lens"] = lens._asdict()
    return entry


class SceneFiles:
    """Puts the files that a scene refers to inside its `directory`, once each, and returns their relative paths."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.copies: dict[object, str] = {}
        self.placeholders: list[str] = []

    def copy_file(self, file: Path, stem: str) -> str:
        if file.is_relative_to(self.directory):
            return file.relative_to(self.directory).as_posix()
        if file not in self.copies:
            self.copies[file] = stem + file.suffix.lower()
            with reading(file, "part of the scene"):
                contents = file.read_bytes()
            (self.directory / stem).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / self.copies[file]).write_bytes(contents)
        return self.copies[file]

    def _add_placeholder(self, name: str, create_samples: Callable[[], np.ndarray]) -> str:
        if name not in self.placeholders:
            write_samples(self.directory / name, create_samples())
            self.placeholders.append(name)
        return name

    def add_mask(self, view: View, stem: str) -> str:
        width, height = view.lens[:2]
        if view.mask is None and not view.border_px:
            return self._add_placeholder(
                f"masks/all-{width}x{height}.png", lambda: np.full((height, width), 255, np.uint8)
            )
        key = (view.mask, view.border_px, width, height)
        if key not in self.copies:
            if view.mask and is_plain_mask(view.mask, width, height):
                self.copies[key] = self.copy_file(view.mask, stem)
            else:
                self.copies[key] = f"{stem}-converted.png"
                write_samples(self.directory / self.copies[key], view.usable(view.lens) * np.uint8(255))
        return self.copies[key]

    def add_depth(self, view: View, stem: str) -> str:
        if view.depth is None:  # nerfstudio resizes a depth frame to its image.
            return self._add_placeholder("depths/none.png", lambda: np.zeros((2, 2), np.uint16))
        return self.copy_file(view.depth, stem)


def write_scene(directory: Path, scene: Scene) -> None:
    """Write `directory/transforms.json`, and copy in the files that are outside `directory`."""
    views = scene.views + scene.validation_views
    files = SceneFiles(directory)
    model, converted = _convert_lenses({view.lens for view in views})
    has_masks = any(view.mask or view.border_px for view in views)
    has_depths = any(view.depth for view in views)
    frames = []
    for index, view in enumerate(views):
        frame: dict[str, Any] = {"name": view.name, "file_path": files.copy_file(view.image, f"images/{index:05d}")}
        frame["sensor"] = view.sensor
        if has_masks:
            frame["mask_path"] = files.add_mask(view, f"masks/{index:05d}")
        if has_depths:
            frame["depth_file_path"] = files.add_depth(view, f"depths/{index:05d}")
        frame |= _describe_lens(view.lens, converted[view.lens], model)
        frame["transform_matrix"] = (view.world_from_camera @ FLIP_Y_Z).tolist()
        frames.append(frame)
    extension: dict[str, Any] = {"format": FORMAT, "origin": scene.origin.tolist(), "placeholders": files.placeholders}
    if scene.survey:
        extension["survey"] = asdict(scene.survey)
    if scene.true_cloud:
        extension["true_cloud"] = files.copy_file(scene.true_cloud, "true_cloud")
    document = {
        "fieldgauge": extension,
        "camera_model": model,
        "applied_transform": np.linalg.inv(scene.output_from_world)[:3].tolist(),
        "frames": frames,
    }
    if scene.validation_views or any(view.test for view in scene.views):
        names = np.array([frame["file_path"] for frame in frames], object)
        used_names, validation_names = np.split(names, [len(scene.views)])
        document["train_filenames"] = used_names[~scene.test].tolist()
        document["test_filenames"] = used_names[scene.test].tolist()
        document["val_filenames"] = validation_names.tolist() or document["test_filenames"]
    if len(scene.points):
        write_ply(directory / "points.ply", Cloud(scene.points, np.full((len(scene.points), 3), 128, np.uint8)))
        document["ply_file_path"] = "points.ply"
    write_json(directory / FILE, document)
