"""Depths of matched keypoints in a posed scene. With few views, colour alone lets a field settle on false surfaces."""

import cv2
import numpy as np
from jaxtyping import Float

from trainer.capture.features import mutual_matches, rooted
from trainer.data.scene import Scene, View
from trainer.progress import threaded

MAX_TIED_VIEWS = 150
NEIGHBOURS, WORKING_PIXELS, KEYPOINTS = 4, 1200, 4000
MISS_PIXELS, MIN_ANGLE, AGREEMENT = 2.0, 0.05, 0.03


def _keypoints(view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Places as shares of the picture's size, world directions, descriptors, and a pixel's angle."""
    lens = view.lens.shrunk(max(1, max(view.lens.width, view.lens.height) / WORKING_PIXELS))
    grey = cv2.cvtColor(view.pixels(lens), cv2.COLOR_RGBA2GRAY)
    sift = cv2.SIFT.create(KEYPOINTS, contrastThreshold=0.005)
    points, descriptors = sift.detectAndCompute(cv2.createCLAHE(2.0).apply(grey), view.usable(lens).astype(np.uint8))
    pixels = np.array([point.pt for point in points]).reshape(-1, 2) + 0.5
    directions = lens.unproject(pixels) @ view.world_from_camera[:3, :3].T.astype(np.float32)
    return pixels / [lens.width, lens.height], directions, rooted(descriptors), 1 / lens.fx


def find_ties(scene: Scene) -> Float[np.ndarray, "tie 4"]:
    """Rows of view, x and y as shares of its size, and distance along the ray. Test views take no part.

    A keypoint counts when two other views, each searched along its epipolar line, give it the same distance.
    """
    train = np.flatnonzero(~scene.test).tolist()
    found = dict(
        zip(train, threaded(lambda view: _keypoints(scene.views[view]), train, "Finding keypoints"), strict=True)
    )
    centres = scene.cameras.centres

    def distances(view: int, other: int) -> np.ndarray:
        (_, ours, our_looks, angle), (_, theirs, their_looks, _) = found[view], found[other]
        baseline = centres[other] - centres[view]
        planes = np.cross(ours, baseline).astype(np.float32)
        planes /= np.linalg.norm(planes, axis=1, keepdims=True) + 1e-12
        a, b = mutual_matches(our_looks, their_looks, np.abs(planes @ theirs.T) < MISS_PIXELS * angle).T
        normal, result = np.cross(ours[a], theirs[b]), np.full(len(ours), np.nan)
        reach = (np.cross(baseline, theirs[b]) * normal).sum(1) / ((normal**2).sum(1) + 1e-12)
        result[a] = np.where((reach > 0) & (np.linalg.norm(normal, axis=1) > MIN_ANGLE), reach, np.nan)
        return result

    def ties(view: int) -> np.ndarray:
        others = sorted(set(train) - {view}, key=lambda other: float(np.linalg.norm(centres[other] - centres[view])))
        votes = np.sort([distances(view, other) for other in others[:NEIGHBOURS]], 0)
        agreed = np.fmin.reduce(
            np.where(np.diff(votes, axis=0) < AGREEMENT * votes[1:], votes[1:], np.nan), initial=np.nan
        )
        return np.column_stack([np.full(len(agreed), view), found[view][0], agreed])[np.isfinite(agreed)]

    return np.concatenate(threaded(ties, train, "Triangulating")) if len(train) > 2 else np.empty((0, 4))
