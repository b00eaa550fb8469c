"""Places a rig's cameras against each other, from the strips of wall that two of them show at one instant."""

from itertools import combinations

import cv2
import numpy as np
from jaxtyping import Float
from scipy import fft
from scipy.interpolate import make_interp_spline
from scipy.optimize import least_squares
from scipy.signal import savgol_filter
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from trainer.cameras import Cameras, screwed
from trainer.capture.bundle import Bundle
from trainer.capture.keyframes import MIN_INSTANTS
from trainer.capture.travel import way_down
from trainer.capture.unrolling import CYLINDER, REACH, unroll
from trainer.errors import InputError
from trainer.shaft.axis import sample

AROUND, INSTANTS, MAX_OFFSET = 750, 48, 0.6
STEADY_INSTANTS = 31
MIN_SCORE = 5.5  # Chance peaks reach about 4.5.
STREAK, MIN_OVERLAP = 9, 30  # In pixels.
NO_OVERLAP = (
    "The rig's cameras share too little visible wall to be placed against each other. "
    "Their views must overlap, or cameras.json must give each one's rig_from_camera_mm."
)
Swings = dict[tuple[int, int], np.ndarray]


def _steadied(alone: Bundle) -> Float[np.ndarray, "frame 4 4"]:
    """One camera's poses without the cable's swing. They keep its slow drift, as its points do."""
    every = np.arange(alone.instants.min(), alone.instants.max() + 1)
    poses = make_interp_spline(alone.instants, alone.cameras.world_from_camera, 1)(every)
    poses = savgol_filter(poses, min(STEADY_INSTANTS, len(every)), 1, axis=0)[alone.instants - every[0]]
    left, _, right = np.linalg.svd(poses[:, :3, :3])
    poses[:, :3, :3] = left @ right
    return np.asarray(poses)


def _section(own: Bundle, steady: Float[np.ndarray, "frame 4 4"], mount: np.ndarray) -> Float[np.ndarray, "point 2"]:
    """The wall around a steadied camera, as seen along the bore."""
    views, points = sample(np.column_stack([own.tracks.views, own.tracks.points]), 1000).T
    local = np.einsum("pij,pi->pj", steady[views, :3, :3], own.points[points] - steady[views, :3, 3])
    return np.asarray(local @ mount[:2, :3].T)


def _common_circle(sections: list[np.ndarray]) -> tuple[float, Float[np.ndarray, "sensor 2"]]:
    """The radius that all sections share, and each camera's place in radii from its middle."""

    def misses(guess: np.ndarray) -> np.ndarray:
        places = guess[1:].reshape(-1, 2)
        walls = [np.linalg.norm(wall / guess[0] + at, axis=1) - 1 for wall, at in zip(sections, places, strict=True)]
        return np.concatenate([guess[0] * np.concatenate(walls), 0.1 * guess[1:]])

    best = least_squares(misses, np.eye(1 + 2 * len(sections))[0], loss="cauchy", f_scale=0.02).x
    return float(best[0]), best[1:].reshape(-1, 2)


def on_axis(
    alone: list[Bundle], travel: Float[np.ndarray, " instant"]
) -> tuple[Float[np.ndarray, "sensor 4 4"], Swings, float]:
    """Each camera's usual place in a bore of unit radius, but for its azimuth.

    Also how far it had swung from there, by instant and sensor, and that radius in the units of `travel`.
    """
    mounts, sections, swings = np.empty((len(alone), 4, 4)), [], Swings()
    first, last = max(own.instants.min() for own in alone), min(own.instants.max() for own in alone)
    for mount, own in zip(mounts, alone, strict=True):
        if (shared := (own.instants >= first) & (own.instants <= last)).sum() >= MIN_INSTANTS:
            own = own.only(shared)
        length = np.linalg.norm(own.cameras.centres[-1] - own.cameras.centres[0])
        own = own.moved(np.diag([np.ptp(travel[own.instants]) / length] * 3 + [1]))
        mount[:] = way_down(steady := _steadied(own)).bore_from_camera
        sections.append(_section(own, steady, mount))
        keys = zip(own.instants, own.sensors, strict=True)
        swings.update(zip(keys, np.linalg.inv(steady) @ own.cameras.world_from_camera, strict=True))
    radius, mounts[:, :2, 3] = _common_circle(sections)
    for swing in swings.values():
        swing[:3, 3] /= radius
    return mounts, swings, radius


def _spectra(rig: Bundle, pictures: list[np.ndarray], swings: Swings) -> dict[tuple[int, int], np.ndarray]:
    """Of the texture and of the outline of each camera's unrolled picture, at some instants."""
    instants, keys = np.unique(rig.instants), list(zip(rig.instants, rig.sensors, strict=True))
    some = np.isin(rig.instants, instants[:: len(instants) // INSTANTS + 1])
    views = [view for view in np.flatnonzero(some) if keys[view] in swings]
    poses = rig.rig_from_camera[rig.sensors[views]] @ np.array([swings[keys[view]] for view in views])
    cameras = Cameras(rig.cameras.lenses[views], poses)
    rows = fft.next_fast_len(round((2 * REACH + 2 * MAX_OFFSET) * AROUND / (2 * np.pi)))
    spectra = {}
    for view, tile in zip(views, unroll([pictures[view] for view in views], cameras, CYLINDER, AROUND), strict=True):
        sheet, (height, width) = np.zeros((2, rows, AROUND), np.float32), tile.pixels[:, :AROUND].shape
        texture, inside = tile.signed[:, :AROUND], tile.margin[:, :AROUND] > 0
        texture = (texture - cv2.blur(texture, (1, STREAK))) * inside  # Streaks match at any travel.
        rings = texture.sum(1, keepdims=True) / inside.sum(1, keepdims=True).clip(1)  # They match at any twist.
        sheet[:, :height, :width] = (texture - rings) * inside, inside
        spectra[keys[view]] = fft.rfft2(np.roll(sheet, tile.corner.astype(int), (2, 1)))
    return spectra


def _offset(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, float]:
    """The twist and travel that lay the second camera's wall on the first's, and how far that peak stands out."""
    firsts, seconds = (np.mean(side, 0) for side in zip(*pairs, strict=True))
    products = np.mean([first[0] * second[0].conj() for first, second in pairs], 0) - firsts[0] * seconds[0].conj()
    reach = round(MAX_OFFSET * AROUND / (2 * np.pi))
    agreement, overlap = (
        np.roll(fft.irfft2(spectrum), reach, 0)[: 2 * reach + 1]
        for spectrum in (products, firsts[1] * seconds[1].conj())
    )
    met = overlap > MIN_OVERLAP
    if not met.any():
        return np.zeros(2), 0.0
    scores = cv2.GaussianBlur(agreement / np.sqrt(np.abs(overlap) + MIN_OVERLAP) * met, (0, 0), 1)
    chance = cv2.blur(np.abs(scores), (31, 61)) / cv2.blur(met.astype(np.float32), (31, 61)).clip(0.01)
    _, peak, _, (column, row) = cv2.minMaxLoc(scores / (1.25 * np.maximum(chance, np.median(chance[met])) + 1e-9))
    return np.array([column, row - reach]) * 2 * np.pi / AROUND, float(peak)


def linked_mounts(rig: Bundle, pictures: list[np.ndarray], swings: Swings) -> Float[np.ndarray, "sensor 4 4"]:
    """The rig's mounts, each of which was `on_axis`, turned about the axis and slid along it until they meet."""
    spectra, count = _spectra(rig, pictures, swings), len(rig.rig_from_camera)
    offsets, scores = np.zeros((count, count, 2)), np.zeros((count, count))
    for a, b in combinations(range(count), 2):
        shared = [instant for instant, sensor in spectra if sensor == a and (instant, b) in spectra]
        if len(shared) > 2:
            offsets[a, b], scores[a, b] = _offset([(spectra[instant, a], spectra[instant, b]) for instant in shared])
            offsets[b, a] = -offsets[a, b]
    order, parents = breadth_first_order(minimum_spanning_tree(-scores * (scores > MIN_SCORE)), 0, directed=False)
    if len(order) < count:
        raise InputError(NO_OVERLAP)
    placed = np.zeros((count, 2))
    for sensor in order[1:]:
        placed[sensor] = placed[parents[sensor]] + offsets[parents[sensor], sensor]
    # A link that closes the ring shares its misfit among all.
    apart = offsets - (placed - placed[:, None])
    apart[..., 0] = (apart[..., 0] + np.pi) % (2 * np.pi) - np.pi
    firsts, seconds = np.nonzero((scores > MIN_SCORE) & (np.abs(apart).max(2) < MAX_OFFSET))
    placed += np.linalg.lstsq(np.eye(count)[seconds] - np.eye(count)[firsts], apart[firsts, seconds])[0]
    return np.asarray(screwed(placed) @ rig.rig_from_camera)
