"""First tracks: one camera's wall, handed on from keyframe to keyframe."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float

from trainer.cameras import Cameras, Lens
from trainer.capture.tracks import MIN_MARGIN, Tracks, follow
from trainer.capture.travel import Travel
from trainer.capture.unrolling import CYLINDER, Tile, to_pixels, unroll
from trainer.progress import threaded

AROUND, WINDOW, PATCHES = 800, 19, 300
SECTOR, MAX_TWIST, SWAY = 42, 36, 10  # In pixels at half size.
SHIFTS = -14, 56


@dataclass(frozen=True)
class Chain:
    """`motion` is each frame's twist in radians and its travel in radii, since the first."""

    tracks: Tracks
    motion: Float[np.ndarray, "frame 2"]


def _without_fixed_pattern(tiles: list[Tile]) -> list[Tile]:
    fixed = np.mean([tile.signed for tile in tiles], 0)
    return [replace(tile, pixels=(tile.pixels - fixed).clip(0, 255).astype(np.uint8)) for tile in tiles]


def _correlations(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "sector along around"]:
    """Of each sector of `first`, at each shift."""
    padded = np.pad(second, ((SHIFTS[1], -SHIFTS[0]), (MAX_TWIST, MAX_TWIST)))
    return np.array(
        [
            cv2.matchTemplate(
                padded[:, left : left + SECTOR + 2 * MAX_TWIST], first[:, left : left + SECTOR], cv2.TM_CCORR
            )
            for left in range(0, first.shape[1], SECTOR)
        ]
    )


def _shifts(tiles: list[Tile]) -> list[Float[np.ndarray, "sector 2"]]:
    """From each tile to the next. Sectors agree on a shift, from which the cable's swing lets each differ a little."""
    inside = cv2.pyrDown((tiles[0].margin > 0).astype(np.float32))
    overlaps = _correlations(inside, inside)
    weights, halves = 1 / np.sqrt(overlaps + 0.2 * overlaps.max()), [cv2.pyrDown(tile.signed) for tile in tiles]

    def one(place: int) -> np.ndarray:
        scores = _correlations(halves[place], halves[place + 1]) * weights
        total = sum(cv2.dilate(score, np.ones((SWAY + 1, SWAY + 1))) for score in scores) + 0.3 * scores.sum(0)
        usual = np.array(cv2.minMaxLoc(total)[3])
        left, top = (usual - SWAY).clip(0)
        peaks = [cv2.minMaxLoc(score[top : usual[1] + SWAY + 1, left : usual[0] + SWAY + 1]) for score in scores]
        found = [
            np.add(peak[3], [left, top]) if peak[1] > 3 * score.std() else usual
            for peak, score in zip(peaks, scores, strict=True)
        ]
        return np.asarray(2.0 * (np.array(found) - [MAX_TWIST, SHIFTS[1]]))

    return threaded(one, range(len(tiles) - 1), "Matching frames")


def _handed_on(first: Tile, second: Tile, places: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patches that are lost are sought again where a smooth motion through the others puts them."""
    found, good = follow(first, second, places, guesses, WINDOW, 1)
    turn, along = 2 * np.pi * places[:, 0] / AROUND, places[:, 1] / len(first.pixels) - 0.5
    terms = np.column_stack([wave * along**power for wave in (1, np.cos(turn), np.sin(turn)) for power in (0, 1)])
    usual = np.median(guesses - places, 0)
    for levels in (0, 1, 0, 1, 0):
        weights, shifts = good.astype(float), found - places - usual
        for reach in (16, 8, 4, 3):
            weighted = terms.T * weights
            smooth = terms @ np.linalg.solve(weighted @ terms + 0.01 * np.eye(6), weighted @ shifts)
            misses = np.linalg.norm(shifts - smooth, axis=1)
            weights = good / (1 + (misses / reach) ** 2) ** 2
        if (again := ~good | (misses > 5)).any():
            found[again], good[again] = follow(
                first, second, places[again], (places + usual + smooth)[again], WINDOW, levels
            )
        if not levels and good.mean() > 0.7:
            break
    return found, good & (np.linalg.norm(found - places - usual - smooth, axis=1) < WINDOW)


def chain(pictures: list[np.ndarray], lens: Lens, travel: Travel) -> Chain:
    """The camera is taken to ride the axis of a round bore. The tracks then show how it does not."""
    cameras = Cameras.of([lens] * len(pictures), [travel.bore_from_camera] * len(pictures))
    tiles = _without_fixed_pattern(unroll(pictures, cameras, CYLINDER, AROUND))
    live, numbers, count = np.empty((0, 2)), np.empty(0, int), 0
    sights, steps, spacing = [], [np.zeros(2)], max(7, round((np.count_nonzero(tiles[0].margin) / PATCHES) ** 0.5))
    for view, (tile, shifts) in enumerate(zip(tiles, [*_shifts(tiles), None], strict=True)):
        vacant = (tile.margin >= MIN_MARGIN).astype(np.uint8)
        for place in live.astype(int).tolist():
            cv2.circle(vacant, place, spacing, 0, -1)
        if (corners := cv2.goodFeaturesToTrack(tile.pixels, 0, 0.02, spacing, mask=vacant, blockSize=7)) is not None:
            live, numbers = np.vstack([live, corners[:, 0]]), np.append(numbers, count + np.arange(len(corners)))
            count += len(corners)
        sights.append((numbers, np.full(len(live), view), live + tile.corner))
        if shifts is not None:
            steps.append(np.median(shifts, 0))
            if len(live):
                guesses = live + shifts[(live[:, 0] // (2 * SECTOR)).astype(int)]
                found, good = _handed_on(tile, tiles[view + 1], live, guesses)
                steps[-1] = np.median((found - live)[good], 0) if good.sum() > 5 else steps[-1]
                live, numbers = found[good], numbers[good]
    points, views, places = map(np.concatenate, zip(*sights, strict=True))
    tracks = Tracks(points, views, to_pixels(places, views, cameras, CYLINDER, AROUND))
    return Chain(tracks.pruned(), -np.cumsum(steps, 0) * 2 * np.pi / AROUND)
