"""Draws triangle meshes through pinhole cameras."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trainer.cameras import Lens
from trainer.data.meshes import Mesh
from trainer.kernels import Kernel


@Kernel
def _draw(_: int, face: int, corners: Any, triangles: Any, depth: Any, faces: Any, shares: Any) -> None:
    """`corners` hold a pixel and an inverse depth. All faces have one `outer`, so they are drawn in turn."""
    a, b, c = corners[triangles[face, 0]], corners[triangles[face, 1]], corners[triangles[face, 2]]
    area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
    if area == 0 or min(a[2], b[2], c[2]) <= 0:
        return
    left, right = max(int(min(a[0], b[0], c[0]) + 0.5), 0), min(int(max(a[0], b[0], c[0]) + 0.5), depth.shape[1])
    for row in range(max(int(min(a[1], b[1], c[1]) + 0.5), 0), min(int(max(a[1], b[1], c[1]) + 0.5), depth.shape[0])):
        for column in range(left, right):
            x, y = column + 0.5 - a[0], row + 0.5 - a[1]
            second = (x * (c[1] - a[1]) - y * (c[0] - a[0])) / area
            third = (y * (b[0] - a[0]) - x * (b[1] - a[1])) / area
            if min(second, third, 1 - second - third) >= -1e-6:
                z = 1 / ((1 - second - third) * a[2] + second * b[2] + third * c[2])
                if z < depth[row, column]:
                    depth[row, column], faces[row, column] = z, face
                    shares[row, column, 0], shares[row, column, 1] = second * b[2] * z, third * c[2] * z


@Kernel
def _interpolate(row: int, column: int, triangles: Any, faces: Any, shares: Any, values: Any, picture: Any) -> None:
    if faces[row, column] >= 0:
        corner, second, third = triangles[faces[row, column]], shares[row, column, 0], shares[row, column, 1]
        for channel in range(values.shape[1]):
            picture[row, column, channel] = (
                (1 - second - third) * values[corner[0], channel]
                + second * values[corner[1], channel]
                + third * values[corner[2], channel]
            )


@dataclass(frozen=True)
class Raster:
    """`depth` is camera z, and infinite where `faces` is -1."""

    depth: Float[np.ndarray, "height width"]
    faces: Int[np.ndarray, "height width"]
    shares: Float[np.ndarray, "height width 2"]
    triangles: Int[np.ndarray, "face 3"]

    def of(self, values: Float[np.ndarray, "vertex channel"]) -> Float[np.ndarray, "height width channel"]:
        """Per-vertex values at each pixel; zero where nothing is drawn."""
        picture = np.zeros((*self.depth.shape, values.shape[1]), np.float32)
        values = np.ascontiguousarray(values, np.float32)
        _interpolate(self.depth.shape, self.triangles, self.faces, self.shares, values, picture)
        return picture


def rasterise(mesh: Mesh, lens: Lens, world_from_camera: Float[np.ndarray, "4 4"]) -> Raster:
    """Both sides of each triangle. The lens's distortion is ignored, and so are triangles that reach behind it."""
    x, y, z = (
        world_from_camera[:3, :3].T @ mesh.vertices.T - (world_from_camera[:3, 3] @ world_from_camera[:3, :3])[:, None]
    )
    corners = np.column_stack([lens.fx * x / z + lens.cx, lens.fy * y / z + lens.cy, 1 / z])
    size, triangles = (lens.height, lens.width), np.ascontiguousarray(mesh.triangles, np.int32)
    raster = Raster(
        np.full(size, np.inf, np.float32), np.full(size, -1, np.int32), np.empty((*size, 2), np.float32), triangles
    )
    _draw((1, len(triangles)), corners, triangles, raster.depth, raster.faces, raster.shares)
    return raster
