"""The scale that depth frames give to a bundle."""

import numpy as np

from trainer.capture.bundle import Bundle
from trainer.errors import InputError
from trainer.io.images import read_samples


def millimetres_per_unit(rig: Bundle) -> float | None:
    """The median of the measured depth over the bundle's, at the sightings of its points."""
    ratios = []
    for view, (frame, pose) in enumerate(zip(rig.frames, rig.cameras.world_from_camera, strict=True)):
        if frame.depth_frame:
            own, depths = rig.tracks[rig.tracks.views == view], read_samples(frame.depth_frame)
            columns, rows = (own.pixels * depths.shape[::-1] / [frame.lens.width, frame.lens.height]).astype(int).T
            ratios.append(depths[rows, columns] / ((rig.points[own.points] - pose[:3, 3]) @ pose[:3, 2]))
    if not ratios:
        return None
    measured = (joined := np.concatenate(ratios))[joined > 0]
    if len(measured) < 100 or np.median(np.abs(measured / np.median(measured) - 1)) > 0.03:
        raise InputError(
            "The depth frames do not fit the wall in the pictures. They must be aligned to colour, and within range."
        )
    return float(np.median(measured))
