"""A CO3D tree, v2 or v1, as sequences of masked frames. Pictures are read only when they are asked for."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence as Listing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from trainer.cameras import Cameras
from trainer.data.crops import Photo, on_black
from trainer.data.dataparsers import co3d
from trainer.data.images import require_shape, resized
from trainer.errors import InputError, reading
from trainer.files import compute_sampled_fingerprint
from trainer.io.images import read_image, read_samples
from trainer.progress import note

MIN_MASK_PIXELS = 64
KEPT = ("frame_number", "image", "mask", "depth", "viewpoint", "albedo", "normals", "spectrum")


@dataclass
class Sequence:
    """One toy. `frames` are CO3D's annotations by frame number, and `about` is its sequence annotation."""

    category: Path
    name: str
    frames: dict[int, dict[str, Any]]
    about: dict[str, Any] = field(default_factory=dict)

    def path(self, entry: dict[str, Any] | None, key: str = "path") -> Path | None:
        return co3d.located(self.category, entry[key]) if entry and entry.get(key) else None

    @cached_property
    def _cameras(self) -> Cameras:
        lenses, poses = zip(*map(co3d.camera, self.frames.values()), strict=True)
        return Cameras.of(list(lenses), poses)

    @cached_property
    def centre(self) -> Float[np.ndarray, " 3"]:
        """From the cameras alone, so that a target's pixels give nothing away."""
        return self._cameras.focus()

    @cached_property
    def up(self) -> Float[np.ndarray, " 3"]:
        return np.array(self.about["up"]) if "up" in self.about else self._cameras.up()

    def photo(self, number: int) -> Photo:
        """Raises `InputError` for a frame that is damaged, blacked out, or masked on something else."""
        frame = self.frames[number]
        image, mask_path = (co3d.located(self.category, frame[key]["path"]) for key in ("image", "mask"))
        (lens, pose), rgb, mask = (
            co3d.camera(frame),
            read_image(image, upright=False),
            read_image(mask_path, "L", upright=False, convert_color=False),
        )
        for path, pixels in ((image, rgb), (mask_path, mask)):
            require_shape(path, pixels, lens.width, lens.height)
        if not rgb.any() or np.count_nonzero(mask > 127) < MIN_MASK_PIXELS:
            raise InputError(f"{image} is blacked out, or its mask is empty.")
        photo = Photo(on_black(resized(rgb, *lens[:2]), resized(mask, *lens[:2])), lens, pose)
        x, y, z = (self.centre - pose[:3, 3]) @ pose[:3, :3]
        crop = photo.window.lens(lens, 2)
        if z <= 0 or max(abs(crop.fx * x / z + crop.cx - 1), abs(crop.fy * y / z + crop.cy - 1)) > 2:
            raise InputError(f"{mask_path} marks something that the cameras do not circle.")
        return photo

    def depth(self, number: int) -> Float[np.ndarray, "height width"] | None:
        """Camera z; 0 where it is unknown."""
        entry = self.frames[number].get("depth")
        if not (path := self.path(entry)) or not path.is_file():
            return None
        assert entry
        depth = read_samples(path).astype(np.uint16).view(np.float16).astype(np.float32) * entry["scale_adjustment"]
        known = np.isfinite(depth)
        if (path := self.path(entry, "mask_path")) and path.is_file():
            known &= resized(read_image(path, "L", False), *depth.shape[::-1]) > 0
        return np.where(known, depth, 0)

    def held_out(self, share: float) -> bool:
        """By its name, so the split survives a partial download. Copies of one `source` mesh stay together."""
        return zlib.crc32(str(self.about.get("source", self.name)).encode()) % 1000 < 1000 * share


def find_categories(root: Path, names: Listing[str] = ()) -> list[Path]:
    """`root` is the tree's root or one category's folder."""
    found = (
        [root]
        if (root / co3d.ANNOTATIONS).is_file()
        else sorted(path.parent for path in root.glob(f"*/{co3d.ANNOTATIONS}"))
    )
    if not found:
        raise InputError(
            f"{root} is not a CO3D tree: it has no {co3d.ANNOTATIONS}. `simulate toys` makes one from meshes."
        )
    if missing := set(names) - {path.name for path in found}:
        raise InputError(f"{root} has no category '{min(missing)}'. It has: {', '.join(path.name for path in found)}.")
    return [path for path in found if not names or path.name in names]


def is_toy_tree(root: Path) -> bool:
    """Whether this is a CO3D tree or category of several sequences. A lone sequence is a scene."""
    categories = [path.parent for pattern in ("", "*/") for path in root.glob(pattern + co3d.ANNOTATIONS)]
    return len(list(islice((path for category in categories for path in category.glob("*/images")), 2))) > 1


def tree_fingerprint(root: Path) -> str:
    return compute_sampled_fingerprint(*(category / co3d.ANNOTATIONS for category in find_categories(root)))


def _fault(sequence: Sequence) -> str | None:
    if len(sequence.frames) < 2:
        return "fewer than two frames with a camera and a mask"
    score = sequence.about.get("viewpoint_quality_score") or 0
    poses = [frame["viewpoint"] for frame in sequence.frames.values()]
    if not math.isfinite(score + sum(sum(pose["T"]) + sum(map(sum, pose["R"])) for pose in poses)):
        return "failed cameras"
    return (
        None
        if co3d.located(sequence.category, next(iter(sequence.frames.values()))["image"]["path"]).parent.is_dir()
        else "not downloaded"
    )


def read_sequences(root: Path, categories: Listing[str] = ()) -> list[Sequence]:
    """The usable sequences. The others are counted in a note."""
    sequences, faults = [], Counter[str]()
    for category in find_categories(root, categories):
        frames: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        with reading(category, "a CO3D category"):
            for frame in co3d.read_annotations(category / co3d.ANNOTATIONS):
                own = frames[frame["sequence_name"]]
                if frame.get("viewpoint") and frame.get("mask") and frame["mask"].get("mass") != 0:
                    own[frame["frame_number"]] = {key: frame[key] for key in KEPT if frame.get(key) is not None}
            listed = co3d.read_annotations(path) if (path := category / co3d.SEQUENCES).is_file() else []
            about = {entry["sequence_name"]: entry for entry in listed}
            for name, own in frames.items():
                sequence = Sequence(category, name, dict(sorted(own.items())), about.get(name, {}))
                if fault := _fault(sequence):
                    faults[fault] += 1
                else:
                    sequences.append(sequence)
    counted = "; ".join(f"{count} with {fault}".replace("with not", "not") for fault, count in faults.items())
    if not sequences:
        raise InputError(f"{root} has no usable sequence ({counted or 'it lists none'}).")
    if faults:
        note(f"Skipped {faults.total()} of {faults.total() + len(sequences)} sequences: {counted}.")
    return sequences
