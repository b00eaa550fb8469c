"""Seeded random scans of straight shafts whose widest capsule is known exactly.

Every limiting feature lies at one depth or runs the whole length. The largest circle in that cross-section is then
an upper bound for any capsule, and an upright capsule attains it, so the truth is a two-dimensional problem.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

Points = Float[np.ndarray, "point 3"]
FEATURES = "clear", "step", "offset", "gap", "washout", "bar", "wire", "bolts", "pipes", "cable", "plug", "grate"
PATTERNS = "random", "grid", "rings"
DUSTS = "none", "uniform", "sight lines", "range outliers"
CAPSULE_LENGTH_MM = 1000.0


@dataclass(frozen=True)
class RandomCloud:
    """`thickness_mm` is that of the thinnest rod, which `crosses_bore` if it is at least one radius long."""

    points: Points
    feature: str
    pattern: str
    dust: str
    diameter_mm: float
    pitch_mm: float
    noise_mm: float
    true_capsule_diameter_mm: float
    thickness_mm: float
    crosses_bore: bool
    has_gap: bool


@dataclass
class _Scanner:
    """Samples surfaces at one point per `spacing_mm` squared, and keeps their cross-sections for the truth."""

    rng: np.random.Generator
    pattern: str
    spacing_mm: float
    ring_pitch_mm: float
    parts: list[Points] = field(default_factory=list)
    clearances: list[Callable[[np.ndarray], np.ndarray]] = field(default_factory=list)

    def sample_rectangle(self, width: float, height: float, has_rings: bool = False) -> tuple[np.ndarray, np.ndarray]:
        if self.pattern == "random" or min(width, height) < 4 * self.spacing_mm:
            count = self.rng.poisson(width * height / self.spacing_mm**2)
            return self.rng.uniform(0, width, count), self.rng.uniform(0, height, count)
        row_mm = self.ring_pitch_mm if has_rings and self.pattern == "rings" else self.spacing_mm
        column_count = max(round(width * row_mm / self.spacing_mm**2), 1)
        u, v = (
            a.ravel() for a in np.meshgrid(np.arange(column_count) * width / column_count, np.arange(0, height, row_mm))
        )
        jitter = self.rng.uniform(0, 0.6, (2, len(u)))
        return u + jitter[0] * width / column_count, (v + jitter[1] * row_mm * (self.pattern == "grid")).clip(
            max=height
        )

    def scan_tube(self, center: complex, radius: float, top: float, bottom: float) -> Points:
        arc, depths = self.sample_rectangle(2 * np.pi * radius, bottom - top, has_rings=True)
        positions = center + radius * np.exp(1j * arc / radius)
        return np.column_stack([positions.real, positions.imag, top + depths])

    def scan_disc(self, radius: float, depth: float) -> Points:
        x, y = (values - radius for values in self.sample_rectangle(2 * radius, 2 * radius))
        return np.column_stack([x, y, np.full(len(x), depth)])[np.hypot(x, y) < radius]

    def add_pipe(self, center: complex, radius: float, length: float) -> None:
        self.parts.append(self.scan_tube(center, radius, 0, length))
        self.clearances.append(lambda positions: np.abs(positions - center) - radius)

    def add_rod(self, start: complex, end: complex, thickness: float, depth: float, bore_radius: float) -> None:
        """Add a level rod with a flat tip at `end`. Only its upper half and its tip return points."""
        length, radius = abs(end - start), thickness / 2
        direction = (end - start) / length
        oversampling = self.ring_pitch_mm if self.pattern == "rings" else 1.0  # Thinned to 1 mm slabs below.
        side_count, tip_count = self.rng.poisson(
            np.array([np.pi * radius * length, np.pi * radius**2]) * oversampling / self.spacing_mm**2
        )
        angles = np.append(self.rng.uniform(0, np.pi, side_count), self.rng.uniform(0, 2 * np.pi, tip_count))
        radii = radius * np.append(np.ones(side_count), np.sqrt(self.rng.random(tip_count)))
        along = np.append(self.rng.uniform(0, length, side_count), np.full(tip_count, length))
        positions, depths = start + direction * (along + 1j * radii * np.cos(angles)), depth - radii * np.sin(angles)
        is_visible = (np.abs(positions) < bore_radius) & (depths % oversampling < 1)
        self.parts.append(np.column_stack([positions.real, positions.imag, depths])[is_visible])

        def get_clearance(positions: np.ndarray) -> np.ndarray:
            local = (positions - start) / direction - length / 2
            return np.asarray(
                np.hypot((np.abs(local.real) - length / 2).clip(0), (np.abs(local.imag) - radius).clip(0))
            )

        self.clearances.append(get_clearance)

    def compute_widest_circle(self, bore_radius: float) -> float:
        """Branch and bound on square cells. Clearance is 1-Lipschitz, so the result is within 0.02 mm."""
        centers, half_side, best = np.zeros(1, complex), bore_radius, 0.0
        while half_side > 0.005:
            half_side /= 2
            centers = (centers[:, None] + half_side * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])).ravel()
            values = np.min([get_clearance(centers) for get_clearance in self.clearances], axis=0)
            best = max(best, values.max())
            is_promising = values + np.sqrt(2) * half_side >= best
            centers = centers[is_promising][np.argsort(-values[is_promising])[:3000]]
        return 2 * float(best)


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _scan_wall(scanner: _Scanner, feature: str, radius: float, length: float, depth: float) -> tuple[Points, bool]:
    """Return the wall's points, and whether a band of it is missing."""
    rng = scanner.rng
    scanner.clearances.append(lambda positions: radius - np.abs(positions))
    has_gap = feature == "gap" or (feature in ("step", "offset") and rng.random() < 0.3)
    if feature in ("step", "offset"):
        lower_radius = radius * (rng.uniform(0.4, 0.97) if feature == "step" else rng.uniform(0.85, 1))
        center = (feature == "offset") * rng.uniform(0.02, 0.3) * radius * np.exp(2j * np.pi * rng.random())
        scanner.clearances.append(lambda positions: lower_radius - np.abs(positions - center))
        ledge = scanner.scan_disc(radius, depth)
        ledge = ledge[(np.abs(ledge[:, :2] @ [1, 1j] - center) > lower_radius) & (rng.random() < 0.6)]
        scanner.parts.append(ledge[: 0 if has_gap else None])
        parts = scanner.scan_tube(0, radius, 0, depth), scanner.scan_tube(center, lower_radius, depth, length)
        wall = np.concatenate(parts)
    else:
        wall = scanner.scan_tube(0, radius, 0, depth if feature == "plug" and rng.random() < 0.5 else length)
        azimuths, recess = np.arctan2(wall[:, 1], wall[:, 0]), np.zeros(len(wall))
        if rng.random() < 0.25:  # Pits leave the nominal circle as the innermost surface.
            waves = np.sin(round(radius / 25) * azimuths + rng.uniform(0, 7)) * np.sin(wall[:, 2] / rng.uniform(20, 60))
            recess += rng.uniform(1, 6) * waves.clip(0)
        if feature == "washout":
            half_angle, half_height = float(rng.choice([0.5, 1.0, 1e3])), rng.uniform(100, 300)
            bump = (1 - (azimuths / half_angle) ** 2 - ((wall[:, 2] - depth) / half_height) ** 2).clip(0)
            recess += min(rng.uniform(0.1, 0.8) * radius, half_height) * bump
        wall[:, :2] *= 1 + recess[:, None] / radius
    if has_gap:
        wall = wall[np.abs(wall[:, 2] - depth) > rng.uniform(40, 150)]
    return wall, has_gap


def _add_obstructions(scanner: _Scanner, feature: str, radius: float, length: float, depth: float) -> float:
    """Add the obstructions of `feature`. Return the thickness of the thinnest rod, or infinity."""
    rng, thickness = scanner.rng, np.inf
    heading = np.exp(2j * np.pi * rng.random())
    if feature == "pipes":
        for _ in range(rng.integers(1, 5)):
            pipe_radius = max(rng.uniform(0.04, 0.12) * radius, 12)
            scanner.add_pipe((radius - pipe_radius - 5) * np.exp(2j * np.pi * rng.random()), pipe_radius, length)
    if feature in ("bar", "wire") or (feature == "pipes" and rng.random() < 0.5):
        thickness = _draw_log_uniform(rng, 2, 12) if feature == "wire" else _draw_log_uniform(rng, 10, 100)
        offset = 1j * rng.uniform(0, 0.8) * radius
        scanner.add_rod(heading * (offset - radius), heading * (offset + radius), thickness, depth, radius)
    elif feature == "bolts":
        thickness = rng.uniform(10, 50)
        for direction in np.exp(2j * np.pi * rng.random(rng.integers(1, 5))):
            tip_radius = radius - rng.uniform(10, min(150, 0.4 * radius))
            scanner.add_rod(direction * radius, direction * tip_radius, thickness, depth, radius)
    elif feature == "cable":
        thickness = _draw_log_uniform(rng, 4, 100)
        scanner.add_pipe(heading * rng.uniform(0, 0.6) * radius, thickness / 2, length)
    elif feature == "grate":
        thickness, depth = rng.uniform(8, 25), float(rng.choice([depth, 20, length - 20]))
        for offset in 1j * np.arange(-radius, radius, radius * rng.uniform(0.15, 0.5)):
            scanner.add_rod(heading * (offset - radius), heading * (offset + radius), thickness, depth, radius)
    elif feature == "plug":
        scanner.parts.append(scanner.scan_disc(radius, depth))
        scanner.clearances.append(lambda positions: np.zeros(len(positions)))
    return float(thickness)


def _make_dust(rng: np.random.Generator, dust: str, wall: Points, center: np.ndarray) -> Points:
    """Return false returns on the sight lines from the points `center` to the `wall`."""
    indices = rng.integers(len(wall), size=int(len(wall) * _draw_log_uniform(rng, 0.0003, 0.08)) * (dust != "none"))
    rays = wall[indices] - center[indices]
    if dust == "range outliers":
        fractions = 1 + rng.normal(0, rng.uniform(8, 30), len(rays)) / np.linalg.norm(rays, axis=1)
    else:
        fractions = rng.random(len(rays)) ** (0.5 if dust == "uniform" else 1.0)
    return np.asarray(center[indices] + rays * fractions[:, None])


def generate_cloud(seed: int) -> RandomCloud:
    """Return a cloud in mm, in a random pose. Its feature is `FEATURES[seed % len(FEATURES)]`."""
    rng, feature = np.random.default_rng(seed), FEATURES[seed % len(FEATURES)]
    radius, length = _draw_log_uniform(rng, 150, 2500), rng.uniform(1300, 2000)
    depth, noise_mm = rng.uniform(0.3, 0.7) * length, _draw_log_uniform(rng, 0.2, 2.5)
    spacing_mm = float(np.clip(np.sqrt(2 * np.pi * radius * length / _draw_log_uniform(rng, 2e4, 1.2e5)), 4, 24))
    pattern, dust = str(rng.choice(PATTERNS, p=[0.4, 0.4, 0.2])), str(rng.choice(DUSTS, p=[0.45, 0.35, 0.1, 0.1]))
    scanner = _Scanner(rng, pattern, spacing_mm, spacing_mm * rng.uniform(1.5, 4))
    wall, has_gap = _scan_wall(scanner, feature, radius, length, depth)
    thickness_mm = _add_obstructions(scanner, feature, radius, length, depth)
    center = wall * [0, 0, 1]
    if feature == "offset":  # The scanner follows the bore.
        is_lower = wall[:, 2] > depth
        center[is_lower, :2] = wall[is_lower, :2].mean(0)
    points = np.concatenate([wall, *scanner.parts, _make_dust(rng, dust, wall, center)])
    points = Rotation.random(rng=rng).apply(points + rng.normal(0, noise_mm, points.shape)) + rng.normal(0, 5000, 3)
    return RandomCloud(
        points=points,
        feature=feature,
        pattern=pattern,
        dust=dust,
        diameter_mm=2 * radius,
        pitch_mm=scanner.ring_pitch_mm if pattern == "rings" else spacing_mm,
        noise_mm=noise_mm,
        true_capsule_diameter_mm=scanner.compute_widest_circle(radius),
        thickness_mm=thickness_mm,
        crosses_bore=feature != "bolts",
        has_gap=has_gap,
    )
