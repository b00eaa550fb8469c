"""Opens a trained run."""

from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

from trainer.data.pixels import ScenePixels
from trainer.errors import InputError, reading
from trainer.models.base import SceneModel
from trainer.runs import Run
from trainer.training.checkpoints import read_checkpoint
from trainer.training.config import FEW_VIEW, Config, model_class, read_config
from trainer.training.devices import for_inference


@dataclass(frozen=True)
class Trained:
    run: Run
    config: Config
    data: ScenePixels
    model: SceneModel
    steps: int

    @classmethod
    def open(cls, folder: Path) -> "Trained":
        run = Run.open(folder)
        if run.deep:
            raise InputError(f"{folder} has a model for each segment. Name one, such as {run.segment(0).folder}.")
        if not run.checkpoint.exists():
            raise InputError(f"{folder} has no trained model. Run `fit` or `inspect` first.")
        if (config := read_config(run.config)).get("method") in FEW_VIEW:
            raise InputError(f"{folder} is a toy model, which has no scene of its own.")
        with reading(run.config, "a config", TypeError):
            signature(ScenePixels).bind(run.scene, **config["data"])
            signature(model_class(config)).bind(**{"scene": None} | config["model"])
        with reading(folder, "a run", RuntimeError):
            data = ScenePixels(run.scene, **config["data"])
            model: Any = model_class(config)(**{"scene": data.scene} | config["model"])
            saved = read_checkpoint(run.checkpoint, "state_dict", "global_step")
            model.load_state_dict(saved["state_dict"])
        return cls(run, config, data, for_inference(model, config["trainer"].get("precision")), saved["global_step"])
