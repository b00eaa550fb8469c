"""The rescue-shaft paper's experiments, on a simulated 604 mm shaft with a 35 mm squeeze. Each prints rows of JSON.

Runs in OUT are shared between experiments and used again.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates

from trainer.data.dataparsers import read_scene
from trainer.data.simulate.filming import Filming, simulate_shaft
from trainer.data.simulate.geometry import Dent, Shaft
from trainer.data.simulate.truth import true_sections
from trainer.errors import InputError
from trainer.export.backprojection import Backprojection
from trainer.models.sightings import sight
from trainer.runs import Run
from trainer.shaft import circles
from trainer.shaft.axis import trace_bore
from trainer.shaft.sparse_wall import fit_wall
from trainer.shaft.wall_map import Grid, filled, map_wall
from trainer.stages.evaluate import test
from trainer.stages.fit import fit
from trainer.stages.inspect import inspect
from trainer.stages.prepare import Preparation
from trainer.training.trained import Trained

SHAFT = Shaft(length_mm=1400, dents=(Dent(850, 270, 35),))
FILMING = Filming(seed=2024, step_mm=20)
SCORED_MM = 500, 1200


def inspected(out: Path, contrast: float = 1.0, keep_percent: float | None = None) -> Path:
    data, run = out / f"contrast-{contrast:g}", out / f"run-{contrast:g}-{keep_percent or 'ours'}"
    if not data.exists():
        simulate_shaft(data, SHAFT, replace(FILMING, contrast=contrast))
    inspect(
        data / "capture",
        run,
        "540x1000",
        Preparation(keep_percent=keep_percent),
        reference_diameter_mm=SHAFT.diameter_mm,
    )
    return run


def radius_error_pct(depths: np.ndarray, radii: np.ndarray) -> float:
    truth, scored = true_sections(SHAFT), (depths > SCORED_MM[0]) & (depths < SCORED_MM[1])
    return round(100 * float(np.nanmean(np.abs(radii / np.interp(depths, truth[:, 0], truth[:, 1]) - 1)[scored])), 4)


def summary(run: Path) -> dict:
    sections, scene = pd.read_csv(run / "sections.csv"), read_scene(run)
    scores = json.loads(Run(run).metrics.read_text()) if Run(run).metrics.exists() else test(run)
    return {
        "kept": int(pd.read_csv(run / "scene" / "frames.csv").kept.sum()),
        "posed": len(scene.views),
        "points": len(scene.points),
        "prepare_s": Run(run).record()["stages"]["prepare"]["seconds"],
        "radius_error_pct": radius_error_pct(sections.depth_mm.to_numpy(), sections.radius_mm.to_numpy()),
        "verdict": json.loads((run / "report.json").read_text())["verdict"],
    } | {name: scores[name] and round(scores[name], 3) for name in ("psnr", "ssim", "lpips")}


def retention(out: Path) -> Iterator[dict]:
    """Tables 3 and 4."""
    for percent in (None, 15, 35, 55, 100):
        try:
            yield {"retention": percent or "ours"} | summary(inspected(out, keep_percent=percent))
        except InputError as error:
            yield {"retention": percent, "refused": str(error)}


def fits(out: Path) -> Iterator[dict]:
    """Table 5."""
    sections = pd.read_csv(inspected(out) / "sections.csv")
    for name, column in (("Kasa", "radius_mm"), ("Pratt", "pratt_radius_mm")):
        yield {
            "fit": name,
            "radius_error_pct": radius_error_pct(sections.depth_mm.to_numpy(), sections[column].to_numpy()),
        }


def squeeze(out: Path) -> Iterator[dict]:
    """Section 3.3.2."""
    report = json.loads((inspected(out) / "report.json").read_text())
    yield {key: report[key] for key in ("worst_compression", "worst_expansion", "min_clearance_mm")}
    yield {"true_dent": SHAFT.dents[0], "true_min_clearance_mm": round(true_sections(SHAFT)[:, 2].min(), 2)}


def texture(out: Path) -> Iterator[dict]:
    """Table 6."""
    for contrast in (3, 1, 0.4):
        try:
            yield {"contrast": contrast} | summary(inspected(out, contrast))
        except InputError as error:
            yield {"contrast": contrast, "refused": str(error)}


def fields(out: Path) -> Iterator[dict]:
    """The walls of the SfM points alone, of free density and of the shaft model, from the same poses and unchecked."""
    run = inspected(out)
    scene = read_scene(run)
    centreline = trace_bore(scene.points)
    grid = Grid.over(centreline, *SCORED_MM)

    def scored(name: str, radii: np.ndarray) -> dict:
        points = grid.points(radii)
        kasa = circles.kasa(circles.moments(points[..., :2], np.ones(grid.shape)))
        x, y, z = points.reshape(-1, 3).T
        azimuth = np.arctan2(y, x)
        errors = np.hypot(x, y) - SHAFT.radius(azimuth, z)
        # Our frame's axis and 12 o'clock are not the simulator's, so a small shift, tilt and twist are fitted.
        twist = SHAFT.radius(azimuth + 0.01, z) - SHAFT.radius(azimuth - 0.01, z)
        motions = np.column_stack([x, y, x * z, y * z, twist])
        errors -= motions @ np.linalg.lstsq(motions, errors)[0]
        return {
            "wall": name,
            "radius_error_pct": radius_error_pct(grid.depths, kasa[:, 2]),
            "point_rms_mm": round(float(np.sqrt(np.mean(errors**2))), 2),
        }

    def rendered(folder: Path) -> np.ndarray:
        trained = Trained.open(folder)
        gathered = Backprojection(trained.model.poses.applied_to(trained.data.cameras), "median")
        sight(trained.model, trained.data, centreline.radius, gathered.add_picture)
        return filled(map_wall(gathered.cloud()[0].points, grid).radii)

    smooth = fit_wall(scene.points, centreline, centreline.depths[0], centreline.depths[-1])[0]
    rows = np.interp(grid.depths, centreline.depths[[0, -1]], [0, len(smooth) - 1])
    places = np.meshgrid(rows, grid.azimuths / (2 * np.pi) * smooth.shape[1], indexing="ij")
    yield scored("SfM points alone", map_coordinates(smooth, places, order=1, mode="grid-wrap"))
    yield scored("shaft model", rendered(run)) | {"psnr": summary(run)["psnr"]}
    for name, weight in (("free density", 0), ("free density with a depth prior", 0.1)):
        free = out / name.replace(" ", "-")
        fit(run / "scene", free, "nerfacto", overrides=["--trainer.max_steps=1000", f"--model.prior_weight={weight}"])
        try:
            yield scored(name, rendered(free)) | {"psnr": round(test(free)["psnr"], 3)}
        except InputError:
            yield {"wall": name, "radius_error_pct": None, "psnr": round(test(free)["psnr"], 3)}


if __name__ == "__main__":
    experiments = {experiment.__name__: experiment for experiment in (retention, fits, squeeze, texture, fields)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    for name in options.experiments:
        for row in experiments[name](options.out):
            print(json.dumps(row), flush=True)
