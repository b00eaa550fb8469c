"""Anything that can be looked at: a trained scene, a toy model on a test toy, or a reconstructed toy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trainer.cameras import Cameras
from trainer.data.crops import Photo
from trainer.data.images import over_white
from trainer.evaluation.cases import Case
from trainer.evaluation.fewview import Trial
from trainer.models.base import Renderer
from trainer.models.fewview.base import Field
from trainer.rendering.rays import Rendering
from trainer.shaft.axis import Centreline, trace_bore
from trainer.toys.posing import sources_of
from trainer.toys.record import read_record
from trainer.training.trained import Trained
from trainer.training.weights import Learned


@dataclass(frozen=True)
class Subject:
    """`cameras` are the real ones, and `truth` gives one's picture on white. A shaft has a `centreline`."""

    renderer: Renderer
    cameras: Cameras
    test: Int[np.ndarray, " test_view"]
    names: list[str]
    truth: Callable[[int], Float[np.ndarray, "height width 3"]]
    focus: Float[np.ndarray, " 3"]
    up: Float[np.ndarray, " 3"]
    sensors: np.ndarray | None = None
    centreline: Centreline | None = None

    def render(self, cameras: Cameras, view: int, real: bool = False, normals: bool = False) -> Rendering:
        """On white. `real` cameras are the subject's own, at any size."""
        sensors = self.sensors if real else None
        rendering = self.renderer.render_view(cameras, view, sensors=sensors, novel=True, normals=normals)
        if isinstance(self.renderer, Field):
            rendering.rgb = rendering.rgb + 1 - rendering.opacity[..., None]
        return rendering

    def under(self, illuminant: str) -> "Subject":
        """For AS-NeRF."""
        field: Any = self.renderer
        return replace(self, renderer=replace(field, encoding=replace(field.encoding, illuminant=illuminant)))


def scene_subject(folder: Path) -> Subject:
    trained = Trained.open(folder)
    scene, cameras = trained.data.scene, trained.data.cameras
    return Subject(
        trained.model,
        cameras,
        np.flatnonzero(scene.test),
        [view.name for view in scene.views],
        lambda view: over_white(scene.views[view].pixels(cameras.lens(view))),
        cameras.focus(),
        cameras.up(),
        trained.data.sensors,
        trace_bore(scene.points) if scene.survey else None,
    )


def _of_photos(
    field: Field[Any], photos: list[Photo], names: list[str], sources: int, focus: np.ndarray, up: np.ndarray
) -> Subject:
    cameras = Cameras.of([photo.lens for photo in photos], [photo.world_from_camera for photo in photos])
    test = np.arange(sources, len(photos))
    return Subject(field, cameras, test, names, lambda view: over_white(photos[view].cutout()), focus, up)


def case_subject(folder: Path, case: Case) -> Subject:
    sequence, numbers = case.sequence, (*case.sources, case.target)
    photos = [Trial().target(sequence.photo(number)) for number in numbers]
    names = [f"{sequence.name}/{number}" for number in numbers]
    field = Learned.open(folder).model.given(case.given())
    return _of_photos(field, photos, names, len(case.sources), sequence.centre, sequence.up)


def toy_subject(folder: Path) -> Subject:
    record = read_record(folder)
    field = Learned.open(record.weights).model.given(sources_of(record.photos))
    return _of_photos(field, record.photos, record.names, len(record.photos), np.zeros(3), np.eye(3)[1])
