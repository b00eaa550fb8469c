"""Scores pictures of the test views, whoever made them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from trainer import metrics
from trainer.data.images import over_white
from trainer.data.scene import View
from trainer.errors import InputError
from trainer.evaluation import FORMAT
from trainer.files import fingerprint
from trainer.io.clouds import read_cloud
from trainer.io.meshes import MESH_SUFFIXES, sample_mesh_file
from trainer.progress import note, track

MIN_SIDE = 16


def has_backbone() -> bool:
    try:
        metrics.perceptual_network()
    except InputError as error:
        note(f"The perceptual scores are left empty. {error}")
        return False
    return True


def score_views(
    views: list[View], downscale: float, picture_of: Callable[[int], np.ndarray], raw: bool
) -> dict[str, Any]:
    """The picture metrics of metrics.json. `picture_of` is given a place in `views`. Masked pixels are not scored."""
    if not views:
        raise InputError("The scene has no test views: by default the sixth picture is the first.")
    lenses = [view.lens.shrunk(downscale) for view in views]
    if min(min(lens.width, lens.height) for lens in lenses) < MIN_SIDE:
        raise InputError(f"Pictures must be at least {MIN_SIDE} pixels on each side to be scored.")
    rows: list[dict[str, Any]] = []
    content, perceive = hashlib.sha256(), has_backbone()
    for place, (view, lens) in enumerate(zip(track(views, "Scoring"), lenses, strict=True)):
        truth, usable, rendered = over_white(view.pixels(lens)), view.usable(lens), picture_of(place).clip(0, 1)
        if not usable[5:-5, 5:-5].any():
            continue
        content.update(truth.tobytes() + usable.tobytes())
        rendered = np.where(
            usable[..., None], rendered if raw else metrics.fitted_exposure(rendered, truth, usable), truth
        )
        row: dict[str, Any] = {
            "view": view.name,
            "psnr": metrics.psnr(rendered, truth, usable),
            "ssim": metrics.ssim(rendered, truth, usable),
        }
        rows.append(row | (metrics.perceptual(rendered, truth) if perceive else {"lpips": None, "perceptual": None}))
    if not rows:
        raise InputError("The masks black out every test view.")
    protocol = {
        "test_views": len(rows),
        "test_pictures": content.hexdigest()[:16],
        "size": [lenses[0].width, lenses[0].height],
        "fitting": "none"
        if raw
        else "a gain for each channel; and each view's pose, if the method moved its training poses",
        "background": "white",
    }
    means = {name: None if rows[0][name] is None else fmean(row[name] for row in rows) for name in metrics.DEFINITIONS}
    return {"format": FORMAT, **means, "protocol": protocol | metrics.DEFINITIONS, "views": rows}


def _read_true_points(path: Path) -> np.ndarray:
    if path.suffix.lower() in MESH_SUFFIXES:
        return sample_mesh_file(path, metrics.CHAMFER_POINTS)
    return read_cloud(path).points


def score_cloud(cloud: Path, truth: Path) -> dict[str, Any]:
    protocol = {
        "true_cloud": fingerprint(truth, named=False),
        "chamfer": "mean of both directions, not squared, in the true cloud's units, "
        f"on up to {metrics.CHAMFER_POINTS} points each, not aligned",
    }
    return {
        "chamfer": metrics.chamfer(read_cloud(cloud).points, _read_true_points(truth)),
        "chamfer_protocol": protocol,
    }
