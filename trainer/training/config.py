"""Presets and config files, and the LightningCLI that turns them into objects."""

import json
import logging
import re
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.strategies import DDPStrategy

from trainer.data.pixels import ScenePixels
from trainer.data.toys import ToyViews
from trainer.errors import InputError, reading
from trainer.models.base import Model
from trainer.training.devices import fast_precision, has_gpu, keep_freed_memory, release_memory
from trainer.validation import require_type

PRESETS = Path(__file__).parents[1] / "presets"
MODELS = {"shaft": "ShaftModel", "nerfacto": "Nerfacto", "asnerf": "ASNeRF", "pixelnerf": "PixelNeRF"}
FEW_VIEW = ("asnerf", "pixelnerf")
# Lightning imports whatever class these name, so a file may not set them.
CODE_OPTIONS = ("callbacks", "logger", "plugins", "profiler")
TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": -1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}

Config = dict[str, Any]


def read_config(path: Path) -> Config:
    with reading(path, "a config", yaml.YAMLError):
        return without_code(yaml.safe_load(path.read_bytes()) or {}, path)


def without_code(config: Config, path: Path) -> Config:
    """Settings that came from a file, unless they would make Lightning import something."""
    with reading(path, "a config"):
        require_type(config, dict, "the top level")
        # The parser also takes "a.b" and "a+" as keys, and another file's name in place of a section.
        options, *sections = (require_type(config.get(name) or {}, dict, name) for name in ("trainer", "model", "data"))
        keys = [str(key) for section in (config, options, *sections) for key in section]
        if odd := [key for key in keys if key == "config" or not key.isidentifier()]:
            raise ValueError(f"'{odd[0]}' is not a plain setting")
        named = any(options.get(option) for option in CODE_OPTIONS) or not all(
            re.fullmatch(r"\w+", str(options.get(option) or "auto")) for option in ("strategy", "accelerator")
        )
        if named or "class_path" in json.dumps(config, default=str):
            raise InputError(
                f"{path} names Python classes, which a config may not do. Pass those options on the command line."
            )
    return config


def merged(base: Config, changes: Config) -> Config:
    nested = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if isinstance(base.get(key), dict) and isinstance(value, dict)
    }
    return base | changes | nested


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def read_preset(name: str) -> Config:
    """A preset holds only its differences from the constructors' defaults, or from the preset it is `based_on`."""
    if name not in (names := preset_names()):
        raise InputError(f"There is no preset '{name}'. Choose from: {', '.join(names)}.")
    config = read_config(PRESETS / f"{name}.yaml")
    base = read_preset(config.pop("based_on")) if "based_on" in config else {}
    larger = config.pop("on_gpu", {})
    return merged(merged(base, config), larger if has_gpu() else {}) | {"preset": name}


def model_class(config: Config) -> type[Model]:
    if (method := config.get("method")) not in MODELS:
        raise InputError(f"The config's method is '{method}'; it must be one of: {', '.join(MODELS)}.")
    found: type[Model] = getattr(import_module(f"trainer.models.{method}.model"), MODELS[method])
    return found


class Setup(LightningCLI):
    """Parses a config and Lightning's overrides at once; `build` makes the model, the data and the trainer."""

    def __init__(self, config: Config, overrides: list[str], data: Path) -> None:
        self.few_view = config.get("method") in FEW_VIEW
        logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        config = merged({"trainer": TRAINER_DEFAULTS}, config)
        if config["trainer"].get("precision") == "fast":
            config["trainer"]["precision"] = fast_precision()
        arguments = [f"--config={json.dumps(config, default=str)}", *overrides, f"--data.folder={data}"]
        try:
            super().__init__(
                model_class(config),
                ToyViews if self.few_view else ScenePixels,
                None,
                seed_everything_default=0,
                args=arguments,
                run=False,
                parser_kwargs={"exit_on_error": False},
            )
        except ArgumentError as error:
            raise InputError(f"Bad training option: {' '.join(str(error).split())}") from error

    @property
    def distributed(self) -> bool:
        """Whether it would train in more than one process."""
        return self.config.trainer.devices not in (1, "1") or self.config.trainer.num_nodes > 1

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--method", type=str)
        parser.add_argument("--preset", type=str | None)
        parser.link_arguments("seed_everything", "data.seed", int)
        if not self.few_view:
            parser.link_arguments("data.scene", "model.scene", apply_on="instantiate")

    def instantiate_classes(self) -> None:
        """Put off until `build`, so that a mistyped option is refused before any slow work."""

    def build(self, **trainer_options: Any) -> None:
        keep_freed_memory()
        self._set_seed()
        self.config_init = self.parser.instantiate(self.config)
        self.datamodule, self.model = self.config_init.data, self.config_init.model
        if self.config.trainer.max_steps <= 0:
            self.config.trainer.max_steps = self.config_init.trainer.max_steps = self.model.default_steps()
        options, callbacks = self.config.trainer, trainer_options.pop("callbacks")
        if options.accelerator == "auto":
            trainer_options["accelerator"] = "cuda" if has_gpu() else "cpu"
        if options.strategy in ("auto", "ddp") and self.distributed:
            trainer_options["strategy"] = DDPStrategy(
                find_unused_parameters=True, broadcast_buffers=False
            )  # Some networks rest between updates.
        self.trainer = self._instantiate_trainer({**self.config_init.trainer, **trainer_options}, callbacks)

    def let_go(self) -> None:
        """Of what `build` made: the optimiser's state and the pictures are most of a run's memory."""
        for name in ("config_init", "datamodule", "model", "trainer"):
            vars(self).pop(name, None)
        release_memory()

    def settings(self) -> Config:
        """Every model and data setting, and the trainer's where they differ from ours; no paths and no classes."""
        config: Config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        usual = (
            yaml.safe_load(self.parser.dump(self.parser.get_defaults(), skip_unset=False, skip_validation=True))[
                "trainer"
            ]
            | TRAINER_DEFAULTS
        )
        trainer = {
            key: value
            for key, value in config["trainer"].items()
            if value != usual[key] and key not in CODE_OPTIONS and not isinstance(value, dict)
        }
        if isinstance(limit := config["trainer"]["max_time"], dict):
            trainer["max_time"] = limit
        del config["data"]["folder"]
        return {key: config[key] for key in ("method", "preset", "seed_everything", "model", "data")} | {
            "trainer": trainer
        }
