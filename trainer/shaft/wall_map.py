"""The grid of depth against azimuth, and the sorting of a rendered cloud into wall and obstructions on it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.spatial import KDTree

from trainer.errors import InputError
from trainer.shaft.axis import NO_BORE, Centreline, sample

MIN_GAP_CELLS = 2
PROUD = 0.01  # In radii: a rendered point this far inside the wall belongs to an obstruction.
SLICE_MM = 5.0
MAX_CELLS = 30_000_000
MAX_GAP_MM = 50.0  # However sparse a cloud is, a larger empty square is unseen wall.
REACH = 0.4  # Wall is sought within this share of the radius, either side of the centreline's circle.
WRAP = ("constant", "wrap")


@dataclass(frozen=True)
class Grid:
    """Slices from `top`, a multiple of `SLICE_MM`, cut into cells about as wide, around a centreline."""

    centreline: Centreline
    top: float
    rows: int
    columns: int

    @classmethod
    def over(cls, centreline: Centreline, top: float, bottom: float) -> "Grid":
        top = SLICE_MM * np.floor(top / SLICE_MM)
        columns = int(np.clip(4 * round(2 * np.pi * centreline.radius / SLICE_MM / 4), 72, 1440))
        rows = max(1, int(np.ceil((bottom - top) / SLICE_MM)))
        if rows * columns > MAX_CELLS:
            size = f"{2 * centreline.radius:,.0f} mm wide and {(bottom - top) / 1000:,.0f} m long"
            raise InputError(
                f"A bore {size} is past the limit of {MAX_CELLS:,} wall cells. Check --units, or split the cloud."
            )
        return cls(centreline, float(top), rows, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def depths(self) -> Float[np.ndarray, " row"]:
        return self.top + SLICE_MM * (np.arange(self.rows) + 0.5)

    @property
    def azimuths(self) -> Float[np.ndarray, " column"]:
        return 2 * np.pi * (np.arange(self.columns) + 0.5) / self.columns

    def locate(
        self, points: Float[np.ndarray, "point 3"]
    ) -> tuple[Int[np.ndarray, " point"], Float[np.ndarray, " point"]]:
        """Each point's flat cell index, or -1 outside the grid, and its distance from the centreline."""
        turns, distance = self.centreline.polar(points)
        row = np.floor((points[:, 2] - self.top) / SLICE_MM).clip(-1, self.rows).astype(np.int64)
        cells = row * self.columns + (turns * self.columns).astype(np.int64) % self.columns
        return np.where((row >= 0) & (row < self.rows), cells, -1), distance

    def measure_overhangs(
        self, radii: Float[np.ndarray, "row column"], points: Float[np.ndarray, "point 3"], reach_mm: float
    ) -> Float[np.ndarray, " point"]:
        """Return how far each point is inside the narrowest wall within `reach_mm` of its depth. A ledge gives 0."""
        overhangs = np.full(len(points), np.inf)
        for offset_mm in {-reach_mm, 0.0, reach_mm}:
            depths = (points[:, 2] + offset_mm).clip(self.depths[0], self.depths[-1])
            cells, distances = self.locate(np.column_stack([points[:, :2], depths]))
            overhangs = np.minimum(overhangs, radii.ravel()[cells] - distances)
        return overhangs

    def total(
        self, cells: Int[np.ndarray, " point"], values: np.ndarray | None = None
    ) -> Float[np.ndarray, "row column"]:
        """The count of points in each cell, or the sum of their values."""
        return np.bincount(cells + 1, values, self.rows * self.columns + 1)[1:].reshape(self.shape).astype(float)

    def points(self, radii: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "row column 3"]:
        centres = self.centreline.at(self.depths)
        x, y = centres[:, :1] + radii * np.cos(self.azimuths), centres[:, 1:2] + radii * np.sin(self.azimuths)
        return np.stack([x, y, np.broadcast_to(self.depths[:, None], self.shape)], -1)


@dataclass(frozen=True)
class WallMap:
    """`radii` is NaN without wall points. `inside` is solid matter in the bore; `faint` might be."""

    grid: Grid
    radii: Float[np.ndarray, "row column"]
    on_wall: Bool[np.ndarray, " point"]
    cells: Int[np.ndarray, " point"]
    inside: Float[np.ndarray, "solid 3"]
    faint: Float[np.ndarray, "faint 3"]
    hit: Bool[np.ndarray, "row column"]
    gap_cells: int
    noise_mm: float


def filled(radii: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "row column"]:
    """NaN cells take the nearest known value."""
    if not np.isnan(radii).any():
        return radii
    return np.asarray(
        radii[tuple(ndimage.distance_transform_edt(np.isnan(radii), return_distances=False, return_indices=True))]
    )


def fit_block_medians(
    grid: Grid, cells: np.ndarray, distance: np.ndarray, band: float
) -> tuple[np.ndarray, np.ndarray]:
    """Medians over blocks of cells, where the points agree and the neighbours do; and such blocks' points per cell."""
    for block in range(2, 26):
        shape = -(-grid.rows // block), max(8, grid.columns // block)
        row_block, column_block = np.arange(grid.rows) // block, np.arange(grid.columns) * shape[1] // grid.columns
        blocks = (row_block[:, None] * shape[1] + column_block).ravel()[cells]
        counts = np.bincount(blocks, minlength=shape[0] * shape[1])
        if np.mean(counts[blocks] >= 10) > 0.93:
            break
    span = 2 * distance.max()
    ordered = np.sort(blocks * span + distance) % span
    medians = ordered[(np.cumsum(counts) - counts + counts // 2).clip(0, len(ordered) - 1)]
    agreeing = np.bincount(blocks, np.abs(distance - medians[blocks]) < band, len(counts))
    medians = np.where((agreeing >= 2) & (agreeing >= 0.4 * counts), medians, np.nan).reshape(shape)
    padded = np.pad(np.pad(medians, ((1, 1), (0, 0)), constant_values=np.nan), ((0, 0), (1, 1)), "wrap")
    around = np.sort(sliding_window_view(padded, (3, 3)).reshape(*shape, 9))
    middle = np.take_along_axis(around, np.isfinite(around).sum(-1, keepdims=True) // 2, -1)
    rough = np.where((np.abs(around - middle) < band).sum(-1) >= 3, middle[..., 0], np.nan)
    whole = ndimage.binary_erosion(np.isfinite(rough), np.ones((3, 3)))
    if not np.isfinite(rough).any():
        raise InputError(NO_BORE)
    density = agreeing.reshape(shape)[whole if whole.any() else np.isfinite(rough)] * shape[1] / (block * grid.columns)
    return rough[row_block][:, column_block], density


def _crowded(points: np.ndarray, reach: float) -> Bool[np.ndarray, " point"]:
    """Return which points have two neighbors within `reach`."""
    tree = KDTree(points, balanced_tree=False)
    return np.asarray(np.isfinite(tree.query(points, [3], distance_upper_bound=reach, workers=-1)[0][:, 0]))


def map_wall(points: Float[np.ndarray, "point 3"], grid: Grid) -> WallMap:
    cells, distance = grid.locate(points)
    expected = grid.centreline.at(grid.depths)[cells // grid.columns, 2]
    within = (cells >= 0) & (distance < (1 + REACH) * expected)
    near = np.flatnonzero(within & (distance > (1 - REACH) * expected))
    if not len(near):
        raise InputError(NO_BORE)
    band = 0.03 * grid.centreline.radius
    rough, density = fit_block_medians(grid, cells[near], distance[near], 2 * band)
    offsets = np.abs(distance - rough.ravel()[cells])
    on_wall = within & (offsets < max(band, 5 * np.nanmedian(sample(offsets[near], 100_000))))
    counts, sums = grid.total(cells[on_wall]), grid.total(cells[on_wall], distance[on_wall])
    window = int(np.clip(2 * np.ceil((np.sqrt(6 / np.median(density)) - 1) / 2) + 1, 1, 9))
    pooled, pooled_sums = (ndimage.uniform_filter(total, window, mode=WRAP) * window**2 for total in (counts, sums))
    radii = np.where(pooled > 0.5, pooled_sums / np.maximum(pooled, 0.5), np.nan)
    offsets = distance - radii.ravel()[cells]
    noise = 1.48 * float(np.median(np.abs(sample(offsets[on_wall], 100_000))))
    loose = np.flatnonzero(within & (~on_wall | (offsets < -max(4 * noise, 1.0))))
    spacing = SLICE_MM / np.sqrt(np.median(density))
    solid, faint = (_crowded(points[loose], reach) for reach in (max(2 * spacing, 4), max(6 * spacing, 20)))
    inward = ~(offsets[loose] > 0) & (distance[loose] < filled(rough).ravel()[cells[loose]])
    if (apart := faint & ~solid & inward & ~on_wall[loose]).any() and solid.any():
        # Strays beside something solid have many neighbours too.
        apart[apart] = _crowded(points[loose[apart]], max(6 * spacing, 20))
    gap = int(np.clip(np.ceil(np.sqrt(25 / np.quantile(density, 0.25))), MIN_GAP_CELLS, MAX_GAP_MM / SLICE_MM))
    hit = counts + grid.total(cells[loose[solid]]) > 0
    apart |= inward & ~solid & ~on_wall[loose]  # A rendered cloud has no dust, so even a lone point may be matter.
    return WallMap(
        grid,
        radii,
        on_wall,
        cells,
        points[loose[solid & inward]],
        points[loose[apart]],
        hit,
        gap,
        noise,
    )


def unseen(hit: Bool[np.ndarray, "row column"], gap_cells: int) -> Bool[np.ndarray, "row column"]:
    """Cells in some empty square of the gap's size."""
    return np.asarray(ndimage.grey_opening(~hit, gap_cells, mode=("nearest", "wrap")))


def evenly(cells: np.ndarray, count: int) -> np.ndarray:
    """A choice of at most `count` points that thins only the crowded cells."""
    if len(cells) <= count:
        return np.arange(len(cells))
    order = np.argsort(cells, kind="stable")
    totals = np.bincount(cells)
    ranks = np.arange(len(cells)) - (np.cumsum(totals) - totals)[cells[order]]
    return np.sort(order[np.argsort(ranks.clip(max=2**15 - 1).astype(np.int16), kind="stable")[: max(count, 0)]])
