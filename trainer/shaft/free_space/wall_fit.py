"""A robust wall surface through a scanned cloud, and how densely the scan samples it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from trainer.errors import InputError
from trainer.shaft.axis import NO_BORE, sample
from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import REACH, SLICE_MM, WRAP, Grid, fit_block_medians

POINTS_PER_WINDOW = 9
STEP_MARGIN_MM = 8.0
MAX_WINDOW_MM = 125.0


@dataclass(frozen=True)
class WallFit:
    """`radii` is NaN away from wall points. `protrusions` is each point's distance inside the nearest fitted wall."""

    grid: Grid
    radii: Float[np.ndarray, "row column"]
    filled_radii: Float[np.ndarray, "row column"]
    cells: Int[np.ndarray, " point"]
    protrusions: Float[np.ndarray, " point"]
    on_wall: Bool[np.ndarray, " point"]
    noise_mm: float


@dataclass(frozen=True)
class Sampling:
    """For each slice, the mean distance between wall points, and the pitch of scan lines or its equivalent."""

    spacing_mm: Float[np.ndarray, " row"]
    pitch_mm: Float[np.ndarray, " row"]

    @property
    def ring_pitch_mm(self) -> float:
        """The typical pitch if the points lie in lines, else 0. Random points have a pitch of two spacings."""
        return float(np.median(self.pitch_mm)) if np.median(self.pitch_mm / self.spacing_mm) > 2.15 else 0.0


def get_cell_widths(grid: Grid) -> Float[np.ndarray, " row"]:
    """Return the arc length of a cell in each slice, in mm."""
    return 2 * np.pi * grid.centreline.at(grid.depths)[:, 2] / grid.columns


def _sum_windows(values: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    return np.asarray(ndimage.uniform_filter(values, window, mode=WRAP) * (window[0] * window[1]))


def _choose_window(grid: Grid, cells: np.ndarray) -> tuple[int, int]:
    """Return the smallest window, about square in mm, that holds `POINTS_PER_WINDOW` around most of `cells`."""
    counts, probes = grid.total(cells), sample(cells, 2000)
    rows, columns = np.divmod(probes, grid.columns)
    cell_width_mm = float(np.median(get_cell_widths(grid)))
    cumulative = np.pad(counts, ((1, 0), (1, 0))).cumsum(0).cumsum(1)
    for half_rows in range(int(MAX_WINDOW_MM / SLICE_MM / 2) + 1):
        half_columns = round(half_rows * SLICE_MM / cell_width_mm)
        top, bottom = (rows - half_rows).clip(0), (rows + half_rows + 1).clip(max=grid.rows)
        left, right = (columns - half_columns).clip(0), (columns + half_columns + 1).clip(max=grid.columns)
        totals = cumulative[bottom, right] - cumulative[top, right] - cumulative[bottom, left] + cumulative[top, left]
        if np.quantile(totals, 0.3) >= POINTS_PER_WINDOW:
            break
    return 2 * half_rows + 1, 2 * half_columns + 1


def fit_wall(points: Float[np.ndarray, "point 3"], grid: Grid) -> WallFit:
    """Fit local means of the distance from the centerline's circle, reweighted so that dust and bolts do not count."""
    cells, distances = grid.locate(points)
    circle_radii = np.interp(points[:, 2], grid.centreline.depths, grid.centreline.circles[:, 2])
    heights = distances - circle_radii
    is_near = (cells >= 0) & (np.abs(heights) < REACH * circle_radii)
    for step_mm in grid.centreline.depths[:-1][np.diff(grid.centreline.depths) < 1]:
        is_near &= np.abs(points[:, 2] - step_mm) > STEP_MARGIN_MM  # These may belong to either side's circle.
    near = np.flatnonzero(is_near)
    if not len(near):
        raise InputError(NO_BORE)
    band_mm, shift_mm = 0.03 * grid.centreline.radius, circle_radii.max()
    coarse = fit_block_medians(grid, cells[near], heights[near] + shift_mm, 2 * band_mm)[0] - shift_mm
    residuals = heights[near] - coarse.ravel()[cells[near]]
    spread_mm = np.nanmedian(np.abs(sample(residuals, 100_000)))
    in_band = np.abs(residuals) < max(band_mm, 7 * spread_mm)
    near, residuals = near[in_band], residuals[in_band]
    near_cells, near_heights = cells[near], heights[near]
    window, noise_mm = _choose_window(grid, near_cells), 1.48 * spread_mm
    for _ in range(2):
        weights = (1 + (residuals / (4 * noise_mm + 0.2)) ** 2) ** -2 + 1e-4
        totals = _sum_windows(grid.total(near_cells, weights), window)
        sums = _sum_windows(grid.total(near_cells, weights * near_heights), window)
        surface = np.where(totals > 5e-5, sums / np.maximum(totals, 5e-5), np.nan)
        residuals = near_heights - surface.ravel()[near_cells]
        noise_mm = 1.48 * float(np.median(np.abs(sample(residuals, 100_000))))
    noise_mm *= np.sqrt(POINTS_PER_WINDOW / (POINTS_PER_WINDOW - 1))  # Each point is part of its own mean.
    limit_mm = max(THRESHOLDS.wall_noise_sigmas * noise_mm, THRESHOLDS.min_protrusion_mm)
    on_wall = np.zeros(len(points), bool)
    on_wall[near[np.abs(residuals) <= limit_mm]] = True
    surface[totals < 1.5] = np.nan  # One point alone does not make a wall.
    if np.isnan(surface).all():
        raise InputError(NO_BORE)
    row_radii = grid.centreline.at(grid.depths)[:, 2:]
    nearest = tuple(ndimage.distance_transform_edt(np.isnan(surface), return_distances=False, return_indices=True))
    filled_surface = surface[nearest]
    if np.abs(np.diff(row_radii[:, 0])).max(initial=0) > 0.05 * SLICE_MM:
        # Where the circle changes quickly, a mean of heights can lie inside every point that it came from.
        innermost = np.full(grid.shape, np.inf, np.float32)
        np.minimum.at(innermost.ravel(), near_cells, distances[near].astype(np.float32))
        innermost = ndimage.minimum_filter(innermost, window, mode=("nearest", "wrap"))
        filled_surface = np.maximum(filled_surface, np.nan_to_num(innermost[nearest], posinf=0) - row_radii)
        surface = np.where(np.isnan(surface), np.nan, filled_surface)
    protrusions = np.where(cells >= 0, filled_surface.ravel()[cells], 0.0) - heights
    on_wall &= np.abs(protrusions) <= limit_mm
    return WallFit(grid, surface + row_radii, filled_surface + row_radii, cells, protrusions, on_wall, float(noise_mm))


def estimate_sampling(grid: Grid, counts: Float[np.ndarray, "row column"]) -> Sampling:
    """Estimate the sampling from the wall's point `counts`, in tiles that are large against any hole that is allowed.

    The pitch is four times the mean distance to a point: the distance between scan rings, or two random spacings.
    """
    occupied_rows = np.flatnonzero(counts.any(1))
    counts = counts[occupied_rows[0] : occupied_rows[-1] + 1]
    cell_widths = get_cell_widths(grid)[occupied_rows[0] : occupied_rows[-1] + 1]
    cell_width_mm = float(np.median(cell_widths))
    distances = ndimage.distance_transform_edt(counts == 0, (SLICE_MM, cell_width_mm))
    tile_mm = max(120.0, 10 * np.sqrt(counts.size * SLICE_MM * cell_width_mm / counts.sum()))
    row_starts, column_starts = (
        np.linspace(0, size, max(round(size * cell_mm / tile_mm), 1), endpoint=False).astype(int)
        for size, cell_mm in zip(counts.shape, (SLICE_MM, cell_width_mm), strict=True)
    )

    def sum_tiles(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, row_starts, 0), column_starts, 1)

    tile_counts, tile_cells = sum_tiles(counts), sum_tiles(np.ones(counts.shape))
    width_ratios = cell_widths[row_starts + np.diff(row_starts, append=len(counts)) // 2, None] / cell_width_mm
    spacings = np.sqrt(tile_cells * SLICE_MM * cell_width_mm * width_ratios / np.maximum(tile_counts, 1))
    pitches = 4 * sum_tiles(distances) / tile_cells
    sampled = tile_counts >= 5
    if not sampled.any():
        raise InputError(NO_BORE)
    band_of_row = (np.searchsorted(row_starts, np.arange(grid.rows) - occupied_rows[0], "right") - 1).clip(0)

    def reduce_bands(values: np.ndarray) -> np.ndarray:
        """Return a high quantile around each band. The median of three bands ignores one that a gap cuts into."""
        bands = np.full(len(values), np.median(values[sampled]))
        for band in np.flatnonzero(sampled.any(1)):
            bands[band] = np.quantile(values[band, sampled[band]], 0.6)
        return np.asarray(ndimage.median_filter(bands, 3, mode="mirror")[band_of_row])

    spacing_mm = reduce_bands(spacings)
    return Sampling(spacing_mm, np.maximum(reduce_bands(pitches), 2 * spacing_mm))
