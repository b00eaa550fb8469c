"""Poses for ordinary photos or video of a scene, with lenses unknown."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap

from trainer.capture import selection
from trainer.capture.footage import Stream
from trainer.capture.keyframes import save_frames, write_scores
from trainer.capture.photo_lenses import LensPrior, detect_lens
from trainer.capture.scoring import Scores, score
from trainer.data.dataparsers.colmap import convert_model
from trainer.data.dataparsers.image_directories import DOWNSCALED_NAME
from trainer.data.dataparsers.pose_files import describe_pose_files
from trainer.data.scene import Scene
from trainer.errors import InputError
from trainer.io.images import stored_size, write_image
from trainer.progress import console, note

MAX_PHOTOS, ALL_PAIRS_UP_TO = 1000, 80
STRETCH_OF_MOTION = 0.04  # Picture widths between the frames that are taken from a video.


def _chosen(stream: Stream, scores: Scores, keep_percent: float | None) -> list[int]:
    """Every photo, or a video's sharpest frame in each stretch of motion."""
    if keep_percent:
        return np.flatnonzero(selection.top_percent(scores.nr_snr_db[:, None], keep_percent)).tolist()
    if stream.video:
        stretch = max(STRETCH_OF_MOTION, scores.motion[-1] / 200)
        return np.flatnonzero(
            selection.sharpest_per_stretch(scores.sharpness[:, None], scores.motion, stretch)
        ).tolist()
    return list(range(len(stream.frames)))


def _extract_features(
    database: Path, images: Path, priors: dict[str, LensPrior | None], masks: dict[str, Path]
) -> None:
    """Each key of `priors` is a directory in `images`, and becomes one camera."""
    extraction = pycolmap.FeatureExtractionOptions(max_image_size=1200)
    extraction.sift.max_num_features = 2500
    for name, prior in sorted(priors.items()):
        reader = pycolmap.ImageReaderOptions()
        if prior:
            reader.camera_model = prior.model
            reader.camera_params = ",".join(map(str, prior.parameters))
        if name in masks:
            reader.camera_mask_path = masks[name]
        pycolmap.extract_features(
            database,
            images,
            [f"{name}/{path.name}" for path in sorted((images / name).iterdir())],
            camera_mode=pycolmap.CameraMode.PER_FOLDER,
            reader_options=reader,
            extraction_options=extraction,
        )


def _detect_lenses(directory: Path) -> tuple[dict[str, LensPrior | None], dict[str, Path]]:
    """Return each camera's prior and mask, by the name of its directory in `directory/images`. Writes the masks."""
    priors = {}
    masks = {}
    for camera_directory in (directory / "images").iterdir():
        name = camera_directory.name
        paths = sorted(camera_directory.iterdir())
        prior = priors[name] = detect_lens(paths, *stored_size(paths[0]))
        if prior:
            note(f"Posing {len(paths)} pictures with COLMAP's {prior.model} model.")
        if prior and prior.usable is not None:
            masks[name] = directory / "masks" / f"{name}.png"
            write_image(masks[name], prior.usable * np.uint8(255))
    return priors, masks


def _reconstruct(
    images: Path, priors: dict[str, LensPrior | None], masks: dict[str, Path], count: int, seed: int
) -> list[pycolmap.Reconstruction]:
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    pycolmap.set_random_seed(seed)
    with tempfile.TemporaryDirectory(prefix="fieldgauge-") as scratch, console.status("Matching and posing"):
        folder = Path(scratch)
        database = folder / "database.db"
        _extract_features(database, images, priors, masks)
        geometry = pycolmap.TwoViewGeometryOptions()
        geometry.ransac.random_seed = seed
        (pycolmap.match_exhaustive if count <= ALL_PAIRS_UP_TO else pycolmap.match_sequential)(
            database, verification_options=geometry
        )
        options = pycolmap.IncrementalPipelineOptions(random_seed=seed, min_model_size=3, extract_colors=False)
        models = pycolmap.incremental_mapping(database, images, folder / "models", options)
    return sorted(models.values(), key=lambda model: -model.num_reg_images())


def pose_photos(streams: list[Stream], folder: Path, keep_percent: float | None, seed: int) -> Scene:
    """Write `folder/images` and `folder/frames.csv`. A camera's pictures of one size share a lens."""
    if any(stream.name == "images" for stream in streams):
        streams = [stream for stream in streams if not DOWNSCALED_NAME.fullmatch(stream.name)]
    for message in describe_pose_files(stream.files[0].parent for stream in streams):
        note(message)
    scores = [score(stream, with_motion=stream.video is not None) for stream in streams]
    chosen = [_chosen(stream, own, keep_percent) for stream, own in zip(streams, scores, strict=True)]
    if not 3 <= (count := sum(map(len, chosen))) <= MAX_PHOTOS:
        raise InputError(f"There are {count} distinct pictures to pose; 3 to {MAX_PHOTOS} are needed.")
    names = {}
    for number, (stream, own, indices) in enumerate(zip(streams, scores, chosen, strict=True)):
        files = {
            index: folder / "images" / "{}-{}x{}".format(number, *own.sizes[index]) / f"{index:06d}.jpg"
            for index in indices
        }
        save_frames(stream, files)
        for index, file in files.items():
            name = f"{index:06d}" if stream.video else stream.frames[index].name
            names[file] = f"{stream.name}/{name}" if len(streams) > 1 else name
    write_scores(folder / "frames.csv", streams, scores, [set(indices) for indices in chosen], None)
    priors, masks = _detect_lenses(folder)
    models = _reconstruct(folder / "images", priors, masks, count, seed)
    if not models or models[0].num_reg_images() < max(3, 0.3 * count):
        posed = models[0].num_reg_images() if models else 0
        raise InputError(
            f"Only {posed} of {count} pictures could be posed together. They must overlap well and show some texture."
        )
    if (posed := models[0].num_reg_images()) < count:
        note(f"{count - posed} of {count} pictures did not join the largest of {len(models)} models and were left out.")
    scene = convert_model(models[0], folder / "images")
    views = [replace(view, name=names[view.image], mask=masks.get(view.image.parent.name)) for view in scene.views]
    return replace(scene, views=views)
