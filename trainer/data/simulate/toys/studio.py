"""Lights a toy, photographs it, and finds its inside."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens, bearing, looking_at, transformed
from trainer.data.images import resized
from trainer.data.meshes import Mesh
from trainer.data.raster import rasterise
from trainer.data.solids import CELLS, Solid
from trainer.io.images import to_bytes
from trainer.kernels import Kernel, inlined

UP = np.array([0.0, 1.0, 0.0])
LAMPS, MAP_PIXELS, LAMP_DISTANCE = 16, 160, 1000.0
SURFACE_POINTS = 2048


@inlined
def _behind(lamps: Any, maps: Any, lamp: int, x: float, y: float, z: float) -> float:
    """How far a point lies behind the first surface that a lamp's light meets."""
    axes, half = lamps[lamp], MAP_PIXELS / 2
    column = int(half + half / 1.05 * (axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z))
    row = int(half + half / 1.05 * (axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z))
    if not (0 <= row < MAP_PIXELS and 0 <= column < MAP_PIXELS):
        return -1.0
    return float(axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z - maps[lamp, row, column])


@inlined
def _noise(table: Any, x: float, y: float, z: float) -> float:
    """Smooth, from -1 to 1."""
    i, j, k = int(x + 512), int(y + 512), int(z + 512)
    x, y, z, total = x + 512 - i, y + 512 - j, z + 512 - k, 0.0
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        share = (x if a else 1 - x) * (y if b else 1 - y) * (z if c else 1 - z)
        total += share * table[(i + a) & 15, (j + b) & 15, (k + c) & 15]
    return total


@Kernel
def _shade(
    point: int, _: int, surface: Any, lamps: Any, maps: Any, power: Any, table: Any, look: Any, eye: Any, rgb: Any
) -> None:
    """`surface` holds a place, a normal and a colour; the colour gains its pattern here."""
    x, y, z, nx, ny, nz = (
        surface[point, 0],
        surface[point, 1],
        surface[point, 2],
        surface[point, 3],
        surface[point, 4],
        surface[point, 5],
    )
    grain = _noise(table, x * look[0], y * look[0], z * look[0])
    patch = min(max((_noise(table, x * look[2], y * look[3], z * look[4]) - look[5]) * look[6], 0.0), 1.0)
    ex, ey, ez = eye[0] - x, eye[1] - y, eye[2] - z
    reach, light, shine = math.sqrt(ex * ex + ey * ey + ez * ez), look[10], 0.0
    for lamp in range(len(lamps)):
        lx, ly, lz = -lamps[lamp, 2, 0], -lamps[lamp, 2, 1], -lamps[lamp, 2, 2]
        facing = nx * lx + ny * ly + nz * lz
        if facing > 0:
            hidden = _behind(lamps, maps, lamp, x + 0.025 * nx, y + 0.025 * ny, z + 0.025 * nz)
            lit = power[lamp] * (1 - look[11] * min(max(hidden * 20, 0.0), 1.0))
            light += lit * facing
            mirrored = ((2 * facing * nx - lx) * ex + (2 * facing * ny - ly) * ey + (2 * facing * nz - lz) * ez) / reach
            shine += lit * look[12] * max(10 * mirrored - 9, 0.0) ** 3
    for channel in range(3):
        albedo = (surface[point, 6 + channel] * (1 - patch) + look[7 + channel] * patch) * (1 + look[1] * grain)
        surface[point, 6 + channel] = albedo
        rgb[point, channel] = math.sqrt(albedo * albedo * light + shine)


@Kernel
def _carve(i: int, j: int, lamps: Any, maps: Any, centres: Any, inside: Any) -> None:
    for k in range(CELLS):
        for lamp in range(len(lamps)):
            if _behind(lamps, maps, lamp, centres[i, 0], centres[j, 1], centres[k, 2]) < -0.012:
                inside[i, j, k] = False
                break


@dataclass(frozen=True)
class Shot:
    """Normals are in the camera's frame. Depth is camera z, and 0 off the toy."""

    lens: Lens
    world_from_camera: Float[np.ndarray, "4 4"]
    rgb: Float[np.ndarray, "height width 3"]
    mask: Float[np.ndarray, "height width"]
    depth: Float[np.ndarray, "height width"]
    normals: Float[np.ndarray, "height width 3"]
    albedo: Float[np.ndarray, "height width 3"]


class Studio:
    """One toy of radius 1 under random lamps and with a random surface pattern, which all its pictures share."""

    def __init__(self, mesh: Mesh, colours: Float[np.ndarray, "vertex 3"], rng: np.random.Generator) -> None:
        self.mesh, self.rng, corners = mesh, rng, mesh.vertices[mesh.triangles]
        self.flat = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        welded = trimesh.grouping.unique_rows(mesh.vertices, digits=4)[1]  # Colour seams split vertices.
        sums = [np.bincount(welded[mesh.triangles].ravel(), part.repeat(3), len(welded)) for part in self.flat.T]
        self.values = np.column_stack([mesh.vertices, _unit(np.transpose(sums)[welded]), colours]).astype(np.float32)
        self.areas, self.crease = np.linalg.norm(self.flat, axis=1), rng.uniform(0.6, 0.9)
        self.flat = _unit(self.flat).astype(np.float32)

        heights, turns = np.linspace(0.94, -0.94, LAMPS), 2.39996 * np.arange(LAMPS) + rng.uniform(0, 7)
        towards = np.column_stack(
            [np.cos(turns) * np.sqrt(1 - heights**2), heights, np.sin(turns) * np.sqrt(1 - heights**2)]
        )
        poses = [looking_at(LAMP_DISTANCE * lamp, np.zeros(3), UP) for lamp in towards]
        lens = Lens.square(MAP_PIXELS, LAMP_DISTANCE / 1.05)
        self.lamps = np.array([pose[:3, :3].T for pose in poses])
        self.maps = np.array(
            [rasterise(mesh, lens, pose).depth.clip(max=2 * LAMP_DISTANCE) for pose in poses]
        ) - np.float32(LAMP_DISTANCE)
        self.power = rng.uniform(0.05, 0.2) * (1 + 0.7 * heights)
        self.power[rng.integers(0, LAMPS // 2, 2)] += rng.uniform(0, 0.6, 2)
        self.table = rng.uniform(-1, 1, (16, 16, 16))
        patterned, patch = (
            rng.random() < 0.45,
            colours.mean(0) * rng.uniform(0.2, 1.5) if rng.random() < 0.7 else rng.random(3),
        )
        grain = [rng.uniform(15, 70), rng.uniform(0, 0.35) * (rng.random() < 0.6)]
        pattern = [
            *np.exp(rng.uniform(0.5, 2.7) + rng.normal(0, 0.5, 3)),
            rng.uniform(0, 0.55) if patterned else 2,
            np.exp(rng.uniform(0, 3)),
        ]
        lighting = [rng.uniform(0.05, 0.35), rng.uniform(0, 1), rng.uniform(0, 0.5) * (rng.random() < 0.4)]
        self.look = np.array([*grain, *pattern, *patch.clip(0, 1), *lighting])

    def _lit(self, surface: np.ndarray, faces: np.ndarray, eye: np.ndarray | None) -> np.ndarray:
        """Colours of points on these faces. The normals and albedos in `surface` are made final."""
        smooth, flat = _unit(surface[:, 3:6]), self.flat[faces]
        normals = np.where(_dot(smooth, flat) > self.crease, smooth, flat)
        surface[:, 3:6] = normals if eye is None else normals * np.sign(_dot(flat, eye - surface[:, :3]))
        rgb = np.empty((len(surface), 3), np.float32)
        _shade(
            (len(rgb), 1),
            surface,
            self.lamps,
            self.maps,
            self.power,
            self.table,
            self.look,
            UP * 9 if eye is None else eye,
            rgb,
        )
        return rgb.clip(0, 1)

    def sample_azimuths(self, count: int) -> Float[np.ndarray, " view"]:
        """Return `count` stratified azimuths in radians."""
        return 2 * np.pi * (self.rng.random() + (np.arange(count) + self.rng.uniform(-0.4, 0.4, count)) / count)

    def camera(self, azimuth: float, size: int) -> tuple[Lens, np.ndarray]:
        """From a random height and distance, a little off level, and zoomed until the toy nearly fills the picture."""
        rng = self.rng
        elevation, distance = np.radians(rng.triangular(-8, 15, 62)), np.exp(rng.uniform(np.log(2.3), np.log(6)))
        pose = looking_at(distance * bearing(azimuth, elevation), rng.normal(0, 0.03, 3), UP)
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("z", rng.normal(0, 2), degrees=True).as_matrix()
        local = transformed(np.linalg.inv(pose), self.mesh.vertices).T
        low, high = (local[:2] / local[2]).min(1), (local[:2] / local[2]).max(1)
        focal = 0.92 * size / (high - low).max()
        return Lens(size, size, focal, focal, *(size / 2 - focal * (low + high) / 2)), pose

    def shoot(self, lens: Lens, pose: np.ndarray) -> Shot:
        raster = rasterise(self.mesh, lens.shrunk(0.75), pose)
        drawn = raster.faces >= 0
        surface = raster.of(self.values)[drawn]
        rgb = self._lit(surface, raster.faces[drawn], pose[:3, 3])
        pixel_indices = np.flatnonzero(drawn)

        def downscale_layers(*layers: np.ndarray) -> np.ndarray:
            values = np.column_stack(layers)
            image = np.zeros((drawn.size, values.shape[1]), np.float32)
            image[pixel_indices] = values
            return resized(image.reshape(*drawn.shape, -1), lens.width, lens.height)

        first = downscale_layers(rgb, np.ones(len(rgb), np.float32))
        second = downscale_layers(raster.depth[drawn], surface[:, 3:6] @ pose[:3, :3].astype(np.float32))
        albedo = downscale_layers(surface[:, 6:])
        mask = first[..., 3]
        share = 1 / np.maximum(mask[..., None], 1e-3)
        rgb = np.where(mask[..., None] > 0, first[..., :3] * share, 0.5)
        return Shot(lens, pose, rgb, mask, second[..., 0] * share[..., 0], second[..., 1:] * share, albedo * share)

    def solid(self) -> Solid:
        """The inside is what no lamp reaches, so a mesh need not be watertight. Buried faces give no points."""
        bounds = np.array([self.mesh.vertices.min(0) - 0.04, self.mesh.vertices.max(0) + 0.04])
        centres = bounds[0] + (np.arange(CELLS)[:, None] + 0.5) / CELLS * (bounds[1] - bounds[0])
        inside = np.ones((CELLS,) * 3, bool)
        _carve((CELLS, CELLS), self.lamps, self.maps, centres, inside)
        faces = self.rng.choice(len(self.areas), 2 * SURFACE_POINTS, p=self.areas / self.areas.sum())
        shares = self.rng.dirichlet(np.ones(3), len(faces)).astype(np.float32)
        surface = np.einsum("pc,pcv->pv", shares, self.values[self.mesh.triangles[faces]])
        rgb = self._lit(surface, faces, None)
        above = ((surface[:, :3] + 0.035 * surface[:, 3:6] - bounds[0]) / (bounds[1] - bounds[0]) * CELLS).astype(int)
        exposed = np.flatnonzero(~inside[tuple(above.clip(0, CELLS - 1).T)])
        kept = np.resize(exposed if len(exposed) else np.arange(len(faces)), SURFACE_POINTS)
        return Solid(inside, bounds, surface[kept, :3], to_bytes(rgb[kept]))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("pi,pi->p", a, b)[:, None])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.sqrt(_dot(vectors, vectors) + 1e-30))
