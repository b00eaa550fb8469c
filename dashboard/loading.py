"""Opens runs for the pages, and keeps what is slow to open until its files change."""

import threading
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from plotly.subplots import make_subplots

from dashboard import folders
from trainer.catalogue import Summary, find_results
from trainer.data.dataparsers.transforms import read_transforms
from trainer.data.scene import Scene
from trainer.errors import InputError, reading
from trainer.evaluation.cases import Case, at_most, cases_for
from trainer.export.deep import Deep
from trainer.export.subjects import Subject, case_subject, scene_subject, toy_subject
from trainer.reports.figures import picture_uri
from trainer.reports.page import source_frame
from trainer.runs import Run
from trainer.shaft.blockers import DepthRange
from trainer.shaft.measurement import Measurement
from trainer.shaft.verdict import Passage, find_passage
from trainer.stages.measure import open_measurement
from trainer.toys.record import FILE, read_record

MODELS = threading.RLock()  # Tabs are threads, and the kernels already use every core.

Stamp = tuple[int, ...]


def stamp(folder: Path) -> Stamp:
    """Return the modification times of the files that a verdict or a model depends on, with 0 for a missing one."""
    names = "run.json", "checkpoint.safetensors", "profile.npz", "report.json", FILE
    paths = [folder / name for name in names] + [segment.folder / "run.json" for segment in Run(folder).segments()]
    return tuple(map(_get_modification_time, paths))


def _get_modification_time(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _summary(folder: Path) -> Summary:
    try:
        return Summary.of(folders.sealed(folder, deep=False))
    except InputError as error:
        return Summary(Run(folder), "unreadable", fault=str(error))


@lru_cache(4096)
def _kept_summary(folder: Path, changed: Stamp) -> Summary:
    return _summary(folder)


def summaries() -> list[Summary]:
    """A finished run is read again only when a file in its folder is replaced."""
    kept = (
        _kept_summary(folder, (folder.stat().st_mtime_ns, *stamp(folder))) for folder in find_results(folders.runs())
    )
    return [summary if summary.state == "done" else _summary(summary.run.folder) for summary in kept]


@lru_cache(2048)
def _thumbnail(path: Path, changed: int) -> str:
    with reading(path, "a picture"), Image.open(path) as image:
        image.thumbnail((96, 64), reducing_gap=1)
        return picture_uri(np.array(image.convert("RGB")))


def thumbnail(summary: Summary) -> str | None:
    try:
        path = summary.picture()
        return _thumbnail(folders.inside(path), path.stat().st_mtime_ns) if path else None
    except (InputError, OSError):
        return None


def warm_up() -> None:
    """Do before the first visit what only the first would have to: thumbnails, and Plotly's lazy imports."""
    for summary in summaries():
        thumbnail(summary)
    make_subplots(cols=2).add_scatter().add_bar().add_heatmap().add_hrect(0, 1).to_json()


def table(path: Path) -> pd.DataFrame:
    """Without a last row that is still being written."""
    with reading(path, "a table"):
        return pd.read_csv(BytesIO(folders.inside(path).read_bytes().rpartition(b"\n")[0]))


@lru_cache(8)
def scene(folder: Path, changed: Stamp) -> Scene | None:
    if not (path := Run(folders.sealed(folder)).scene / "transforms.json").exists():
        return None
    found = read_transforms(path)
    for view in found.views:
        for file in filter(None, (view.image, view.mask)):
            folders.inside(file)
    return found


@lru_cache(2)
def _deep(folder: Path, changed: Stamp) -> Deep:
    return Deep.open(Run.open(folders.sealed(folder)))


def frame_of(folder: Path, spot: np.ndarray) -> tuple[str, np.ndarray] | None:
    """The name and picture of a frame that shows a spot of a shaft, if it was filmed."""
    if Run(folder).deep:
        number, spot = _deep(folder, stamp(folder)).locate(spot)
        folder = Run(folder).segment(number).folder
    return source_frame(found, spot) if (found := scene(folder, stamp(folder))) else None


@lru_cache(4)
def measurement(folder: Path, changed: Stamp) -> Measurement:
    return open_measurement(Run.open(folders.sealed(folder)))


@lru_cache(32)
def passage(folder: Path, changed: Stamp, length_mm: float, depth_range_mm: DepthRange | None) -> Passage:
    measured = measurement(folder, changed)
    return find_passage(measured.profile, measured.survey, length_mm, depth_range_mm)


@lru_cache(4)
def cases(folder: Path) -> list[Case]:
    run = Run.open(folders.sealed(folder))
    chosen = at_most(cases_for(run, folders.inside(run.data())), 30)
    for case in chosen:
        for number in (case.target, *case.sources):
            for key in ("image", "mask"):
                folders.inside(case.sequence.path(case.sequence.frames[number][key]) or folder)
    return chosen


@lru_cache(3)
def subject(folder: Path, changed: Stamp, case: int | None = None) -> Subject:
    with MODELS:
        if case is not None:
            return case_subject(folder, cases(folder)[case])
        if (folders.sealed(folder) / FILE).exists():
            folders.inside(read_record(folder).weights or folder)
            return toy_subject(folder)
        scene(folder, changed)
        return scene_subject(folder)
