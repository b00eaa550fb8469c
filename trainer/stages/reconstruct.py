"""One to five photos of a toy to its 3D model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.cameras import Cameras, Lens
from trainer.data.crops import Photo
from trainer.data.dataparsers import read_scene
from trainer.data.images import require_shape
from trainer.data.scene import View
from trainer.data.toys import MAX_VIEWS
from trainer.errors import InputError
from trainer.files import replacing, require_unused
from trainer.io.images import is_turned, write_image
from trainer.io.video import write_video
from trainer.toys import posing
from trainer.toys.cutout import Hints, Picture
from trainer.toys.figurine import Figurine, circling
from trainer.toys.painting import painted
from trainer.toys.record import Record
from trainer.toys.surface import toy_surface
from trainer.training.weights import Learned

DIRECTIONS_DEG = {"front": 0.0, "left": 90.0, "back": 180.0, "right": 270.0}
TURNTABLE_FRAMES, TURNTABLE_HZ = 48, 16
VIEW_SIDE = 256


def _azimuths(directions: Sequence[str | float], count: int) -> list[float]:
    if len(directions) != count and (directions or count > 1):
        raise InputError(
            f"There are {count} photos and {len(directions)} directions. Give --directions, one for each photo "
            f"({', '.join(DIRECTIONS_DEG)} or degrees), or --poses."
        )
    azimuths = []
    for direction in directions or ["front"]:
        try:
            word = str(direction).strip().lower()
            azimuths.append(math.fmod(float(DIRECTIONS_DEG.get(word, word.replace(",", "."))), 360))
            round(azimuths[-1])  # Raises for NaN.
        except ValueError:
            raise InputError(f"The direction '{direction}' is not {', '.join(DIRECTIONS_DEG)} or degrees.") from None
    return azimuths


def _views_of(pictures: list[Picture], poses: Path) -> list[View]:
    """Each photo's view in a posed scene: the same file, or else the only one of that name."""
    scene, views = read_scene(poses), []
    for picture in pictures:
        found = [view for view in scene.views if view.image.samefile(picture.path)]
        found = found or [view for view in scene.views if Path(view.name).stem == picture.path.stem]
        if len(found) != 1:
            raise InputError(f"{poses} must have one camera for {picture.path.name}, and has {len(found)}.")
        if is_turned(picture.path):
            raise InputError(f"{picture.path} has a rotation tag, which poses ignore. Use --directions instead.")
        require_shape(picture.path, picture.pixels, found[0].lens.width, found[0].lens.height)
        views += found
    return views


def _write_diffusion_views(field: Any, first: Photo, count: int, folder: Path) -> None:
    distance = float(np.linalg.norm(first.world_from_camera[:3, 3]))
    lens = Lens.square(VIEW_SIDE, 0.8 * distance)
    poses = [circling(360 * (view + 1) / (count + 1), 15, distance, np.zeros(3)) for view in range(count)]
    for view, picture in enumerate(field.model.imagine(field, Cameras.of([lens] * count, poses))):
        write_image(folder / f"{view + 1:02d}.png", picture)


def reconstruct(
    photos: Sequence[Path],
    out: Path,
    directions: Sequence[str | float] = (),
    poses: Path | None = None,
    hints: Mapping[int, Hints] | None = None,
    height_mm: float = 100.0,
    weights: Path | None = None,
    diffusion_views: int = 0,
) -> Path:
    """Write the folder `out`, whole or not at all, and return its toy.glb. `hints` are keyed by photo, from 1."""
    if not 1 <= len(photos) <= MAX_VIEWS:
        raise InputError(f"Give one to {MAX_VIEWS} photos, not {len(photos)}.")
    if poses and (directions or len(photos) < 2):
        raise InputError("--poses needs two or more photos, and no --directions.")
    if stray := set(hints := hints or {}) - set(range(1, len(photos) + 1)):
        raise InputError(f"A point or box is for photo {min(stray)}, but the last photo is {len(photos)}.")
    require_unused(out)
    azimuths, pictures = [] if poses else _azimuths(directions, len(photos)), [Picture(path) for path in photos]
    views, learned = _views_of(pictures, poses) if poses else [], Learned.open(weights, diffusion_views > 0)
    cutouts = [picture.cut_out(hints.get(number)) for number, picture in enumerate(pictures, 1)]
    posed = posing.placed(learned.model, cutouts, views) if poses else posing.guessed(learned.model, cutouts, azimuths)
    field = learned.model.given(posing.sources_of(posed))
    toy = Figurine.standing(*painted(field, toy_surface(field), posed), height_mm)
    with replacing(out) as draft:
        draft.mkdir()
        toy.save(draft)
        frames = toy.lighter().pictures(np.arange(TURNTABLE_FRAMES) * 360 / TURNTABLE_FRAMES)
        write_video(draft / "turntable.mp4", frames, TURNTABLE_HZ)
        write_image(draft / "sides.jpg", np.hstack(frames[:: TURNTABLE_FRAMES // 4]))
        if diffusion_views:
            _write_diffusion_views(field, posed[0], diffusion_views, draft / "diffusion")
        size_mm = np.ptp(toy.mesh.vertices, axis=0).round(2).tolist()
        Record(posed, [path.name for path in photos], size_mm, weights).save(draft)
    return out / "toy.glb"
