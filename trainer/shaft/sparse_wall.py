"""A smooth wall through scattered points."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from trainer.shaft.axis import Centreline

COLUMNS = 72
STIFFNESS = 0.05


def fit_wall(
    points: Float[np.ndarray, "point 3"], centreline: Centreline, top: float, bottom: float
) -> tuple[Float[np.ndarray, "row column"], Float[np.ndarray, " point"]]:
    """The radius on a grid from `top` to `bottom` and once around, and each point's offset from it.

    Robust least squares with a curvature penalty, so dents are kept while bolts and false points are not.
    """
    rows = max(4, round((bottom - top) * COLUMNS / (2 * np.pi * centreline.radius)) + 1)
    turns, distance = centreline.polar(points)
    row, column = ((points[:, 2] - top) / (bottom - top)).clip(0, 1 - 1e-9) * (rows - 1), turns * COLUMNS
    corners = [(np.floor(row) + down, np.floor(column) + right) for down in (0, 1) for right in (0, 1)]
    shares = np.concatenate([(1 - np.abs(row - r)) * (1 - np.abs(column - c)) for r, c in corners])
    nodes = np.concatenate([r * COLUMNS + c % COLUMNS for r, c in corners]).astype(int)
    design = sparse.csr_array((shares, (np.tile(np.arange(len(points)), 4), nodes)), (len(points), rows * COLUMNS))
    along = sparse.kron(np.diff(np.eye(rows), 2, 0), sparse.eye(COLUMNS))
    around = sparse.kron(sparse.eye(rows), ndimage.convolve1d(np.eye(COLUMNS), [1, -2, 1], mode="wrap"))
    settle = sparse.kron(np.diff(np.eye(rows), 1, 0), sparse.eye(COLUMNS))  # Flat, not sloping, beyond the data.
    penalty = along.T @ along + around.T @ around + 0.05 * settle.T @ settle + 1e-5 * sparse.eye(rows * COLUMNS)
    circles = np.repeat(centreline.at(np.linspace(top, bottom, rows))[:, 2], COLUMNS)
    offsets = target = distance - design @ circles
    for reach, stiffness in ((0.1, 30), (0.04, 10), (0.02, 3), (0.01, 1), (0.005, 1), (0.004, 1)):
        scale = max(reach * centreline.radius, 2.5 * float(np.median(np.abs(offsets))))
        weighted = design.T * (1 + (offsets / scale) ** 2) ** -2
        change = spsolve((weighted @ design + STIFFNESS * stiffness * penalty).tocsc(), weighted @ target)
        offsets = target - design @ change
    return (circles + change).reshape(rows, COLUMNS), offsets
