"""The Point Cloud Library's PCD files."""

import struct
from pathlib import Path

import numpy as np

from trainer.errors import InputError, reading
from trainer.io.clouds.cloud import Cloud, CloudFile, require_point_count, require_point_limit

MAX_PADDING_BYTES = 65536  # PCL pads binary files with zeros, by up to one memory page.


def read_pcd(path: Path) -> CloudFile:
    from pypcd4 import Encoding, MetaData, PointCloud

    with reading(path, "a PCD file", struct.error, RuntimeError), path.open("rb") as file:
        header = []
        for line in file:
            header.append(line.decode(errors="replace").strip())
            if line.startswith(b"DATA"):
                break
        else:
            raise InputError(f"{path} has no PCD header.")
        metadata = MetaData.parse_header(header)
        require_point_limit(path, metadata.points)
        dtype = metadata.build_dtype()
        if metadata.data == Encoding.ASCII:
            records = np.loadtxt(file, dtype, ndmin=1)
        elif metadata.data == Encoding.BINARY:
            body = file.read()
            padding = body[metadata.points * dtype.itemsize :]
            is_padded = 0 < len(padding) <= MAX_PADDING_BYTES and not any(padding)
            records = np.frombuffer(body, dtype, metadata.points if is_padded else len(body) // dtype.itemsize)
        else:
            _, uncompressed_size = struct.unpack("<II", file.read(8))
            require_point_count(path, uncompressed_size // dtype.itemsize, metadata.points)
            with reading(path, "a PCD file", TypeError):  # pypcd4 raises TypeError where LZF data is damaged.
                records = PointCloud.from_path(path).pc_data
    require_point_count(path, len(records), metadata.points)
    points = np.stack([records[axis] for axis in "xyz"], 1, dtype=np.float64)
    colors = None
    for name in {"rgb", "rgba"} & set(metadata.fields):
        packed = np.ascontiguousarray(records[name])
        if packed.itemsize == 4:
            colors = np.ascontiguousarray(packed.view(np.uint8).reshape(-1, 4)[:, 2::-1])
    return CloudFile(path, Cloud(points, colors))
