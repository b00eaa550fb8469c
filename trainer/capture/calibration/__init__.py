"""Each camera's intrinsics and rig pose, from cameras.json or the files that OpenCV, ROS and Kalibr write."""

import math
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens
from trainer.capture.calibration.documents import Entry, parse_numbers, read_entries
from trainer.capture.calibration.intrinsics import EntryReader, parse_lens
from trainer.errors import InputError, reading
from trainer.progress import note

MOUNT = "rig_from_camera_mm"
KALIBR_MOUNT = "T_cn_cnm1"  # This camera from the previous one, in meters.


def _select_entries(path: Path, entries: dict[str, Entry], names: list[str]) -> list[Entry]:
    """A single entry serves a single camera, whatever their names."""
    if len(entries) == len(names) == 1:
        return list(entries.values())
    for name in names:
        if name.lower() not in entries:
            raise InputError(f"{path} has no lens for the camera '{name}'. It lists: {', '.join(entries)}.")
    return [entries[name.lower()] for name in names]


def read_lenses(path: Path, names: list[str]) -> list[Lens]:
    """Return the lens of each camera in `names`. `path` may be a directory with a file for each."""
    with reading(path, "a camera calibration"):
        parsed = [parse_lens(entry) for entry in _select_entries(path, read_entries(path), names)]
    if ignored := dict.fromkeys(item for _, items in parsed for item in items):
        note(f"Ignored in {path}: {', '.join(ignored)}.")
    return [lens for lens, _ in parsed]


def read_focal_bound_pct(path: Path, names: list[str]) -> float | None:
    """Return the largest `focal_bound_pct` of the cameras in `names`, or None if any of them states none."""
    bounds = []
    with reading(path, "a camera calibration"):
        for entry in _select_entries(path, read_entries(path), names):
            stated = {key: value for key, value in entry.items() if value is not None}
            bounds += EntryReader(stated).pop_numbers("focalboundpct", count=1) or []
        if not all(0 <= bound < 100 for bound in bounds):
            raise ValueError("focal_bound_pct is not a percentage")
    return max(bounds) if len(bounds) == len(names) else None


def _parse_transform(entry: Entry, key: str) -> Float[np.ndarray, "4 4"]:
    numbers = parse_numbers(entry[key])
    if len(numbers) not in (12, 16) or not np.isfinite(numbers).all():
        raise ValueError(f"{key} is not a 4 x 4 matrix")
    return np.vstack([numbers[:12].reshape(3, 4), [0, 0, 0, 1]])


def _add_kalibr_mounts(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Chain Kalibr's relative poses into the first camera's frame. Other calibrations are returned unchanged."""
    if len(entries) < 2 or not all(KALIBR_MOUNT in entries.get(f"cam{index}", ()) for index in range(1, len(entries))):
        return entries
    rig_from_camera = np.eye(4)
    result = {}
    for index in range(len(entries)):
        entry = entries[f"cam{index}"]
        if index:
            camera_from_previous = _parse_transform(entry, KALIBR_MOUNT)
            camera_from_previous[:3, 3] *= 1000
            rig_from_camera = rig_from_camera @ np.linalg.inv(camera_from_previous)
        result[f"cam{index}"] = {MOUNT: rig_from_camera.tolist()} | entry
    return result


def read_mounts_mm(path: Path, names: list[str]) -> Float[np.ndarray, "sensor 4 4"] | None:
    """Return `rig_from_camera` of each camera in `names`, if the calibration states it."""
    with reading(path, "a camera calibration"):
        entries = _select_entries(path, _add_kalibr_mounts(read_entries(path)), names)
        if len(names) == 1 or not any(MOUNT in entry for entry in entries):
            return None
        mounts = np.array([_parse_transform(entry, MOUNT) for entry in entries])
        rotations = mounts[:, :3, :3]
        if not (np.abs(rotations @ rotations.mT - np.eye(3)).max() < 0.002 and np.linalg.det(rotations).min() > 0):
            raise ValueError(f"a {MOUNT} is not a rotation and a shift")
        if not 5 <= np.ptp(mounts[:, :3, 3], axis=0).max() <= 3000:
            raise ValueError(f"by {MOUNT}, the cameras are not 5 to 3000 mm apart. Give the shifts in mm")
        mounts[:, :3, :3] = Rotation.from_matrix(rotations).as_matrix()
        return mounts


def fitted_to(lens: Lens, width: int, height: int, camera: str) -> Lens:
    """The lens for frames of this size, which may be the calibrated pictures scaled."""
    scaled = lens.shrunk(lens.width / width)
    if abs(scaled.height - height) > 1:
        raise InputError(
            f"The frames of '{camera}' are {width}x{height}, but it was calibrated at {lens.width}x{lens.height}."
        )
    return scaled._replace(height=height)


def guess_lens(usable: Bool[np.ndarray, "height width"], pixel_aspect: float) -> Lens:
    """A place to start from, without a calibration. A picture with a round rim is a fisheye's."""
    height, width = usable.shape
    _, radius = cv2.minEnclosingCircle(cv2.findNonZero(usable.astype(np.uint8)))
    fisheye = radius < 0.42 * math.hypot(width, height) and not usable[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    focal = radius / 1.2 if fisheye else 0.6 * max(width, height)
    return Lens(width, height, focal, focal * pixel_aspect, width / 2, height / 2, fisheye=fisheye)
