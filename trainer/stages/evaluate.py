"""Scores a run's test views, or another method's pictures of them."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trainer.data.dataparsers import read_scene
from trainer.data.images import over_white, require_shape, resized
from trainer.data.pixels import ScenePixels
from trainer.data.scene import View
from trainer.errors import InputError
from trainer.evaluation.alignment import aligned_cameras
from trainer.evaluation.protocol import score_cloud, score_views
from trainer.files import fingerprint, require_unused, write_json
from trainer.io import images
from trainer.runs import Run
from trainer.stages.export import export
from trainer.training.config import read_config
from trainer.training.trained import Trained


def test(folder: Path, data: Path | None = None, raw: bool = False, true_cloud: Path | None = None) -> dict[str, Any]:
    """Write and return metrics.json. `data` is a scene in the run's frame whose test views replace the run's own."""
    trained = Trained.open(folder)
    model, run, own = trained.model, trained.run, trained.data.scene
    pixels = ScenePixels(data, downscale=trained.data.downscale) if data else trained.data
    if data:
        pixels.move_origin(own.origin)
    views = np.flatnonzero(pixels.scene.test)
    if data and len(views):
        apart = np.abs(pixels.cameras.world_from_camera[views, None] - own.cameras.world_from_camera[~own.test]).max(
            (2, 3)
        )
        if apart.min() < 1e-6:
            raise InputError(f"Some test views of {data} were used to train {folder}, so they cannot test it.")
    align = not raw and len(views) > 0 and bool(model.poses.changes.any())
    with run.claimed():
        cameras = aligned_cameras(model, pixels, views) if align else pixels.cameras

        def picture(place: int) -> np.ndarray:
            return model.render_view(cameras, views[place], sensors=pixels.sensors, novel=True).rgb.numpy()

        scores = score_views([pixels.scene.views[view] for view in views], pixels.downscale, picture, raw)
        if truth := true_cloud or pixels.scene.true_cloud:
            cloud = run.wall if own.survey else run.cloud
            scores |= score_cloud(cloud if run.finished("export") and cloud.exists() else export(folder)[0], truth)
        settings = {key: trained.config[key] for key in ("model", "data", "trainer")} | {"views": len(own.views)}
        method = trained.config["preset"] or trained.config["method"]
        scores |= {
            "method": method,
            "seed": trained.config["seed_everything"],
            "settings": settings,
            "poses_aligned": align,
        }
        write_json(run.metrics, scores)
    return scores


def _stem(name: str) -> PurePosixPath:
    path = PurePosixPath(name.lower())
    return path.with_suffix("") if path.suffix in images.SUFFIXES else path


def _pictures_of(views: list[View], folder: Path) -> list[Path]:
    """Each view's file: the one whose path, without its ending, ends the view's name or ends with it."""
    files = {
        path: _stem(path.relative_to(folder).as_posix()).parts
        for path in folder.rglob("*")
        if path.suffix.lower() in images.SUFFIXES
    }
    found = []
    for view in views:
        name = _stem(view.name).parts
        matching = [path for path, parts in files.items() if parts[-len(name) :] == name[-len(parts) :]]
        if len(matching) != 1 or matching[0] in found:
            raise InputError(
                f"{folder} must hold one picture for each of the {len(views)} test views, "
                f"and has {len(matching)} for '{view.name}'."
            )
        found += matching
    return found


def score(
    data: Path,
    renders: Path,
    out: Path,
    method: str,
    cloud: Path | None = None,
    true_cloud: Path | None = None,
    downscale: float | None = None,
    raw: bool = False,
) -> dict[str, Any]:
    """Keep another method's pictures and cloud as a run, scored as ours are. `data` is a scene or one of our runs."""
    require_unused(out)
    scene, run = read_scene(data), Run(out)
    if downscale is None and Run(data).config.exists():
        downscale = ScenePixels(Run(data).scene, **read_config(Run(data).config)["data"]).downscale
    if cloud and not (true_cloud or scene.true_cloud):
        raise InputError("A cloud can be scored only against a true one. Pass --true-cloud.")
    views = [view for view, test in zip(scene.views, scene.test, strict=True) if test]
    files = _pictures_of(views, renders)

    def picture(place: int) -> np.ndarray:
        pixels, lens = images.read_image(files[place], "RGBA"), views[place].lens.shrunk(downscale or 1)
        require_shape(files[place], pixels, lens.width, lens.height)
        if pixels.shape[1] < lens.width - 1:
            raise InputError(
                f"{files[place]} is smaller than the {lens.width}x{lens.height} test views. Pass --downscale."
            )
        return over_white(resized(pixels, lens.width, lens.height))

    scores = score_views(views, downscale or 1, picture, raw)
    if cloud and (truth := true_cloud or scene.true_cloud):
        scores |= score_cloud(cloud, truth)
    scores |= {"method": method, "seed": None, "settings": {}, "poses_aligned": False, "imported": fingerprint(*files)}
    with run.claimed():
        for place in range(len(views)):
            images.write_image(out / "renders" / "test" / "colour" / f"{place:04d}.png", picture(place))
        if cloud:
            (out / f"cloud{cloud.suffix.lower()}").write_bytes(cloud.read_bytes())
        write_json(run.metrics, scores)
    return scores
