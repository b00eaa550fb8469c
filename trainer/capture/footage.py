"""Finds the cameras in a capture, and reads their frames."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainer.errors import InputError
from trainer.io import images, video
from trainer.io.tables import number
from trainer.progress import note, streamed

NOT_CAMERAS = {"truth", "masks", "depth"}
MAX_FRAMES, MAX_PIXELS = 2_000_000, 50_000_000
MIN_UNIX_TIME_S = 10**9


def parse_frame_numbers(files: tuple[Path, ...]) -> list[int] | None:
    """For files whose names end in different whole numbers: frame0012.jpg."""
    matches = [re.fullmatch(r"(?:.*[^0-9.])?([0-9]+)", file.stem) for file in files]
    numbers = [int(match[1]) for match in matches if match]
    return numbers if numbers and len(set(numbers)) == len(files) else None


def stamps_of(files: tuple[Path, ...], frame_rate: float | None = None) -> list[float] | None:
    """Seconds, for files that are named by their time: 12.5.jpg or cam_12.5.jpg. A RealSense counts in ms.

    With a `frame_rate`, the names end in frame numbers.
    """
    if frame_rate and files:
        numbers = parse_frame_numbers(files)
        return [frame_number / frame_rate for frame_number in numbers] if numbers else None
    stamps = [number(file.stem.rsplit("_", 1)[-1]) for file in files]
    if not all(map(math.isfinite, stamps)):
        return None
    realsense = len(files) > 1 and re.search("_(Color|Depth)_", files[0].name) and np.ptp(stamps) > 5 * len(files)
    return [stamp / 1000 for stamp in stamps] if realsense or max(stamps, default=0) > 1e11 else stamps


@dataclass(frozen=True)
class Stream:
    """One camera's footage: a video, or its `frames`; and any 16-bit depth frames.

    `frame_rate` converts the frame numbers in file names to seconds.
    """

    name: str
    video: Path | None = None
    frames: tuple[Path, ...] = ()
    depths: tuple[Path, ...] = ()
    frame_rate: float | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.video,) if self.video else self.frames

    @property
    def stamps(self) -> list[float] | None:
        return stamps_of(self.frames, self.frame_rate)

    @property
    def pixel_aspect(self) -> float:
        return video.outline(self.video)[2] if self.video else 1.0

    def require_within_limits(self) -> None:
        """From the files' headers, before any slow work."""
        count, pixels = (
            video.outline(self.video)[:2]
            if self.video
            else (len(self.frames), math.prod(images.stored_size(self.frames[0])))
        )
        if count > MAX_FRAMES:
            raise InputError(f"'{self.name}' has more than the limit of {MAX_FRAMES:,} frames. Split the footage.")
        if pixels > MAX_PIXELS:
            raise InputError(f"The frames of '{self.name}' have {pixels:,} pixels; the limit is {MAX_PIXELS:,}.")

    @property
    def numbers(self) -> list[int] | None:
        return parse_frame_numbers(self.frames)

    @property
    def has_counter_names(self) -> bool:
        """Whether the names end in whole numbers that are too small for Unix times, and so may count frames."""
        return (numbers := self.numbers) is not None and min(numbers) < MIN_UNIX_TIME_S

    def apply_frame_rate(self, frame_rate: float | None) -> "Stream":
        if frame_rate is not None and not self.has_counter_names:
            raise InputError(
                f"--frame-rate is for images whose names end in frame numbers, which those of '{self.name}' do not."
            )
        return replace(self, frame_rate=frame_rate)

    def each[Result](
        self,
        work: Callable[[int, float, np.ndarray], Result],
        label: str,
        only: list[int] | None = None,
        report: Callable[[str], None] = note,
    ) -> Iterator[Result]:
        """Call `work(index, seconds, rgb)` on every frame, or `only` some. Unstamped frames count as seconds.

        `report` receives a sentence for each kind of damage in a video.
        """
        label = f"{label} {self.name}"
        if self.video:
            decoded = enumerate(video.read_video(self.video, None if only is None else set(only), report))
            numbered = ((sorted(only)[place] if only else place, *frame) for place, frame in decoded)
            return streamed(lambda frame: work(*frame), numbered, label, len(only) if only else None)
        times = self.stamps or range(len(self.frames))
        chosen = range(len(self.frames)) if only is None else sorted(only)
        return streamed(lambda index: work(index, times[index], images.read_image(self.frames[index])), chosen, label)


def _depths_in(folder: Path) -> tuple[Path, ...]:
    inner = [path for path in images.visible(folder) if path.is_dir() and path.name.lower() == "depth"]
    return tuple(
        images.list_images(inner[0]) if inner else (f for f in images.list_images(folder) if "_Depth_" in f.name)
    )


def _streams_in(folder: Path) -> list[Stream]:
    videos = [Stream(path.stem, video=path) for path in images.visible(folder) if path.suffix.lower() in video.SUFFIXES]
    frames = tuple(path for path in images.list_images(folder) if not re.search("_(Depth|Infrared)_", path.name))
    return _with_depths(videos or ([Stream(folder.name or "camera", frames=frames)] if len(frames) > 1 else []), folder)


def _with_depths(streams: list[Stream], folder: Path) -> list[Stream]:
    """A folder's depth frames belong to its camera, if it has only one."""
    return [replace(streams[0], depths=streams[0].depths or _depths_in(folder))] if len(streams) == 1 else streams


def find_streams(capture: Path) -> list[Stream]:
    """A video, a folder of frames or videos, or a folder with one folder for each camera."""
    if capture.is_file():
        if not video.is_video(capture):
            raise InputError(f"{capture} is neither a video nor a folder of frames.")
        return [Stream(capture.stem, video=capture)]
    if not capture.is_dir():
        raise InputError(f"{capture} does not exist.")
    folders = [path for path in images.visible(capture) if path.is_dir() and path.name.lower() not in NOT_CAMERAS]
    streams = _streams_in(capture) or _with_depths(
        [replace(stream, name=folder.name) for folder in folders for stream in _streams_in(folder)], capture
    )
    if not streams:
        raise InputError(
            f"{capture} holds no frames: expected a video, pictures, or a folder of pictures for each camera."
        )
    names = [stream.name for stream in streams]
    if len(set(names)) < len(names):
        raise InputError(f"{capture} holds several videos for one camera. Join them, or inspect each alone.")
    return streams


def find_beside(capture: Path, name: str) -> Path | None:
    """The file called `name`, in any case, in a capture's folder."""
    folder = capture if capture.is_dir() else capture.parent
    return (
        next((path for path in images.visible(folder) if path.name.lower() == name), None) if folder.is_dir() else None
    )


def require_own_log(capture: Path, log_path: Path) -> None:
    """Refuse a log that was found beside a video file, if it may belong to another video in that directory."""
    if capture.is_file():
        videos = [path for path in images.visible(capture.parent) if path.suffix.lower() in video.SUFFIXES]
        if others := [path.name for path in videos if path.name != capture.name]:
            raise InputError(
                f"{log_path} may be the log of {others[0]} and not of {capture.name}. "
                "Name the log with --winch, or move the video into a directory of its own."
            )
