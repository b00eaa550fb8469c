"""toy.json and the cut-outs: enough to bring a reconstructed toy's field back."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.cameras import Lens
from trainer.data.crops import Photo, on_black
from trainer.errors import reading
from trainer.files import read_result, write_json
from trainer.io.images import read_image, write_image

FORMAT = 1
FILE = "toy.json"


@dataclass(frozen=True)
class Record:
    """`weights` is None for the shipped ones."""

    photos: list[Photo]
    names: list[str]
    size_mm: list[float]
    weights: Path | None

    def save(self, folder: Path) -> None:
        for number, photo in enumerate(self.photos, 1):
            write_image(folder / f"cutout-{number}.png", photo.cutout())
        photos = [
            {"name": name, "lens": list(photo.lens[:6]), "world_from_camera": photo.world_from_camera.tolist()}
            for name, photo in zip(self.names, self.photos, strict=True)
        ]
        weights = self.weights and str(self.weights.absolute())
        write_json(folder / FILE, {"format": FORMAT, "size_mm": self.size_mm, "weights": weights, "photos": photos})


def read_record(folder: Path) -> Record:
    with reading(folder / FILE, "a toy's record", TypeError):
        saved = read_result(folder / FILE, FORMAT)
        photos = []
        for number, entry in enumerate(saved["photos"], 1):
            rgba = read_image(folder / f"cutout-{number}.png", "RGBA")
            pose = np.array(entry["world_from_camera"], float)
            photos.append(Photo(on_black(rgba[..., :3], rgba[..., 3]), Lens(*entry["lens"]), pose))
        names = [str(entry["name"]) for entry in saved["photos"]]
        return Record(photos, names, saved["size_mm"], saved["weights"] and Path(saved["weights"]))
