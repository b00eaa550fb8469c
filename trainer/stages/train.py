"""The `fit` stage of one run that has its data."""

import os
from typing import Any

import numba
import torch
import yaml
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from trainer.errors import InputError, Stopped
from trainer.files import write_text
from trainer.progress import note
from trainer.runs import Run
from trainer.training.checkpoints import SafeCheckpoints, read_checkpoint
from trainer.training.config import Setup, read_config
from trainer.training.supervisor import Supervisor

RUN_VARIABLE = "FIELDGAUGE_RUN"  # Tells the processes that Lightning starts which folder the first one chose.


def _build_trainer(run: Run, setup: Setup, tensorboard: bool) -> Supervisor:
    supervisor = Supervisor(run)
    options: dict[str, Any] = {"logger": TensorBoardLogger(run.folder, "tensorboard", "")} if tensorboard else {}
    try:
        setup.build(callbacks=[supervisor], plugins=[SafeCheckpoints()], default_root_dir=run.folder, **options)
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"Bad training option: {error}") from error
    return supervisor


def join_training(run: Run, setup: Setup, tensorboard: bool) -> None:
    """Train as one of the later processes of a distributed training."""
    _run_trainer(run, setup, _build_trainer(run, setup, tensorboard), first=False)


def _run_trainer(run: Run, setup: Setup, supervisor: Supervisor, first: bool = True) -> None:
    if first:
        write_text(run.config, yaml.safe_dump(setup.settings(), sort_keys=False))
    if setup.trainer.num_devices > 1:
        os.environ[RUN_VARIABLE] = str(run.folder.absolute())
        torch.set_num_threads(threads := max(1, numba.get_num_threads() // setup.trainer.num_devices))
        numba.set_num_threads(threads)
    try:
        setup.trainer.fit(setup.model, setup.datamodule, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)
    finally:
        supervisor.close()
        os.environ.pop(RUN_VARIABLE, None)
    if supervisor.signalled:
        raise Stopped(
            f"Saved at step {setup.trainer.global_step}. Go on with: fit --resume --out {run.folder}",
            supervisor.signalled,
        )


def _is_trained(run: Run, setup: Setup) -> bool:
    """Return whether the finished training of `run` has reached the limits in `setup`."""
    if not run.checkpoint.exists():
        return False
    step_count: int = read_checkpoint(run.checkpoint, "global_step")["global_step"]
    return step_count >= setup.trainer.max_steps or setup.settings() == read_config(run.config)


def train(run: Run, setup: Setup, tensorboard: bool = False, resume: bool = False) -> None:
    """The `fit` stage of a run that has its scene. Unfinished training under the same settings goes on."""
    inputs = {"settings": setup.settings()}
    if run.checkpoint.exists() and not resume:
        run.require_same("fit", inputs)
    with run.claimed():
        if run.finished("fit") and not resume:
            run.require_same("fit", inputs)
            note("fit: already done")
            return
        # A refused option, or a resume that has no step left, must leave the results of a finished run in place.
        supervisor = _build_trainer(run, setup, tensorboard)
        if run.finished("fit") and _is_trained(run, setup):
            note("fit: already done")
        else:
            run.stage("fit", inputs, lambda: _run_trainer(run, setup, supervisor), again=resume)
    setup.let_go()
