"""The frozen, pretrained ViT, and a cache of what it makes of each picture."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from trainer.data.crops import SIDE
from trainer.files import replacing
from trainer.hub import fetch_model_file

WIDTHS = {"vit_small_patch14_dinov2.lvd142m": 384, "vit_base_patch16_224.augreg2_in21k_ft_in1k": 768}
BLOCKS = (-5, -1)
GRID = 16
STEPS_PER_UNIT = 20  # Tokens are rounded to bytes, cached or not.
CACHE_BYTES = 12 * 2**30


@cache
def load_vit(name: str) -> Any:
    import timm

    overlay = {"file": str(fetch_model_file(f"timm/{name}"))}
    vit = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, img_size=SIDE, num_classes=0)
    return vit.eval().requires_grad_(False)


@cache
def _get_normalization(name: str, device: torch.device) -> Float[Tensor, "2 3"]:
    """Return the ViT's input mean and standard deviation."""
    return torch.tensor([load_vit(name).pretrained_cfg[key] for key in ("mean", "std")], device=device)


class Backbone:
    """Not a module, so that checkpoints leave its weights out."""

    def __init__(self, name: str) -> None:
        self.name, self.width = name, len(BLOCKS) * WIDTHS[name]
        self.folder: Path | None = None
        self.room = 0

    def cache_in(self, folder: Path) -> None:
        self.folder = folder / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.room = CACHE_BYTES // (GRID**2 * self.width) - sum(1 for _ in self.folder.iterdir())

    @torch.no_grad()
    def _compute(self, pictures: Tensor) -> Tensor:
        kind = pictures.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        vit = load_vit(self.name)
        if (vit.pos_embed.device, vit.pos_embed.dtype) != (pictures.device, dtype):
            vit.to(pictures.device, dtype)
        mean, spread = _get_normalization(self.name, pictures.device)
        on_grey = ((pictures[..., :3] - pictures[..., 3:] * mean) / 255 / spread).permute(0, 3, 1, 2)
        with torch.autocast(kind, enabled=False):  # CUDA's autocast would run every LayerNorm in single precision.
            layers = vit.forward_intermediates(on_grey.to(dtype), indices=BLOCKS, intermediates_only=True)
        layers = torch.cat(layers).float()
        layers = torch.nn.functional.interpolate(layers, GRID, mode="bilinear").flatten(2).mT
        tokens = torch.cat(torch.nn.functional.layer_norm(layers, layers.shape[-1:]).chunk(len(BLOCKS)), -1)
        return (tokens * STEPS_PER_UNIT).round().clamp(-127, 127).to(torch.int8)

    def __call__(self, pictures: UInt8[Tensor, "picture side side 4"]) -> Float[Tensor, "picture token width"]:
        if self.folder is None or pictures.device.type != "cpu":
            return self._compute(pictures) / STEPS_PER_UNIT
        paths = [self.folder / f"{hashlib.sha1(picture.numpy()).hexdigest()}.npy" for picture in pictures]
        tokens = {place: torch.from_numpy(np.load(path)) for place, path in enumerate(paths) if path.exists()}
        if new := [place for place in range(len(paths)) if place not in tokens]:
            tokens |= dict(zip(new, self._compute(pictures[new]), strict=True))
        for place in new[: max(self.room, 0)]:
            with replacing(paths[place]) as draft:
                np.save(draft, tokens[place].numpy())
        self.room -= len(new)
        return torch.stack([tokens[place] for place in range(len(paths))]) / STEPS_PER_UNIT
