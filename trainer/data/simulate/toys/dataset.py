"""Writes photographed toys as a CO3D v2 tree, with the extra truth that docs/formats.md lists."""

import gzip
import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
from PIL import Image

from trainer import spectra
from trainer.data.dataparsers import co3d
from trainer.data.images import resized
from trainer.data.simulate.toys.shelf import compute_source_weights, take
from trainer.data.simulate.toys.studio import UP, Shot, Studio
from trainer.files import replacing, require_unused
from trainer.io.clouds import Cloud, write_ply
from trainer.io.images import write_image
from trainer.progress import track

CATEGORY = "toy"
TOYS_PER_PROCESS = 100


def _write_frame(root: Path, name: str, number: int, shot: Shot, blur: float, multispectral: bool) -> dict[str, Any]:
    def place(folder: str, ending: str) -> str:
        (root / CATEGORY / name / folder).mkdir(parents=True, exist_ok=True)
        return f"{CATEGORY}/{name}/{folder}/frame{number + 1:06d}.{ending}"

    size = shot.lens.width
    frame: dict[str, Any] = {
        "sequence_name": name,
        "frame_number": number,
        "frame_timestamp": float(number),
        "image": {"path": place("images", "jpg"), "size": [size, size]},
        "mask": {"path": place("masks", "png"), "mass": int((shot.mask > 0.5).sum())},
        "depth": {"path": place("depths", "png"), "scale_adjustment": 1.0, "mask_path": None},
        "albedo": {"path": place("albedos", "jpg")},
        "normals": {"path": place("normals", "jpg")},
        "viewpoint": co3d.viewpoint(shot.lens, shot.world_from_camera),
    }
    write_image(root / frame["image"]["path"], cv2.GaussianBlur(shot.rgb, (5, 5), blur))
    write_image(root / frame["mask"]["path"], shot.mask)
    write_image(root / frame["albedo"]["path"], resized(shot.albedo, size // 2, size // 2))
    write_image(root / frame["normals"]["path"], resized(0.5 + 0.5 * shot.normals, size // 2, size // 2))
    Image.fromarray(shot.depth.astype(np.float16).view(np.uint16)).save(root / frame["depth"]["path"], compress_level=1)
    if multispectral:
        frame["spectrum"] = {"path": place("spectra", "npy")}
        bands = spectra.to_linear(resized(shot.rgb, size // 4, size // 4)) @ spectra.smooth_spectra()
        np.save(root / frame["spectrum"]["path"], bands.astype(np.float16))
    return frame


def _write_sequence(
    root: Path, seed: int, views: int, size: int, multispectral: bool, toy: tuple[int, Path | str]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    number, source = toy
    rng, name = np.random.default_rng([seed, number]), f"{number:05d}"
    studio = Studio(*take(source, rng), rng)
    azimuths = studio.sample_azimuths(views)
    frames = [
        _write_frame(
            root,
            name,
            view,
            studio.shoot(*studio.camera(azimuth, size)),
            max(rng.uniform(-1, 1.1), 0.01),
            multispectral,
        )
        for view, azimuth in enumerate(azimuths)
    ]
    solid, folder = studio.solid(), f"{CATEGORY}/{name}"
    solid.save(root / folder / "solid.npz")
    write_ply(root / folder / "pointcloud.ply", Cloud(solid.points, solid.colours))
    sequence = {
        "sequence_name": name,
        "category": CATEGORY,
        "point_cloud": {"path": f"{folder}/pointcloud.ply", "n_points": len(solid.points)},
        "solid": {"path": f"{folder}/solid.npz"},
        "up": UP.tolist(),
        "source": source.name if isinstance(source, Path) else f"{source} {seed} {number}",
    }
    return sequence, frames


def use_one_thread() -> None:
    numba.set_num_threads(1)
    cv2.setNumThreads(1)


def simulate_toys(
    out: Path,
    meshes: Path | None = None,
    count: int = 200,
    views: int = 6,
    procedural: float = 0.5,
    multispectral: bool = False,
    seed: int = 0,
    size: int = 256,
) -> None:
    """`count` toys in `views` pictures each. With a folder of `meshes`, the share `procedural` is still made up."""
    require_unused(out)
    weights = compute_source_weights(meshes, procedural)
    rng, sources = np.random.default_rng(seed), list(weights)
    evenly = np.searchsorted(np.cumsum(list(weights.values())), (np.arange(count) + rng.random()) / count * 0.999999)
    toys = list(enumerate(sources[index] for index in rng.permutation(evenly)))
    workers = min(numba.get_num_threads(), count // TOYS_PER_PROCESS)
    with replacing(out) as draft, ProcessPoolExecutor(max(workers, 1), get_context("spawn"), use_one_thread) as pool:
        work = partial(_write_sequence, draft, seed, views, size, multispectral)
        written = list(track(pool.map(work, toys) if workers > 1 else map(work, toys), "Photographing toys", count))
        annotations = {
            co3d.SEQUENCES: [sequence for sequence, _ in written],
            co3d.ANNOTATIONS: [frame for _, frames in written for frame in frames],
        }
        for name, entries in annotations.items():
            (draft / CATEGORY / name).write_bytes(gzip.compress(json.dumps(entries).encode(), 4, mtime=0))
