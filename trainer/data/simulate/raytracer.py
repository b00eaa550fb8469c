"""Pictures of a simulated shaft under a lamp that rides with the cameras."""

import math
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from trainer.data.simulate.geometry import Shaft
from trainer.kernels import Kernel, inlined

TABLE_MM = 2.0  # The exact wall is tabulated this finely, which is good to 0.005 mm.
TEXEL_MM = 1.0
MIP_LEVELS = 5
GLOSS, SHININESS = 1.5, 6


def paint(shaft: Shaft, contrast: float, rng: np.random.Generator) -> Float[np.ndarray, "level depth around"]:
    """Log albedo of the unrolled wall, blurred ever more along the shaft: mottle, streaks and specks."""
    rows, columns = round(shaft.length_mm / TEXEL_MM), round(np.pi * shaft.diameter_mm / TEXEL_MM)

    def mottle(along_mm: float, around_mm: float) -> np.ndarray:
        coarse = rng.standard_normal((round(rows / along_mm) + 2, round(columns / around_mm)), np.float32)
        wrapped = cv2.resize(np.tile(coarse, 3), (3 * columns, rows), interpolation=cv2.INTER_CUBIC)
        return wrapped[:, columns : 2 * columns]

    albedo = 0.035 * mottle(150, 9) + sum(0.035 * mottle(size, size) for size in (3, 6, 13, 30, 70, 160))
    specks = np.zeros_like(albedo)
    specks.flat[rng.integers(specks.size, size=specks.size // 6000)] = rng.normal(-4, 4, specks.size // 6000)
    albedo = contrast * (albedo + cv2.GaussianBlur(specks, (0, 0), 1.5))
    return np.stack([cv2.GaussianBlur(albedo, (1, 0), 0, sigmaY=0.4 * 2**level) for level in range(MIP_LEVELS)])


@inlined
def _bilinear(table: Any, row: float, column: float) -> float:
    """Rows are clamped and columns wrap."""
    rows, columns = table.shape
    row = min(max(row, 0.0), rows - 1.001)
    top, left = int(row), math.floor(column)
    down, right = row - top, column - left
    left, beside = left % columns, (left + 1) % columns
    upper = table[top, left] * (1 - right) + table[top, beside] * right
    return upper * (1 - down) + (table[top + 1, left] * (1 - right) + table[top + 1, beside] * right) * down


@inlined
def _room(wall: Any, x: float, y: float, z: float) -> tuple[float, float]:
    """How far a point is inside the wall, and its azimuth in turns. `wall` holds radius, centre x and y."""
    row = min(max(z / TABLE_MM, 0.0), wall.shape[1] - 1.001)
    top, down = int(row), row - int(row)
    x -= wall[1, top, 0] * (1 - down) + wall[1, top + 1, 0] * down
    y -= wall[2, top, 0] * (1 - down) + wall[2, top + 1, 0] * down
    turns = math.atan2(y, x) / (2 * math.pi)
    return _bilinear(wall[0], row, turns * wall.shape[2]) - math.sqrt(x * x + y * y), turns


@inlined
def _hit_bolt(
    bolt: Any, ox: float, oy: float, oz: float, dx: float, dy: float, dz: float
) -> tuple[float, float, float, float]:
    """Distance to a rod (tip x y z, outward x y, radius), and the hit's outward, sideways and downward place."""
    ox, oy, oz = ox - bolt[0], oy - bolt[1], oz - bolt[2]
    out, side = ox * bolt[3] + oy * bolt[4], oy * bolt[3] - ox * bolt[4]
    d_out, d_side = dx * bolt[3] + dy * bolt[4], dy * bolt[3] - dx * bolt[4]
    a, b = d_side**2 + dz**2, side * d_side + oz * dz
    root = b * b - a * (side**2 + oz**2 - bolt[5] ** 2)
    if root > 0 and d_out > 0:
        distance = max((-b - math.sqrt(root)) / a, -out / d_out)
        if 0 < distance < (-b + math.sqrt(root)) / a:
            return distance, out + distance * d_out, side + distance * d_side, oz + distance * dz
    return math.inf, 0.0, 0.0, 0.0


@Kernel
def _trace(
    row: int,
    column: int,
    local: Any,
    pose: Any,
    lamp: Any,
    spread: float,
    wall: Any,
    bolts: Any,
    albedo: Any,
    gloss: float,
    light: Any,
    distances: Any,
) -> None:
    ox, oy, oz = pose[0, 3], pose[1, 3], pose[2, 3]
    a, b, c = local[row, column, 0], local[row, column, 1], local[row, column, 2]
    dx = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c
    dy = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c
    dz = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c
    length, across = (wall.shape[1] - 1) * TABLE_MM, math.sqrt(dx * dx + dy * dy)
    # Nothing stands nearer the z axis than the core radius; beyond it, steps are safe for slopes up to 1 in 2.
    along, gap = ox * dx + oy * dy, wall[3, 0, 0] ** 2 - ox * ox - oy * oy
    t = (math.sqrt(along**2 + across**2 * gap) - along) / (across**2 + 1e-12) if gap > 0 else 0.0
    room, turns = _room(wall, ox + t * dx, oy + t * dy, oz + t * dz)
    while room > 1e-3 and 0 <= oz + t * dz <= length:
        step = max(room / (across + 0.5 * abs(dz)), 4.0)
        ahead, turns = _room(wall, ox + (t + step) * dx, oy + (t + step) * dy, oz + (t + step) * dz)
        if ahead < 0:
            t += step * room / (room - ahead)
            break
        t, room = t + step, ahead
    x, y, z = ox + t * dx, oy + t * dy, oz + t * dz
    room, turns = _room(wall, x, y, z)
    nx, ny, nz = (
        _room(wall, x + 1, y, z)[0] - room,
        _room(wall, x, y + 1, z)[0] - room,
        _room(wall, x, y, z + 1)[0] - room,
    )
    smear = 0.5 * t * spread / max(abs(nx * dx + ny * dy + nz * dz), 0.05) / TEXEL_MM
    level = min(max(math.log2(smear), 0.0), MIP_LEVELS - 1.001)
    sharp = _bilinear(albedo[int(level)], z / TEXEL_MM, turns * albedo.shape[2])
    soft = _bilinear(albedo[int(level) + 1], z / TEXEL_MM, turns * albedo.shape[2])
    tone = math.exp(sharp + (soft - sharp) * (level - int(level))) if 0 <= z <= length else 0.0
    for index in range(bolts.shape[0]):
        bolt = bolts[index]
        distance, out, side, down = _hit_bolt(bolt, ox, oy, oz, dx, dy, dz)
        if distance < t:
            t, on_end = distance, out < 1e-6
            nx, ny, nz = (-bolt[3], -bolt[4], 0.0) if on_end else (-bolt[4] * side, bolt[3] * side, down)
            grain = _bilinear(albedo[0], 200 + out + down, side + 100.0 * index)
            tone = bolt[6] * math.exp(grain + bolt[7] * math.sin(out * 1.1))
    lx, ly, lz = lamp[0] - ox - t * dx, lamp[1] - oy - t * dy, lamp[2] - oz - t * dz
    far2 = lx * lx + ly * ly + lz * lz
    facing = max((nx * lx + ny * ly + nz * lz) / math.sqrt(far2 * (nx * nx + ny * ny + nz * nz)), 0.0)
    shade = tone * (0.25 + 0.75 * facing)
    if gloss and tone:
        hx, hy, hz = lx / math.sqrt(far2) - dx, ly / math.sqrt(far2) - dy, lz / math.sqrt(far2) - dz
        mirrored = (nx * hx + ny * hy + nz * hz) / math.sqrt((nx**2 + ny**2 + nz**2) * (hx**2 + hy**2 + hz**2))
        wet = math.sin(turns * 14 * math.pi + 2 * math.sin(z / 170)) + math.sin(z / 95 + turns * 6 * math.pi)
        shade += gloss * min(max(2 * wet, 0.0), 1.0) * max(mirrored, 0.0) ** SHININESS
    light[row, column] = shade * lamp[3] / (far2 + lamp[3]) * (0.55 + 0.45 * c * c)
    distances[row, column] = t if tone else 0.0


class Raytracer:
    """Renders linear brightness. Bolts differ in tone from the wall by chance, and some have no thread."""

    def __init__(
        self, shaft: Shaft, contrast: float, blank_mm: tuple[float, float] | None, wet: bool, rng: np.random.Generator
    ) -> None:
        depths = np.arange(0, shaft.length_mm + TABLE_MM / 2, TABLE_MM)[:, None]
        radii = shaft.radius(np.linspace(0, 2 * np.pi, 1024, endpoint=False), depths)
        centre, core = shaft.centre(depths), radii.min() - abs(shaft.bend_mm) - 1
        self.wall = np.stack(np.broadcast_arrays(radii, centre[..., 0], centre[..., 1], core)).astype(np.float32)
        self.albedo = paint(shaft, contrast, rng)
        if blank_mm:
            self.albedo[:, round(blank_mm[0] / TEXEL_MM) : round(blank_mm[1] / TEXEL_MM)] = 0
        self.bolts = np.zeros((len(shaft.bolts), 8))
        for row, bolt in zip(self.bolts, shaft.bolts, strict=True):
            tip, outward = shaft.tip(bolt)
            row[:] = *tip, *outward[:2], bolt.thickness_mm / 2, rng.uniform(0.5, 1.2), rng.choice([0.0, 0.25])
        self.reach_mm, self.gloss = 0.7 * shaft.diameter_mm, GLOSS * wet

    def __call__(
        self, local: Float[np.ndarray, "height width 3"], focal: float, world_from_camera: np.ndarray, lamp: np.ndarray
    ) -> tuple[Float[np.ndarray, "height width"], Float[np.ndarray, "height width"]]:
        """Brightness, and distance along each ray, which is 0 past the shaft's ends."""
        light, distances = np.empty((2, *local.shape[:2]), np.float32)
        source = np.array([*lamp, self.reach_mm**2])
        _trace(
            (local.shape[0], local.shape[1]),
            local,
            world_from_camera,
            source,
            1 / focal,
            self.wall,
            self.bolts,
            self.albedo,
            self.gloss,
            light,
            distances,
        )
        return light, distances
