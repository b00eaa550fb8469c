"""ASTM E57 files: one or more posed scans, always in meters."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from trainer.errors import InputError
from trainer.io.clouds.cloud import (
    Cloud,
    CloudFile,
    CloudUnits,
    DroppedPoints,
    convert_colors,
    find_no_returns,
    require_point_count,
    require_point_limit,
)

CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
COLOR_FIELDS = ("colorRed", "colorGreen", "colorBlue")
UNITS = CloudUnits(1000.0, 1000.0, "m (the unit of every E57 file)")


def _read_fields(path: Path, file: Any, header: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Read fields as float64. pye57's own buffers are too narrow for 16-bit colors."""
    from pye57 import libe57

    columns = {name: np.empty(header.point_count) for name in names}
    buffers = libe57.VectorSourceDestBuffer()
    for name, column in columns.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, column, len(column), True, True))
    reader = header.points.reader(buffers)
    try:
        require_point_count(path, reader.read(), header.point_count)
    finally:
        reader.close()
    return columns


def _read_scan(path: Path, file: Any, header: Any) -> Cloud:
    """Return the scan's valid points in the file's world frame."""
    available = set(header.point_fields)
    is_cartesian = available.issuperset(CARTESIAN_FIELDS)
    coordinate_fields = CARTESIAN_FIELDS if is_cartesian else SPHERICAL_FIELDS
    state_field = "cartesianInvalidState" if is_cartesian else "sphericalInvalidState"
    names = [name for name in (*coordinate_fields, *COLOR_FIELDS, state_field) if name in available]
    columns = _read_fields(path, file, header, names)
    points = np.stack([columns[name] for name in coordinate_fields], 1)
    if not is_cartesian:
        distance, azimuth, elevation = points.T
        directions = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        points = np.stack(directions, 1) * distance[:, None]
    keep_mask = ~find_no_returns(points) & (columns.get(state_field, 0) == 0)
    if header.node.isDefined("pose/rotation"):
        quaternion = [header.node["pose"]["rotation"][name].value() for name in "xyzw"]
        points = points @ Rotation.from_quat(quaternion).as_matrix().T
    if header.node.isDefined("pose/translation"):
        points = points + [header.node["pose"]["translation"][name].value() for name in "xyz"]
    colors = None
    if available.issuperset(COLOR_FIELDS):
        values = np.stack([columns[name] for name in COLOR_FIELDS], 1)
        colors = convert_colors(values.astype(np.uint16) if values.max() > 1 else values)
    return Cloud(points, colors)[keep_mask]


def read_e57(path: Path) -> CloudFile:
    from pye57 import E57, libe57

    try:
        with E57(os.fsencode(path)) as file:
            headers = [file.get_header(index) for index in range(file.scan_count)]
            record_count = sum(header.point_count for header in headers)
            require_point_limit(path, record_count)
            scans = [_read_scan(path, file, header) for header in headers if header.point_count]
    except libe57.E57Exception as error:
        raise InputError(f"Cannot read {path} as an E57 file: {str(error).strip().splitlines()[0]}.") from error
    cloud = Cloud.of(scans) if scans else Cloud(np.empty((0, 3)))
    return CloudFile(path, cloud, DroppedPoints(no_return=record_count - len(cloud)), UNITS)
