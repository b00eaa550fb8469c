"""Everything measured about a bore before a capsule is chosen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from trainer.errors import InputError
from trainer.io.clouds import Cloud
from trainer.shaft import circles
from trainer.shaft.axis import NO_BORE, Centreline, sample
from trainer.shaft.blockers import DepthRange, PassBlocker
from trainer.shaft.evidence import Evidence
from trainer.shaft.passage import find_inscribed_circles
from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import REACH, SLICE_MM, Grid, filled, map_wall, unseen

MIN_ARC = 0.25  # A circle is fitted to no less of the circumference.
STRETCH_ROWS = 1500  # A deep shaft is worked through this many slices at a time.
CENTERING_COLUMNS = 90
BY_ROW = ("radii", "seen", "photo", "kasa", "pratt", "rmse", "inscribed", "in_view", "wall_point_counts")


@dataclass(frozen=True)
class Profile:
    """`radii` is the wall's distance from the grid's centreline, and NaN where nothing was measured."""

    grid: Grid
    radii: Float[np.ndarray, "row column"]
    seen: Bool[np.ndarray, "row column"]
    photo: UInt8[np.ndarray, "row column 3"] | None
    obstructions: Float[np.ndarray, "point 3"]
    cautions: Float[np.ndarray, "point 3"]
    kasa: Float[np.ndarray, "row 3"]
    pratt: Float[np.ndarray, "row 3"]
    rmse: Float[np.ndarray, " row"]
    inscribed: Float[np.ndarray, "row 3"]
    span_mm: tuple[float, float]
    surface_bound_mm: float
    tip_bound_mm: float
    gap_mm: float
    pass_blockers: tuple[PassBlocker, ...]
    from_footage: bool
    notes: tuple[str, ...]
    in_view: Bool[np.ndarray, " row"] | None = None
    detection_limit_mm: float | None = None  # Of a scanned cloud: for any obstruction, and for a wire across the bore.
    wire_detection_limit_mm: float | None = None
    wall_point_counts: Float[np.ndarray, " row"] | None = None  # Of a scanned cloud.

    def compute_median_diameter(self, row_mask: Bool[np.ndarray, " row"]) -> float:
        """Return the median fitted diameter in mm. A scan's slices count by their points, as its far end is poor."""
        radii = self.kasa[row_mask, 2]
        if self.wall_point_counts is None:
            return 2 * float(np.median(radii))
        return 2 * float(np.quantile(radii, 0.5, weights=self.wall_point_counts[row_mask] + 1, method="inverted_cdf"))

    @property
    def is_outdated_cloud(self) -> bool:
        """Whether this is a cloud's profile of format 3 or earlier, which left some of its points unaccounted for."""
        return not self.from_footage and self.detection_limit_mm is None

    @property
    def wall_step_mm(self) -> float:
        """A scan's point spacing, below which its fitted wall has no detail. 0 for footage."""
        return 0.0 if self.detection_limit_mm is None else self.tip_bound_mm / THRESHOLDS.tip_spacings

    @property
    def in_span(self) -> Bool[np.ndarray, " row"]:
        return (self.grid.depths > self.span_mm[0]) & (self.grid.depths < self.span_mm[1])

    def part(self, first: int, count: int) -> "Profile":
        """Some slices, with the matter in them."""
        grid = replace(self.grid, top=self.grid.top + first * SLICE_MM, rows=min(count, self.grid.rows - first))
        fields: dict[str, Any] = {
            name: values[first : first + count] for name in BY_ROW if (values := getattr(self, name)) is not None
        }
        for name in ("obstructions", "cautions"):
            rows = (getattr(self, name)[:, 2] - self.grid.top) // SLICE_MM
            rows = rows.clip(0, self.grid.rows - 1)
            fields[name] = getattr(self, name)[(rows >= first) & (rows < first + count)]
        return replace(self, grid=grid, **fields)

    def crop(self, span_mm: DepthRange) -> "Profile":
        """Return the slices that overlap `span_mm`, with only the obstructions and cautions inside it."""
        first = max(math.floor((span_mm[0] - self.grid.top) / SLICE_MM), 0)
        part = self.part(first, math.ceil((span_mm[1] - self.grid.top) / SLICE_MM) - first)
        obstructions, cautions = (
            points[(points[:, 2] >= span_mm[0]) & (points[:, 2] <= span_mm[1])]
            for points in (part.obstructions, part.cautions)
        )
        return replace(part, obstructions=obstructions, cautions=cautions, span_mm=span_mm)

    def stretches(self) -> Iterator["Profile"]:
        """Consecutive parts, small enough to bound the memory of a deep shaft."""
        return (self.part(first, STRETCH_ROWS) for first in range(0, self.grid.rows, STRETCH_ROWS))

    @property
    def ovality_pct(self) -> Float[np.ndarray, " row"]:
        """100 (mean - least) / mean diameter, in slices that were seen all round."""
        wholes = (filled(part.radii) for part in self.stretches())
        across = (whole + np.roll(whole, self.grid.columns // 2, 1) for whole in wholes)
        roundness = np.concatenate([diameters.min(1) / diameters.mean(1) for diameters in across])
        return np.where(np.isfinite(self.inscribed[:, 2]), 100 * (1 - roundness), np.nan)

    def get_outline_radii(self) -> Float[np.ndarray, "row column"]:
        """Return the wall that the capsule search uses."""
        outlines = [_outline(part.grid, part.radii, part.seen, part.kasa) for part in self.stretches()]
        return np.concatenate(outlines, dtype=np.float32)

    def wall_points(self) -> Float[np.ndarray, "point 3"]:
        return self.grid.points(self.get_outline_radii()).reshape(-1, 3)

    def lengthen_obstructions(self, outline_radii: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "point 3"]:
        """The obstructions, reaching `tip_bound_mm` further into the bore, but at most twice as far as they do."""
        protrusions = self.grid.measure_overhangs(outline_radii, self.obstructions, 2 * self.wall_step_mm)
        return self.grid.centreline.inwards(self.obstructions, protrusions.clip(0, self.tip_bound_mm))

    def deviation(self, radius: float) -> Float[np.ndarray, "row column"]:
        """How far the innermost matter lies outside a circle of this radius; negative is compression."""
        return self._centred - np.float32(radius)

    @cached_property
    def _centred(self) -> Float[np.ndarray, "row column"]:
        return np.concatenate([part._innermost() for part in self.stretches()], dtype=np.float32)

    def _innermost(self) -> Float[np.ndarray, "row column"]:
        """Each slice is centred on its undeformed part by a robust fit, so a dent does not drag the centre with it."""
        terms = np.stack([np.cos(self.grid.azimuths), np.sin(self.grid.azimuths), np.ones(self.grid.columns)], 1)
        stride = max(self.grid.columns // CENTERING_COLUMNS, 1)
        all_terms, terms, sampled = terms, terms[::stride], self.radii[:, ::stride]
        known, radii = np.isfinite(sampled), np.nan_to_num(sampled - self.grid.centreline.radius)
        weights, products = known.astype(float), (terms[:, :, None] * terms[:, None]).reshape(-1, 9)
        for iteration in range(20):
            normal = (weights @ products).reshape(-1, 3, 3) + np.diag([0.5, 0.5, 1e-6]) / stride
            fit = np.linalg.solve(normal, ((weights * radii) @ terms)[..., None])[..., 0]
            misses = np.abs(radii - fit @ terms.T)
            typical = np.take_along_axis(np.sort(np.where(known, misses, np.inf)), known.sum(1, keepdims=True) // 2, 1)
            weights = known / (
                np.maximum(misses, 0.2) if iteration < 6 else (1 + (misses / (1.5 * typical + 0.3)) ** 2) ** 2
            )
        innermost, (cells, distance) = self.radii.copy(), self.grid.locate(self.obstructions)
        np.fmin.at(innermost.ravel(), cells, distance)
        return np.asarray(innermost - fit[:, :2] @ all_terms[:, :2].T)


def _outline(grid: Grid, radii: np.ndarray, seen: np.ndarray, kasa: np.ndarray) -> Float[np.ndarray, "row column"]:
    """A radius in every cell. Unseen wall continues the slice's circle, so it can never make a capsule jam early."""
    far_radius = 2 * grid.centreline.circles[:, 2].max()
    if np.isnan(radii).all():
        return np.full(grid.shape, far_radius)
    nearest = filled(radii) if np.isnan(radii[seen.any(1)]).any() else radii
    if seen.all():
        return nearest
    circle = np.where(np.isfinite(kasa), kasa - grid.centreline.at(grid.depths) * [1, 1, 0], 0)
    assumed = circle[:, 2:] + circle[:, :1] * np.cos(grid.azimuths) + circle[:, 1:2] * np.sin(grid.azimuths)
    is_assumed = (seen.mean(1, keepdims=True) > 0.5) & np.isfinite(kasa[:, 2:])
    return np.where(seen, nearest, np.where(is_assumed, np.maximum(assumed, nearest), far_radius))


def thin_points(points: np.ndarray, grid: Grid) -> np.ndarray:
    """The innermost point in each 2.5 mm cube."""
    points = points[grid.locate(points)[0] >= 0]
    points = points[np.argsort(grid.centreline.polar(points)[1])]
    return points[np.unique(np.floor(points / 2.5).astype(np.int64) @ [1, 2**20, 2**40], return_index=True)[1]]


def _span(grid: Grid, whole: np.ndarray, evidence: Evidence) -> tuple[float, float]:
    """What must be covered, grown over `whole` slices."""
    depths, (top, bottom), allowed = grid.depths, evidence.required_mm, evidence.allowed_mm
    whole &= (depths > allowed[0]) & (depths < allowed[1])
    first, last = np.floor((np.array([top, bottom]) - grid.top) / SLICE_MM).astype(int).clip(0, grid.rows - 1)
    while first > 0 and whole[first - 1] and whole[first]:
        first -= 1
    while last < grid.rows - 1 and whole[last + 1] and whole[last]:
        last += 1
    return float(depths[first] - SLICE_MM / 2), float(depths[last] + SLICE_MM / 2)


def fit_sections(
    grid: Grid,
    radii: Float[np.ndarray, "row column"],
    seen: Bool[np.ndarray, "row column"],
    has_points: Bool[np.ndarray, " row"],
    wall_points: Float[np.ndarray, "point 3"],
    wall_cells: np.ndarray,
    obstructions: Float[np.ndarray, "obstruction 3"],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each slice's Kasa circle, Pratt circle, RMSE about Kasa's (equation 9), and inscribed circle.

    Every azimuth is weighted alike. Only slices that were seen all round have an inscribed circle.
    """
    known = np.isfinite(radii)
    fitted = (known.mean(1) >= MIN_ARC) & has_points
    if not fitted.any():
        raise InputError(NO_BORE)
    moments = circles.moments(grid.points(np.nan_to_num(radii))[fitted, :, :2], known[fitted])
    kasa, pratt, inscribed = np.full((3, grid.rows, 3), np.nan)
    kasa[fitted], pratt[fitted] = circles.kasa(moments), circles.pratt(moments)
    kasa[~(np.abs(kasa[:, 2] / grid.centreline.at(grid.depths)[:, 2] - 1) < REACH)] = np.nan
    pratt[np.isnan(kasa)] = np.nan
    rows = wall_cells // grid.columns
    residuals = np.hypot(wall_points[:, 0] - kasa[rows, 0], wall_points[:, 1] - kasa[rows, 1]) - kasa[rows, 2]
    point_counts = np.bincount(rows, minlength=grid.rows)
    rmse = np.sqrt(np.bincount(rows, residuals**2, grid.rows) / np.where(point_counts > 0, point_counts, np.nan))
    outline, rows = grid.points(_outline(grid, radii, seen, kasa)), grid.locate(obstructions)[0] // grid.columns
    by_row = np.split(obstructions[np.argsort(rows)], np.cumsum(np.bincount(rows, minlength=grid.rows)))
    whole_rows = np.flatnonzero(seen.all(1) & np.isfinite(kasa[:, 2]))
    slices = ((np.concatenate([outline[row], by_row[row]]), kasa[row]) for row in whole_rows)
    for row, circle in zip(whole_rows, find_inscribed_circles(slices), strict=True):
        inscribed[row] = *circle.centre, circle.diameter / 2
    return kasa, pratt, rmse, inscribed


def render_wall_photo(grid: Grid, cells: np.ndarray, colors: np.ndarray) -> UInt8[np.ndarray, "row column 3"]:
    """Return the mean of `colors` in each of their `cells`. An empty cell takes the nearest one's."""
    counts = grid.total(cells)
    nearest = filled(np.where(counts > 0, np.arange(counts.size).reshape(grid.shape), np.nan)).astype(int)
    sums = np.stack([grid.total(cells, channel).ravel() for channel in colors.T], -1)
    return np.asarray(sums[nearest] / counts.ravel()[nearest, None]).astype(np.uint8)


def find_wall_extent(points: np.ndarray, centreline: Centreline) -> tuple[float, float]:
    """The depths that hold wall: the traced stretch and a slab more."""
    top, bottom = centreline.depths[[0, -1]] + np.array([-0.4, 0.4]) * centreline.radius
    depths = points[(points[:, 2] > top) & (points[:, 2] < bottom), 2]
    beyond = sample(points[(points[:, 2] <= top) | (points[:, 2] >= bottom)], 100_000)
    # An arc too short to trace, next to the traced stretch, is still part of the bore.
    on = beyond[np.abs(centreline.polar(beyond)[1] / centreline.at(beyond[:, 2])[:, 2] - 1) < 0.03, 2]
    slabs, counts = np.unique(np.floor(on / (0.25 * centreline.radius)), return_counts=True)
    reached = (
        (
            slabs[
                counts > 0.05 * len(depths) / len(centreline.depths) * len(beyond) / max(len(points) - len(depths), 1)
            ]
            + 0.5
        )
        * 0.25
        * centreline.radius
    )
    return float(reached.min(initial=depths.min())), float(reached.max(initial=depths.max()))


def measure_profile(cloud: Cloud, centreline: Centreline, evidence: Evidence) -> Profile:
    """Return the profile of a run's rendered `cloud`, which is in the shaft's frame and in mm."""
    top, bottom = find_wall_extent(cloud.points, centreline)
    grid = Grid.over(centreline, min(top, evidence.required_mm[0]), max(bottom, evidence.required_mm[1]))
    wall = map_wall(cloud.points, grid)
    seen = ~unseen(wall.hit | (grid.total(grid.locate(evidence.hidden)[0]) > 0), wall.gap_cells)
    radii, obstructions = np.where(seen, wall.radii, np.nan), thin_points(wall.inside, grid)
    wall_cells = wall.cells[wall.on_wall]
    kasa, pratt, rmse, inscribed = fit_sections(
        grid, radii, seen, wall.hit.any(1), cloud.points[wall.on_wall], wall_cells, obstructions
    )
    cautions = thin_points(np.concatenate([wall.faint, evidence.hidden, evidence.doubtful]), grid)
    cells, distance = grid.locate(thin_points(evidence.doubtful, grid))
    troubled = grid.total(cells[distance < filled(radii).ravel()[cells] - 0.025 * centreline.radius]).any(1)
    span = _span(grid, np.asarray(seen.all(1) & ~troubled), evidence)
    return Profile(
        grid=grid,
        radii=radii,
        seen=seen,
        photo=None if cloud.colours is None else render_wall_photo(grid, wall_cells, cloud.colours[wall.on_wall]),
        obstructions=obstructions,
        cautions=cautions[(cautions[:, 2] > span[0]) & (cautions[:, 2] < span[1])],
        kasa=kasa,
        pratt=pratt,
        rmse=rmse,
        inscribed=inscribed,
        span_mm=span,
        surface_bound_mm=float(np.hypot(4 * wall.noise_mm, max(evidence.surface_bound_mm, 0.5))),
        tip_bound_mm=float(evidence.tip_bound_mm),
        gap_mm=wall.gap_cells * SLICE_MM,
        pass_blockers=evidence.pass_blockers,
        from_footage=True,
        notes=(),
        in_view=None if evidence.in_view_mm is None else np.isin(grid.depths, evidence.in_view_mm),
    )
