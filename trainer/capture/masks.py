"""Finds what stays put while the wall moves: burned-in text, black borders, a fisheye's rim and parts of the rig."""

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from trainer.data.images import resized

WIDTH, FRAMES = 480, 32
BLACK, FAINT_EDGE, INK = 12.0, 2.5, 9.0  # Grey levels.
SMALL_PART, STILL = 0.12, 0.4


def _blurred(pictures: np.ndarray, sigma: float) -> np.ndarray:
    return np.array([cv2.GaussianBlur(picture, (0, 0), sigma) for picture in pictures])


def _fixed_marks(greys: Float[np.ndarray, "frame height width"]) -> Bool[np.ndarray, "height width"]:
    """Edges that are the same in most frames, and places such as a counter that always have far more than the wall."""
    fine = greys - _blurred(greys, 2)
    fixed = np.median(fine, 0)
    steady, moving = np.sqrt(_blurred(np.array([fixed**2, np.median((fine - fixed) ** 2, 0)]), 1.5))
    busy = np.sqrt(np.quantile(_blurred(fine**2, 2), 0.25, 0))
    return np.asarray((steady > np.maximum(3 * moving, FAINT_EDGE)) | (busy > max(6 * np.median(busy), INK)))


def _from_border(marked: np.ndarray) -> np.ndarray:
    return np.asarray(marked & ~ndimage.binary_fill_holes(~marked))


def usable_pixels(greys: list[np.ndarray]) -> Bool[np.ndarray, "height width"]:
    """From frames taken at different depths. Wall behind a masked pixel is not seen through it."""
    height, width = greys[0].shape
    size = (WIDTH, round(WIDTH * height / width)) if width > WIDTH else (width, height)
    small = np.array([resized(grey, *size) for grey in greys], np.float32)
    dark = np.quantile(small, 0.9, 0) < BLACK
    mottle = _blurred(light := np.log(small + 4), 1.5) - _blurred(light, 5)
    change = cv2.GaussianBlur(np.median(np.abs(mottle - np.median(mottle, 0)), 0), (0, 0), 2)
    still = change < STILL * np.median(change[~dark] if not dark.all() else change)
    # The far end of the bore is dark and still too, but has wall all round it.
    marks = _fixed_marks(small) | cv2.dilate(_from_border(dark | still).astype(np.uint8), np.ones((7, 7)))
    labels = ndimage.label(cv2.morphologyEx(marks, cv2.MORPH_CLOSE, np.ones((7, 11))) == 0)[0]
    areas = np.bincount(labels.ravel())[1:]
    usable = cv2.erode(np.append(False, areas >= SMALL_PART * areas.sum())[labels].astype(np.uint8), np.ones((3, 3)))
    return np.asarray(cv2.resize(usable, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0)
