"""Poses for a shaft's keyframes: first from each camera's own chain of tracks, then from the fitted wall."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from trainer.cameras import frame_along, screwed, transformed
from trainer.capture import links
from trainer.capture.bundle import NOT_A_BORE, Bundle
from trainer.capture.chains import Chain, chain
from trainer.capture.keyframes import Keyframe
from trainer.capture.tracks import Tracks, on_wall
from trainer.capture.travel import Travel, find_travel, way_down
from trainer.capture.unrolling import Surface, crossing, grey_pictures, unroll
from trainer.errors import InputError
from trainer.shaft.axis import Centreline, straightened, trace_bore

MAX_DENSITY, RIG_DENSITY = 220, 170  # Unrolled pixels in one radius. A rig's narrow overlaps must hold a patch.
ROUGH_SPACING, FINE_SPACING = 0.13, 0.075
ENOUGH_FOLLOWED = 0.6
STRAIGHT_ENOUGH = np.cos(np.radians(4))
USUAL_RADIUS_MM = 300.0


def _straight(frames: list[Keyframe], mounts: np.ndarray, motion: np.ndarray, tracks: Tracks) -> Bundle:
    """A rig on the axis of the unit cylinder, with each point where its last sighting meets that."""
    lenses = {frame.sensor: frame.lens for frame in frames}
    listed = [lenses.get(sensor, frames[0].lens) for sensor in range(len(mounts))]
    rig = Bundle(frames, listed, np.array([f.instant for f in frames]), screwed(motion), mounts, np.empty(0), tracks)
    points = np.zeros((tracks.points.max(initial=0) + 1, 3))
    directions = rig.cameras.directions(tracks.views, tracks.pixels)[1]
    points[tracks.points] = crossing(rig.cameras.centres[tracks.views], directions)
    return replace(rig, points=points)


def _settled(rig: Bundle, free: tuple[str, ...]) -> Bundle:
    pixel = rig.lenses[rig.sensors[0]].fx / 300
    return rig.held_together().adjusted(12, 2 * pixel).without_outliers().adjusted(12, pixel, free).without_outliers()


def _alone(
    frames: list[Keyframe], pictures: list[np.ndarray], count: int, free: tuple[str, ...]
) -> tuple[Bundle, Chain]:
    """One camera's bundle. Its chain's motion is given for all `count` instants, and is NaN beyond its own."""
    instants = [frame.instant for frame in frames]

    def attempt(travel: Travel) -> tuple[Bundle, Chain]:
        own = chain(pictures, frames[0].lens, travel)
        motion = np.column_stack([np.interp(range(count), instants, column, np.nan, np.nan) for column in own.motion.T])
        mounts = np.tile(travel.bore_from_camera, (frames[0].sensor + 1, 1, 1))
        return _settled(_straight(frames, mounts, np.nan_to_num(motion), own.tracks), free), replace(own, motion=motion)

    attempts = [attempt(travel := find_travel(frames))]
    if (found := way_down(attempts[0][0].cameras.world_from_camera)).direction @ travel.direction < STRAIGHT_ENOUGH:
        with suppress(InputError):
            attempts.append(attempt(found))
    return max(attempts, key=lambda tried: len(tried[0].tracks.points))


def _units_per_mm(frames: list[Keyframe], travel: np.ndarray) -> float:
    logged = np.array([frame.depth_mm for frame in frames])
    return float(np.ptp(travel) / np.ptp(logged)) if np.isfinite(logged).all() else 1 / USUAL_RADIUS_MM


def in_step(frames: list[Keyframe]) -> bool:
    """Whether a rig's cameras expose together, to within a hundredth of the time between keyframes."""
    times = pd.Series([frame.time_s for frame in frames]).groupby([frame.instant for frame in frames])
    return bool((times.max() - times.min()).quantile(0.9) <= 0.01 * times.mean().diff().abs().median())


def _calibrated_mounts(known_mm: np.ndarray, rough: np.ndarray, units_per_mm: float) -> np.ndarray:
    """The calibrated mounts, in the frame where the cameras found themselves."""
    down = np.einsum("sij,sj->i", known_mm[:, :3, :3], rough[:, 2, :3])
    mounts = known_mm.copy()
    mounts[:, :3, 3] = (known_mm[:, :3, 3] - known_mm[:, :3, 3].mean(0)) * units_per_mm
    mounts[:, :3] = frame_along(down) @ mounts[:, :3]
    return mounts


def _joined(
    frames: list[Keyframe], pictures: list[np.ndarray], alone: list[tuple[Bundle, Chain]], known_mm: np.ndarray | None
) -> Bundle:
    steps = np.ma.masked_invalid([np.diff(own.motion, axis=0, prepend=own.motion[:1]) for _, own in alone])
    motion = np.cumsum(steps.mean(0).filled(0), 0)
    mounts, swings, radius = links.on_axis([own for own, _ in alone], motion[:, 1])
    motion[:, 1] /= radius
    views = {(frame.instant, frame.sensor): view for view, frame in enumerate(frames)}
    parts, count = [], 0
    for own, _ in alone:
        numbers = np.array([views[frame.instant, frame.sensor] for frame in own.frames])
        parts.append((own.tracks.points + count, numbers[own.tracks.views], own.tracks.pixels))
        count += len(own.points)
    tracks = Tracks(*map(np.concatenate, zip(*parts, strict=True)))
    frames = [replace(frame, lens=alone[frame.sensor][0].lenses[frame.sensor]) for frame in frames]
    if known_mm is None:
        mounts = links.linked_mounts(_straight(frames, mounts, motion, tracks), pictures, swings)
    else:
        mounts = _calibrated_mounts(known_mm, mounts, _units_per_mm(frames, motion[:, 1]))
    return _settled(_straight(frames, mounts, motion, tracks), ())


def bore_of(points: Float[np.ndarray, "point 3"]) -> Centreline:
    try:
        return trace_bore(points)
    except InputError:
        raise InputError(f"{NOT_A_BORE}: the matched points do not form a tube around the camera's path.") from None


def upright(rig: Bundle) -> Bundle:
    """In radii, with z down the bore, and x where the first camera or its picture's top points."""
    path, first = rig.world_from_rig[rig.stations, :3, 3], rig.cameras.world_from_camera[0]
    down = np.linalg.svd(path - path.mean(0), full_matrices=False)[2][0]
    down *= np.sign(down @ (path[-1] - path[0]))
    transform = np.eye(4)
    transform[:3, :3] = frame_along(down, -first[:3, 1] if abs(first[:3, 2] @ down) > 0.9 else first[:3, 2])
    transform[:3, 3] = -transform[:3, :3] @ path.mean(0)
    centreline = bore_of(transformed(transform, rig.seen_points))
    return rig.moved(np.diag([1 / centreline.radius] * 3 + [1]) @ straightened(centreline) @ transform)


def _on_wall(
    rig: Bundle, pictures: list[np.ndarray], density: float, spacing: float, levels: int
) -> tuple[Bundle, float]:
    """With new tracks. Also the density that they needed: faint texture rises above the noise in larger pixels."""
    surface = Surface.through(rig.seen_points)
    for tried in density * np.array([1, 0.7, 0.5]):
        tiles = unroll(pictures, rig.cameras, surface, round(2 * np.pi * tried))
        tracks, points, followed = on_wall(tiles, rig.cameras, rig.sensors, surface, spacing, levels)
        if followed > ENOUGH_FOLLOWED:
            break
    return replace(rig, tracks=tracks, points=points).held_together(4), float(tried)


def _load_images(frames: list[Keyframe]) -> dict[tuple[int, int], np.ndarray]:
    """Return each frame's gray image, by instant and sensor."""
    return dict(zip(((f.instant, f.sensor) for f in frames), grey_pictures(frames, 2 * MAX_DENSITY), strict=True))


def are_mounts_fixed(frames: list[Keyframe], mounts_mm: np.ndarray | None) -> bool:
    """Calibrated mounts are fixed, and so are those of cameras that each have a pose of their own."""
    return mounts_mm is not None or not in_step(frames)


def _track_on_wall(
    rig: Bundle, images: dict[tuple[int, int], np.ndarray], mounts_mm: np.ndarray | None, lens_free: tuple[str, ...]
) -> Bundle:
    together, is_rig = in_step(rig.frames), len(rig.lenses) > 1
    free = lens_free + (() if are_mounts_fixed(rig.frames, mounts_mm) else ("mounts",))
    density = min(MAX_DENSITY, max(0.5 * rig.lenses[0].fx, RIG_DENSITY * is_rig))
    for spacing in (ROUGH_SPACING, FINE_SPACING) if is_rig or lens_free else (FINE_SPACING,):
        rough = spacing == ROUGH_SPACING
        pictures = [images[frame.instant, frame.sensor] for frame in rig.frames]
        rig, needed = _on_wall(upright(rig), pictures, density * (0.6 if rough else 1), spacing, 1 + rough)
        rig, pixel = rig if together else rig.loosened(), rig.lenses[0].fx / needed / 4
        rig = rig.adjusted(8, pixel, free).without_outliers().adjusted(8, pixel / 2, free).without_outliers()
    return upright(rig)


def solve(frames: list[Keyframe], mounts_mm: np.ndarray | None = None, lens_free: tuple[str, ...] = ()) -> Bundle:
    """The longest stretch that the pictures hold together, `upright`.

    `frames` are in order of travel, then of sensor. Without `mounts_mm`, each camera's place in the rig is found too.
    """
    loaded = _load_images(frames)

    def pictures(frames: list[Keyframe]) -> list[np.ndarray]:
        return [loaded[frame.instant, frame.sensor] for frame in frames]

    cameras = [
        [frame for frame in frames if frame.sensor == sensor] for sensor in range(1 + max(f.sensor for f in frames))
    ]
    if min(map(len, cameras)) < 3:
        raise InputError("One of the cameras has fewer than three keyframes here.")
    alone = [_alone(own, pictures(own), frames[-1].instant + 1, lens_free[:1]) for own in cameras]
    rig = alone[0][0] if len(alone) == 1 else _joined(frames, pictures(frames), alone, mounts_mm)
    return _track_on_wall(rig, loaded, mounts_mm, lens_free)


def track_again(rig: Bundle, mounts_mm: np.ndarray | None) -> Bundle:
    """Return the bundle with new tracks, found on its own wall with its own lenses."""
    return _track_on_wall(rig, _load_images(rig.frames), mounts_mm, ())
