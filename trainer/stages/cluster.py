"""Sends segments to a Ray cluster. Pictures go with each task and its run comes back, so no disk is shared."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba

from trainer import __version__
from trainer.capture.plan import Plan
from trainer.capture.scaling import ScalesDisagree
from trainer.errors import InputError
from trainer.files import replacing
from trainer.runs import Run

CORES, RETRIES = 2, 3
Files = dict[str, bytes]
Work = Callable[[Plan, Path], str]


def _packed(folder: Path, files: Iterable[Path]) -> Files:
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files if file.is_file()}


def _unpack(files: Files, folder: Path) -> None:
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def _task(work: Work, described: dict[str, Any], pictures: Files, cores: int, version: str) -> tuple[str, Files]:
    from trainer import __version__ as installed

    if installed != version:
        return f"The cluster has Fieldgauge {installed}, and this machine {version}.", {}
    numba.set_num_threads(min(cores, numba.config.NUMBA_NUM_THREADS))
    with tempfile.TemporaryDirectory(prefix="fieldgauge-") as scratch:
        scene, run = Path(scratch, "scene"), Path(scratch, "segment")
        _unpack(pictures, scene)
        return work(Plan.of(described, scene), run), _packed(run, run.rglob("*"))


def require_ray() -> None:
    if find_spec("ray") is None:
        raise InputError("--ray needs the `ray` extra: pip install 'fieldgauge[ray]'.")


def on_cluster(address: str, work: Work, plan: Plan, run: Run, numbers: list[int]) -> Iterator[tuple[int, str]]:
    """Each segment's number as it ends, and why it failed if it did. A worker that dies has its segment run again."""
    require_ray()
    import ray

    try:
        connection = ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {' '.join(str(error).split())}") from error
    with connection:
        total = ray.cluster_resources()
        cores = int(min(CORES, max(node["Resources"].get("CPU", 0) for node in ray.nodes()))) or CORES
        task = ray.remote(num_cpus=cores, num_gpus=int(total.get("GPU", 0) > 0), max_retries=RETRIES)(_task)
        waiting, running = list(numbers), dict[Any, int]()
        while waiting or running:
            while waiting and len(running) <= ray.cluster_resources().get("CPU", 0) // cores:
                part = plan.segment(number := waiting.pop(0))
                pictures = _packed(run.scene, part.files())
                running[task.remote(work, part.described(run.scene), pictures, cores, __version__)] = number
            (ended,), _ = ray.wait(list(running))
            folder = run.segment(number := running.pop(ended)).folder
            try:
                failure, files = ray.get(ended)
            except ray.exceptions.RayError as error:
                if isinstance(cause := getattr(error, "cause", None), ScalesDisagree):
                    raise cause from None
                failure, files = f"The cluster lost it: {cause or type(error).__name__}.", {}
            if not failure:
                with replacing(folder) as draft:
                    _unpack(files, draft)
                    shutil.rmtree(folder, ignore_errors=True)
            yield number, failure
