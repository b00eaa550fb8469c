"""Renders a run's test views, an orbit or a fly-through."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainer.cameras import Cameras
from trainer.errors import InputError
from trainer.evaluation.cases import cases_for
from trainer.export import pictures
from trainer.export.paths import fly_through, orbit, turntable
from trainer.export.subjects import Subject, case_subject, scene_subject
from trainer.files import replacing, require_unused
from trainer.io.images import read_image, write_image
from trainer.io.video import write_video
from trainer.models.fewview.base import Field
from trainer.progress import track
from trainer.runs import Run

OUTPUTS = ("colour", "depth", "normals")
RATE_HZ = {"test": 2, "orbit": 24, "fly": 24}


def _cameras(subject: Subject, path: str, frames: int) -> tuple[Cameras, Sequence[int]]:
    if path == "test":
        if not len(subject.test):
            raise InputError("The scene has no test views.")
        return subject.cameras, subject.test.tolist()
    if (path == "fly") != bool(subject.centreline):
        raise InputError("A fly-through is for shafts, and an orbit for other scenes.")
    if subject.centreline:
        return fly_through(subject.cameras, subject.centreline, frames), range(frames)
    if isinstance(subject.renderer, Field):
        return turntable(subject.cameras, subject.focus, subject.up, frames), range(frames)
    return orbit(subject.cameras, frames), range(frames)


def _write_path(
    subject: Subject, path: str, cameras: Cameras, views: Sequence[int], outputs: Sequence[str], folder: Path
) -> None:
    """Depth is camera z, and exact in `depth/*.npy`."""
    limits = None
    for place, view in enumerate(track(views, f"Rendering {path}")):
        rendering = subject.render(cameras, view, path == "test", "normals" in outputs)
        depth = pictures.camera_depth(rendering, cameras.lens(view))
        limits = pictures.depth_limits(depth, rendering) if limits is None else limits
        drawn = {
            "colour": (rendering.albedo if path == "fly" and rendering.albedo is not None else rendering.rgb).numpy(),
            "depth": pictures.depth_picture(depth, rendering, limits),
        }
        if "normals" in outputs:
            drawn["normals"] = pictures.normal_picture(rendering, cameras.world_from_camera[view])
        for output in outputs:
            write_image(folder / output / f"{place:04d}.png", drawn[output])
        if "depth" in outputs and path == "test":
            np.save(folder / "depth" / f"{place:04d}.npy", depth)
    for output in outputs:
        write_video(folder / f"{output}.mp4", map(read_image, sorted((folder / output).glob("*.png"))), RATE_HZ[path])


def render(
    folder: Path, paths: Sequence[str] = (), outputs: Sequence[str] = OUTPUTS, frames: int = 48, out: Path | None = None
) -> list[Path]:
    """Returns a folder for each path. By default: the test views, and a fly-through or an orbit.

    A toy model shows its first test case.
    """
    subject = case_subject(folder, cases_for(Run(folder))[0]) if Run.open(folder).of_toys else scene_subject(folder)
    paths = paths or ["test"] * bool(len(subject.test)) + ["fly" if subject.centreline else "orbit"]
    cameras = {path: _cameras(subject, path, frames) for path in paths}
    targets = [(out or folder / "renders") / path for path in cameras]
    for target in targets if out else ():
        require_unused(target)
    for path, target in zip(cameras, targets, strict=True):
        with replacing(target) as draft:
            _write_path(subject, path, *cameras[path], outputs, draft)
            shutil.rmtree(target, ignore_errors=True)
    return targets
