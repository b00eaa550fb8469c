"""Patches of wall, followed from one unrolled view to others."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.cameras import Cameras
from trainer.capture.unrolling import Surface, Tile, to_pixels
from trainer.progress import threaded

MIN_CORRELATION = 0.55
WINDOW, MIN_MARGIN = 21, 6
VIEWS_PER_POINT = 8


@dataclass(frozen=True)
class Tracks:
    """Sightings of points, in order of point."""

    points: Int[np.ndarray, " sight"]
    views: Int[np.ndarray, " sight"]
    pixels: Float[np.ndarray, "sight 2"]

    def __getitem__(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(self.points[chosen], self.views[chosen], self.pixels[chosen])

    def pruned(self) -> "Tracks":
        """In order, and without points that have fewer than three sightings. The rest keep their numbers."""
        tracks = self[np.isfinite(self.pixels[:, 0])]
        tracks = tracks[np.bincount(tracks.points)[tracks.points] >= 3]
        return tracks[np.argsort(tracks.points, kind="stable")]


def _patches(pixels: np.ndarray, places: np.ndarray, window: int) -> Float[np.ndarray, "place pixel"]:
    """Of unit length."""
    offsets = np.stack(np.meshgrid(*[np.arange(-(window // 2), window // 2 + 1, 2)] * 2), -1).reshape(-1, 2)
    patches = cv2.remap(pixels, (places[:, None] + offsets).astype(np.float32), None, cv2.INTER_LINEAR, borderValue=128)
    patches = patches - patches.mean(1, np.float32, keepdims=True)
    return np.asarray(patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-3))


def follow(
    first: Tile, second: Tile, starts: np.ndarray, guesses: np.ndarray, window: int, levels: int
) -> tuple[Float[np.ndarray, "place 2"], Bool[np.ndarray, " place"]]:
    """Where patches of one tile lie in another, by Lucas and Kanade, and which of them correlate there."""
    reach, height = window * 2**levels, len(first.pixels)
    rows = min(int(max(np.ptp(starts[:, 1]), np.ptp(guesses[:, 1]))) + 2 * reach, height)
    tops = [int(np.clip(places[:, 1].min() - reach, 0, height - rows)) for places in (starts, guesses)]
    found, tracked, _ = cv2.calcOpticalFlowPyrLK(
        first.pixels[tops[0] : tops[0] + rows],
        second.pixels[tops[1] : tops[1] + rows],
        (starts - [0, tops[0]]).astype(np.float32),
        (guesses - [0, tops[1]]).astype(np.float32),
        winSize=(window, window),
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 0.01),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    found = found + [0, tops[1]]
    alike = (_patches(first.pixels, starts, window) * _patches(second.pixels, found, window)).sum(1)
    return found, (tracked[:, 0] > 0) & (alike > MIN_CORRELATION) & (second.margin_at(found) >= MIN_MARGIN - 2)


def _showing(tiles: list[Tile], places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The place, the view and the margin, for each view that shows one of these places, which are in order of depth."""
    rows, depths = [], places[:, 1].copy()
    for view, tile in enumerate(tiles):
        near = np.arange(*np.searchsorted(depths, tile.corner[1] + np.array([0, len(tile.pixels)])))
        margins = tile.margin_at(tile.local(places[near]))
        rows.append(np.stack([near, np.full(len(near), view), margins])[:, margins >= MIN_MARGIN])
    points, views, margins = np.concatenate(rows, 1)
    return points, views, margins


def on_wall(
    tiles: list[Tile], cameras: Cameras, sensors: np.ndarray, surface: Surface, spacing: float, levels: int
) -> tuple[Tracks, Float[np.ndarray, "point 3"], float]:
    """Tracks of a lattice of patches, each from its nearest view; their places; and the share that was followed.

    The lattice is `spacing` radii wide, and twice as fine where two cameras overlap.
    """
    around = tiles[0].around
    density, tops = around / (2 * np.pi), [tile.corner[1] for tile in tiles]
    columns = 2 * round(2 * np.pi / spacing)
    rows = np.arange(min(tops), max(tops) + len(tiles[0].pixels), around / columns)
    lattice = np.stack(np.meshgrid(np.arange(columns), np.arange(len(rows))), -1).reshape(-1, 2)
    places = np.rint(lattice * around / columns + [0, rows[0]])
    points, views, margins = _showing(tiles, places)
    shared = np.bincount(np.unique(points * (sensors.max() + 1) + sensors[views]) // (sensors.max() + 1)) > 1
    away = np.abs(places[points, 1] / density - cameras.centres[views, 2]) + 0.5 * (margins <= WINDOW // 2)
    order = np.lexsort([away, points])
    order = order[(shared[points] | (lattice[points] % 2 == 0).all(1))[order]]
    points, views = points[order], views[order]
    firsts, counts = np.searchsorted(points, points), np.bincount(points)[points]
    ranks, sources = np.arange(len(points)) - firsts, views[firsts]
    spread = (ranks * VIEWS_PER_POINT // counts) != ((ranks - 1) * VIEWS_PER_POINT // counts)
    tried = np.flatnonzero((ranks > 0) & (spread | shared[points] & (ranks < 2 * VIEWS_PER_POINT)))
    pairs = sources[tried] * len(tiles) + views[tried]
    jobs = np.split(tried[np.argsort(pairs, kind="stable")], np.flatnonzero(np.diff(np.sort(pairs))) + 1)
    found, good = places[points], ranks == 0

    def one(job: np.ndarray) -> None:
        first, second, starts = tiles[sources[job[0]]], tiles[views[job[0]]], places[points[job]]
        local, good[job] = follow(first, second, first.local(starts), second.local(starts), WINDOW, levels)
        found[job] = local + second.corner

    threaded(one, [job for job in jobs if len(job)], "Following the wall")
    tracks = Tracks(points[good], views[good], to_pixels(found[good], views[good], cameras, surface, around))
    return tracks.pruned(), surface.at(*(places.T / density)), float(good[tried].mean()) if len(tried) else 0.0
