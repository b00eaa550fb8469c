"""How good each frame is, and how far the picture moved since the last."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from trainer.capture.footage import Stream
from trainer.data.images import DARK, flat_field, resized
from trainer.progress import note

THUMBNAIL = 192
FLOW_STRIDE = 12


@dataclass(frozen=True)
class Scores:
    """One camera's frames. `flows` is how the picture moved since the last frame, in picture widths.

    `notes` describe damage that the reader passed over.
    """

    times_s: Float[np.ndarray, " frame"]
    nr_snr_db: Float[np.ndarray, " frame"]
    sharpness: Float[np.ndarray, " frame"]
    flows: Float[np.ndarray, "frame place 2"]
    sizes: list[tuple[int, int]]
    notes: tuple[str, ...] = ()

    @property
    def motion(self) -> Float[np.ndarray, " frame"]:
        """All movement so far, whichever way."""
        return np.cumsum(np.median(np.linalg.norm(self.flows, axis=2), 1))

    @property
    def travel(self) -> Float[np.ndarray, " frame"]:
        """Movement along the way that the footage mostly goes at first, so that a reversal counts back."""
        flows = self.flows.reshape(len(self.flows), -1)
        usual = np.linalg.eigh(flows.T @ flows)[1][:, -1]
        speeds = np.linalg.norm(usual.reshape(-1, 2), axis=1)
        travel = np.cumsum(flows @ usual) * np.quantile(speeds[speeds > 0.1 * speeds.max()], 0.75)
        return np.asarray(travel * np.sign(travel[np.abs(travel).argmax()]))


def _variance(pixels: np.ndarray) -> float:
    return float(cv2.meanStdDev(pixels)[1].item()) ** 2 + 1e-6


def nr_snr_db(grey: UInt8[np.ndarray, "height width"]) -> float:
    """Equation 4. Blur removes the 'noise' it divides by, so blurred frames score higher."""
    signal = cv2.boxFilter(grey, cv2.CV_32F, (3, 3))
    return 10 * float(np.log10(_variance(signal) / _variance(grey - signal)))


def sharpness(grey: UInt8[np.ndarray, "height width"]) -> float:
    """Contrast in the band just coarser than sensor noise, as a share of the brightness.

    It is the median over the picture, so that burned-in text does not count.
    """
    half = cv2.pyrDown(grey.astype(np.float32))
    return float(np.sqrt(np.median(resized(cv2.Laplacian(half, cv2.CV_32F) ** 2, 8, 6))) / (half.mean() + 1))


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    """Dark parts are blank, so that their noise does not count as movement."""
    small = resized(grey, THUMBNAIL, THUMBNAIL)
    return flat_field(small * (small > DARK), 4)


def score(stream: Stream, with_motion: bool) -> Scores:
    """Only a few frames are held at a time."""
    flow, last, flows = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST), None, []
    flow.setFinestScale(1)

    def one(index: int, time: float, rgb: np.ndarray) -> tuple[float, float, float, tuple[int, int], np.ndarray | None]:
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        thumbnail = _thumbnail(grey) if with_motion else None
        return time, nr_snr_db(grey), sharpness(grey), (grey.shape[1], grey.shape[0]), thumbnail

    rows = []
    notes: list[str] = []
    for *row, thumbnail in stream.each(one, "Scoring", report=notes.append):
        rows.append(row)
        if with_motion:
            moved = flow.calc(thumbnail if last is None else last, last := thumbnail, None)
            moved[cv2.dilate(cv2.absdiff(thumbnail, 128), None) == 0] = 0
            flows.append(
                moved[FLOW_STRIDE // 2 :: FLOW_STRIDE, FLOW_STRIDE // 2 :: FLOW_STRIDE].reshape(-1, 2) / THUMBNAIL
            )
    times, snr, sharp, sizes = zip(*rows, strict=True)
    for sentence in notes:
        note(sentence)
    return Scores(np.array(times, float), np.array(snr), np.array(sharp), np.array(flows), list(sizes), tuple(notes))
