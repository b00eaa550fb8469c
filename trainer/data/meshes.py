"""Triangle meshes from grids and volumes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from trainer.io.clouds import Cloud


@dataclass(frozen=True)
class Mesh:
    vertices: Float[np.ndarray, "vertex 3"]
    triangles: Int[np.ndarray, "face 3"]

    def __add__(self, other: "Mesh") -> "Mesh":
        triangles = np.concatenate([self.triangles, other.triangles + len(self.vertices)])
        return Mesh(np.concatenate([self.vertices, other.vertices]), triangles)

    @cached_property
    def normals(self) -> Float[np.ndarray, "vertex 3"]:
        a, b, c = self.vertices[self.triangles.T]
        corners = self.triangles.ravel()
        sums = np.column_stack(
            [np.bincount(corners, part.repeat(3), len(self.vertices)) for part in np.cross(b - a, c - a).T]
        )
        return np.asarray(sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30))

    def keeping(self, triangles: Bool[np.ndarray, " face"]) -> "Mesh":
        """These triangles, and only the vertices that they use."""
        used = np.zeros(len(self.vertices), bool)
        used[self.triangles[triangles]] = True
        return Mesh(self.vertices[used], (np.cumsum(used) - 1)[self.triangles[triangles]])

    def coloured_from(self, cloud: Cloud) -> Cloud:
        """The vertices, with the mean colour of the nearest points."""
        assert cloud.colours is not None
        nearest = KDTree(cloud.points, balanced_tree=False, compact_nodes=False).query(self.vertices, 3, workers=-1)[1]
        return Cloud(self.vertices, cloud.colours[nearest].mean(1).astype(np.uint8))


def tube(points: Float[np.ndarray, "row column 3"]) -> Mesh:
    """Rings of points joined and facing inwards, with holes where they are NaN."""
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    a, b, c, d = index[:-1], np.roll(index[:-1], -1, 1), index[1:], np.roll(index[1:], -1, 1)
    mesh = Mesh(points.reshape(-1, 3), np.stack([a, c, b, b, c, d], -1).reshape(-1, 3))
    return mesh.keeping(np.isfinite(mesh.vertices[:, 0])[mesh.triangles].all(1))


def level_surface(signed: Float[np.ndarray, "x y z"], corner: np.ndarray, size: float) -> Mesh:
    """The zero level of a volume that is negative inside and NaN where unknown. Voxel 0 is centred on `corner`."""
    known = np.nan_to_num(signed, nan=-1.0)
    if not known.min() < 0 < known.max():
        return Mesh(np.empty((0, 3)), np.empty((0, 3), int))
    vertices, triangles = marching_cubes(known, 0.0, allow_degenerate=False)[:2]
    sound = np.isfinite(
        signed[tuple(np.floor(vertices).astype(int).T)] + signed[tuple(np.ceil(vertices).astype(int).T)]
    )
    return Mesh(corner + size * vertices, triangles).keeping(sound[triangles].all(1))


def around_points(points: Float[np.ndarray, "point 3"], size: float) -> Mesh:
    """The surface of the voxels that hold points."""
    corner = (points.min(0) if len(points) else np.zeros(3)) - size
    cells = np.rint((points - corner) / size).astype(int)
    signed = np.ones(cells.max(0, initial=0) + 2, np.float32)
    signed[tuple(cells.T)] = -1
    return level_surface(signed, corner, size)
