"""Scores a capture, chooses its keyframes and saves them upright."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8

from trainer.cameras import Lens
from trainer.capture import masks, selection
from trainer.capture.calibration import fitted_to, guess_lens
from trainer.capture.depth_frames import copy_depth_frames
from trainer.capture.footage import Stream
from trainer.capture.scoring import Scores, score
from trainer.capture.winch import WinchLog
from trainer.data.images import despeckled, resized
from trainer.errors import InputError
from trainer.io.images import is_plain, read_image, write_image
from trainer.io.tables import write_table
from trainer.progress import threaded

MIN_INSTANTS, MAX_KEYFRAMES = 5, 2000
STRETCH_OF_MOTION = 0.025, 0.06  # Picture widths between keyframes where no log gives the travel: one camera, a rig.


@dataclass(frozen=True)
class Keyframe:
    """`instant` counts along the travel; `depth_mm` is the winch log's, or NaN.

    A frame that is not `kept` helps to pose the others, and is then left out of the scene.
    """

    camera: str
    sensor: int
    instant: int
    time_s: float
    depth_mm: float
    lens: Lens
    image: Path
    mask: Path | None = None
    depth_frame: Path | None = None
    kept: bool = True

    def grey(self, width: int, height: int) -> UInt8[np.ndarray, "height width"]:
        """At this size, and 0 only where masked."""
        grey = despeckled(resized(read_image(self.image, "L"), width, height)).clip(1).round().astype(np.uint8)
        return grey * (resized(read_image(self.mask, "L"), width, height) == 255) if self.mask else grey


@dataclass(frozen=True)
class Selection:
    """`reached_mm` is the least and greatest depth of all the footage, where there is a log.

    That `log` is on the footage's clock.
    """

    frames: list[Keyframe]
    reached_mm: tuple[float, float] | None
    frames_scored: int
    log: WinchLog | None = None

    def apply_log(self, log: WinchLog) -> "Selection":
        """Return the selection with its depths taken from `log`."""
        assert self.reached_mm is not None
        old_depths_mm = np.array([frame.depth_mm for frame in self.frames])
        depths_mm = log.extrapolate_depths(np.array([frame.time_s for frame in self.frames]))
        frames = [replace(frame, depth_mm=depth) for frame, depth in zip(self.frames, depths_mm.tolist(), strict=True)]
        above_mm = max(old_depths_mm.min() - self.reached_mm[0], 0)
        below_mm = max(self.reached_mm[1] - old_depths_mm.max(), 0)
        reached_mm = float(depths_mm.min() - above_mm), float(depths_mm.max() + below_mm)
        return Selection(frames, reached_mm, self.frames_scored, log)


def require_posable(keyframes: float, logged: bool) -> None:
    if keyframes > MAX_KEYFRAMES:
        cure = "Raise --spacing or lower --segment" if logged else "A deeper shaft needs a winch log"
        raise InputError(
            f"{keyframes:.0f} keyframes would be posed in one piece; the limit is {MAX_KEYFRAMES}. {cure}."
        )


def _logged_depths(log: WinchLog | None, times: np.ndarray) -> np.ndarray:
    if log is None:
        return np.full(len(times), np.nan)
    depths = log.depth_at(times)
    if np.isfinite(depths).mean() < 0.5:
        raise InputError(
            f"The winch log runs from {log.times_s[0]:.1f} to {log.times_s[-1]:.1f} s "
            f"and the frames from {times.min():.1f} to "
            f"{times.max():.1f} s: they do not overlap enough. If their clocks differ, give --log-start."
        )
    return depths


def _reached(depths: np.ndarray) -> tuple[float, float]:
    """Frames before and after the log are taken to move at its usual pace."""
    logged = np.flatnonzero(np.isfinite(depths))
    first, last = depths[logged[[0, -1]]]
    pace = (last - first) / max(logged[-1] - logged[0], 1)
    reached = np.append(depths[logged], [first - pace * logged[0], last + pace * (len(depths) - 1 - logged[-1])])
    return float(reached.min()), float(reached.max())


def _size(stream: Stream, scores: Scores) -> tuple[int, int]:
    if len(set(scores.sizes)) > 1:
        sizes = " and ".join(f"{width}x{height}" for width, height in sorted(set(scores.sizes)))
        raise InputError(f"The frames of '{stream.name}' differ in size ({sizes}), so one calibration cannot fit them.")
    return scores.sizes[0]


def _write_mask(camera: str, images: list[Path], path: Path) -> np.ndarray:
    """The usable pixels, which are saved unless all are."""
    spread = np.unique(np.linspace(0, len(images) - 1, masks.FRAMES).astype(int))
    usable = masks.usable_pixels(threaded(lambda place: read_image(images[place], "L"), spread, "Masking"))
    if usable.mean() < 0.1:
        raise InputError(f"Nearly all of the picture of '{camera}' is dark or stands still, so it shows no wall.")
    if not usable.all():
        write_image(path, 255 * usable.astype(np.uint8))
    return usable


def save_frames(stream: Stream, names: dict[int, Path]) -> None:
    """Write chosen frames upright, copying those that already are."""

    def save(index: int, _: float, rgb: np.ndarray) -> None:
        names[index].parent.mkdir(parents=True, exist_ok=True)
        source = None if stream.video else stream.frames[index]
        if source and source.suffix.lower() in (".jpg", ".jpeg") and is_plain(source):
            shutil.copyfile(source, names[index])
        else:
            write_image(names[index], rgb)

    list(stream.each(save, "Saving", list(names)))


def write_scores(
    path: Path, streams: list[Stream], scores: list[Scores], kept: list[set[int]], log: WinchLog | None
) -> None:
    times = np.concatenate([own.times_s for own in scores])
    columns = {
        "camera": [stream.name for stream, own in zip(streams, scores, strict=True) for _ in own.times_s],
        "time_s": times,
        "depth_mm": log.depth_at(times) if log else np.full(len(times), np.nan),
        "nr_snr_db": np.concatenate([own.nr_snr_db for own in scores]),
        "sharpness_pct": 100 * np.concatenate([own.sharpness for own in scores]),
        "kept": [
            int(index in chosen) for own, chosen in zip(scores, kept, strict=True) for index in range(len(own.times_s))
        ],
    }
    write_table(path, columns)


def _choose(
    scores: list[Scores], frames: np.ndarray, travel: np.ndarray, stretch: float, keep_percent: float | None
) -> tuple[Bool[np.ndarray, "instant camera"], Bool[np.ndarray, "instant camera"]]:
    """The frames to pose, and those to keep. The paper's selection leaves gaps that no pose could cross."""
    passing = np.where(selection.one_pass(travel, stretch / 2), travel, np.nan)
    pose = selection.sharpest_per_stretch(
        selection.gathered([own.sharpness for own in scores], frames), passing, stretch
    )
    more, sharpest = selection.through_stops(np.flatnonzero(pose.any(1)), travel, stretch), pose.copy()
    pose[more] = frames[more] >= 0
    if keep_percent is None:
        return pose, sharpest  # Views from one place would outvote the others, and agree on false obstructions.
    keep = selection.top_percent(selection.gathered([own.nr_snr_db for own in scores], frames), keep_percent)
    keep &= np.isfinite(passing)[:, None]
    return (pose | keep).any(1, keepdims=True) & (frames >= 0), keep


def _saved(
    stream: Stream, sensor: int, scores: Scores, picks: dict[int, int], lens: Lens | None, folder: Path
) -> list[Keyframe]:
    """One camera's keyframes, as yet without depths. `picks` gives the frame for each instant."""
    if len(picks) < MIN_INSTANTS:
        raise InputError(f"'{stream.name}' has {len(picks)} keyframes; at least {MIN_INSTANTS} are needed.")
    name, times = f"cam{sensor}", scores.times_s[list(picks.values())]
    files, mask = [folder / "images" / name / f"{place:05d}.jpg" for place in picks], folder / "masks" / f"{name}.png"
    depth_files = copy_depth_frames(stream, times, scores.sizes[0], folder / "depths" / name)
    save_frames(stream, dict(zip(picks.values(), files, strict=True)))
    usable = _write_mask(stream.name, files, mask)
    lens, masked = lens or guess_lens(usable, stream.pixel_aspect), None if usable.all() else mask
    return [
        Keyframe(stream.name, sensor, place, float(time), np.nan, lens, file, masked, paired)
        for place, time, file, paired in zip(picks, times, files, depth_files, strict=True)
    ]


def select_keyframes(
    streams: list[Stream],
    lenses: list[Lens] | None,
    log: WinchLog | None,
    folder: Path,
    spacing_mm: float,
    keep_percent: float | None,
    segment_mm: float | None = None,
) -> tuple[Selection, tuple[str, ...]]:
    """Write pictures, masks, depth frames and frames.csv into `folder`. Without `lenses`, each is a first guess.

    Also return the readers' notes on damaged footage.
    """
    scores = [score(stream, with_motion=log is None) for stream in streams]
    sizes = [_size(*camera) for camera in zip(streams, scores, strict=True)]
    if lenses:
        lenses = [
            fitted_to(lens, *size, stream.name) for lens, size, stream in zip(lenses, sizes, streams, strict=True)
        ]
    frames = selection.instants(scores)
    for stream, own in zip(streams, frames.T, strict=True):
        if (own >= 0).mean() < 0.2:
            raise InputError(f"The frames of '{stream.name}' were not taken at the same times as the other cameras'.")
    times = np.nanmean(selection.gathered([own.times_s for own in scores], frames), 1)
    log = log and log.on_clock_of(streams[0], scores[0].times_s)
    depths = _logged_depths(log, times)
    travel = depths if log else np.mean([np.interp(times, own.times_s, own.travel) for own in scores], 0)
    pose, keep = _choose(
        scores, frames, travel, spacing_mm if log else STRETCH_OF_MOTION[len(streams) > 1], keep_percent
    )
    if log is None:
        pose[0] = keep[0] = frames[0] >= 0  # Depths are then counted from the first frame.
    chosen = np.flatnonzero(pose.any(1))
    if len(chosen) < MIN_INSTANTS:
        moved = (
            f"The winch log shows {np.nanmax(depths) - np.nanmin(depths):.0f} mm of travel"
            if log
            else "The picture barely moves"
        )
        raise InputError(f"{moved}, which gives {len(chosen)} keyframes; at least {MIN_INSTANTS} are needed.")
    if segment_mm or not log:  # Otherwise the segments' length follows from the saved frames.
        require_posable(
            pose.sum() * (min(segment_mm / np.ptp(travel[chosen]), 1) if log and segment_mm else 1), bool(log)
        )
    chosen, keyframes = chosen if travel[chosen[0]] < travel[chosen[-1]] else chosen[::-1], []
    for sensor, (stream, own) in enumerate(zip(streams, scores, strict=True)):
        picks = {place: int(frames[instant, sensor]) for place, instant in enumerate(chosen) if pose[instant, sensor]}
        for frame in _saved(stream, sensor, own, picks, lenses[sensor] if lenses else None, folder):
            depth = float(np.interp(frame.time_s, log.times_s, log.depths_mm)) if log else np.nan
            keyframes.append(replace(frame, depth_mm=depth, kept=bool(keep[chosen[frame.instant], sensor])))
    kept = [set(own[wanted].tolist()) for own, wanted in zip(frames.T, keep.T, strict=True)]
    write_scores(folder / "frames.csv", streams, scores, kept, log)
    keyframes.sort(key=lambda frame: frame.instant)
    selected = Selection(keyframes, _reached(depths) if log else None, sum(len(own.times_s) for own in scores), log)
    return selected, tuple(sentence for own in scores for sentence in own.notes)
