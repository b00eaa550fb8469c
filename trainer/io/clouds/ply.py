"""PLY clouds and meshes."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Int

from trainer.errors import InputError, reading
from trainer.files import replacing
from trainer.io.clouds.cloud import Cloud, CloudFile, convert_colors, require_point_count


def _read_header(path: Path, file: BinaryIO) -> list[str]:
    lines: list[str] = []
    if file.readline(16).strip().lower() == b"ply":
        for line in file:
            if line.strip() == b"end_header":
                return lines
            lines.append(line.decode(errors="replace").strip())
    raise InputError(f"{path} has no PLY header.")


def read_ply(path: Path) -> CloudFile:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        header = _read_header(path, file)
        rows = [line.split() for line in header]
        counts = {row[1]: int(row[2]) for row in rows if row[:1] == ["element"]}
        if any(row[:2] == ["format", "ascii"] for row in rows):
            surplus_count = sum(1 for line in file if line.strip()) - sum(counts.values())
            require_point_count(path, counts["vertex"] + surplus_count, counts["vertex"])
        file.seek(0)
        with reading(path, "a PLY file", TypeError):  # trimesh raises TypeError for a malformed property.
            mesh = load_ply(file, fix_texture=False, skip_materials=True)
    points = np.asarray(mesh.get("vertices", np.empty((0, 3))), np.float64)
    require_point_count(path, len(points), counts["vertex"])
    colors = mesh.get("vertex_colors")
    return CloudFile(
        path,
        Cloud(points, None if colors is None else convert_colors(colors[:, :3])),
        comments=tuple(line.removeprefix("comment ") for line in header if line.startswith("comment ")),
        face_count=counts.get("face", 0),
    )


def write_ply(
    path: Path, cloud: Cloud, triangles: Int[np.ndarray, "face 3"] | None = None, comments: Sequence[str] = ()
) -> None:
    """Write binary PLY, in float32 unless the points are far from the origin relative to their extent.

    Each of `comments` becomes one header line of printable ASCII; encode other text with `json.dumps`.
    """
    if not all(comment.isascii() and comment.isprintable() for comment in comments):
        raise ValueError(f"comments must be printable ASCII: {comments!r}")
    sample = cloud.points[:: len(cloud) // 1000 + 1]
    needs_double = len(cloud) and np.abs(sample).max() > 100 * np.ptp(sample, axis=0).max()
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    header += [f"element vertex {len(cloud)}"]
    header += [f"property {'double' if needs_double else 'float'} {axis}" for axis in "xyz"]
    blocks = [np.ascontiguousarray(cloud.points, "<f8" if needs_double else "<f4").view(np.uint8)]
    if cloud.colours is not None:
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        blocks = [np.hstack([blocks[0], cloud.colours])]
    if triangles is not None:
        header += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        corners = np.ascontiguousarray(triangles, "<i4").view(np.uint8)
        blocks.append(np.hstack([np.full((len(triangles), 1), 3, np.uint8), corners]))
    with replacing(path) as temporary_path, temporary_path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        for block in blocks:
            block.tofile(file)
