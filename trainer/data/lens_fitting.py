"""Approximates one lens model by another."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trainer.cameras import Lens

MAX_FIT_ERROR_PX = 0.5
GRID_SIDE = 40


def create_pixel_grid(width: int, height: int) -> Float[np.ndarray, "pixel 2"]:
    columns = np.linspace(0.5, width - 0.5, GRID_SIDE)
    rows = np.linspace(0.5, height - 0.5, GRID_SIDE)
    return np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)


def fit_distortion(
    base: Lens, terms: Sequence[str], directions: Float[np.ndarray, "ray 3"], pixels: Float[np.ndarray, "ray 2"]
) -> Lens | None:
    """Set the `terms` of the undistorted `base` so that `directions` project to `pixels`, by linear least squares.

    `terms` must not include the rational denominator, in which projection is not linear. Return None if an error
    above `MAX_FIT_ERROR_PX` remains.
    """
    margin = 1e6  # Keeps every projection inside the image while terms are probed.
    unbounded = base._replace(width=2 * int(margin), height=2 * int(margin), cx=base.cx + margin, cy=base.cy + margin)
    undistorted = unbounded.project(directions)
    r2 = (((undistorted - [unbounded.cx, unbounded.cy]) / [base.fx, base.fy]) ** 2).sum(1)
    if not np.isfinite(r2).all():
        return None
    step = 0.01 / max(1.0, r2.max()) ** 4
    columns = [unbounded._replace(**{term: step}).project(directions) - undistorted for term in terms]  # type: ignore[arg-type]
    design = np.stack(columns, -1).reshape(-1, len(terms)) / step
    scales = np.linalg.norm(design, axis=0)
    if not np.isfinite(scales).all():
        return None
    solution = np.linalg.lstsq(design / scales, (pixels + margin - undistorted).ravel())[0] / scales
    fitted: dict = dict(zip(terms, solution.tolist(), strict=True))
    errors = np.linalg.norm(unbounded._replace(**fitted).project(directions) - margin - pixels, axis=1)
    return base._replace(**fitted) if errors.max() <= MAX_FIT_ERROR_PX else None
