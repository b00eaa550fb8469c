"""Conversions between `Lens` and COLMAP's camera models."""

import math
from typing import Any

import numpy as np
import pycolmap

from trainer.cameras import Lens
from trainer.data.lens_fitting import MAX_FIT_ERROR_PX, create_pixel_grid, fit_distortion
from trainer.errors import InputError

PINHOLE_MODELS = {"SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV"}
FISHEYE_MODELS = {"SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE"}
FISHEYE_MODELS |= {"THIN_PRISM_FISHEYE"}
FIELD_OF_PARAMETER = {"k": "k1", "sx1": "s1", "sy1": "s3"}
RATIONAL_FIELD_OF_PARAMETER = {"k4": "d1", "k5": "d2", "k6": "d3"}
FITTED_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2", "s1", "s2", "s3", "s4")
MAX_FITTED_ANGLE_DEG = 88.0  # COLMAP projects only what is in front of the camera.


def _fit_lens(camera: pycolmap.Camera) -> Lens:
    """Approximate a model that `Lens` lacks (FOV, DIVISION, EUCM, RAD_TAN_THIN_PRISM_FISHEYE) by its fisheye."""
    pixels = create_pixel_grid(camera.width, camera.height)
    directions = np.column_stack([camera.cam_from_img(pixels), np.ones(len(pixels))])
    is_valid = np.linalg.norm(directions, axis=1) < 1 / math.cos(math.radians(MAX_FITTED_ANGLE_DEG))
    is_valid[is_valid] = np.linalg.norm(camera.img_from_cam(directions[is_valid]) - pixels[is_valid], axis=1) < 0.01
    step = 1e-3  # The FOV model's focal length at the center is not its parameter.
    center, offset = camera.img_from_cam(np.array([[0, 0, 1], [step, step, 1]]))
    fx, fy = ((offset - center) / step).tolist()
    cx, cy = center.tolist()
    base = Lens(camera.width, camera.height, fx, fy, cx, cy, fisheye=True)
    if is_valid.mean() > 0.5 and (lens := fit_distortion(base, FITTED_TERMS, directions[is_valid], pixels[is_valid])):
        return lens
    raise InputError(
        f"This {camera.model.name} lens cannot be converted to within {MAX_FIT_ERROR_PX} px. "
        "Run `colmap image_undistorter` first."
    )


def to_lens(camera: pycolmap.Camera) -> Lens:
    model = camera.model.name
    if model == "EQUIRECTANGULAR":
        return Lens.create_panorama(camera.width, camera.height)
    if model not in PINHOLE_MODELS | FISHEYE_MODELS:
        return _fit_lens(camera)
    fields = RATIONAL_FIELD_OF_PARAMETER if model == "FULL_OPENCV" else FIELD_OF_PARAMETER
    names = [fields.get(name, name) for name in camera.params_info.replace(" ", "").split(",")]
    values: Any = dict(zip(names, camera.params.tolist(), strict=True))
    if "f" in values:
        values["fx"] = values["fy"] = values.pop("f")
    return Lens(camera.width, camera.height, **values, fisheye=model in FISHEYE_MODELS)


def from_lens(lens: Lens, radial: bool = False) -> pycolmap.Camera:
    """Return the COLMAP camera that projects as `lens` does.

    A `radial` camera keeps k1 and k2 alone, and has square pixels: its rows are stretched by fx / fy.
    """
    if radial:
        model = "RADIAL_FISHEYE" if lens.fisheye else "RADIAL"
        parameters = [lens.fx, lens.cx, lens.cy * lens.fx / lens.fy, lens.k1, lens.k2]
        return pycolmap.Camera(model=model, width=lens.width, height=lens.height, params=parameters)
    if lens.fisheye:
        models = {"OPENCV_FISHEYE": "k1 k2 k3 k4", "THIN_PRISM_FISHEYE": "k1 k2 p1 p2 k3 k4 s1 s3"}
    else:
        models = {"OPENCV": "k1 k2 p1 p2", "FULL_OPENCV": "k1 k2 p1 p2 k3 d1 d2 d3"}
    used_fields = {name for name in Lens._field_defaults if name != "fisheye" and getattr(lens, name)}
    for model, terms in models.items():
        if used_fields <= set(terms.split()):
            parameters = [lens.fx, lens.fy, lens.cx, lens.cy, *(getattr(lens, name) for name in terms.split())]
            return pycolmap.Camera(
                model=model, width=lens.width, height=lens.height, params=parameters, has_prior_focal_length=True
            )
    raise InputError(f"COLMAP has no camera model with the terms {', '.join(sorted(used_fields))}.")
