"""Recognizes files of camera poses by name, so that posing images again never passes over them silently."""

import re
from collections.abc import Iterable
from pathlib import Path

from trainer.data.dataparsers.metashape import is_camera_export
from trainer.io.images import visible

READABLE_NAMES = re.compile(
    r"transforms(_train)?\.json|poses_bounds\.npy|sparse|colmap|cameras\.(bin|txt)|(corrected_)?cameras|keyframes"
    r"|frame_annotations\.jgz"
)
# RealityCapture, Metashape projects, VisualSFM, Bundler, Meshroom, OpenSfM, OpenMVG, MVSNet, IDR, Record3D and others.
UNREADABLE_NAMES = re.compile(
    r".*\.(xmp|ps[xz]|nvm|sfm|cam|mvs)|bundle.*\.out|(reconstruction|sfm_data|transforms.*|metadata|frame_\d+)\.json"
    r"|cameras?(_\w+)?\.(npz|npy|xml)|cams"
    r"|((cam|camera|gt)_?)?(poses?|extrinsics?|traj|trajectory|odometry|groundtruth)(\.(txt|json|np[yz]|csv|ya?ml))?"
)


def describe_pose_files(image_directories: Iterable[Path]) -> list[str]:
    """Return a message for each of `image_directories`, and of their parents, that holds camera poses."""
    directories = [path.resolve() for path in image_directories]
    messages = []
    for directory in dict.fromkeys([*directories, *(path.parent for path in directories)]):
        try:
            entries = [path for path in visible(directory) if path not in directories]
        except PermissionError:
            continue
        readable = [path for path in entries if READABLE_NAMES.fullmatch(path.name.lower()) or is_camera_export(path)]
        unreadable = [path for path in entries if UNREADABLE_NAMES.fullmatch(path.name.lower())]
        if readable:
            messages.append(f"Not using the poses in {readable[0]}. To train with them, give {directory} to `fit`.")
        elif unreadable:
            messages.append(
                f"{unreadable[0]} may hold camera poses, but in a format that is not read. "
                "To use them, convert them to a COLMAP model or a transforms.json."
            )
    return messages
