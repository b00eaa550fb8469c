"""A toy of known shape, and photographs of it. It has a face in front and none behind."""

from functools import cache

import cv2
import numpy as np
import trimesh

from trainer.cameras import Lens
from trainer.data.images import resized
from trainer.data.meshes import Mesh
from trainer.data.raster import rasterise
from trainer.io.images import to_bytes
from trainer.toys.figurine import circling

LENS = Lens(400, 300, 480, 480, 200, 150)
BALLS = [(0, -0.35, 0, 0.55), (0, 0.45, 0.05, 0.4)]
BALLS += [
    (side * x, y, z, size)
    for side in (-1, 1)
    for x, y, z, size in ((0.3, 0.78, 0, 0.15), (0.33, -0.7, 0.42, 0.23), (0.53, -0.1, 0.17, 0.19))
]


@cache
def bear():
    """The mesh, its colours, and which vertices are on the outside."""
    mesh = trimesh.util.concatenate(
        [trimesh.creation.icosphere(4, size).apply_translation(centre) for *centre, size in BALLS]
    )
    outside = np.all([np.linalg.norm(mesh.vertices - centre, axis=1) > size - 1e-3 for *centre, size in BALLS], 0)
    eyes = (
        np.linalg.norm(np.abs(mesh.vertices * [1, 0, 0]) + mesh.vertices * [0, 1, 1] - [0.15, 0.55, 0.4], axis=1) < 0.09
    )
    light = 0.75 + 0.25 * mesh.vertex_normals @ [0.2, 0.8, 0.55]
    return (
        Mesh(mesh.vertices, mesh.faces),
        np.where(eyes[:, None], [0.05, 0.1, 0.9], [0.85, 0.5, 0.2]) * light[:, None],
        outside,
    )


def photograph(azimuth=0, elevation=12, distance=4.0, aim=(0, 0, 0), lens=LENS):
    """RGBA with a mottled green behind the transparent pixels, and the pose."""
    (mesh, colours, _), pose = bear(), circling(azimuth, elevation, distance, np.array(aim, float))
    raster = rasterise(mesh, lens.shrunk(0.5), pose)
    ground = cv2.resize(np.random.default_rng(0).uniform(0.8, 1.2, (30, 40)), raster.depth.shape[::-1])[..., None] * [
        0.35,
        0.5,
        0.4,
    ]
    drawn = (raster.faces >= 0)[..., None]
    return to_bytes(resized(np.dstack([np.where(drawn, raster.of(colours), ground), drawn]), *lens[:2])), pose
