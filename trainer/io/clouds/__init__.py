"""Point cloud files, one module per format."""

from pathlib import Path

from trainer.errors import InputError, reading
from trainer.io.clouds.cloud import Cloud, CloudFile, CloudUnits, DroppedPoints
from trainer.io.clouds.e57 import read_e57
from trainer.io.clouds.las import read_las
from trainer.io.clouds.pcd import read_pcd
from trainer.io.clouds.ply import read_ply, write_ply
from trainer.io.clouds.text import read_text_cloud

__all__ = [
    "SUFFIXES",
    "Cloud",
    "CloudFile",
    "CloudUnits",
    "DroppedPoints",
    "read_cloud",
    "read_cloud_file",
    "write_ply",
]

MAX_FILE_BYTES = 2 * 1024**3
READERS = {".ply": read_ply, ".pcd": read_pcd, ".las": read_las, ".laz": read_las, ".e57": read_e57}
READERS |= dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"), read_text_cloud)
SUFFIXES = tuple(READERS)


def _read_all_points(path: Path) -> CloudFile:
    with reading(path, "a point cloud"):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of 2 GiB. Thin the cloud or split it by depth.")
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path} is not a PLY, PCD, XYZ, LAS or E57 file.")
        return READERS[path.suffix.lower()](path)


def _require_points(path: Path, cloud_file: CloudFile) -> CloudFile:
    if not len(cloud_file.cloud):
        cause = f": dropped {cloud_file.dropped.describe()}" if cloud_file.dropped.total else ", or is damaged"
        raise InputError(f"{path} holds no points{cause}.")
    return cloud_file


def read_cloud_file(path: Path) -> CloudFile:
    """Read a scan: its valid points in the file's coordinates, its stated units, and a count of every other record."""
    return _require_points(path, _read_all_points(path).drop_non_finite().drop_no_returns())


def read_cloud(path: Path) -> Cloud:
    """Read the finite points of a cloud or the vertices of a mesh, in the file's coordinates."""
    return _require_points(path, _read_all_points(path).drop_non_finite()).cloud
