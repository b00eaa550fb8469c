"""The split files of NeRF's Blender data set."""

from dataclasses import replace
from pathlib import Path

from trainer.data.dataparsers.transforms import parse_transforms
from trainer.data.scene import Scene

FILE = "transforms_train.json"


def find_scene(path: Path) -> Scene | None:
    """Read the training views, and the test views if they are there."""
    if not (path / FILE).is_file():
        return None
    scene = parse_transforms(path / FILE)
    if not (test_file := path / "transforms_test.json").is_file():
        return scene
    return replace(scene, views=scene.views + [replace(view, test=True) for view in parse_transforms(test_file).views])
