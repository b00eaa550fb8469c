"""A few-view model from a run, from a weights file, or as shipped."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainer.errors import InputError, reading
from trainer.files import require_known_format
from trainer.models.fewview.base import FewViewModel
from trainer.runs import Run
from trainer.training.checkpoints import SafeCheckpoints, read_checkpoint
from trainer.training.config import Config, model_class, read_config
from trainer.training.devices import for_inference

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "weights" / "asnerf.safetensors"


def _read(source: Path) -> dict[str, Any]:
    if not source.is_dir():
        saved = read_checkpoint(source)
        if "config" not in saved:
            raise InputError(f"{source} is not a weights file. Name the run's folder instead.")
        require_known_format(source, saved["format"], FORMAT)
        return saved
    if not (run := Run.open(source)).of_toys or not run.checkpoint.exists():
        raise InputError(f"{source} has no trained toy model. Train one with `fit DATA --preset asnerf`.")
    return {"config": read_config(run.config), **read_checkpoint(run.checkpoint, "state_dict", "global_step")}


def export_weights(run: Run) -> None:
    """The settings and half-precision weights in one file, without the optimiser's state."""
    saved = _read(run.folder)
    halved = {name: value.half() if value.is_floating_point() else value for name, value in saved["state_dict"].items()}
    saved["config"]["data"].pop("cache", None)
    SafeCheckpoints().save_checkpoint(saved | {"format": FORMAT, "state_dict": halved}, run.weights)


@dataclass(frozen=True)
class Learned:
    config: Config
    model: FewViewModel
    steps: int

    @staticmethod
    def open(source: Path | None = None, diffusion: bool = False) -> "Learned":
        """The last two stay loaded. The `diffusion` model is slow to import, so it is loaded only on request."""
        source = source or SHIPPED
        file = Run(source).checkpoint if source.is_dir() else source
        return _open(source.absolute(), diffusion, file.exists() and file.stat().st_mtime_ns)


@lru_cache(2)
def _open(source: Path, diffusion: bool, changed: int) -> Learned:
    with reading(source, "a toy model", RuntimeError, TypeError):
        config, weights = (saved := _read(source))["config"], saved["state_dict"]
        settings = dict(config["model"])
        if diffusion and not settings.get("diffusion"):
            raise InputError(f"{source} was trained without a diffusion model.")
        if settings.get("diffusion") and not diffusion:
            settings["diffusion"] = False
            weights = {name: value for name, value in weights.items() if not name.startswith("diffusion.")}
        model: Any = model_class(config)(**settings)
        model.load_state_dict(weights)
    return Learned(config, for_inference(model, config["trainer"].get("precision")), saved["global_step"])
