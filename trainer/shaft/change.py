"""What moved between two surveys of one shaft."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage

from trainer.errors import InputError
from trainer.shaft.profile import Profile
from trainer.shaft.verdict import place
from trainer.shaft.wall_map import SLICE_MM, Grid

MAX_SHIFT_ROWS = 40
MIN_PEAK = 8.0  # Deviations above the other shifts and turns.
MIN_CELLS = 4


@dataclass(frozen=True)
class Change:
    """On the first survey's grid; negative is inwards. The second was turned and shifted so much to meet it.

    Unless the walls' texture `matched`, or a turn was given, the turn is a guess from their shapes.
    """

    grid: Grid
    moved_mm: Float[np.ndarray, "row column"]
    turn_deg: float
    shift_mm: float
    matched: bool

    def places(self, least_mm: float) -> list[dict[str, Any]]:
        """The peak of each patch that moved by more than this, largest first."""
        size = np.nan_to_num(np.abs(self.moved_mm))
        beyond = size > least_mm
        patches, count = ndimage.label(beyond)
        for left, right in set(zip(patches[:, 0], patches[:, -1], strict=True)):  # Joined across 12 o'clock.
            if left and right:
                patches[patches == right] = left
        kept = np.flatnonzero(np.bincount(patches[beyond], minlength=count + 1) >= MIN_CELLS)
        peaks = sorted(ndimage.maximum_position(size, patches, kept) if len(kept) else [], key=lambda at: -size[at])
        return [
            {"moved_mm": round(float(self.moved_mm[row, column]), 1)}
            | place(self.grid.depths[row], (column + 0.5) / self.grid.columns)
            for row, column in peaks
        ]


def _regridded(values: np.ndarray, own: Grid, other: Grid, shift_mm: float = 0, turn_deg: float = 0) -> np.ndarray:
    rows = np.floor((other.depths - shift_mm - own.top) / SLICE_MM).astype(int)
    columns = np.floor((other.azimuths / (2 * np.pi) - turn_deg / 360) * own.columns).astype(int) % own.columns
    return np.where(((rows >= 0) & (rows < own.rows))[:, None], values[rows.clip(0, own.rows - 1)][:, columns], np.nan)


def _texture(profile: Profile) -> Float[np.ndarray, "row column"]:
    """Without the lamp's shading, and without rings and stripes, which match at any turn or depth."""
    grey = np.zeros(profile.grid.shape) if profile.photo is None else profile.photo.mean(2)
    detail = (grey - ndimage.gaussian_filter(grey, 3, mode=("nearest", "wrap"))) * profile.seen
    detail -= detail.mean(1, keepdims=True) + detail.mean(0)
    return np.asarray(np.tanh(detail / (2 * detail.std() + 1e-9)))


def _likeness(first: np.ndarray, second: np.ndarray, reach: int) -> Float[np.ndarray, "shift turn"]:
    shape = len(first) + 2 * reach, first.shape[1]
    spectra = [fft.rfft2(np.nan_to_num(values), shape) for values in (first, second)]
    return np.asarray(np.roll(fft.irfft2(spectra[0] * spectra[1].conj(), shape), reach, 0)[: 2 * reach + 1])


def change_between(first: Profile, second: Profile, turn_deg: float | None = None) -> Change:
    """12 o'clock is wherever the camera pointed at the start, so the surveys are first brought into line."""
    grid, radius = first.grid, first.grid.centreline.radius
    before, after = (np.where(own.in_span[:, None], own.deviation(radius), np.nan) for own in (first, second))
    likeness = _likeness(_texture(first), _regridded(_texture(second), second.grid, grid), MAX_SHIFT_ROWS)
    row, column = np.unravel_index(likeness.argmax(), likeness.shape)
    if not (matched := bool(likeness.max() > MIN_PEAK * likeness.std())):
        row, column = np.intp(MAX_SHIFT_ROWS), _likeness(before, _regridded(after, second.grid, grid), 0).argmax()
    shift, turn = float(SLICE_MM * (row - MAX_SHIFT_ROWS)), float(360 * column / grid.columns)
    turn = turn if turn_deg is None else turn_deg
    moved = _regridded(after, second.grid, grid, shift, turn) - before
    if np.isnan(moved).all():
        raise InputError("The two surveys share no depth.")
    return Change(grid, moved, turn, shift, matched)
