"""Algebraic circle fits."""

import numpy as np
from jaxtyping import Float

REACHES = 0.3, 0.2, 0.12, 0.08, 0.08  # Of the biweight in successive iterations, in radii.
Circle = Float[np.ndarray, "*batch 3"]  # Centre x, centre y, radius.
Moments = Float[np.ndarray, "*batch 4 4"]


def moments(points: Float[np.ndarray, "*batch point 2"], weights: Float[np.ndarray, "*batch point"]) -> Moments:
    """Weighted means of the products of (x^2 + y^2, x, y, 1)."""
    terms = np.concatenate([(points**2).sum(-1, keepdims=True), points, np.ones_like(points[..., :1])], -1)
    share = weights / weights.sum(-1, keepdims=True)
    result: np.ndarray = np.swapaxes(terms * share[..., None], -1, -2) @ terms
    return result


def _circle(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Circle:
    """Equation 8, for x^2 + y^2 + a x + b y + c = 0."""
    return np.stack([-a / 2, -b / 2, np.sqrt(np.maximum(a * a + b * b - 4 * c, 0)) / 2], -1)


def kasa(moments: Moments) -> Circle:
    """Equations 6 and 7, solved as the linear system they come from: the paper misprints G and H."""
    solution = np.linalg.pinv(moments[..., 1:, 1:], rcond=1e-15, hermitian=True) @ -moments[..., 1:, :1]
    return _circle(*np.moveaxis(solution[..., 0], -1, 0))


def pratt(moments: Moments) -> Circle:
    """Pratt's fit, which does not shrink the circle on a short arc."""
    constraint = np.array([[0, 0, 0, -2], [0, 1, 0, 0], [0, 0, 1, 0], [-2, 0, 0, 0]])
    values, vectors = np.linalg.eig(np.linalg.inv(constraint) @ moments)
    least_positive = np.argsort(values.real, -1)[..., None, 1:2]  # Exactly one eigenvalue is negative.
    scale, *terms = np.moveaxis(np.take_along_axis(vectors.real, least_positive, -1)[..., 0], -1, 0)
    return _circle(*(term / scale for term in terms))


def robust_circle(
    points: Float[np.ndarray, "point 2"], start: Circle, reaches: tuple[float, ...] = REACHES
) -> tuple[Circle, np.ndarray]:
    """A circle near `start` that ignores outliers, and which points lie on it."""
    circle = start
    for reach in reaches:
        offsets = (np.linalg.norm(points - circle[:2], axis=1) - circle[2]) / (reach * start[2])
        weights = np.maximum(1 - offsets**2, 0) ** 2
        if np.count_nonzero(weights) < 6:
            break
        circle = pratt(moments(points - start[:2], weights)) + [*start[:2], 0]
    return circle, weights > 0
