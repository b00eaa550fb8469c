"""Finds the toy in a photo: by its transparency, or with SAM 2.1."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from trainer.data.images import over_white, resized
from trainer.errors import InputError
from trainer.hub import fetch_model_file
from trainer.io.images import read_image, stored_size, to_bytes

SAM, SAM_SIDE = "facebook/sam2.1-hiera-tiny", 1024
MIN_SIDE, MAX_PIXELS, WORKING_SIDE = 64, 120_000_000, 2048
MIN_TOY_SIDE = 32
AREA_SHARES, MIN_CRISPNESS = (0.002, 0.7), 0.78
MAX_HOLE_SHARE = 0.01
EDGE_PIXELS = 2


@dataclass(frozen=True)
class Hints:
    """In the upright photo's pixels: points on the toy, points off it, and a box (left, top, right, bottom)."""

    on: tuple[tuple[float, ...], ...] = ()
    off: tuple[tuple[float, ...], ...] = ()
    box: tuple[float, ...] | None = None

    def __bool__(self) -> bool:
        return bool(self.on or self.off or self.box)


@cache
def load_sam() -> Any:
    from transformers import Sam2Model
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    fetch_model_file(SAM, "config.json")
    return Sam2Model.from_pretrained(fetch_model_file(SAM).parent, use_safetensors=True).eval().requires_grad_(False)


def _plausible(masks: Bool[np.ndarray, "mask side side"], rim_share: float) -> Bool[np.ndarray, " mask"]:
    """A floor or a wall fills the picture or runs along its rim."""
    area, rim = masks.mean((1, 2)), np.concatenate([masks[:, [1, -2]], masks.swapaxes(1, 2)[:, [1, -2]]], 1)
    return np.asarray((area > AREA_SHARES[0]) & (area < AREA_SHARES[1]) & (rim.mean((1, 2)) < rim_share))


def _agreement(logits: Float[np.ndarray, "mask side side"], points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    columns, rows = (points * (logits.shape[-1] - 1)).round().astype(int).T
    return np.asarray(((logits[:, rows, columns] > 0) == labels).sum(1))


def _tidied(logits: Float[np.ndarray, "side side"]) -> Float[np.ndarray, "side side"]:
    """Without specks and small holes."""
    size = np.count_nonzero(logits > 0)
    for sign, share in ((1, 0.03), (-1, MAX_HOLE_SHARE)):
        pieces = ndimage.label(sign * logits > 0)[0]
        logits = np.where((pieces > 0) & (np.bincount(pieces.ravel()) < share * size)[pieces], -8.0 * sign, logits)
    return np.where(ndimage.binary_erosion(logits > 0, iterations=2), np.maximum(logits, 8), logits).astype(np.float32)


def _clear_background_alpha(alpha: UInt8[np.ndarray, "height width"]) -> UInt8[np.ndarray, "height width"]:
    """Rescale `alpha` so that a translucent background's median becomes 0, and clear all but the toy and its edge."""
    near_toy = cv2.dilate((alpha > 127).view(np.uint8), np.ones((2 * EDGE_PIXELS + 1,) * 2, np.uint8)).view(bool)
    background_alpha = 0 if near_toy.all() else np.median(alpha[~near_toy])
    rescaled = to_bytes((alpha.astype(np.float32) - background_alpha) / (255 - background_alpha))
    return np.where(alpha > 127, alpha, rescaled * near_toy)


def veiled(cutout: UInt8[np.ndarray, "height width 4"]) -> UInt8[np.ndarray, "height width 3"]:
    """The background shown faintly, to check the cut-out by."""
    return to_bytes(0.8 * over_white(cutout) + 0.2 * cutout[..., :3] / 255)


class Picture:
    """One photo, upright and at most `WORKING_SIDE` long. SAM encodes it once, however often it is cut out."""

    def __init__(self, path: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of sizes below our limit.
            width, height = stored_size(path)
            if min(width, height) < MIN_SIDE or width * height > MAX_PIXELS:
                raise InputError(
                    f"{path} is {width}x{height}. A photo needs {MIN_SIDE} pixels on each side, "
                    f"and may have {MAX_PIXELS // 10**6} million in all."
                )
            pixels = read_image(path, "RGBA")
        self.path, self.size = path, np.array(pixels.shape[1::-1])
        self.pixels = resized(pixels, *np.ceil(self.size * min(WORKING_SIDE / self.size.max(), 1)).astype(int))

    def _fast(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported())

    @cached_property
    def _embedding(self) -> Any:
        square = over_white(resized(self.pixels, SAM_SIDE, SAM_SIDE))
        normed = ((square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
        with self._fast():
            return load_sam().get_image_embeddings(torch.from_numpy(normed).permute(2, 0, 1)[None])

    def _ask(self, points: np.ndarray, labels: np.ndarray, box: np.ndarray | None = None) -> tuple[Any, Any]:
        """Three masks' logits and scores for each row of points. Places are shares of the width and height."""
        prompts = {"input_boxes": torch.tensor(SAM_SIDE * box).float().view(1, 1, 4)} if box is not None else {}
        if labels.size:
            prompts |= {
                "input_points": torch.tensor(SAM_SIDE * points).float()[None],
                "input_labels": torch.tensor(labels)[None],
            }
        with self._fast():
            answer = load_sam()(image_embeddings=self._embedding, **prompts)
        return answer.pred_masks.flatten(0, 2).float().numpy(), answer.iou_scores.flatten().float().numpy()

    def _boxed(self, rough: np.ndarray, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """SAM draws a cleaner mask inside a box than around a point, so it is asked again with the rough mask's box."""
        mask = _tidied(rough) > 0
        left, top, across, down = cv2.boundingRect(mask.view(np.uint8))
        box = np.array([left, top, left + across, top + down]) / len(mask)
        logits, scores = self._ask(points[None], labels[None], box)
        alike = ((logits > 0) & mask).sum((1, 2)) > 0.7 * ((logits > 0) | mask).sum((1, 2))
        usable = alike & (_agreement(logits, points, labels) >= _agreement(rough[None], points, labels))
        return np.asarray(logits[(scores * usable).argmax()]) if usable.any() else rough

    @cached_property
    def _searched(self) -> np.ndarray | None:
        """SAM's best-scored mask is often a part, so this is the largest plausible one, at the centre if any is."""
        if np.ptp(resized(self.pixels, 64, 64).reshape(-1, 4), axis=0).max() < 24:
            return None
        spread = np.stack(np.meshgrid(*[np.linspace(0.2, 0.8, 4)] * 2), -1).reshape(-1, 1, 2)
        for points, rim_share in ((np.full((1, 1, 2), 0.5), 0.2), (spread, 0.03)):
            logits = self._ask(points, np.ones(points.shape[:2], int))[0]
            crisp = (logits > 1).sum((1, 2)) > MIN_CRISPNESS * (logits > -1).sum((1, 2))
            if ((usable := _plausible(logits > 0, rim_share)) & crisp).any():
                usable &= crisp | (len(points) == 1)
                return self._boxed(
                    logits[((logits > 0).sum((1, 2)) * usable).argmax()], np.empty((0, 2)), np.empty(0, int)
                )
        return None

    def _seeds(self, hints: Hints) -> tuple[tuple[float, ...], ...]:
        """Points deep in the mask that was found unaided, unless the hints are about something else."""
        if hints.box or self._searched is None:
            return () if hints.box or hints.on else (tuple(self.size / 2),)
        mask, cell = self._searched > 0, self.size / len(self._searched)
        if hints.on:
            column, row = (hints.on[0] / cell).astype(int).clip(0, len(mask) - 1)
            if ndimage.distance_transform_edt(~mask)[row, column] > 0.25 * np.sqrt(mask.sum()):
                return ()
        depth, lower = ndimage.distance_transform_edt(mask), np.arange(len(mask))[:, None] > mask.nonzero()[0].mean()
        parts = [depth] if hints.off else [depth * lower, depth * ~lower]
        return tuple(tuple((np.array(ndimage.maximum_position(part))[::-1] + 0.5) * cell) for part in parts)

    def _hinted(self, hints: Hints) -> np.ndarray:
        """The largest mask that agrees with the most hints; in a box, the best-scored."""
        on = self._seeds(hints) + hints.on
        points = np.reshape(on + hints.off, (-1, 2)) / self.size
        box = np.sort(np.reshape(hints.box, (2, 2)), 0) / self.size if hints.box else None
        if any(place.min(initial=0) < 0 or place.max(initial=0) > 1 for place in (points, box) if place is not None):
            raise InputError("A point or box lies outside {}, which is {}x{}.".format(self.path, *self.size))
        labels = (np.arange(len(points)) < len(on)).astype(int)
        logits, scores = self._ask(points[None], labels[None], box)
        area = (logits > 0).mean((1, 2))
        merit = 2 * _agreement(logits, points, labels) + (scores if hints.box else area * (area < AREA_SHARES[1]))
        return np.asarray(logits[merit.argmax()]) if hints.box else self._boxed(logits[merit.argmax()], points, labels)

    def cut_out(self, hints: Hints | None = None) -> UInt8[np.ndarray, "height width 4"]:
        """The photo with the toy's mask as its alpha."""
        alpha = self.pixels[..., 3]
        if hints or np.mean(alpha > 127) > 0.95:
            logits = self._hinted(hints) if hints else self._searched
            if logits is None:
                raise InputError(f"No toy was found in {self.path}. If there is one, mark it with a point or a box.")
            soft = cv2.resize(_tidied(logits), alpha.shape[::-1], interpolation=cv2.INTER_CUBIC)
            rim = round(max(alpha.shape) / 600)  # These pixels have some of the background's colour.
            alpha = np.minimum(alpha, cv2.erode(to_bytes(0.5 + soft / 2), np.ones((2 * rim + 1,) * 2, np.uint8)))
        else:
            alpha = _clear_background_alpha(alpha)
        if not (side := max(cv2.boundingRect((alpha > 127).view(np.uint8))[2:])):
            raise InputError(f"No toy was found in {self.path}: nothing is left of it after the cut-out.")
        if side < MIN_TOY_SIDE or np.count_nonzero(alpha > 127) < 0.01 * side**2:
            raise InputError(f"The toy in {self.path} is too small or too thin. Take the photo from nearer.")
        return np.dstack([self.pixels[..., :3], alpha])
