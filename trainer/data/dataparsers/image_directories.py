"""`images/`, and the downscaled copies in `images_2/`, `images_4/` and so on that data sets ship beside it."""

import re
from dataclasses import replace
from pathlib import Path

from trainer.data.scene import View
from trainer.io.images import SUFFIXES
from trainer.progress import note

DOWNSCALED_NAME = re.compile(r"images_([0-9]+)")


def list_image_directories(root: Path) -> list[Path]:
    """Return the image directories in `root`, from the highest resolution to the lowest."""
    factors = {path: int(match[1]) for path in root.glob("images_*") if (match := DOWNSCALED_NAME.fullmatch(path.name))}
    return [path for path in (root / "images", *sorted(factors, key=factors.__getitem__)) if path.is_dir()]


def substitute_downscaled_images(views: list[View]) -> list[View]:
    """If none of the `views`' images in `images/` exists, point them at the largest copies, which match by stem."""
    if not views or any(view.image.is_file() for view in views):
        return views
    original = next((parent for parent in views[0].image.parents if parent.name == "images"), None)
    for directory in list_image_directories(original.parent) if original else ():
        assert original
        copies = {
            (original / path.relative_to(directory)).with_suffix(""): path
            for path in sorted(directory.rglob("*"))
            if path.suffix.lower() in SUFFIXES
        }
        if any(view.image.with_suffix("") in copies for view in views):
            note(f"Using the images in {directory}.")
            return [replace(view, image=copies.get(view.image.with_suffix(""), view.image)) for view in views]
    return views
