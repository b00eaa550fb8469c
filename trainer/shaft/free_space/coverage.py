"""Which wall a scan observed, what its shadows may hide, and the thinnest obstruction that it could miss."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from scipy.special import gammainccinv

from trainer.shaft.free_space.lines import TUBE_RADII_MM, get_tail_probability
from trainer.shaft.free_space.wall_fit import Sampling, get_cell_widths
from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import MIN_GAP_CELLS, SLICE_MM, Grid


def find_runs(mask: Bool[np.ndarray, " row"]) -> list[slice]:
    """Return the runs of true values in `mask`."""
    return [rows for (rows,) in ndimage.find_objects(ndimage.label(mask)[0])]


def get_hole_sizes(sampling: Sampling) -> Float[np.ndarray, " row"]:
    """Return for each slice the side in mm of the smallest empty square that sampling alone does not explain."""
    sizes = THRESHOLDS.hole_spacings * np.minimum(sampling.pitch_mm, THRESHOLDS.max_scan_pitch_mm) / 2
    return np.asarray(SLICE_MM * np.maximum(np.ceil(sizes / SLICE_MM), MIN_GAP_CELLS))


def find_unseen_cells(
    grid: Grid, hit: Bool[np.ndarray, "row column"], hole_sizes_mm: Float[np.ndarray, " row"]
) -> Bool[np.ndarray, "row column"]:
    """Return the cells in an empty square of `hole_sizes_mm`, or in an empty band wider than any scan pitch."""
    heights = (hole_sizes_mm / SLICE_MM).astype(int)
    widths = np.maximum(np.ceil(hole_sizes_mm / get_cell_widths(grid)), 2).astype(int).clip(max=grid.columns // 2)
    unseen = np.zeros(grid.shape, bool)
    starts = np.flatnonzero(
        np.diff(heights, prepend=-1) | np.diff(np.round(4 * np.log2(widths)).astype(int), prepend=-1)
    )
    for start, end in zip(starts, [*starts[1:], grid.rows], strict=True):
        first, size = max(start - heights[start], 0), (heights[start], int(widths[start:end].min()))
        opened = ndimage.grey_opening(~hit[first : end + heights[start]], size, mode=("constant", "wrap"))
        unseen[start:end] = opened[start - first : end - first]
    for rows in find_runs(~hit.any(1)):
        if (
            (rows.stop - rows.start) * SLICE_MM > THRESHOLDS.max_scan_pitch_mm
            or not rows.start
            or rows.stop == grid.rows
        ):
            unseen[rows] = True
    return unseen


def find_cavity_backs(
    grid: Grid, radii: Float[np.ndarray, "row column"], unseen: Bool[np.ndarray, "row column"]
) -> Bool[np.ndarray, "row column"]:
    """Return the `unseen` cells whose whole rim is recessed behind the bore's circle.

    Sight lines reached that rim across the cavity's mouth, so what is unknown lies off the capsule's path.
    """
    circle_radii = grid.centreline.at(grid.depths)[:, 2:]
    min_recess = np.maximum(THRESHOLDS.cavity_recess_radii * circle_radii, THRESHOLDS.min_cavity_recess_mm)
    is_recessed, is_back = radii > circle_radii + min_recess, np.zeros(grid.shape, bool)
    if not is_recessed.any():
        return is_back
    for shift in (0, grid.columns // 2):  # A hole that one cut of the wall splits is whole in the other.
        labels = ndimage.label(np.roll(unseen, shift, 1))[0]
        rolled_recessed, rolled_back = np.roll(is_recessed, shift, 1), np.zeros(grid.shape, bool)
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            if rows.start and columns.start and rows.stop < grid.rows and columns.stop < grid.columns:
                box = slice(rows.start - 1, rows.stop + 1), slice(columns.start - 1, columns.stop + 1)
                hole = labels[box] == label
                rolled_back[box] |= hole & rolled_recessed[box][ndimage.binary_dilation(hole) & ~hole].all()
        is_back |= np.roll(rolled_back, -shift, 1)
    return is_back


def cast_shadows(grid: Grid, points: Float[np.ndarray, "point 3"], wall_radii: np.ndarray) -> np.ndarray:
    """Return points on the sight lines from the centerline, between each of `points` and its `wall_radii`."""
    lengths = (wall_radii - grid.centreline.polar(points)[1]).clip(0)
    return np.concatenate([grid.centreline.inwards(points, -step * lengths) for step in np.linspace(0, 1, 9)[1:]])


def _get_required_mean(dust_count: float, test_count: float) -> float:
    """Return how many points an object must return on average to stand out from `dust_count` in `test_count` tests."""
    counts = np.arange(1, 1000)
    is_significant = get_tail_probability(counts, dust_count) * test_count < THRESHOLDS.false_alarm_count
    required_count = counts[is_significant].min(initial=1000) + 2  # Two more points define the tested shape.
    return float(gammainccinv(required_count, THRESHOLDS.miss_probability))


def compute_detection_limits(
    spacing_mm: float, scan_gap_mm: float, noise_mm: float, radius_mm: float, dust_density: float, dust_count: int
) -> tuple[float, float]:
    """Return the thinnest obstruction of any length that is reliably found, and the thinnest wire across the bore.

    Half of an obstruction's surface is taken to return points as densely as the wall, one per `spacing_mm` squared.
    A stub must be found from its end face and its last `tip_spacings`; a wire, from one radius of its length.
    Nothing thinner than `scan_gap_mm`, the widest strip without points, is reliably found.
    """
    tip = THRESHOLDS.tip_spacings
    stub_count = -np.log(THRESHOLDS.miss_probability)
    if dust_density:
        stub_count = _get_required_mean(dust_density * 4 / 3 * np.pi * (2 * spacing_mm) ** 3, 7 * dust_count)
    stub_mm = spacing_mm * (np.sqrt(tip**2 + 4 * stub_count / np.pi) - tip)  # pi t^2 / 4 + pi t tip / 2 = count
    wire_mm = stub_mm
    for tube_mm in TUBE_RADII_MM:
        tube_count = max(dust_density, 1e-9) * np.pi * (tube_mm + 2 * noise_mm) ** 2 * radius_mm
        wire_count = _get_required_mean(tube_count, len(TUBE_RADII_MM) * max(dust_count, 10) ** 2 / 2)
        thickness_mm = 2 * wire_count * spacing_mm**2 / (np.pi * radius_mm)
        if thickness_mm <= 1.5 * tube_mm:
            wire_mm = min(wire_mm, thickness_mm)
    return float(max(stub_mm, scan_gap_mm)), float(max(wire_mm, scan_gap_mm))
