"""ASPRS LAS and LAZ files."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np

from trainer.errors import InputError, reading
from trainer.io.clouds.cloud import (
    Cloud,
    CloudFile,
    DroppedPoints,
    convert_colors,
    require_point_count,
    require_point_limit,
)
from trainer.io.clouds.las_units import read_las_units

READ_POINT_COUNT = 1_000_000  # Per read, so that a false count in the header allocates nothing.
CHUNK_SIZE_TOLERANCE_BYTES = 16  # LAZ encoders differ in how they flush the arithmetic coder.


def _count_uncompressed_points(path: Path, header: Any) -> int:
    trailer_offsets = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    start = header.offset_to_point_data
    end = min([path.stat().st_size, *(offset for offset in trailer_offsets if offset >= start)])
    return max(0, int((end - start) // header.point_format.size))


def _require_all_chunks_read(path: Path, header: Any, laszip_record: bytes, records: np.ndarray) -> None:
    """Refuse a LAZ file whose compressed chunks hold another number of points than the header states.

    The table of fixed-size chunks omits the last chunk's point count. Compression is deterministic, so compressing
    the points that were read from that chunk must reproduce its size.
    """
    import lazrs

    settings = lazrs.LazVlr(laszip_record)
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, settings)
    if settings.uses_variable_size_chunks():
        require_point_count(path, sum(point_count for point_count, _ in chunks), len(records))
        return
    last_records = records[max(0, len(chunks) - 1) * settings.chunk_size() :]
    actual_size = 0
    if len(last_records):
        compressed = lazrs.compress_points(settings, last_records.view(np.uint8), False)
        actual_size = sum(size for _, size in lazrs.read_chunk_table(io.BytesIO(compressed), settings))
    if chunks and abs(chunks[-1][1] - actual_size) > CHUNK_SIZE_TOLERANCE_BYTES:
        raise InputError(f"The header of {path} states {len(records):,} points, but its data holds another number.")


def read_las(path: Path) -> CloudFile:
    import laspy

    errors = (laspy.LaspyException, RuntimeError, struct.error)
    with reading(path, "a LAS file (it may be cut short, or its point count false)", *errors), laspy.open(path) as file:
        header = file.header
        laszip_records = [record.record_data for record in header.vlrs.get("LasZipVlr")]
        if not header.are_points_compressed:
            require_point_count(path, _count_uncompressed_points(path, header), header.point_count)
        require_point_limit(path, header.point_count)
        blocks = [block.array for block in file.chunk_iterator(READ_POINT_COUNT)]
        records = np.concatenate(blocks) if blocks else np.empty(0, header.point_format.dtype())
        del blocks
        require_point_count(path, len(records), header.point_count)
        if header.are_points_compressed:
            _require_all_chunks_read(path, header, laszip_records[0], records)
    las = laspy.LasData(header, laspy.PackedPointRecord(records, header.point_format))
    has_colors = "red" in las.point_format.dimension_names
    cloud = Cloud(las.xyz, convert_colors(np.stack([las.red, las.green, las.blue], 1)) if has_colors else None)
    withheld_mask = np.asarray(las.withheld, bool)
    if withheld_mask.any():
        cloud = cloud[~withheld_mask]
    units = read_las_units(path, header, cloud.points[len(cloud) // 2]) if len(cloud) else None
    return CloudFile(path, cloud, DroppedPoints(withheld=int(withheld_mask.sum())), units)
