"""Exact answers for a simulated shaft, by general optimisers that `measure` does not use."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from trainer.data.simulate.geometry import Shaft
from trainer.files import write_json, write_text

SLICE_MM = 5.0
CAPSULE_LENGTH_MM = 1000.0
_AZIMUTHS = np.linspace(0, 2 * np.pi, 360, endpoint=False)


def widest_cylinder(points: Float[np.ndarray, "point 3"], may_tilt: bool = True) -> float:
    """The diameter of the widest cylinder, roughly along z, that holds none of the points."""
    points = points - (points.max(0) + points.min(0)) / 2
    reach = max(np.abs(points[:, 2]).max(), 1.0)

    def distances(axis: np.ndarray, points: np.ndarray) -> np.ndarray:
        along = np.array([*(axis[2:4] / reach * may_tilt), 1])
        return np.linalg.norm(np.cross(points - [*axis[:2], 0], along / np.linalg.norm(along)), axis=1)

    best, binding = np.zeros(5), points[:: max(1, len(points) // 37) | 1]
    for _ in range(100):
        best = minimize(
            lambda x: -x[4],
            best,
            method="SLSQP",
            bounds=[(-150, 150)] * 4 + [(0, None)],
            constraints={"type": "ineq", "fun": lambda x, binding=binding: distances(x, binding) - x[4]},
        ).x
        reached = distances(best, points)
        if reached.min() > best[4] - 0.005:
            break
        inside = np.flatnonzero(reached < best[4])
        binding = np.concatenate([binding, points[[reached.argmin()]], points[inside[:: len(inside) // 8 + 1]]])
    return 2 * float(reached.min())


def _surface(shaft: Shaft, depths: np.ndarray) -> Float[np.ndarray, "point 3"]:
    return np.concatenate([shaft.wall(_AZIMUTHS, depths[:, None]).reshape(-1, 3), *map(shaft.bolt_outlines, depths)])


def true_sections(shaft: Shaft) -> Float[np.ndarray, "slice 3"]:
    """Depth, Kasa radius and inscribed diameter of each slice."""
    rows = []
    for depth in np.arange(SLICE_MM / 2, shaft.length_mm, SLICE_MM):
        ring = shaft.wall(_AZIMUTHS, depth)[:, :2]
        a, b, c = np.linalg.lstsq(np.column_stack([2 * ring, np.ones(len(ring))]), (ring**2).sum(1))[0]
        rows.append((depth, np.sqrt(c + a * a + b * b), widest_cylinder(_surface(shaft, np.array([depth])), False)))
    return np.array(rows)


def true_capsule_diameter(shaft: Shaft, top_mm: float, bottom_mm: float, length_mm: float) -> float:
    """The widest rigid capsule that fits at every position between two depths."""
    points = _surface(shaft, np.arange(top_mm, bottom_mm + 1e-6, SLICE_MM))
    last = max(top_mm, bottom_mm - length_mm)
    features = [dent.depth_mm for dent in shaft.dents] + [bolt.depth_mm for bolt in shaft.bolts]
    starts = np.concatenate([np.arange(top_mm, last, 25.0), [last], features, np.subtract(features, length_mm)])
    points = points[np.argsort(points[:, 2], kind="stable")]
    starts, depths = np.unique(starts.clip(top_mm, last)), points[:, 2].copy()
    windows = zip(np.searchsorted(depths, starts), np.searchsorted(depths, starts + length_mm, "right"), strict=True)
    return min(widest_cylinder(points[first:end]) for first, end in windows)


def write_truth(folder: Path, shaft: Shaft, filming: dict[str, Any], poses: dict[str, Any]) -> None:
    sections = true_sections(shaft)
    top, bottom = 5 * round(0.15 * shaft.diameter_mm), 5 * round(0.2 * shaft.length_mm - 0.05 * shaft.diameter_mm)
    scored = sections[(sections[:, 0] > top) & (sections[:, 0] < bottom)]
    rows = "".join(f"{depth},{radius:.3f},{clearance:.3f}\n" for depth, radius, clearance in sections)
    write_text(folder / "sections.csv", "depth_mm,radius_mm,clearance_mm\n" + rows)
    write_json(folder / "poses.json", poses)
    summary = {
        "scored_depths_mm": [top, bottom],
        "min_clearance_mm": round(scored[:, 2].min(), 3),
        "capsule_length_mm": CAPSULE_LENGTH_MM,
        "max_capsule_diameter_mm": round(true_capsule_diameter(shaft, top, bottom, CAPSULE_LENGTH_MM), 3),
    }
    write_json(folder / "summary.json", summary | {"shaft": asdict(shaft), "filming": filming})
