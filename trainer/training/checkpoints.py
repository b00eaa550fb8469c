"""Checkpoints as safetensors, so that opening one can never run code."""

import json
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from trainer.errors import reading
from trainer.files import replacing


def _pack(value: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    """JSON that names its tensors. Dictionaries become lists of pairs, which keeps whole-number keys."""
    if isinstance(value, torch.Tensor):
        tensors[name] = value.detach().cpu().contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _pack(item, f"{name}/{key}", tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_pack(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
    return value


def _unpack(value: Any, file: Any) -> Any:
    if isinstance(value, dict):
        return (
            file.get_tensor(value["tensor"]).clone()  # Windows cannot replace a file that a tensor still maps.
            if "tensor" in value
            else {key: _unpack(item, file) for key, item in value["pairs"]}
        )
    return [_unpack(item, file) for item in value] if isinstance(value, list) else value


def read_checkpoint(path: Path, *only: str) -> dict[str, Any]:
    """All of a checkpoint or `only` some entries, on the CPU."""
    with reading(path, "a checkpoint", SafetensorError, TypeError), safe_open(path, "pt") as file:
        pairs = json.loads(file.metadata()["checkpoint"])["pairs"]
        return {key: _unpack(value, file) for key, value in pairs if key in only or not only}


class SafeCheckpoints(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        tensors: dict[str, torch.Tensor] = {}
        layout = json.dumps(
            _pack({key: value for key, value in checkpoint.items() if "hyper_param" not in key}, "", tensors)
        )
        with replacing(Path(path)) as draft:
            try:
                save_file(tensors, draft, {"checkpoint": layout})
            except SafetensorError as error:
                raise OSError(f"Cannot write {path}: {error}") from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
