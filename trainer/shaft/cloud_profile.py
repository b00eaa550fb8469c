"""Measures a scanned cloud so that every point is used, shown to be noise, or counted as possibly occupied."""

import numpy as np
from jaxtyping import Float

from trainer.cameras import transformed
from trainer.errors import InputError
from trainer.io.clouds import Cloud
from trainer.shaft.axis import NO_BORE, Centreline
from trainer.shaft.blockers import BlockerCode, DepthRange, PassBlocker
from trainer.shaft.free_space import coverage
from trainer.shaft.free_space.classification import classify_points
from trainer.shaft.free_space.wall_fit import WallFit, estimate_sampling, fit_wall
from trainer.shaft.geometry.cloud_centerline import locate_bore, trace_cloud_centerline
from trainer.shaft.profile import Profile, find_wall_extent, fit_sections, render_wall_photo, thin_points
from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import REACH, SLICE_MM, Grid, filled

SEARCH_RADII = 2.0  # Points further than this from the centerline cannot be in the bore.
PLAUSIBLE_DIAMETERS_MM = 40, 15_000
DUPLICATE_MM = 0.25


def _select_off_wall(points: np.ndarray, wall: WallFit) -> np.ndarray:
    """Return the indices of distinct off-wall points near the bore. Duplicates would look like a cluster."""
    indices = np.flatnonzero(~wall.on_wall)
    circle_radii = wall.grid.centreline.at(points[indices, 2])[:, 2]
    indices = indices[wall.grid.centreline.polar(points[indices])[1] < SEARCH_RADII * circle_radii]
    keys = np.floor(points[indices].clip(-1e12, 1e12) / DUPLICATE_MM).astype(np.int64) @ [1, 2**18, 2**36]
    return np.asarray(indices[np.unique(keys, return_index=True)[1]])


def _get_depth_range(grid: Grid, rows: slice) -> DepthRange:
    return grid.top + rows.start * SLICE_MM, grid.top + rows.stop * SLICE_MM


def _find_span_rows(grid: Grid, has_wall: np.ndarray, is_whole: np.ndarray) -> slice:
    """Return all slices with wall, less up to one diameter at each end that was seen only part of the way round."""
    if not has_wall.any():
        raise InputError(NO_BORE)
    first, last = np.flatnonzero(has_wall)[[0, -1]].tolist()
    if (whole_rows := np.flatnonzero(is_whole[first : last + 1]) + first).size:
        ragged_count = int(min(2 * grid.centreline.radius / SLICE_MM, 0.25 * (last - first)))
        for rows in coverage.find_runs(~has_wall):  # Wall beyond a gap is more bore, not a ragged end.
            if (rows.stop - rows.start) * SLICE_MM > THRESHOLDS.max_scan_pitch_mm:
                whole_rows = np.append(whole_rows, [rows.start - 1, rows.stop] * (first < rows.start < last))
        first, last = min(whole_rows.min(), first + ragged_count), max(whole_rows.max(), last - ragged_count)
    return slice(int(first), int(last) + 1)


def _block_points_beyond(grid: Grid, depths: Float[np.ndarray, " point"]) -> list[PassBlocker]:
    """Return a blocker for the surface points at `depths` above the grid, and one for those below it."""
    blockers = []
    for side, beyond in (("above", depths[depths < grid.top]), ("below", depths[depths > grid.top])):
        if len(beyond):
            message = (
                f"{len(beyond):,} points from {beyond.min():.0f} to {beyond.max():.0f} mm lie in line with the bore, "
                f"{side} its measured wall. If the capsule need not go there, give --depth-range."
            )
            blockers.append(PassBlocker(BlockerCode.UNEXPLAINED_POINTS, message, (beyond.min(), beyond.max())))
    return blockers


def _block_ring_gaps(grid: Grid, empty_runs: list[slice], ring_pitch_mm: float) -> list[PassBlocker]:
    """Return a blocker if the typical `ring_pitch_mm`, or any of the `empty_runs` of slices, is too wide for a pass."""
    max_pitch_mm = THRESHOLDS.max_scan_pitch_mm / 2
    message = (
        f"The scan's rings are over {max_pitch_mm:g} mm apart, "
        f"so a bar {THRESHOLDS.max_scan_pitch_mm:g} mm thick could lie unseen between them."
    )
    if ring_pitch_mm > max_pitch_mm:
        return [PassBlocker(BlockerCode.SPARSE_SAMPLING, message)]
    wide_runs = [run for run in empty_runs if (run.stop - run.start + 1) * SLICE_MM > max_pitch_mm]
    if not wide_runs:
        return []
    depth_range_mm = _get_depth_range(grid, slice(wide_runs[0].start, wide_runs[-1].stop))
    return [PassBlocker(BlockerCode.SPARSE_SAMPLING, message, depth_range_mm)]


def measure_cloud_profile(cloud: Cloud, centerline: Centreline) -> Profile:
    """Return the profile of `cloud`, which is in the shaft's frame and in mm."""
    points = cloud.points
    grid = Grid.over(centerline, *find_wall_extent(points, centerline))
    wall = fit_wall(points, grid)
    wall_counts = grid.total(wall.cells[wall.on_wall])
    is_near_wall = (wall.protrusions > -REACH * centerline.radius) & (wall.protrusions < 0.02 * centerline.radius)
    sampling = estimate_sampling(grid, grid.total(wall.cells[wall.on_wall | is_near_wall]))

    off_wall = _select_off_wall(points, wall)
    off_points, cells, protrusions = points[off_wall], wall.cells[off_wall], wall.protrusions[off_wall]
    rows = ((off_points[:, 2] - grid.top) / SLICE_MM).clip(0, grid.rows - 1).astype(int)
    labels = classify_points(wall, off_points, protrusions, sampling.pitch_mm[rows] / 2, sampling.ring_pitch_mm)
    is_inside, is_behind = (cells >= 0) & (protrusions > 0), (cells >= 0) & (protrusions <= 0)

    # A surface behind the fitted wall is the wall itself, where the fit has none: a cavity, or a wider bore.
    behind, far_radii = labels.occupied & is_behind, np.full(grid.shape, np.nan)
    np.fmin.at(far_radii.ravel(), cells[behind], centerline.polar(off_points[behind])[1])
    radii = wall.filled_radii
    if (np.isnan(wall.radii) & np.isfinite(far_radii)).any():
        radii = np.maximum(radii, filled(np.where(np.isnan(wall.radii), far_radii, wall.radii)))
    hit, hole_sizes_mm = (wall_counts > 0) | np.isfinite(far_radii), coverage.get_hole_sizes(sampling)
    wall_unseen = coverage.find_unseen_cells(grid, hit, hole_sizes_mm)
    wall_unseen &= ~coverage.find_cavity_backs(grid, radii, wall_unseen)

    # Wall that an obstruction hides is accounted for, with all the space behind the obstruction possibly occupied.
    obstructions = thin_points(off_points[labels.occupied & is_inside], grid)
    obstruction_cells = grid.locate(obstructions)[0]
    hides_wall, seen = wall_unseen.ravel()[obstruction_cells], ~wall_unseen
    if hides_wall.any():
        seen |= ~coverage.find_unseen_cells(grid, hit | (grid.total(obstruction_cells) > 0), hole_sizes_mm)
    has_wall = hit.any(1) & ((~wall_unseen).mean(1) > 0.05)
    span_rows = _find_span_rows(grid, has_wall, seen.all(1))
    span_mm = _get_depth_range(grid, span_rows)
    hides_wall &= (obstructions[:, 2] > span_mm[0]) & (obstructions[:, 2] < span_mm[1])
    shadows = coverage.cast_shadows(grid, obstructions[hides_wall], radii.ravel()[obstruction_cells[hides_wall]])
    cautions = np.concatenate([off_points[labels.possibly_occupied & is_inside], labels.extensions, shadows])

    blockers = _block_points_beyond(grid, off_points[labels.occupied & (cells < 0), 2])
    in_span = np.zeros(grid.rows, bool)
    in_span[span_rows] = True
    is_sparse = in_span & (sampling.pitch_mm > THRESHOLDS.max_scan_pitch_mm)
    rated = in_span & ~is_sparse if (in_span & ~is_sparse).any() else in_span
    spacing_mm, pitch_mm = float(sampling.spacing_mm[rated].max()), float(sampling.pitch_mm[rated].max())
    empty_runs = coverage.find_runs(rated & seen.all(1) & ~hit.any(1))
    scan_gap_mm = max(
        pitch_mm + 3 * wall.noise_mm,  # Noise smears each scan line, which hides part of the pitch.
        max(((run.stop - run.start + 1) * SLICE_MM for run in empty_runs), default=0.0),
    )
    if sampling.ring_pitch_mm or len(empty_runs) > 5:
        scan_gap_mm *= 2  # A ring must cross the half of a level bar that faces the scanner.
        blockers += _block_ring_gaps(grid, empty_runs, sampling.ring_pitch_mm)
    scan_gap_mm = max(scan_gap_mm, 2 * 6 * wall.noise_mm)  # Noise hides rings up to six sigmas apart altogether.
    probe_protrusion = np.array([THRESHOLDS.wall_noise_sigmas * wall.noise_mm + THRESHOLDS.tip_spacings * spacing_mm])
    dust_density = labels.dust.get_shell_density(probe_protrusion)[0]
    if labels.dust.is_present:
        dust_density = max(dust_density, labels.dust.band_densities.max())
    detection_limit_mm, wire_limit_mm = coverage.compute_detection_limits(
        spacing_mm,
        scan_gap_mm,
        wall.noise_mm,
        centerline.radius,
        THRESHOLDS.dust_density_factor * dust_density,
        labels.sparse_count,
    )

    for run in coverage.find_runs(is_sparse):
        top, bottom = _get_depth_range(grid, run)
        message = (
            f"From {top:.0f} to {bottom:.0f} mm the scan's pitch is {sampling.pitch_mm[run].max():.0f} mm. "
            f"A pass needs at most {THRESHOLDS.max_scan_pitch_mm:g} mm."
        )
        blockers.append(PassBlocker(BlockerCode.SPARSE_SAMPLING, message, (top, bottom)))
    if detection_limit_mm > THRESHOLDS.max_detection_limit_mm:
        message = (
            f"The scan is too sparse for its dust: it could miss an obstruction {detection_limit_mm:.0f} mm thick. "
            f"A pass needs at most {THRESHOLDS.max_detection_limit_mm:g} mm."
        )
        blockers.append(PassBlocker(BlockerCode.SPARSE_SAMPLING, message))

    counts: dict[str, int | np.integer] = {
        "on the wall": np.count_nonzero(wall.on_wall),
        "on obstructions": np.count_nonzero(labels.occupied & is_inside),
        "counted as possibly occupied": np.count_nonzero(labels.possibly_occupied & is_inside),
        "in the bore and explained as noise": np.count_nonzero(
            ~labels.occupied & ~labels.possibly_occupied & is_inside
        ),
    }
    counts["behind the wall, beyond its ends or duplicated"] = len(points) - sum(counts.values())
    accounting = "; ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    radii = np.where(seen, radii, np.nan)
    wall_cells = wall.cells[wall.on_wall]
    has_sections = seen.any(1) & (rated | (sampling.pitch_mm <= THRESHOLDS.max_scan_pitch_mm))
    kasa, pratt, rmse, inscribed = fit_sections(
        grid, radii, seen, has_sections, points[wall.on_wall], wall_cells, obstructions
    )
    return Profile(
        grid=grid,
        radii=radii,
        seen=seen,
        photo=None if cloud.colours is None else render_wall_photo(grid, wall_cells, cloud.colours[wall.on_wall]),
        obstructions=obstructions,
        cautions=thin_points(cautions, grid),
        kasa=kasa,
        pratt=pratt,
        rmse=rmse,
        inscribed=inscribed,
        span_mm=span_mm,
        surface_bound_mm=float(np.hypot(THRESHOLDS.wall_noise_sigmas * wall.noise_mm, 0.5)),
        tip_bound_mm=THRESHOLDS.tip_spacings * spacing_mm,
        gap_mm=float(hole_sizes_mm[rated].max()),
        pass_blockers=tuple(blockers),
        from_footage=False,
        notes=(f"Of the cloud's {len(points):,} points: {accounting}.",),
        detection_limit_mm=detection_limit_mm,
        wire_detection_limit_mm=wire_limit_mm,
        wall_point_counts=wall_counts.sum(1),
    )


def measure_cloud(cloud: Cloud, unit_name: str) -> tuple[Profile, Cloud, Float[np.ndarray, "4 4"]]:
    """Return the profile of `cloud` (in mm, in any pose), the cloud in the shaft's frame, and `shaft_from_cloud`.

    `unit_name` is the unit that the file was read in, for the error message.
    """
    shaft_from_cloud, radius = locate_bore(cloud.points)
    if not PLAUSIBLE_DIAMETERS_MM[0] <= 2 * radius <= PLAUSIBLE_DIAMETERS_MM[1]:
        raise InputError(
            f"Read in {unit_name}, the bore is {2 * radius:,.4g} mm wide, which is not plausible. "
            "Give the cloud's --units."
        )
    cloud = Cloud(transformed(shaft_from_cloud, cloud.points), cloud.colours)
    return measure_cloud_profile(cloud, trace_cloud_centerline(cloud.points, radius)), cloud, shaft_from_cloud
