"""Trains a model on a scene, or on a data set of toys."""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainer.data import depth_priors
from trainer.data.dataparsers import find_scene, read_scene
from trainer.data.scene_writer import write_scene
from trainer.data.sequences import is_toy_tree, tree_fingerprint
from trainer.errors import InputError
from trainer.files import fingerprint, replacing
from trainer.runs import PLAN, Run, unused_path
from trainer.stages.train import RUN_VARIABLE, join_training, train
from trainer.training.config import FEW_VIEW, Config, Setup, merged, read_config, read_preset, without_code


def _bring_scene(data: Path | None, run: Run, with_ties: bool) -> None:
    """Copy a scene into the run, or prepare one from footage, or from a simulated shaft."""
    shutil.rmtree(run.scene, ignore_errors=True)
    if data and (data / PLAN).is_file():
        with replacing(run.scene) as draft:
            shutil.copytree(data, draft)
    elif data and (scene := find_scene(data)):
        with replacing(run.scene) as draft:
            write_scene(draft, scene)
    else:
        from trainer.data.simulate.filming import DEMO, simulate_shaft
        from trainer.stages.prepare import prepare

        with tempfile.TemporaryDirectory(prefix="fieldgauge-") as folder:
            if data is None:
                simulate_shaft(Path(folder), *DEMO)
            prepare(data or Path(folder) / "capture", run.scene)
    if with_ties and not run.deep and (scene := read_scene(run.scene)).survey is None:
        from trainer.capture.ties import MAX_TIED_VIEWS, find_ties

        if len(scene.views) <= MAX_TIED_VIEWS:
            np.save(run.scene / depth_priors.FILE, find_ties(scene))


def _note_toys(data: Path | None, run: Run, from_meshes: bool) -> None:
    """A data set of toys can be terabytes, so the run records where it is."""
    if data is None:
        raise InputError("This preset learns from many toys. Name a CO3D tree, or make one with `simulate toys`.")
    run.stage("prepare", {"data": fingerprint(data) if from_meshes else tree_fingerprint(data)}, lambda: None)
    run.note_data(data)


def _setup(run: Run, settings: Config, overrides: Sequence[str]) -> Setup:
    return Setup(settings, list(overrides), run.data() if settings.get("method") in FEW_VIEW else run.scene)


def _default_preset(data: Path | None) -> str:
    if data and is_toy_tree(data):
        return "asnerf"
    if data and (data / PLAN).is_file():
        return "shaft"
    if data and (scene := find_scene(data, quiet=True)):
        return "shaft" if scene.survey else "nerfacto"
    from trainer.stages.prepare import Preparation

    return "shaft" if data is None or Preparation().found_in(data).kind == "shaft" else "nerfacto"


def _join(out: Path | None, overrides: Sequence[str], tensorboard: bool) -> Run:
    """Be one of the later processes of a distributed training, once the first has laid out the run."""
    run, deadline = Run(Path(os.environ.get(RUN_VARIABLE) or out or "")), time.monotonic() + 3600
    while not run.config.exists():
        if time.monotonic() > deadline or not (out or RUN_VARIABLE in os.environ):
            raise InputError("Every machine of a distributed training needs the same --out, on a disk that they share.")
        time.sleep(1)
    join_training(run, _setup(run, read_config(run.config), overrides), tensorboard)
    return run


def _train_segments(run: Run, setup: Setup, ray: str | None) -> None:
    from trainer.stages.segments import train_segments

    train_segments(run, setup, ray=ray)


def _resume(data: Path | None, out: Path | None, overrides: Sequence[str], tensorboard: bool, ray: str | None) -> Run:
    if out and (run := Run.open(out)).deep and run.inputs("fit"):
        _train_segments(run, _setup(run, without_code(run.inputs("fit")["settings"], out), overrides), ray)
        return run
    if out is None or not run.config.exists():
        raise InputError("--resume needs --out to name a run whose training has begun.")
    saved = read_config(run.config)
    if data and saved.get("method") in FEW_VIEW:
        _note_toys(data, run, bool(saved["data"].get("pool_size")))
    setup = _setup(run, saved, overrides)
    if changed := [key for key, value in setup.settings()["model"].items() if value != saved["model"].get(key, value)]:
        raise InputError(f"The model's {changed[0]} cannot change on --resume. Start a new run.")
    train(run, setup, tensorboard, resume=True)
    return run


def fit(
    data: Path | None = None,
    out: Path | None = None,
    preset: str | None = None,
    config: Path | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    tensorboard: bool = False,
    ray: str | None = None,
) -> Run:
    """Settings come from the preset, then the config file, then the overrides."""
    if any(int(os.environ.get(name, 0)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")):
        return _join(out, overrides, tensorboard)
    if resume:
        return _resume(data, out, overrides, tensorboard, ray)
    settings: Config = read_config(config) if config else {}
    if data is None and config and Run(config.parent).scene.is_dir():
        data = Run(config.parent).scene
    elif data is None and config and settings.get("method") in FEW_VIEW and (config.parent / "run.json").is_file():
        data = Run.open(config.parent).data()
    if data and not data.exists():
        raise InputError(f"{data} does not exist.")
    if preset or "method" not in settings:
        settings = merged(read_preset(preset or _default_preset(data)), settings)
    run = Run(out or unused_path(settings.get("preset") or "run"))
    setup = Setup(settings, list(overrides), data if data and settings.get("method") in FEW_VIEW else run.scene)
    with run.claimed():
        run.note_source("/".join(data.absolute().parts[-2:]) if data else "a simulated shaft")
        if setup.few_view:
            _note_toys(data, run, bool(setup.config.data.get("pool_size")))
        else:
            with_ties = bool(setup.config.model.get("prior_weight"))
            identity = {"data": fingerprint(data) if data else "simulated"}
            run.stage("prepare", identity, lambda: _bring_scene(data, run, with_ties))
        if run.deep:
            _train_segments(run, setup, ray)
        else:
            train(run, setup, tensorboard)
    return run
