"""transforms.json, as nerfstudio and instant-ngp write it. Our own scenes use it too."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trainer.cameras import Lens
from trainer.data.scene import FLIP_Y_Z, Scene, View, create_pose, create_transform
from trainer.data.survey import Survey
from trainer.errors import reading
from trainer.files import read_json, require_known_format
from trainer.io.clouds import read_cloud
from trainer.io.images import SUFFIXES, stored_size
from trainer.progress import note
from trainer.validation import parse_record, require_type

FILE = "transforms.json"
FORMAT = 4
DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV")
FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y")
LENS_KEYS = {"camera_model", "w", "h", "cx", "cy", "distortion_params", "k5", "k6", *FOCAL_KEYS, *DISTORTION}
LENS_KEYS |= {"is_fisheye", "latlong", "equirectangular", "ftheta_p0", "orthographic"}

type Keys = dict[str, Any]


@dataclass(frozen=True)
class Extension:
    """The `fieldgauge` entry. `placeholders` are masks and depths that only satisfy nerfstudio's all-or-none rule."""

    format: int = FORMAT
    survey: Survey | None = None
    true_cloud: str | None = None
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    placeholders: list[str] = field(default_factory=list)


def _parse_number(keys: Keys, name: str, default: float | None = None) -> float:
    value = keys[name] if default is None else keys.get(name, default)
    return float(value if isinstance(value, str) else require_type(value, float, name))


def _parse_path(value: Any, name: str) -> PurePosixPath:
    return PurePosixPath(require_type(value, str, name).replace("\\", "/"))


def _parse_matrix(value: Any, name: str) -> np.ndarray:
    return np.array(parse_record(list[list[float | str]], value, name), float)


def _parse_distortion(keys: Keys, is_fisheye: bool) -> dict[str, float]:
    if keys.get("distortion_params"):
        values = parse_record(list[float], keys["distortion_params"], "distortion_params")
        if len(values) != len(DISTORTION):
            raise ValueError(f"distortion_params has {len(values)} values, not those of {', '.join(DISTORTION)}")
        return dict(zip(DISTORTION, map(float, values), strict=True))
    terms = {name: _parse_number(keys, name, 0.0) for name in (*DISTORTION, "k5", "k6")}
    k5 = terms.pop("k5")
    k6 = terms.pop("k6")
    if k5 or k6 or keys.get("camera_model") == "FULL_OPENCV":
        if is_fisheye:
            raise ValueError("k5 and k6 are not supported for a fisheye")
        terms |= {"k4": 0.0, "d1": terms["k4"], "d2": k5, "d3": k6}
    return terms


def _parse_lens(keys: Keys, image: Path) -> Lens:
    model = keys.get("camera_model", "OPENCV")
    unsupported = [
        name for name in ("equirectangular", "ftheta_p0", "orthographic") if keys.get(name, False) is not False
    ]
    if unsupported or model not in (*PINHOLE_MODELS, "OPENCV_FISHEYE", "EQUIRECTANGULAR"):
        raise ValueError(f"the camera model {unsupported[0] if unsupported else model} is not supported")
    if "w" in keys and "h" in keys:
        width, height = int(_parse_number(keys, "w")), int(_parse_number(keys, "h"))
    else:
        width, height = stored_size(image)
    center = _parse_number(keys, "cx", width / 2), _parse_number(keys, "cy", height / 2)
    if keys.get("latlong"):
        return Lens.create_panorama(width, height)
    if model == "EQUIRECTANGULAR":  # nerfstudio's focal lengths are pixels per half turn.
        fx, fy = _parse_number(keys, "fl_x", width / 2) / math.pi, _parse_number(keys, "fl_y", height) / math.pi
        return Lens(width, height, fx, fy, *center, equirectangular=True)
    if "fl_x" in keys or "camera_angle_x" not in keys:
        fx = _parse_number(keys, "fl_x")
        fy = _parse_number(keys, "fl_y", fx)
    else:
        angle_x = _parse_number(keys, "camera_angle_x")
        angle_y = _parse_number(keys, "camera_angle_y", 0.0)
        if not 0 < angle_x < math.pi:
            raise ValueError(f"camera_angle_x is {angle_x:g}, not between 0 and pi radians")
        fx = width / 2 / math.tan(angle_x / 2)
        fy = height / 2 / math.tan(angle_y / 2) if angle_y else fx
    is_fisheye = model == "OPENCV_FISHEYE" or bool(keys.get("is_fisheye"))
    terms: Any = _parse_distortion(keys, is_fisheye)
    return Lens(width, height, fx, fy, *center, fisheye=is_fisheye)._replace(**terms)


def _merge_lens_keys(document: Keys, frame: Keys) -> Keys:
    """Where both state a value, nerfstudio takes the top level's and instant-ngp the frame's."""
    shared, individual = ({key: keys[key] for key in LENS_KEYS & keys.keys()} for keys in (document, frame))
    if "fieldgauge" not in document and "camera_model" in document and "aabb_scale" not in document:
        return individual | shared
    if not individual.keys().isdisjoint(("fl_x", "camera_angle_x")):
        shared = {key: value for key, value in shared.items() if key not in FOCAL_KEYS}
    return shared | individual


def _parse_view(document: Keys, frame: Keys, directory: Path, extension: Extension) -> View:
    name = _parse_path(frame["file_path"], "file_path")
    candidates = [directory / f"{name}{suffix}" for suffix in ("", ".png", ".jpg")]
    image = next((path for path in candidates if path.is_file()), candidates[name.suffix.lower() not in SUFFIXES])
    keys = _merge_lens_keys(document, frame)
    if "fieldgauge_lens" in frame:
        lens = parse_record(Lens, frame["fieldgauge_lens"], "fieldgauge_lens")
    else:
        lens = _parse_lens(keys, image) if image.is_file() or keys.keys() >= {"w", "h"} else Lens.square(1, 1)
    mask, depth = (
        directory / _parse_path(frame[key], key)
        if frame.get(key) and frame[key] not in extension.placeholders
        else None
        for key in ("mask_path", "depth_file_path")
    )
    return View(
        name=str(frame.get("name", name)),
        image=image,
        lens=lens,
        world_from_camera=create_pose(_parse_matrix(frame["transform_matrix"], "transform_matrix")) @ FLIP_Y_Z,
        mask=mask,
        sensor=int(_parse_number(frame, "sensor", 0)),
        depth=depth if extension.survey else None,
        convert_color=extension.format >= 4,
    )


def _split_views(document: Keys, views: list[View]) -> Scene:
    """Only `train_filenames` train. Without test names the validation views test, and without either all others."""
    names = [_parse_path(frame["file_path"], "file_path") for frame in document["frames"]]
    train, validation, test = (
        {_parse_path(name, key) for name in require_type(document.get(key) or [], list, key)}
        for key in ("train_filenames", "val_filenames", "test_filenames")
    )
    if unlisted := (train | validation | test) - set(names):
        note(f"{len(unlisted)} names in the split lists have no frame, such as {min(unlisted)}.")
    held_out = validation | test | (set(names) - train if train else set())
    test = test or validation or held_out
    unused = held_out - test
    named_views = list(zip(names, views, strict=True))
    return Scene(
        [replace(view, test=name in test or None) for name, view in named_views if name not in unused],
        validation_views=[view for name, view in named_views if name in unused],
    )


def parse_transforms(path: Path) -> Scene:
    """Return every listed view, whether or not its image exists."""
    with reading(path, "a transforms.json"):
        document = require_type(read_json(path), dict, "the top level")
        entry = require_type(document.get("fieldgauge", {}), dict, "fieldgauge")
        require_known_format(path, require_type(entry.get("format", FORMAT), int, "format"), FORMAT)
        extension = parse_record(Extension, entry, "fieldgauge")
        frames = parse_record(list[dict[str, Any]], document["frames"], "frames")
        scene = _split_views(document, [_parse_view(document, frame, path.parent, extension) for frame in frames])
        applied = _parse_matrix(document.get("applied_transform", np.eye(4).tolist()), "applied_transform")
        points = path.parent / _parse_path(document.get("ply_file_path") or "", "ply_file_path")
        return replace(
            scene,
            points=read_cloud(points).points if points.is_file() else scene.points,
            survey=extension.survey,
            output_from_world=np.linalg.inv(create_transform(applied)),
            true_cloud=path.parent / extension.true_cloud if extension.true_cloud else None,
            origin=np.array(extension.origin, float),
        )


def read_transforms(path: Path) -> Scene:
    """Read a scene of ours as it is stored. `read_scene` also adapts outside ones."""
    return parse_transforms(path).without_missing(path)


def find_scene(path: Path) -> Scene | None:
    file = path if path.suffix.lower() == ".json" and path.is_file() else path / FILE
    return parse_transforms(file) if file.is_file() else None
