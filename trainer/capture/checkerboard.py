"""A lens from footage of a checkerboard."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens
from trainer.capture.calibration.intrinsics import parse_lens
from trainer.capture.footage import Stream
from trainer.errors import InputError

MIN_VIEWS, MAX_VIEWS, MAX_SEARCHED = 8, 40, 120
MIN_MOVE = 0.02  # Of the picture's width, between two views that both count.
MIN_TILT_DEG = 6.0  # RMS, about the axis with the least.
MIN_REACH, MAX_RMS_PX, MAX_FOCAL_BOUND_PCT = 0.7, 1.5, 1.0

Corners = Float[np.ndarray, "corner 2"]


@dataclass(frozen=True)
class Calibration:
    """`focal_bound_pct` is a 95% bound."""

    lens: Lens
    focal_bound_pct: float
    rms_px: float
    views: int


def _distinct_views(stream: Stream, board: tuple[int, int]) -> tuple[list[Corners], tuple[int, int]]:
    """A board that is held still counts once, or the lens would seem far better known than it is."""

    def corners(_: int, __: float, rgb: np.ndarray) -> Corners | None:
        found, places = cv2.findChessboardCornersSB(
            cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), board, flags=cv2.CALIB_CB_ACCURACY
        )
        return places.reshape(-1, 2) if found else None

    stream.require_within_limits()
    sizes = list(stream.each(lambda _, __, rgb: (rgb.shape[1], rgb.shape[0]), "Reading"))
    if len(set(sizes)) > 1:
        raise InputError(f"The frames of '{stream.name}' differ in size, so one calibration cannot fit them.")
    views: list[Corners] = []
    for own in stream.each(corners, "Finding the board in", list(range(0, len(sizes), -(-len(sizes) // MAX_SEARCHED)))):
        if own is not None and all(
            np.abs(np.sort(own, 0) - np.sort(other, 0)).max() > MIN_MOVE * sizes[0][0] for other in views
        ):
            views.append(own)
    return views[:: len(views) // MAX_VIEWS + 1], sizes[0]


def calibrate_stream(stream: Stream, board: tuple[int, int]) -> Calibration:
    """`board` counts inner corners. The squares' size does not matter."""
    views, size = _distinct_views(stream, board)
    if len(views) < MIN_VIEWS:
        raise InputError(
            f"A board with {board[0]}x{board[1]} inner corners was found in {len(views)} different places in "
            f"'{stream.name}', and {MIN_VIEWS} are needed. Count the corners inside the board, not its squares."
        )
    if (
        reach := np.linalg.norm(np.concatenate(views) - np.divide(size, 2), axis=1).max() / np.hypot(*size) * 2
    ) < MIN_REACH:
        raise InputError(
            f"In '{stream.name}' the board gets only {reach:.0%} of the way to the picture's corners. Move it "
            "into them."
        )
    flat = np.zeros((board[0] * board[1], 3), np.float32)
    flat[:, :2] = np.mgrid[: board[0], : board[1]].T.reshape(-1, 2)
    rms, matrix, distortion, turns, _, deviations, *_ = cv2.calibrateCameraExtended(
        [flat] * len(views), views, size, None, None
    )
    bound = float(200 * (deviations.ravel()[:2] / matrix.diagonal()[:2]).max())
    if not rms < MAX_RMS_PX:
        raise InputError(
            f"No lens fits the board in '{stream.name}' ({rms:.1f} pixels RMS). It may be bent or blurred, or the "
            "lens a fisheye."
        )
    # Parallel boards fit any focal length, and OpenCV then reports a tiny deviation for a wrong one.
    normals = Rotation.from_rotvec(np.reshape(turns, (-1, 3))).as_matrix()[..., 2]
    if np.degrees(np.sqrt(np.linalg.eigvalsh(normals.T @ normals / len(normals))[0].clip(0))) < MIN_TILT_DEG:
        raise InputError(f"The board faces one way throughout '{stream.name}'. Tilt it up, down, left and right.")
    if not bound < MAX_FOCAL_BOUND_PCT:
        raise InputError(
            f"'{stream.name}' gives the focal length only to {bound:.1f}%. Tilt the board further, in several "
            "directions."
        )
    lens, _ = parse_lens({"resolution": list(size), "K": matrix.tolist(), "D": distortion.tolist()})
    return Calibration(lens, bound, float(rms), len(views))
