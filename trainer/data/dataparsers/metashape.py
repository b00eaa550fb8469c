"""Agisoft Metashape's exported cameras (XML)."""

from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from trainer.cameras import Lens
from trainer.data.dataparsers.image_directories import DOWNSCALED_NAME
from trainer.data.scene import Scene, View, create_pose
from trainer.errors import InputError, reading
from trainer.io.images import SUFFIXES
from trainer.progress import note

HEAD_BYTES = 4096
FISHEYE_TYPES = ("fisheye", "equidistant_fisheye")
MAX_UNREPORTED_ERROR_PX = 0.1
IMAGE_PATTERNS = ("*", "*/*", "*/*/*")
NON_IMAGE_DIRECTORIES = {"masks", "depth", "depths"}


def is_camera_export(path: Path) -> bool:
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return b"<document" in head and b"<chunk" in head


def _parse_numbers(element: Element, tag: str, default: str = "0") -> np.ndarray:
    return np.array(element.findtext(tag, default).split(), float)


def _parse_lens(sensor: Element) -> Lens:
    calibration = sensor.find("calibration[@class='adjusted']")
    calibration = sensor.find("calibration") if calibration is None else calibration
    resolution = sensor.find("resolution")
    if resolution is None:
        raise KeyError("resolution")
    width = int(resolution.attrib["width"])
    height = int(resolution.attrib["height"])
    sensor_type = sensor.get("type", "frame")
    if sensor_type == "spherical":
        return Lens.create_panorama(width, height)
    if sensor_type not in ("frame", *FISHEYE_TYPES):
        raise ValueError(f"the sensor type '{sensor_type}' is not supported")
    if calibration is None:
        raise KeyError("calibration")
    values = {child.tag: float(child.text) for child in calibration if child.text and child.text.strip()}
    if "fx" in values:  # Before version 1.2, with the principal point from the corner.
        intrinsics = [values.pop(name) for name in ("fx", "fy", "cx", "cy")]
    else:
        focal = values.pop("f")
        intrinsics = [
            focal + values.pop("b1", 0),
            focal,
            width / 2 + values.pop("cx", 0),
            height / 2 + values.pop("cy", 0),
        ]
    k1, k2, k3, k4, p1, p2 = (values.pop(name, 0.0) for name in ("k1", "k2", "k3", "k4", "p1", "p2"))
    fx, fy, cx, cy = intrinsics
    skew = values.pop("b2", 0.0) + values.pop("skew", 0.0)
    if abs(skew) * height / 2 > MAX_UNREPORTED_ERROR_PX * fy:
        note(f"Ignoring a skew of {skew:g} px in sensor {sensor.get('id')}. Optimize the cameras without b2.")
    if ignored := [name for name, value in values.items() if value]:
        note(
            f"Ignoring the terms {', '.join(ignored)} of sensor {sensor.get('id')}. Optimize the cameras without them."
        )
    # Metashape's p1 is OpenCV's p2.
    return Lens(width, height, fx, fy, cx, cy, k1, k2, k3, k4, p1=p2, p2=p1, fisheye=sensor_type in FISHEYE_TYPES)


def _parse_world_from_component(chunk: Element, component_id: str | None) -> np.ndarray:
    """Return the similarity transform from internal coordinates to those of the markers, scale bars or GPS."""
    components = [component for component in chunk.iter("component") if component.get("id") == component_id]
    transforms = [element.find("transform") for element in (*components, chunk)]
    transform = next((transform for transform in transforms if transform is not None), None)
    matrix = np.eye(4)
    if transform is not None:
        matrix[:3, :3] = _parse_numbers(transform, "rotation", "1 0 0 0 1 0 0 0 1").reshape(3, 3)
        matrix[:3, :3] *= _parse_numbers(transform, "scale", "1").item()
        matrix[:3, 3] = _parse_numbers(transform, "translation", "0 0 0").reshape(3)
    return matrix


def _index_images(directory: Path) -> dict[str, list[Path]]:
    """Map each image's name and stem to its paths, at the shallowest depth that has it."""
    index: dict[str, list[Path]] = {}
    for pattern in IMAGE_PATTERNS:
        level = defaultdict(list)
        for path in sorted(directory.glob(pattern)):
            parents = path.relative_to(directory).parts[:-1]
            is_excluded = any(DOWNSCALED_NAME.fullmatch(name) or name in NON_IMAGE_DIRECTORIES for name in parents)
            if path.suffix.lower() in SUFFIXES and not is_excluded:
                level[path.name].append(path)
                level[path.stem].append(path)
        index = dict(level) | index
    return index


def _find_image(path: Path, index: dict[str, list[Path]], label: str, group_label: str | None) -> Path:
    matches = index.get(label) or index.get(Path(label).stem) or [path.parent / "images" / label]
    matches = [match for match in matches if match.parent.name == group_label] or matches
    if len(matches) > 1:
        raise InputError(f"The camera '{label}' in {path} matches both {matches[0]} and {matches[1]}.")
    return matches[0]


def _read_export(path: Path) -> Scene:
    with reading(path, "Metashape cameras", ElementTree.ParseError):
        chunks = ElementTree.parse(path).getroot().findall("chunk")
        if len(chunks) != 1:
            raise ValueError(f"it has {len(chunks)} chunks; export the cameras of one")
        cameras = chunks[0].findall("cameras//camera")
        aligned = [
            camera for camera in cameras if camera.findtext("transform") and camera.get("enabled") not in ("false", "0")
        ]
        if not aligned:
            raise ValueError("it has no aligned camera")
        component_id = Counter(camera.get("component_id") for camera in aligned).most_common(1)[0][0]
        aligned = [camera for camera in aligned if camera.get("component_id") == component_id]
        if len(aligned) < len(cameras):
            note(
                f"{len(cameras) - len(aligned)} of {len(cameras)} cameras in {path.name} are disabled, not aligned or "
                "outside the largest component, and were skipped."
            )
        sensors = {sensor.attrib["id"]: sensor for sensor in chunks[0].findall("sensors/sensor")}
        lenses = {key: _parse_lens(sensors[key]) for key in {camera.attrib["sensor_id"] for camera in aligned}}
        group_labels = {camera: group.get("label") for group in chunks[0].iter("group") for camera in group}
        world_from_component = _parse_world_from_component(chunks[0], component_id)
        index = _index_images(path.parent)
        views = []
        for camera in aligned:
            image = _find_image(path, index, camera.attrib["label"], group_labels.get(camera))
            pose = create_pose(world_from_component @ _parse_numbers(camera, "transform").reshape(4, 4))
            views.append(
                View(image.relative_to(path.parent).as_posix(), image, lenses[camera.attrib["sensor_id"]], pose)
            )
    if len({view.image for view in views}) < len(views):
        raise InputError(f"Several cameras in {path} have one label, so their images cannot be told apart.")
    return Scene(views)


def find_scene(path: Path) -> Scene | None:
    """`path` is the XML file or its directory. The images are beside the file, or up to two directories below it."""
    files = [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if is_camera_export(file)]
    if len(files) > 1:
        raise InputError(f"{path} holds several Metashape exports. Name one, such as {files[0]}.")
    return _read_export(files[0]) if files else None
