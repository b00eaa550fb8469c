"""Rounded parts that are blended, cut and painted into one coloured mesh."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from trainer.cameras import frame_along
from trainer.data.meshes import Mesh, level_surface
from trainer.kernels import Kernel, inlined

ADD, CUT, PAINT = 0, 1, 2
CELLS = 112
MIRROR = np.array([-1.0, 1.0, 1.0])
BLACK, WHITE = (0.05, 0.05, 0.06), (0.93, 0.92, 0.9)

Vector = Sequence[float] | np.ndarray


@inlined
def _distance(part: Any, x: float, y: float, z: float) -> float:
    """A part: a centre, three axes, three half sizes, a half length, a taper, two corner radii, a blend, an action."""
    x, y, z = x - part[0], y - part[1], z - part[2]
    x, y, z = (
        part[3] * x + part[4] * y + part[5] * z,
        part[6] * x + part[7] * y + part[8] * z,
        part[9] * x + part[10] * y + part[11] * z,
    )
    along = min(max(z, -part[15]), part[15])
    scale = 1 + (part[16] - 1) * (0.5 + 0.5 * along / part[15])
    a, b, c = part[12] * scale, part[13] * scale, part[14] * scale
    if part[17] < 0:  # An ellipsoid, swept along its length.
        x, y, z = x / a, y / b, (z - along) / c
        norm = math.sqrt(x * x + y * y + z * z) + 1e-9
        return norm * (norm - 1) / (math.sqrt((x / a) ** 2 + (y / b) ** 2 + (z / c) ** 2) + 1e-9)
    corner, edge = part[17] * min(a, b), part[18] * min(a, b, part[15])
    x, y = abs(x) - a + corner, abs(y) - b + corner
    x = math.sqrt(max(x, 0.0) ** 2 + max(y, 0.0) ** 2) + min(max(x, y), 0.0) - corner + edge
    y = abs(z) - part[15] + edge
    return math.sqrt(max(x, 0.0) ** 2 + max(y, 0.0) ** 2) + min(max(x, y), 0.0) - edge


@Kernel
def _build(_: int, index: int, parts: Any, boxes: Any, corner: Any, size: float, signed: Any) -> None:
    part, box = parts[index], boxes[index]
    for i in range(box[0, 0], box[1, 0]):
        for j in range(box[0, 1], box[1, 1]):
            for k in range(box[0, 2], box[1, 2]):
                own = _distance(part, corner[0] + size * i, corner[1] + size * j, corner[2] + size * k)
                if part[20] == CUT:
                    signed[i, j, k] = max(signed[i, j, k], -own)
                else:
                    near = max(part[19] - abs(own - signed[i, j, k]), 0.0) / part[19]
                    signed[i, j, k] = min(own, signed[i, j, k]) - near * near * part[19] / 4


@Kernel
def _nearest_part(vertex: int, _: int, parts: Any, vertices: Any, chosen: Any) -> None:
    best = math.inf
    for index in range(len(parts)):
        own = _distance(parts[index], vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2])
        if parts[index, 20] == PAINT and own < 0:
            chosen[vertex] = index
        elif parts[index, 20] == ADD and own < best:
            best, chosen[vertex] = own, index


class Sculpture:
    """Parts in the order that they are worked, with the random choices that every kind of toy makes.

    A part takes `action` (`ADD`, `CUT` or `PAINT`), and `pair` to repeat it on the other side.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.blend = rng, 0.02
        self.parts: list[np.ndarray] = []
        self.colours: list[Vector] = []

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def colour(self, natural: bool = False) -> np.ndarray:
        if natural:
            return np.array(
                colorsys.hsv_to_rgb(abs(self.rng.normal(0.07, 0.07)), self.between(0.05, 0.75), self.between(0.2, 0.9))
            )
        if self.chance(0.2):
            return np.full(3, self.rng.choice([0.1, 0.5, 0.9, 0.92]))
        return np.array(
            colorsys.hsv_to_rgb(self.between(0, 1) ** 1.5, self.between(0.45, 0.97), self.between(0.5, 0.98))
        )

    def _add(
        self, centre: Vector, axes: np.ndarray, shape: Vector, colour: Vector, action: int = ADD, pair: bool = False
    ) -> None:
        for side in (np.ones(3), MIRROR)[: 1 + pair]:
            self.parts.append(np.concatenate([centre * side, (axes * side).ravel(), shape, [self.blend, action]]))
            self.colours.append(colour)

    def ball(self, centre: Vector, radii: Vector | float, colour: Vector, turn: Vector = (0, 0, 0), **how: Any) -> None:
        self._add(
            centre,
            Rotation.from_rotvec(turn).as_matrix().T,
            [*np.broadcast_to(radii, 3), 1e-6, 1, -1, 0],
            colour,
            **how,
        )

    def limb(
        self,
        start: Vector,
        end: Vector,
        first: float,
        last: float,
        colour: Vector,
        flat: float = 1,
        thin: Vector = (1, 0.01, 0.02),
        **how: Any,
    ) -> None:
        """A tapered capsule, `flat` times as thick in the direction nearest `thin`."""
        span = np.subtract(end, start)
        shape = [first * flat, first, first * (1 + min(flat, 1)) / 2, np.linalg.norm(span) / 2, last / first, -1, 0]
        self._add(start + span / 2, frame_along(span, np.array(thin, float)), shape, colour, **how)

    def rod(
        self, start: Vector, end: Vector, first: float, last: float, colour: Vector, rounded: float = 0.3, **how: Any
    ) -> None:
        """A cylinder or a cone."""
        span = np.subtract(end, start)
        self._add(
            start + span / 2,
            frame_along(span),
            [first, first, 0, np.linalg.norm(span) / 2, last / first, 1, rounded],
            colour,
            **how,
        )

    def block(
        self,
        centre: Vector,
        half: Vector,
        colour: Vector,
        rounded: float = 0.2,
        taper: float = 1,
        turn: Vector = (0, 0, 0),
        **how: Any,
    ) -> None:
        """A rounded box whose top is `taper` times its base."""
        axes = Rotation.from_rotvec(turn).as_matrix().T[[0, 2, 1]]
        self._add(centre, axes, [half[0], half[2], 0, half[1], taper, rounded, rounded], colour, **how)

    def chain(
        self,
        start: Vector,
        heading: Vector,
        bend: Vector,
        length: float,
        first: float,
        last: float,
        colour: Vector,
        **how: Any,
    ) -> np.ndarray:
        """A curved, tapered limb. Returns its end."""
        point, radii = np.array(start, float), np.linspace(first, last, 5)
        for link in range(4):
            step = np.add(heading, np.multiply(bend, link / 3))
            end = point + step / np.linalg.norm(step) * length / 4
            self.limb(point, end, radii[link], radii[link + 1], colour, **how)
            point = end
        return point

    def mesh(self) -> tuple[Mesh, np.ndarray]:
        """The surface, and its vertices' sRGB colours from 0 to 1."""
        parts = np.array(self.parts)
        halves = parts[:, 12:15] * np.maximum(parts[:, 16:17], 1) + parts[:, 15:16] * [0, 0, 1]
        reach = np.einsum("pij,pi->pj", np.abs(parts[:, 3:12].reshape(-1, 3, 3)), halves) + parts[:, 19:20]
        boxes = np.stack([parts[:, :3] - reach, parts[:, :3] + reach], 1)
        low, high = boxes[parts[:, 20] == ADD, 0].min(0), boxes[parts[:, 20] == ADD, 1].max(0)
        size = float((high - low).max()) / CELLS
        corner, shape = low - 2 * size, ((high - low) / size).astype(int) + 5
        cells = ((boxes - corner) / size + [[-1], [3]]).astype(int).clip(1, shape - 1)
        signed, solid = np.full(shape, 1.0, np.float32), parts[:, 20] != PAINT
        _build((1, int(solid.sum())), parts[solid], cells[solid], corner, size, signed)
        mesh = level_surface(signed - 0.3 * size, corner, size)
        chosen = np.zeros(len(mesh.vertices), np.int64)
        _nearest_part((len(chosen), 1), parts, np.ascontiguousarray(mesh.vertices), chosen)
        return mesh, np.array(self.colours)[chosen]
