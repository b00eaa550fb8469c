"""The density of false returns, which is the null hypothesis of every test for an obstruction."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trainer.shaft.thresholds import THRESHOLDS
from trainer.shaft.wall_map import SLICE_MM, Grid

INTERIOR_RADII = 0.8
SHELL_EDGES_MM = np.append(0, 2.0 ** np.arange(0, 11, 0.5))


@dataclass(frozen=True)
class DustModel:
    """Densities are per cubic mm.

    `band_densities` holds for the interior, by depth. A fraction `axial_fraction` of it is spread evenly along the
    sight lines of a scanner on the axis, so it falls as 1 / radius. `shell_densities` holds near the wall, by
    protrusion: a range error is as likely to be long as short, and nothing can be seen behind the wall, so isolated
    points behind it measure the range outliers in front of it.
    """

    grid: Grid
    interior_count: int
    band_densities: Float[np.ndarray, " band"]
    axial_fraction: float
    shell_densities: Float[np.ndarray, " shell"]

    @classmethod
    def estimate(cls, grid: Grid, points: Float[np.ndarray, "point 3"], protrusions: np.ndarray) -> "DustModel":
        """Estimate it from `points` that belong to no surface. Medians over sectors ignore any one object."""
        circle_radii = grid.centreline.at(grid.depths)[:, 2]
        cells, distances = grid.locate(points)
        rows = cells // grid.columns
        relative_radii = distances / circle_radii[rows]
        interior = (cells >= 0) & (relative_radii < INTERIOR_RADII) & (protrusions > 0)
        band_count = max(min(round(grid.rows * SLICE_MM / grid.centreline.radius), int(interior.sum()) // 40), 1)
        band_of_row = np.arange(grid.rows) * band_count // grid.rows
        volumes = np.bincount(band_of_row, np.pi * (INTERIOR_RADII * circle_radii) ** 2 * SLICE_MM)
        sectors = band_of_row[rows[interior]] * 8 + cells[interior] % grid.columns * 8 // grid.columns
        sector_counts = np.bincount(sectors, minlength=8 * band_count).reshape(-1, 8)
        typical = np.median(sector_counts, axis=1, keepdims=True)
        band_counts = np.minimum(sector_counts, typical + 2 * np.sqrt(typical) + 1).sum(1)
        band_densities = np.maximum(band_counts / volumes, (band_counts.sum() + 1) / volumes.sum())

        # Of the points from 1/8 to 1 interior radius, those inside 1/2 are 15/63 if uniform and 3/7 if along sight
        # lines. The innermost eighth is left out, so that a central cable cannot explain itself.
        _, inner_count, outer_count = np.histogram(relative_radii[interior] / INTERIOR_RADII, [0, 0.125, 0.5, 1])[0]
        count, axial_fraction = inner_count + outer_count, 0.0
        if count >= THRESHOLDS.min_dust_point_count:
            upper_inner_fraction = inner_count / count + 0.5 / np.sqrt(count)  # One standard error more.
            axial_fraction = float(np.clip((upper_inner_fraction - 15 / 63) / (3 / 7 - 15 / 63), 0, 1))

        behind = (cells >= 0) & (protrusions < 0)
        wall_area = 2 * np.pi * circle_radii.sum() * SLICE_MM
        shell_counts = np.histogram(-protrusions[behind], SHELL_EDGES_MM)[0]
        # An upper estimate: two standard errors more, and at least half of the shell before, since tails fall off.
        upper_counts = np.where(
            np.convolve(shell_counts, np.ones(3), "same") >= 4, shell_counts + 2 * np.sqrt(shell_counts), 0
        )
        shell_densities = upper_counts / (wall_area * np.diff(SHELL_EDGES_MM))
        for shell in range(len(shell_densities) - 1, 0, -1):
            earlier = shell_densities[max(shell - 2, 0) : shell]
            shell_densities[shell] = max(shell_densities[shell], *(earlier * [0.05, 0.5][-len(earlier) :]))
        return cls(grid, int(band_counts.sum()), band_densities, axial_fraction, shell_densities)

    @property
    def is_present(self) -> bool:
        return self.interior_count >= THRESHOLDS.min_dust_point_count

    def get_shell_density(self, protrusions: np.ndarray) -> np.ndarray:
        shells = np.searchsorted(SHELL_EDGES_MM, np.abs(protrusions), "right") - 1
        return np.asarray(np.append(self.shell_densities, 0)[shells])

    def get_density(self, points: Float[np.ndarray, "point 3"], protrusions: np.ndarray) -> np.ndarray:
        """Return an upper estimate of the density at `points`."""
        grid, band_count = self.grid, len(self.band_densities)
        bands = ((points[:, 2] - grid.top) / (grid.rows * SLICE_MM) * band_count).astype(int).clip(0, band_count - 1)
        padded = np.pad(self.band_densities, 1, "edge")  # Dust does not end at a band's edge.
        densities = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])[bands]
        if self.axial_fraction:
            circle_radii, distances = grid.centreline.at(points[:, 2])[:, 2], grid.centreline.polar(points)[1]
            axial_factors = INTERIOR_RADII * circle_radii / (2 * np.maximum(distances, 1.0))
            densities = densities * np.maximum(1 + self.axial_fraction * (axial_factors - 1), 1)
        return np.asarray(THRESHOLDS.dust_density_factor * np.maximum(densities, self.get_shell_density(protrusions)))
