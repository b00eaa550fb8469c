"""Scores a few-view model on its test cases, with clean, shrunk or noisy sources."""

import hashlib
import time
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import trimesh

from trainer import metrics
from trainer.cameras import Cameras
from trainer.data.crops import Photo
from trainer.data.images import resized
from trainer.errors import InputError
from trainer.evaluation import FORMAT
from trainer.evaluation.cases import Case
from trainer.evaluation.protocol import has_backbone
from trainer.io.clouds import read_cloud
from trainer.models.fewview.base import FewViewModel, Field
from trainer.progress import note, track
from trainer.toys.surface import toy_surface

MAX_SIDE = 400
SURFACE_CELLS, SURFACE_POINTS = 96, 20_000
SCORES = (
    "psnr",
    "psnr_masked",
    "psnr_fg",
    "iou",
    "ssim",
    "lpips",
    "perceptual",
    "chamfer",
    "samples_per_ray",
    "render_s",
)
CHAMFER = (
    f"mean of both directions, not squared, in radii of the true cloud, on {SURFACE_POINTS} points of the mesh, "
    "not aligned"
)


@dataclass(frozen=True)
class Trial:
    """Sources are shrunk to `resolution` pixels along their longer side, and get Gaussian `noise` of that deviation."""

    downscale: float | None = None
    resolution: int | None = None
    noise: float = 0.0
    shapes: bool = True

    def source(self, photo: Photo) -> Photo:
        photo = _shrunk(photo, max(photo.lens[:2]) / self.resolution) if self.resolution else photo
        mask = photo.pixels[..., 3:]
        noise = self.noise * mask * np.random.default_rng(0).standard_normal((*mask.shape[:2], 3))
        return replace(photo, pixels=np.dstack([(photo.pixels[..., :3] + noise).clip(0, mask).astype(np.uint8), mask]))

    def target(self, photo: Photo) -> Photo:
        return _shrunk(photo, self.downscale or max(max(photo.lens[:2]) / MAX_SIDE, 1))


def _shrunk(photo: Photo, factor: float) -> Photo:
    lens = photo.lens.shrunk(factor)
    return Photo(resized(photo.pixels, lens.width, lens.height), lens, photo.world_from_camera)


def _chamfer(field: Field[Any], case: Case) -> float | None:
    if not (path := case.sequence.path(case.sequence.about.get("point_cloud"))) or not path.is_file():
        return None
    truth, mesh = read_cloud(path).points, toy_surface(field, SURFACE_CELLS)
    surface = trimesh.Trimesh(mesh.vertices, mesh.triangles, process=False)
    radius = np.linalg.norm(truth - (truth.min(0) + truth.max(0)) / 2, axis=1).max()
    return metrics.chamfer(trimesh.sample.sample_surface(surface, SURFACE_POINTS, seed=0)[0], truth) / float(radius)


def _picture_scores(field: Field[Any], target: Photo, perceive: bool) -> dict[str, Any]:
    start = time.perf_counter()
    rendering = field.render_view(Cameras.of([target.lens], [target.world_from_camera]), 0)
    seconds = time.perf_counter() - start
    rendered, truth = rendering.rgb.numpy().clip(0, 1), target.pixels[..., :3] / np.float32(255)
    mask, drawn = target.pixels[..., 3] > 127, rendering.opacity.numpy() > 0.5
    return {
        "psnr": metrics.psnr(rendered, truth, np.ones_like(mask)),
        **metrics.compute_co3d_psnr(rendered, truth, target.pixels[..., 3] / np.float32(255)),
        "iou": int((mask & drawn).sum()) / max(int((mask | drawn).sum()), 1),
        "ssim": metrics.ssim(rendered, truth, np.ones_like(mask)),
        "samples_per_ray": None if rendering.samples is None else float(rendering.samples.float().mean()),
        "render_s": seconds,
    } | (metrics.perceptual(rendered, truth) if perceive else {})


def _means(rows: list[dict[str, Any]]) -> dict[str, float | None]:
    known = {name: [row[name] for row in rows if row.get(name) is not None] for name in SCORES}
    return {name: fmean(values) if values else None for name, values in known.items()}


def score_cases(model: FewViewModel[Any], cases: list[Case], trial: Trial) -> dict[str, Any]:
    """The scores of metrics.json. The perceptual ones are slow, so only cases with one source get them."""
    rows: list[dict[str, Any]] = []
    content, perceive, chamfers, skipped = hashlib.sha256(), has_backbone(), {}, []
    for case in track(cases, "Scoring"):
        try:
            target = trial.target(case.sequence.photo(case.target))
            sources = case.given([trial.source(case.sequence.photo(number)) for number in case.sources])
        except InputError as error:
            skipped.append(error)
            continue
        field, key = model.given(sources), (id(case.sequence), case.sources)
        content.update(target.pixels.tobytes() + str(case.sources).encode())
        if trial.shapes and key not in chamfers:
            chamfers[key] = _chamfer(field, case)
        row = {
            "view": f"{case.sequence.name}/{case.target}",
            "sources": len(case.sources),
            "chamfer": chamfers.get(key),
        }
        rows.append(row | _picture_scores(field, target, perceive and len(case.sources) == 1))
        size = list(target.lens[:2])
    if not rows:
        raise InputError(f"None of the {len(cases)} test cases can be scored. {' '.join(map(str, skipped[:1]))}")
    if skipped:
        note(f"Skipped {len(skipped)} of {len(cases)} test cases. The first: {skipped[0]}")
    tested = {"test_views": len(rows), "test_pictures": content.hexdigest()[:16]}
    groups = {
        count: [row for row in rows if row["sources"] == count] for count in sorted({row["sources"] for row in rows})
    }
    return {
        "format": FORMAT,
        **_means(rows),
        "by_sources": [{"sources": count, "cases": len(group), **_means(group)} for count, group in groups.items()],
        "protocol": tested | {"size": size, "fitting": "none", "background": "black"} | metrics.DEFINITIONS,
        "chamfer_protocol": tested | {"chamfer": CHAMFER},
        "views": rows,
    }
