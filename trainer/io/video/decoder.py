"""Opens a video file and decodes its frames, passing over damaged ones."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from trainer.errors import InputError, is_out_of_memory, reading

# FFmpeg also shows text and still images as video, and follows playlists to other files.
NON_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "image2", "concat", "hls", "dash"}
MAX_REORDERED_FRAME_COUNT = 16


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"protocol_whitelist": "file"}
    with (
        reading(path, "a video (it may be cut short or damaged)", av.FFmpegError),
        av.open(path, container_options=options) as container,
    ):
        streams = [
            stream for stream in container.streams.video if not stream.disposition & stream.disposition.attached_pic
        ]
        if not streams or container.format.name in NON_VIDEO_FORMATS:
            raise InputError(f"{path} holds no video.")
        if streams[0].codec_context is None:
            raise InputError(f"FFmpeg has no decoder for the video in {path}.")
        yield container, streams[0]


class Decoder:
    """Iterates over a stream's frames in display order, skipping and counting the damaged ones."""

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self.path = path
        self.container = container
        self.stream = stream
        self.frame_count = 0
        self.damaged_count = 0
        self.other_streams_end_s = 0.0
        self.is_interlaced = False
        self.ends_inside_packet = False
        self.packet_timestamps: deque[int | None] = deque(maxlen=2)
        self.frame_timestamps: deque[int | None] = deque(maxlen=MAX_REORDERED_FRAME_COUNT + 1)

    def __iter__(self) -> Iterator[av.VideoFrame]:
        for packet in self.container.demux():
            if packet.size:
                self.ends_inside_packet = packet.is_corrupt  # The demuxer marks a short read.
            if packet.stream_index != self.stream.index:
                end_s = float(((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0))
                self.other_streams_end_s = max(self.other_streams_end_s, end_s)
            elif packet.size:
                if not packet.is_discard:
                    self.packet_timestamps.append(packet.pts)
                yield from self._decode_packet(packet)
        yield from self._decode_packet(None)
        if self.stream.codec_context.thread_type.name == "AUTO" and not self._has_decoded_last_packet():
            yield from self._decode_remainder()

    def _has_decoded_last_packet(self) -> bool:
        """An interlaced frame may span two packets, and has the first one's timestamp."""
        candidates = list(self.packet_timestamps)[-2 if self.is_interlaced else -1 :]
        return any(timestamp in self.frame_timestamps for timestamp in candidates)

    def _decode_remainder(self) -> Iterator[av.VideoFrame]:
        """Decode again without frame threads: an error while they are drained discards the frames that they hold."""
        with open_video(self.path) as (container, stream):
            stream.codec_context.thread_type = "SLICE"
            decoder = Decoder(self.path, container, stream)
            yield from islice(decoder, self.frame_count, None)
            self.damaged_count = decoder.damaged_count

    def _decode_packet(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if is_out_of_memory(error):
                raise
            self.damaged_count += 1
            return
        for frame in frames:
            if frame.is_corrupt:
                self.damaged_count += 1
            else:
                self.frame_count += 1
                self.frame_timestamps.append(frame.pts)
                self.is_interlaced = frame.interlaced_frame
                yield frame
