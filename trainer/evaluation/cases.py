"""Which frames of a CO3D tree test a few-view model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.data.crops import Photo, Sources
from trainer.data.dataparsers.co3d import eval_batches
from trainer.data.sequences import Sequence, read_sequences, tree_fingerprint
from trainer.data.toys import MAX_VIEWS
from trainer.errors import InputError
from trainer.runs import Run
from trainer.training.config import read_config

VIEWS = range(1, MAX_VIEWS + 1)


@dataclass(frozen=True)
class Case:
    """A target frame, and the source frames that the model is given."""

    sequence: Sequence
    target: int
    sources: tuple[int, ...]

    def given(self, photos: list[Photo] | None = None) -> Sources:
        photos = photos or [self.sequence.photo(number) for number in self.sources]
        return Sources.of([[photo.cropped() for photo in photos]], [self.sequence.centre])


def _listed(sequences: list[Sequence], subset: str | None) -> list[Case]:
    named = {(sequence.category, sequence.name): sequence for sequence in sequences}
    return [
        Case(sequence, frames[0], tuple(frames[1:]))
        for category in sorted({sequence.category for sequence in sequences})
        for name, frames in eval_batches(category, subset)
        if (sequence := named.get((category, name)))
        and 1 < len(frames) <= MAX_VIEWS + 1
        and set(frames) <= set(sequence.frames)
    ]


def _drawn(sequences: list[Sequence]) -> list[Case]:
    """One target in each sequence, with each number of sources."""
    cases = []
    for sequence in sequences:
        target, *others = np.random.default_rng(0).permutation(list(sequence.frames))[: MAX_VIEWS + 1].tolist()
        cases += [Case(sequence, target, tuple(others[: count + 1])) for count in range(len(others))]
    return cases


def cases_in(data: Path) -> list[Case]:
    """In a tree that was not trained on: its eval batches, or failing those every sequence."""
    return _listed(sequences := read_sequences(data), None) or _drawn(sequences)


def cases_for(run: Run, data: Path | None = None) -> list[Case]:
    """In the run's own tree, only what its training left out."""
    if data and tree_fingerprint(data) != run.inputs("prepare").get("data"):
        return cases_in(data)
    settings = read_config(run.config)["data"]
    sequences = read_sequences(data or run.data(), settings["categories"])
    held_out = [sequence for sequence in sequences if sequence.held_out(settings["test_share"])]
    if not (cases := _listed(sequences, settings["subset"]) if settings["subset"] else _drawn(held_out)):
        raise InputError(f"The training of {run.folder} left nothing out to test on. Name another tree as DATA.")
    return cases


def at_most(cases: list[Case], count: int, views: Iterable[int] = VIEWS) -> list[Case]:
    """Evenly chosen, for each number of sources."""
    groups = [[case for case in cases if len(case.sources) == number] for number in views]
    return [
        group[index * len(group) // min(count, len(group))]
        for group in groups
        for index in range(min(count, len(group)))
    ]
