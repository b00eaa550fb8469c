"""Video files, streamed."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from trainer.errors import InputError
from trainer.files import replacing
from trainer.io.color import HDR_TRANSFERS, MAX_SAMPLE, convert_hdr_to_srgb
from trainer.io.images import SUFFIXES as IMAGE_SUFFIXES
from trainer.io.images import to_bytes
from trainer.io.video.clock import FrameClock, count_reversals
from trainer.io.video.decoder import Decoder, open_video
from trainer.progress import note

# What counts as a video in a directory. A file that is named directly may have any suffix.
SUFFIXES = {".mp4", ".mov", ".m4v", ".qt", ".3gp", ".3g2", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv"}
SUFFIXES |= {".mpg", ".mpeg", ".m2v", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".tod", ".mxf", ".dv", ".dav", ".nut"}
SUFFIXES |= {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m", ".ivf"}
COMBING = 1.05
SWSCALE_WHITE = 255 << 8  # What FFmpeg converts white to in 16-bit RGB.
PROBE_FRAME_COUNT = 24
MAX_OUT_OF_ORDER_FRACTION = 0.1
MIN_MISSING_S = 0.5  # Headers round durations, so a smaller shortfall is not a truncated file.
# Left to choose its threads and instructions, x264 encodes the same frames differently from one run to the next.
H264 = {"crf": "17", "preset": "fast", "threads": "2", "x264-params": "cpu-independent=1"}
MILLISECOND = Fraction(1, 1000)


def is_video(path: Path) -> bool:
    """Whether the file has a video suffix, or else FFmpeg finds a video stream in it."""
    if path.suffix.lower() in SUFFIXES | IMAGE_SUFFIXES:
        return path.suffix.lower() in SUFFIXES
    try:
        with open_video(path):
            return True
    except InputError:
        return False


def _get_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether the display matrix transposes the frame, and then the step along its rows and columns, 1 or -1."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, 1, 1
    (a, b), (c, d) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].tolist()
    is_transposed = abs(b) > abs(a)
    row_factor, column_factor = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if row_factor < 0 else 1, -1 if column_factor < 0 else 1


def outline(path: Path) -> tuple[int, int, float]:
    """The frames that the header promises, the pixels in one, and an upright pixel's width over its height."""
    with open_video(path) as (container, stream):
        count = stream.frames or (container.duration or 0) / av.time_base * (stream.average_rate or 25)
        is_transposed = any(_get_orientation(frame)[0] for frame in islice(Decoder(path, container, stream), 1))
        return (
            int(count),
            stream.codec_context.width * stream.codec_context.height,
            float(stream.sample_aspect_ratio or 1) ** (-1 if is_transposed else 1),
        )


def _convert_to_rgb(frame: av.VideoFrame) -> np.ndarray:
    if frame.color_trc in HDR_TRANSFERS:
        samples = frame.to_ndarray(format="rgb48le")
        samples = cv2.addWeighted(samples, MAX_SAMPLE / SWSCALE_WHITE, samples, 0, 0)
        return convert_hdr_to_srgb(samples, frame.color_trc, frame.color_primaries)
    return frame.to_ndarray(format="rgb24")


def _deinterlace(rgb: np.ndarray, is_flagged: bool) -> np.ndarray:
    """Where the odd rows are from another moment, flagged or not, rebuild them from the even ones in place."""
    strip = rgb[: len(rgb) // 2 * 2, ::8, 1].astype(np.int16)
    next_row, same_field = (np.abs(strip[step:] - strip[:-step]).mean() for step in (1, 2))
    if is_flagged or next_row > COMBING * same_field:
        rgb[1:-1:2] = cv2.addWeighted(rgb[:-2:2], 0.5, rgb[2::2], 0.5, 0)
    return rgb


def _needs_decode_timestamps(path: Path) -> bool:
    """AVI has no presentation timestamps, and a file copied from one can carry them in decoding order."""
    with open_video(path) as (container, stream):
        if container.format.name == "avi" or not stream.codec_context.has_b_frames:
            return container.format.name == "avi"
        timestamps = [(frame.pts, frame.dts) for frame in islice(Decoder(path, container, stream), PROBE_FRAME_COUNT)]
    return count_reversals([pts for pts, _ in timestamps]) > count_reversals([dts for _, dts in timestamps]) + 1


def _require_complete(path: Path, decoder: Decoder, clock: FrameClock) -> None:
    """Refuse a file that ends before the duration in its header, or that loses many frames to false timestamps."""
    container = decoder.container
    stream = decoder.stream
    if not clock.frame_count:
        raise InputError(f"{path} is cut short or damaged: none of its frames can be decoded.")
    if clock.out_of_order_count > MAX_OUT_OF_ORDER_FRACTION * clock.frame_count:
        raise InputError(
            f"The timestamps of {path} are damaged: {clock.out_of_order_count} of "
            f"{clock.frame_count + clock.out_of_order_count} frames have a repeated or earlier time."
        )
    if container.format.flags & (av.format.Flags.ts_discont | av.format.Flags.no_timestamps).value:
        return  # These formats have no header, and FFmpeg only estimates their duration.
    tick_count = max(stream.duration or 0, stream.frames if container.format.name == "avi" else 0)
    if tick_count:
        expected_s = float(tick_count * clock.time_base)
        actual_s = clock.end_s
    else:
        expected_s = (container.duration or 0) / av.time_base
        actual_s = max(decoder.other_streams_end_s, clock.end_s + (container.start_time or 0) / av.time_base)
    if expected_s - actual_s > max(MIN_MISSING_S, 3 * clock.period_s):
        raise InputError(f"{path} is cut short: it ends after {clock.end_s:.1f} s of {expected_s:.1f} s.")
    if decoder.ends_inside_packet:
        raise InputError(f"{path} is cut short: it ends inside a frame, after {clock.end_s:.1f} s.")


def _describe_repairs(path: Path, decoder: Decoder, clock: FrameClock) -> list[str]:
    messages = []
    if decoder.damaged_count:
        messages.append(f"Damaged frames skipped in {path.name}: {decoder.damaged_count}.")
    if clock.out_of_order_count:
        messages.append(f"Frames skipped in {path.name} for a repeated or earlier time: {clock.out_of_order_count}.")
    if clock.restart_times_s:
        times = ", ".join(f"{time_s:.2f}" for time_s in clock.restart_times_s)
        messages.append(f"The clock of {path.name} restarts at {times} s. Its clips are joined with no pause.")
    return messages


def read_video(
    path: Path, indices: set[int] | None = None, report: Callable[[str], None] = note
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield upright, progressive sRGB frames with their times in seconds from the start, which strictly increase.

    `indices` selects among the frames that a full read yields. After a full read, `report` is called with a
    sentence for each kind of damage that was passed over.
    """
    use_dts = _needs_decode_timestamps(path)
    with open_video(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        decoder = Decoder(path, container, stream)
        time_base = stream.time_base or MILLISECOND
        clock = FrameClock(
            time_base=Fraction(time_base.numerator, time_base.denominator),
            period_s=1 / float(stream.guessed_rate or stream.average_rate or 25),
            allows_restart=bool(container.format.flags & av.format.Flags.ts_discont.value),
        )
        for frame in decoder:
            if not clock.frame_count:
                is_transposed, row_step, column_step = _get_orientation(frame)
                clock.origin = None if use_dts or not decoder.damaged_count else stream.start_time
            time_s = clock.advance(frame.dts if use_dts else frame.pts, frame.duration)
            if time_s is not None and (indices is None or clock.frame_count - 1 in indices):
                rgb = _deinterlace(_convert_to_rgb(frame), frame.interlaced_frame)
                rgb = rgb.swapaxes(0, 1) if is_transposed else rgb
                yield time_s, np.ascontiguousarray(rgb[::row_step, ::column_step])
        _require_complete(path, decoder, clock)
        if indices is None:
            for message in _describe_repairs(path, decoder, clock):
                report(message)


def write_video(
    path: Path, frames: Iterable[np.ndarray], rate: float, times_s: np.ndarray | None = None, turns: int = 0
) -> None:
    """H.264 that browsers play, stored `turns` quarters round with a tag. An odd last row or column is dropped."""
    with replacing(path) as draft, av.open(draft, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), H264)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.time_base = MILLISECOND
        stream.set_display_rotation(90 * turns)
        for index, upright in enumerate(frames):
            pixels = np.rot90(to_bytes(upright), -turns)
            if index == 0:
                codec.height, codec.width = (side // 2 * 2 for side in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[: codec.height, : codec.width]), "rgb24")
            frame.pts, frame.time_base = (
                round(1000 * (index / rate if times_s is None else times_s[index])),
                MILLISECOND,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
