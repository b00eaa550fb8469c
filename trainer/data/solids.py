"""A toy's true shape: which cells of a box are inside it, and coloured points on its surface."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float, UInt8

from trainer.errors import reading

CELLS = 96


@dataclass(frozen=True)
class Solid:
    inside: Bool[np.ndarray, "x y z"]
    bounds: Float[np.ndarray, "2 3"]
    points: Float[np.ndarray, "point 3"]
    colours: UInt8[np.ndarray, "point 3"]

    def save(self, path: Path) -> None:
        points = self.points.astype(np.float16)
        np.savez_compressed(
            path, inside=np.packbits(self.inside), bounds=self.bounds, points=points, colours=self.colours
        )

    @classmethod
    def read(cls, path: Path) -> "Solid":
        with reading(path, "a solid", BadZipFile), np.load(path) as file:
            inside = np.unpackbits(file["inside"]).view(bool).reshape(CELLS, CELLS, CELLS)
            return cls(inside, file["bounds"], file["points"].astype(np.float32), file["colours"])
