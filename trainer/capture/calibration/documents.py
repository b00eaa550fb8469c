"""Splits a JSON, YAML or XML calibration file into one entry per camera."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from trainer.errors import reading
from trainer.io.tables import number
from trainer.validation import require_type

SUFFIXES = (".json", ".yml", ".yaml", ".xml")
MATRIX_KEYS = ("cameramatrix", "mtx", "k")
INTRINSICS_KEYS = {"fx", "intrinsics", *MATRIX_KEYS}

type Entry = dict[str, Any]


def normalize_key(key: str) -> str:
    """Map `camera_matrix`, `cameraMatrix` and `Camera Matrix` to one spelling."""
    return re.sub(r"[\W_]", "", key.lower())


def parse_numbers(value: Any) -> np.ndarray:
    """Flatten a scalar, nested lists or a `{rows, cols, data}` matrix. Whatever is not a number becomes NaN."""
    if isinstance(value, dict):
        value = value["data"] if "data" in value else list(value.values())
    if isinstance(value, list):
        return np.concatenate([np.empty(0), *map(parse_numbers, value)])
    return np.array([number(str(value))])


def _convert_xml(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _convert_xml(child) for child in element}
    words = (element.text or "").replace('"', "").split()
    return words[0] if len(words) == 1 else words


def _create_object(pairs: list[tuple[str, Any]]) -> Entry:
    entry = dict(pairs)
    for key, value in pairs:
        if entry[key] is not value and entry[key] != value:
            raise ValueError(f"'{key}' is given twice")
    return entry


def _read_document(path: Path) -> Entry:
    with reading(path, "a camera calibration", yaml.YAMLError, ElementTree.ParseError):
        if path.suffix.lower() == ".xml":
            document = _convert_xml(ElementTree.parse(path).getroot())
        elif path.suffix.lower() in (".yml", ".yaml"):
            # OpenCV's "%YAML:1.0" is not a valid directive. BaseLoader ignores its tags and builds only strings.
            text = re.sub(r"\A\s*%YAML.*", "", path.read_text("utf-8-sig"))
            document = yaml.load(text, yaml.BaseLoader)
        else:
            document = json.loads(path.read_bytes(), object_pairs_hook=_create_object)
        return require_type(document, dict, "the top level")


def _has_intrinsics(value: Any) -> bool:
    return isinstance(value, dict) and not INTRINSICS_KEYS.isdisjoint(map(normalize_key, value))


def _read_file_entries(path: Path) -> dict[str, Entry]:
    document = _read_document(path)
    cameras = {name: value for name, value in document.items() if _has_intrinsics(value)}
    if not cameras:
        cameras = {name: value for name, value in document.items() if isinstance(value, dict)}
    if _has_intrinsics(document) or not cameras:
        return {path.stem.lower(): document}
    shared = {key: value for key, value in document.items() if key not in cameras}
    return {name.strip().lower(): shared | entry for name, entry in cameras.items()}


def read_entries(path: Path) -> dict[str, Entry]:
    """Return each camera's entry by lower-case name. Keys beside the cameras in a file apply to all of them.

    `path` may be a directory with one file per camera.
    """
    if not path.is_dir():
        return _read_file_entries(path)
    entries: dict[str, Entry] = {}
    for file in sorted(path.iterdir()):
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
            file_entries = {name: entry for name, entry in _read_file_entries(file).items() if _has_intrinsics(entry)}
            if len(file_entries) == 1:
                file_entries = {file.stem.lower(): next(iter(file_entries.values()))}
            if duplicates := entries.keys() & file_entries.keys():
                raise ValueError(f"two files calibrate the camera '{min(duplicates)}'")
            entries |= file_entries
    return entries
