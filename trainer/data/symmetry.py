"""Estimates the vertical plane about which a set of surface points is most nearly mirror-symmetric."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

QUERY_COUNT, AZIMUTH_COUNT, REFINEMENT_STEPS = 160, 12, 8
# In RMS radii of the points.
MAX_RESIDUAL, SCORE_SCALE, CANDIDATE_PENALTY = 0.3, 0.06, 0.01


class SymmetryPlane(NamedTuple):
    """The points p with `normal` . p = `offset`. `score` is 1 for exact symmetry and falls towards 0."""

    normal: Float[np.ndarray, " 3"]
    offset: float
    score: float


def estimate_symmetry_plane(points: Float[np.ndarray, "point 3"]) -> SymmetryPlane:
    """Refine the best of the principal axes and some fixed azimuths by reflective ICP. Y is up, and X wins a tie.

    `points` are in random order.
    """
    center = points.mean(0, dtype=float)
    radius = np.sqrt(points.var(0, dtype=float).sum()) + 1e-12
    normalized = (points - center) / radius
    tree = KDTree(normalized, balanced_tree=False)
    queries = normalized[:QUERY_COUNT]

    def match_reflections(normal: np.ndarray, offset: float) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = tree.query(queries - 2 * (queries @ normal - offset)[:, None] * normal)
        return distances.clip(max=MAX_RESIDUAL), normalized[indices]

    principal_axes = np.linalg.eigh(np.cov(normalized[:, ::2].T))[1].T
    azimuths = np.arange(AZIMUTH_COUNT) * np.pi / AZIMUTH_COUNT
    fixed_axes = np.column_stack([np.cos(azimuths), np.sin(azimuths)])
    candidates = np.insert(np.vstack([fixed_axes, principal_axes]), 1, 0, axis=1)
    costs = [match_reflections(axis, 0)[0].mean() + CANDIDATE_PENALTY * (1 - abs(axis[0])) for axis in candidates]
    normal, offset = candidates[np.argmin(costs)], 0.0
    for _ in range(REFINEMENT_STEPS):
        distances, matches = match_reflections(normal, offset)
        weights = 1 / (1 + (distances / SCORE_SCALE) ** 2)
        midpoint = weights @ (queries + matches) / (2 * weights.sum())
        covariance = ((queries - midpoint).T * weights) @ (matches - midpoint)
        normal = np.insert(np.linalg.eigh((covariance + covariance.T)[::2, ::2])[1][:, 0], 1, 0)
        offset = normal @ midpoint
    sample_spacing = tree.query(queries, 2)[0][:, 1].mean()
    residual = max(match_reflections(normal, offset)[0].mean() - sample_spacing, 0)
    return SymmetryPlane(normal, float(offset * radius + normal @ center), float(np.exp(-residual / SCORE_SCALE)))
