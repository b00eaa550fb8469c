"""Converts one camera's calibration entry to a `Lens`. Every key is used, reported as ignored, or refused."""

import re
import reprlib
from typing import Any

import numpy as np

from trainer.cameras import Lens
from trainer.capture.calibration.documents import MATRIX_KEYS, Entry, normalize_key, parse_numbers

DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distortion"),
    *("distcoeffs", "distcoeff", "distcoefs", "dist", "coeffs", "d"),
)
MODEL_KEYS = ("distortionmodel", "cameramodel", "lensmodel", "model")
FISHEYE_FLAG_KEYS = ("fisheye", "isfisheye", "fisheyemodel")
BOOLEANS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}

FISHEYE_MODELS = {"fisheye", "opencvfisheye", "equidistant", "equi", "kannalabrandt", "kannalabrandt4", "kb4"}
RATIONAL_MODELS = {"rationalpolynomial", "rational", "fullopencv"}
RADIAL_TANGENTIAL_MODELS = {"opencv", "plumbbob", "radtan", "radialtangential", "brownconrady", "radial"}
RADIAL_TANGENTIAL_MODELS |= {"simpleradial", *RATIONAL_MODELS}
NEUTRAL_MODELS = {"pinhole", "simplepinhole", "perspective", "none", ""}  # Kalibr calls a fisheye a pinhole too.

OPENCV_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
OPENCV_TERM_COUNTS = (0, 4, 5, 8, 12, 14)
FISHEYE_TERMS = ("k1", "k2", "k3", "k4")
MAX_SKEW_RATIO = 0.001  # Of fx. Ignoring that much changes a diameter by at most 0.05%.

# What calibration tools write beside the intrinsics.
METADATA_PATTERN = re.compile(
    r"focalboundpct|rigfromcameramm|rmspx|views|rms|ret|flags|header|r|t|tc(ncnm1|amimu)|[rt]vecs?|camoverlaps"
    r"|(camera)?name|rostopic|(rectification|projection|newcamera)matrix|(fix)?aspectratio|binning[xy]|roi"
    r"|.*(error|errors|time|date|frames|points)|(board|square|marker|extrinsic|timeshift).*"
)
LENS_KEY_PATTERN = re.compile(
    r"[kpsdbt]\d+|s[xy]\d|kc|xi|alpha.?|beta|gamma|omega|lambda|w"
    r"|.*(dist(?!ance)|coef|radial|tangent|fish|skew|prism|poly|param|rectangular).*"
)
LENS_VALUE_PATTERN = re.compile(r"fisheye|equidistant|equisolid|stereographic|kannala|omni|equirect|doublesphere")


class EntryReader:
    """Consumes the keys of an entry, so that the remaining ones can be checked."""

    def __init__(self, entry: Entry) -> None:
        self.items: list[tuple[str, Any]] = []
        for key, value in entry.items():
            is_group = normalize_key(key) in ("intrinsics", *DISTORTION_KEYS) and isinstance(value, dict)
            self.items += value.items() if is_group and "data" not in value else [(key, value)]

    def pop_all(self, *keys: str) -> list[tuple[str, Any]]:
        matches = [item for item in self.items if normalize_key(item[0]) in keys]
        self.items = [item for item in self.items if normalize_key(item[0]) not in keys]
        return matches

    def pop_numbers(self, *keys: str, count: int | None = None) -> list[float] | None:
        """Return the numbers under any of the synonyms `keys`, which must agree."""
        result = None
        for key, value in self.pop_all(*keys):
            numbers = parse_numbers(value)
            if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
                expected = "a number" if count == 1 else f"{count or 'a list of'} numbers"
                raise ValueError(f"{key} is {reprlib.repr(value)}, not {expected}")
            if result not in (None, numbers.tolist()):
                raise ValueError(f"'{key}' contradicts another key with the same meaning")
            result = numbers.tolist()
        return result

    def pop_named(self, *names: str) -> dict[str, float]:
        return {name: numbers[0] for name in names if (numbers := self.pop_numbers(name, count=1))}


def _merge_values(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    for name in first.keys() & second.keys():
        if not np.isclose(first[name], second[name]):
            raise ValueError(f"{name} is given as both {first[name]:g} and {second[name]:g}")
    return first | second


def convert_camera_matrix(matrix: Any) -> dict[str, float]:
    """Return fx, fy, cx, cy and skew from OpenCV's matrix or its transpose. OpenCV's pixel centers are integers."""
    rows = np.reshape(matrix, (3, 3))
    if rows[2, :2].any():
        rows = rows.T
    if rows[1, 0] or not np.allclose(rows[2], [0, 0, 1]):
        raise ValueError("the camera matrix is not of the form [fx skew cx; 0 fy cy; 0 0 1] or its transpose")
    (fx, skew, cx), (_, fy, cy), _ = rows.tolist()
    return {"fx": fx, "fy": fy, "cx": cx + 0.5, "cy": cy + 0.5, "skew": skew}


def _pop_is_fisheye(reader: EntryReader) -> tuple[bool | None, bool]:
    """Return whether the lens is a fisheye, or None if that is not stated; and whether its model is rational."""
    statements = {}
    is_rational = False
    for key, value in reader.pop_all(*MODEL_KEYS):
        model = normalize_key(str(value))
        if model not in FISHEYE_MODELS | RADIAL_TANGENTIAL_MODELS | NEUTRAL_MODELS:
            raise ValueError(
                f"the {key} {reprlib.repr(value)} is not supported. Use OpenCV's standard, rational or fisheye model"
            )
        if model not in NEUTRAL_MODELS:
            statements[model in FISHEYE_MODELS] = key
        is_rational |= model in RATIONAL_MODELS
    for key, value in reader.pop_all(*FISHEYE_FLAG_KEYS):
        if str(value).strip().lower() not in BOOLEANS:
            raise ValueError(f"{key} is {reprlib.repr(value)}, not true or false")
        statements[BOOLEANS[str(value).strip().lower()]] = key
    if len(statements) > 1:
        raise ValueError(f"'{statements[True]}' states a fisheye, but '{statements[False]}' does not")
    return next(iter(statements), None), is_rational


def _pop_size(reader: EntryReader) -> tuple[int, int]:
    resolution = reader.pop_numbers("resolution", count=2) if _has_list(reader, "resolution") else None
    size = dict(zip(("width", "height"), resolution or (), strict=False))
    for name in ("width", "height"):
        if numbers := reader.pop_numbers(name, f"image{name}", count=1):
            size = _merge_values(size, {name: numbers[0]})
    if min(size["width"], size["height"]) < 1:
        raise ValueError(f"the size is {size['width']:g}x{size['height']:g}")
    return round(size["width"]), round(size["height"])


def _has_list(reader: EntryReader, name: str) -> bool:
    return any(normalize_key(key) == name and isinstance(value, list) for key, value in reader.items)


def _pop_matrix_values(reader: EntryReader) -> dict[str, float]:
    """Return the intrinsics in OpenCV's, ROS's or Kalibr's form; empty if the entry has neither."""
    values = {}
    if matrix := reader.pop_numbers(*MATRIX_KEYS, count=9):
        values = convert_camera_matrix(matrix)
    if intrinsics := reader.pop_numbers("intrinsics", count=4):
        fx, fy, cx, cy = intrinsics
        values = _merge_values(values, {"fx": fx, "fy": fy, "cx": cx + 0.5, "cy": cy + 0.5})
    return values


def _pop_distortion(reader: EntryReader, is_fisheye: bool | None, is_rational: bool) -> dict[str, float] | None:
    """Return the terms under `Lens`'s names, or None if the entry has no distortion key."""
    terms = reader.pop_named(*OPENCV_TERMS)
    listed = reader.pop_numbers(*DISTORTION_KEYS)
    if listed is None and not terms:
        return None
    if listed is not None:
        if is_fisheye and any(listed[4:]):
            raise ValueError(f"a fisheye has 4 distortion coefficients, not {len(listed)}")
        if not is_fisheye and len(listed) not in OPENCV_TERM_COUNTS:
            raise ValueError(
                f"the order of {len(listed)} distortion coefficients is unknown. Name them k1, k2, p1, ..."
            )
        if is_fisheye is None and len(listed) == 4:
            raise ValueError("four coefficients may be a fisheye's. Add fisheye_model, as 1 or 0")
        terms = _merge_values(terms, dict(zip(FISHEYE_TERMS if is_fisheye else OPENCV_TERMS, listed, strict=False)))
    if not is_fisheye and (is_rational or {"k5", "k6"} & terms.keys()):
        terms |= {name: terms.pop(key, 0.0) for name, key in (("d1", "k4"), ("d2", "k5"), ("d3", "k6"))}
    elif not is_fisheye and terms.get("k4"):
        raise ValueError("k4 alone is ambiguous. Add 'fisheye': true, or k5 and k6 for OpenCV's rational model")
    unsupported = [name for name in OPENCV_TERMS[6:] if terms.pop(name, 0.0)]
    if unsupported:
        raise ValueError(f"the terms {', '.join(unsupported)} are not supported for this model. Calibrate without them")
    return terms


def _could_describe_lens(key: str, value: Any) -> bool:
    if isinstance(value, dict) and "data" not in value:
        return any(_could_describe_lens(*item) for item in value.items() if not _is_metadata(*item))
    numbers = parse_numbers(value)
    if BOOLEANS.get(str(value).lower()) is False or value is None or not numbers.any():
        return False
    is_coefficient_list = 2 <= len(numbers) <= len(OPENCV_TERMS) and (np.abs(numbers) < 1).any() and np.ptp(numbers) > 0
    names_model = isinstance(value, str) and len(value.split()) <= 2 and LENS_VALUE_PATTERN.search(normalize_key(value))
    return bool(LENS_KEY_PATTERN.fullmatch(normalize_key(key)) or is_coefficient_list or names_model)


def _is_metadata(key: str, value: Any) -> bool:
    is_ros_projection = normalize_key(key) == "p" and len(parse_numbers(value)) == 12
    return is_ros_projection or bool(METADATA_PATTERN.fullmatch(normalize_key(key)))


def parse_lens(entry: Entry) -> tuple[Lens, list[str]]:
    """Return the lens, and a description of each ignored key. Raise `ValueError` for a key that may hold lens terms."""
    reader = EntryReader(entry)
    is_fisheye, is_rational = _pop_is_fisheye(reader)
    width, height = _pop_size(reader)
    matrix_values = _pop_matrix_values(reader)
    values = _merge_values(matrix_values, reader.pop_named("fx", "fy", "cx", "cy", "skew"))
    terms: Any = _pop_distortion(reader, is_fisheye, is_rational)
    ignored = []
    for key, value in reader.items:
        if _is_metadata(key, value):
            continue
        if _could_describe_lens(key, value):
            raise ValueError(
                f"'{key}' is not understood, and may describe the lens. Give distortion as k1, k2, k3, p1 and p2, or "
                f"as k1 to k4 with 'fisheye': true, and remove '{key}'"
            )
        ignored.append(f"'{key}'")
    if matrix_values and terms is None:
        raise KeyError("distortion_coefficients")
    lens = Lens(width, height, values["fx"], values["fy"], values["cx"], values["cy"], fisheye=bool(is_fisheye))
    if not min(lens.fx, lens.fy) > 0:
        raise ValueError(f"the focal length is ({lens.fx:g}, {lens.fy:g})")
    if not (1 < lens.cx < width and 1 < lens.cy < height):
        raise ValueError(f"the principal point ({lens.cx:g}, {lens.cy:g}) px is not inside the {width}x{height} image")
    if skew := values.get("skew"):
        if abs(skew) > MAX_SKEW_RATIO * lens.fx:
            raise ValueError(f"skew is {skew:g} px, limit {MAX_SKEW_RATIO * lens.fx:.2g} px. Calibrate without skew")
        ignored.append(f"a negligible skew of {skew:g} px")
    return lens._replace(**terms or {}), ignored
