import os
from fractions import Fraction

import av
import numpy as np
import pytest

from trainer.errors import InputError
from trainer.io.video import is_video, read_video

FRAME_COUNT = 40
TIMES_S = np.arange(FRAME_COUNT) / 25
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}


def create_frames(indices):
    """Each frame's gray level is 20 + 5 x its index."""
    return [av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 + 5 * index, np.uint8), "rgb24") for index in indices]


def write_clip(path, frames=None, codec="libx264", options=None, container=None, edit_stream=None, edit_packets=None):
    frames = frames or create_frames(range(FRAME_COUNT))
    with av.open(path, "w", container) as output:
        stream = output.add_stream(codec, 25, options or {})
        stream.codec_context.width = frames[0].width
        stream.codec_context.height = frames[0].height
        if edit_stream:
            edit_stream(stream)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
        packets = [packet for frame in (*frames, None) for packet in stream.encode(frame)]
        if edit_packets:
            edit_packets(packets)
        output.mux(packets)
    return path


def assert_frames(path, indices=range(FRAME_COUNT)):
    """Check that the file yields these frames at their true times, and return what was reported."""
    messages = []
    times_s, frames = zip(*read_video(path, report=messages.append), strict=True)
    np.testing.assert_allclose(times_s, TIMES_S[list(indices)], atol=1e-6)
    assert [round((frame.mean() - 20) / 5) for frame in frames] == list(indices)
    return " ".join(messages)


@pytest.mark.parametrize(
    ("name", "container"),
    [("a.avi", None), ("a.mp4", None), ("a.mkv", None), ("a.m2ts", "mpegts"), ("a.flv", None), ("a.h264", None)]
    + [("recording.001", "mpegts"), (os.fsdecode(b"caf\xe9 10:30 %d.mp4"), "mp4")],
)
def test_b_frames_keep_their_times_in_every_container(tmp_path, name, container):
    path = write_clip(
        tmp_path / "clip", options=B_FRAMES, container=container or {"mkv": "matroska"}.get(name[2:], name[2:])
    )
    path = path.rename(tmp_path / name)
    assert is_video(path)
    assert assert_frames(path) == ""
    assert [time_s for time_s, _ in read_video(path, {3, 30})] == pytest.approx(TIMES_S[[3, 30]])


def test_timestamps_in_decoding_order_are_repaired(tmp_path):
    def copy_dts(packets):
        for index, packet in enumerate(packets):
            packet.pts = packet.dts = index

    assert_frames(write_clip(tmp_path / "a.mp4", options=B_FRAMES, edit_packets=copy_dts))


def test_text_is_not_a_video(tmp_path):
    (tmp_path / "notes.txt").write_text("A line of notes.\n" * 500)
    assert not is_video(tmp_path / "notes.txt")


def test_joined_transport_streams_continue_their_clock(tmp_path):
    clips = [write_clip(tmp_path / f"{start}.ts", create_frames(range(start, start + 20))) for start in (0, 20)]
    (tmp_path / "joined.mts").write_bytes(b"".join(clip.read_bytes() for clip in clips))
    assert "restarts at 0.80 s" in assert_frames(tmp_path / "joined.mts")


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.webm"])
def test_truncated_files_are_refused(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (FRAME_COUNT, 48, 64, 3), np.uint8)
    frames = [av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in noise]
    path = write_clip(tmp_path / name, frames, "libvpx" if name == "a.webm" else "libx264", {"g": "1"})
    assert len(list(read_video(path))) == FRAME_COUNT
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5])
    with pytest.raises(InputError, match=r"cut short: it ends after 0\.\d s of 1\.6 s"):
        list(read_video(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_held_last_frame_is_not_a_truncation(tmp_path, name):
    def hold_last(packets):
        packets[-1].duration = 50

    assert_frames(write_clip(tmp_path / name, options={"bf": "0"}, edit_packets=hold_last))


@pytest.mark.parametrize("damaged_index", [0, 20, FRAME_COUNT - 3, FRAME_COUNT - 2, FRAME_COUNT - 1])
def test_a_damaged_frame_is_skipped_and_reported(tmp_path, damaged_index):
    path = write_clip(tmp_path / "a.mp4", options={"g": "1"})
    with av.open(path) as container:
        packet = list(container.demux())[damaged_index]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    expected_indices = [index for index in range(FRAME_COUNT) if index != damaged_index]
    assert assert_frames(path, expected_indices) == "Damaged frames skipped in a.mp4: 1."


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_the_display_matrix_is_applied(tmp_path, degrees, is_flipped):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:16, :32] = 255
    path = write_clip(
        tmp_path / "a.mp4",
        [av.VideoFrame.from_ndarray(pixels, "rgb24")],
        edit_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_flipped),
    )
    expected = np.rot90(pixels, degrees // 90)[:, :: -1 if is_flipped else 1]
    assert np.abs(next(read_video(path))[1].astype(int) - expected).mean() < 2


# BT.2408's signal levels for reference white and for an 18% gray card, which is displayed at 26 of 203 cd/m2.
@pytest.mark.parametrize(("transfer", "white", "gray"), [(18, 0.75, 0.38), (16, 0.5807, 0.38)])
def test_hdr_reference_levels_become_srgb(tmp_path, transfer, white, gray):
    def tag_hdr(stream):
        stream.codec_context.pix_fmt = "yuv420p10le"
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = stream.codec_context.colorspace = 9

    frames = [av.VideoFrame(64, 48, "yuv420p10le") for _ in range(2)]
    for frame, signal in zip(frames, (white, gray), strict=True):
        for plane, sample in zip(frame.planes, (round(64 + 876 * signal), 512, 512), strict=True):
            plane.update(np.full(plane.buffer_size // 2, sample, "<u2").tobytes())
    path = write_clip(tmp_path / "a.mkv", frames, "ffv1", edit_stream=tag_hdr)
    assert [rgb.mean() for _, rgb in read_video(path)] == pytest.approx([255, 100], abs=1.1)
