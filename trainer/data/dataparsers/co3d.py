"""CO3D's annotations, and one of its sequences as a scene."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from trainer.cameras import Lens
from trainer.data.scene import Scene, View
from trainer.errors import InputError, reading
from trainer.files import read_json
from trainer.validation import require_type

ANNOTATIONS = "frame_annotations.jgz"
SEQUENCES = "sequence_annotations.jgz"
FILE_ENTRIES = ("image", "mask", "depth", "albedo", "normals", "spectrum", "point_cloud", "solid")
FLIP_X_Y = np.diag([-1.0, -1.0, 1.0])


def _require_numbers(values: Any, count: int, name: str) -> None:
    if not (isinstance(values, list) and len(values) == count and set(map(type, values)) <= {int, float}):
        raise ValueError(f"{name} must be a list of {count} numbers")


def _validate_annotation(annotation: Any) -> None:
    """Check a frame's or a sequence's fields directly: a category has up to a million frames."""
    require_type(require_type(annotation, dict, "an annotation")["sequence_name"], str, "sequence_name")
    require_type(annotation.get("frame_number", 0), int, "frame_number")
    require_type(annotation.get("viewpoint_quality_score") or 0, float, "viewpoint_quality_score")
    for key in FILE_ENTRIES:
        if annotation.get(key) is not None:
            require_type(require_type(annotation[key], dict, key).get("path") or "", str, f"{key}.path")
    if annotation.get("viewpoint"):
        camera = require_type(annotation["viewpoint"], dict, "viewpoint")
        image = require_type(annotation["image"], dict, "image")
        require_type(image["path"], str, "image.path")
        _require_numbers(image["size"], 2, "image.size")
        for key, count in (("T", 3), ("focal_length", 2), ("principal_point", 2)):
            _require_numbers(camera[key], count, key)
        for row in require_type(camera["R"], list, "R"):
            _require_numbers(row, 3, "a row of R")


def read_annotations(path: Path) -> list[dict[str, Any]]:
    with reading(path, "CO3D annotations", zlib.error):
        annotations = require_type(json.loads(gzip.decompress(path.read_bytes())), list, "the top level")
        for annotation in annotations:
            _validate_annotation(annotation)
        return annotations


def _parse_frame_references(entries: Any) -> list[tuple[str, int]]:
    """Parse a list of [sequence name, frame number, image path]."""
    rows = [require_type(entry, list, "an entry") for entry in require_type(entries, list, "a list of frames")]
    return [(require_type(row[0], str, "a sequence name"), require_type(row[1], int, "a frame number")) for row in rows]


def listed_for_training(category: Path, subset: str) -> set[tuple[str, int]]:
    """A subset's training frames, as (sequence, frame number). A category may lack the subset.

    Version 1's `train_unseen` frames are evaluation targets, so only its `train_known` ones train.
    """
    path = category / "set_lists" / f"set_lists_{subset}.json"
    if not path.is_file() and not (path := category / "set_lists.json").is_file():
        return set()
    with reading(path, "a set list"):
        lists = require_type(read_json(path), dict, "the top level")
        return {frame for key in ("train", "train_known") for frame in _parse_frame_references(lists.get(key, []))}


def eval_batches(category: Path, subset: str | None) -> list[tuple[str, list[int]]]:
    """A subset's batches, by default the few-view ones, as a sequence and its frames: the target, then the sources."""
    names = [subset] if subset else ["fewview_dev", "multisequence", "fewview_test"]
    candidates = (
        directory / f"eval_batches_{name}.json" for name in names for directory in (category / "eval_batches", category)
    )
    if not (path := next((candidate for candidate in candidates if candidate.is_file()), None)):
        return []
    with reading(path, "a list of eval batches"):
        batches = map(_parse_frame_references, require_type(read_json(path), list, "the top level"))
        return [(batch[0][0], [number for _, number in batch]) for batch in batches]


def located(category: Path, annotated: str) -> Path:
    """Annotated paths start with the category's name, and its folder may have been renamed."""
    return category / annotated.partition("/")[2]


def camera(frame: dict[str, Any]) -> tuple[Lens, np.ndarray]:
    """PyTorch3D's row-vector, +X left, +Y up camera, as a lens and `world_from_camera`."""
    viewpoint, size = frame["viewpoint"], np.array(frame["image"]["size"][::-1])
    unit = size.min() / 2 if viewpoint.get("intrinsics_format") == "ndc_isotropic" else size / 2
    focal, centre = np.array(viewpoint["focal_length"]) * unit, size / 2 - np.array(viewpoint["principal_point"]) * unit
    camera_from_world = np.eye(4)
    camera_from_world[:3] = FLIP_X_Y @ np.column_stack([np.array(viewpoint["R"]).T, viewpoint["T"]])
    return Lens(*size.tolist(), *focal.tolist(), *centre.tolist()), np.linalg.inv(camera_from_world)


def viewpoint(lens: Lens, world_from_camera: np.ndarray) -> dict[str, Any]:
    """The inverse of `camera`."""
    size, pose = np.array(lens[:2]), FLIP_X_Y @ np.linalg.inv(world_from_camera)[:3]
    return {
        "R": pose[:, :3].T.tolist(),
        "T": pose[:, 3].tolist(),
        "focal_length": (np.array([lens.fx, lens.fy]) / (size.min() / 2)).tolist(),
        "principal_point": ((size / 2 - [lens.cx, lens.cy]) / (size.min() / 2)).tolist(),
        "intrinsics_format": "ndc_isotropic",
    }


def find_scene(path: Path) -> Scene | None:
    """`path` is a sequence's folder, or a category or a root that holds just one sequence.

    The whole pictures are used: CO3D's masks mark the object, and a scene's masks mark pixels to ignore.
    """
    if not path.is_dir():
        return None
    path = path.resolve()
    files = [file for file in (path / ANNOTATIONS, path.parent / ANNOTATIONS) if file.is_file()][:1] or sorted(
        path.glob(f"*/{ANNOTATIONS}")
    )
    if not files:
        return None
    choose = f"{path} holds several CO3D sequences. Name one: ROOT/CATEGORY/SEQUENCE."
    if len(files) > 1:
        raise InputError(choose)
    category = files[0].parent
    with reading(files[0], "CO3D annotations"):
        frames = [frame for frame in read_annotations(files[0]) if frame.get("viewpoint")]
        if path.parent == category:
            frames = [frame for frame in frames if frame["sequence_name"] == path.name]
        if len({frame["sequence_name"] for frame in frames}) > 1:
            raise InputError(choose)
        images = [located(category, frame["image"]["path"]) for frame in frames]
        views = [View(image.name, image, *camera(frame)) for image, frame in zip(images, frames, strict=True)]
    cloud = next((image.parents[1] / "pointcloud.ply" for image in images), None)
    return Scene(views, true_cloud=cloud if cloud and cloud.is_file() else None)
