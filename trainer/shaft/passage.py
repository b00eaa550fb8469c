"""The widest circles and cylinders that fit among the points of one depth window."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from trainer.shaft.geometry.cylinders import fit_max_inscribed_cylinder, rasterize_free_cells

RASTER_SIZE = 48
MAX_POCKET_COUNT = 6
MAX_WARM_START_COUNT = 20
CONSTRICTED_FRACTION = 0.9  # Below this fraction of the bore's diameter, a window may hold several local optima.


@dataclass(frozen=True)
class Placement:
    """A cylinder's axis, through (`centre`, `depth`) and leaning by `tilt` per unit of depth, and its diameter."""

    centre: Float[np.ndarray, " 2"]
    tilt: Float[np.ndarray, " 2"]
    depth: float
    diameter: float = 0.0

    def at(self, depth: float | np.ndarray) -> np.ndarray:
        return np.asarray(self.centre + self.tilt * (np.asarray(depth)[..., None] - self.depth))

    def get_axis(self, depth: float) -> Float[np.ndarray, " 4"]:
        """Return (x, y, dx/dz, dy/dz) at `depth`, as the kernels take it."""
        return np.concatenate([self.centre + self.tilt * (depth - self.depth), self.tilt])


@dataclass(frozen=True)
class Window:
    """The `points` within `half_length` of `depth`, and the bore's `circles` (x, y, radius) at `circle_depths`."""

    points: Float[np.ndarray, "3 point"]
    depth: float
    half_length: float
    circle_depths: Float[np.ndarray, " station"]
    circles: Float[np.ndarray, "station 3"]

    def fit_cylinder(self, start: Placement) -> Placement:
        """Return the locally widest cylinder near `start`. Its diameter is 0 if its axis leaves the bore."""
        axis, diameter = fit_max_inscribed_cylinder(
            self.points, start.get_axis(self.depth), self.depth, self.half_length, self.circles[:, 2].min()
        )
        placement = Placement(axis[:2], axis[2:], self.depth, diameter)
        return placement if self.contains(placement) else replace(start, diameter=0.0)

    def contains(self, placement: Placement) -> bool:
        offsets = placement.at(self.circle_depths) - self.circles[:, :2]
        return bool((np.hypot(offsets[:, 0], offsets[:, 1]) < self.circles[:, 2]).all())

    def find_pockets(self) -> list[Placement]:
        """Return locally widest cylinders, widest first: one in an open bore, several around a beam or a pipe."""
        narrowest = self.circles[:, 2].argmin()
        radius, tilt = self.circles[narrowest, 2], np.zeros(2)
        if self.half_length:  # The median slope ignores the jump at an offset step.
            tilt = np.median(np.diff(self.circles[:, :2], axis=0) / np.diff(self.circle_depths)[:, None], axis=0)
        start = Placement(self.circles[narrowest, :2], tilt, self.circle_depths[narrowest])
        pockets = [self.fit_cylinder(start)]
        if np.abs(pockets[0].tilt - tilt).max() > 0.01:  # The linear program overlooks the width that tilting costs.
            pockets.append(replace(self, half_length=0.0).fit_cylinder(start))
        if pockets[0].diameter < CONSTRICTED_FRACTION * 2 * radius:
            pockets += [self.fit_cylinder(seed) for seed in self._find_seeds(start, radius)]
        distinct: list[Placement] = []
        for pocket in sorted(pockets, key=lambda pocket: -pocket.diameter):
            if all(np.hypot(*(pocket.at(self.depth) - wider.at(self.depth))) > 0.05 * radius for wider in distinct):
                distinct.append(pocket)
        return distinct

    def _find_seeds(self, start: Placement, radius: float) -> list[Placement]:
        """Return the peaks of the distance transform of the points, projected along `start`."""
        axis = start.get_axis(self.depth)
        offsets = ((np.arange(RASTER_SIZE) + 0.5) / RASTER_SIZE * 2 - 1) * radius
        x, y = offsets[:, None], offsets[None]
        free = rasterize_free_cells(self.points, axis, self.depth, radius, RASTER_SIZE) & (np.hypot(x, y) < radius)
        clearance = ndimage.distance_transform_edt(free)
        seeds: list[Placement] = []
        min_clearance = 0.5 * clearance.max()
        peaks = np.where(clearance >= ndimage.maximum_filter(clearance, 3), clearance, 0)
        while len(seeds) < MAX_POCKET_COUNT and peaks.max() > min_clearance:
            row, column = divmod(peaks.argmax(), RASTER_SIZE)
            seeds.append(Placement(axis[:2] + offsets[[row, column]], start.tilt, self.depth))
            peaks[np.hypot(x - offsets[row], y - offsets[column]) < 0.3 * radius] = 0
        return seeds


def find_inscribed_circles(slices: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Placement]:
    """Yield the largest empty circle for consecutive slices' (points, fitted circle), warm-started where possible."""
    previous, age = None, 0
    for points, circle in slices:
        window = Window(np.ascontiguousarray(points.T, float), 0.0, 0.0, np.zeros(1), circle[None])
        placement, age = previous and window.fit_cylinder(previous), age + 1
        if not (previous and placement) or age > MAX_WARM_START_COUNT or placement.diameter < 0.98 * previous.diameter:
            pockets, age = [*window.find_pockets(), *([placement] if placement else [])], 0
            placement = max(pockets, key=lambda pocket: pocket.diameter)
        yield (previous := placement)
