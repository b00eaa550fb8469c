"""Logs as loggers write them, other programs' calibrations, and `calibrate`."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import read, run
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens
from trainer.capture.calibration import read_focal_bound_pct, read_lenses
from trainer.capture.footage import Stream
from trainer.capture.winch import read_winch_log
from trainer.errors import InputError
from trainer.stages.prepare import Preparation

VIDEO, TIMES = Stream("video", Path("video.mp4")), np.array([0, 0.5, 1, 1.5, 2])
LENS = Lens(480, 360, 330, 332, 244, 177, k1=-0.2, k2=0.05, p1=0.001)
MATRIX, DISTORTION = np.array([[330, 0, 243.5], [0, 332, 176.5], [0, 0, 1]]), np.array([[-0.2, 0.05, 0.001, 0, 0]])


def depths(tmp_path, text, stream=VIDEO, **options):
    (tmp_path / "log.csv").write_text(text)
    return read_winch_log(tmp_path / "log.csv", **options).on_clock_of(stream, TIMES).depth_at(TIMES)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Cable out (metres),Depth rate (m/s),Elapsed time [ms]\n0,1,0\n0.4,1,2000\n", {}),
        ("Zeit;Tiefe\ns;cm\n0,0;0\n2,0;40,0\n", {}),
        ("t,depth\n100,0\n102,400\n", {"depth_unit": "mm", "start": "100"}),
        ("timestamp,depth_m\n2026-12-31T23:59:58+01:00,-0.2\n2027-01-01T00:00:01+01:00,0.4\n", {"start": "23:59:59"}),
        ("timestamp,depth_m\n2026-12-31T23:59:59Z,-0.3\n2027-01-01T00:00:02.500Z,0.4\n", {"start": "0:00:00.5"}),
        ("Date,Time,Depth (m)\n1/2/27,12:59:59 PM,0\n1/2/27,1:00:01 PM,0.4\n", {"start": "12:59:59"}),
        ("Time;Depth m\n00:00:00,0;0\n00:00:02,0;0,4\n", {}),
        ("Frame #,Depth_mm\n1,0\n5,400\n", {}),
        ("frame,depth_mm\n700,-200\n706,400\n", {"start": "702"}),
    ],
)
def test_each_logger_gives_the_same_depths(tmp_path, text, options):
    np.testing.assert_allclose(depths(tmp_path, text, **options), 200 * TIMES, atol=1e-6)


def test_frame_numbers_follow_the_file_names(tmp_path):
    frames = Stream("cam", frames=tuple(Path(f"IMG{number:04d}.jpg") for number in (10, 11, 12, 16, 18)))
    np.testing.assert_allclose(depths(tmp_path, "image,depth_cm\n0,0\n20,20\n", frames), [100, 110, 120, 160, 180])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("t,distance\n0,0\n2,1\n", {}, "--depth-unit"),
        ("t,depth_m\n0,0\n2,1\n", {"depth_unit": "ft"}, "in m, but"),
        ("t,depth_m\n0,0\n2,1\n", {"start": "14:00:00"}, "plain numbers"),
        ("time_h,depth_m\n0,0\n2,1\n", {}, "known unit"),
        ("t,water depth (m)\n0,0\n2,1\n", {}, "no header"),
        ("time,depth_m\n14:00:00,0\n14:00:02,1\n", {}, "--log-start"),
        ("time,depth_m\n1.2.27 14:00:00,0\n2.2.27 14:00:02,1\n", {"start": "14:00:00"}, "mixes days"),
        ("frame,depth_m\n700,0\n706,1\n", {}, "--log-start"),
    ],
)
def test_what_is_ambiguous_is_asked_for(tmp_path, text, options, cause):
    with pytest.raises(InputError, match=cause):
        depths(tmp_path, text, **options)


@pytest.mark.parametrize("pattern", ["frame_{:04d}.jpg", "{}.png", "IMG{:03d}.JPG"])
def test_counter_names_need_a_frame_rate_with_a_log_in_seconds(tmp_path, pattern):
    stream = Stream("cam", frames=tuple(Path(pattern.format(number)) for number in range(5)))
    with pytest.raises(InputError, match="--frame-rate"):
        depths(tmp_path, "time_s,depth_m\n0,0\n9,1.8\n", stream)
    stream = stream.apply_frame_rate(2)
    assert stream.stamps == TIMES.tolist()
    np.testing.assert_allclose(depths(tmp_path, "time_s,depth_m\n0,0\n9,1.8\n", stream), 200 * TIMES)


@pytest.mark.parametrize("names", [("0.jpg", "0.5.jpg"), ("cam_1718000000.jpg", "cam_1718000001.jpg")])
def test_names_that_are_times_take_no_frame_rate(tmp_path, names):
    stream = Stream("cam", frames=tuple(map(Path, names)))
    np.testing.assert_allclose(depths(tmp_path, "time_s,depth_m\n0,0\n9,1.8\n", stream), 200 * TIMES)
    with pytest.raises(InputError, match="--frame-rate is for"):
        stream.apply_frame_rate(30)


def test_a_log_beside_two_videos_must_be_named(tmp_path):
    for name in ("monday.mp4", "winch.csv"):
        (tmp_path / name).touch()
    assert Preparation().found_in(tmp_path / "monday.mp4").winch == tmp_path / "winch.csv"
    (tmp_path / "tuesday.MOV").touch()
    with pytest.raises(InputError, match="may be the log of tuesday.MOV"):
        Preparation().found_in(tmp_path / "monday.mp4")
    assert Preparation(winch=tmp_path / "winch.csv").found_in(tmp_path / "monday.mp4").kind == "shaft"


def write_opencv(path, distortion=DISTORTION):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in {
        "image_width": 480,
        "image_height": 360,
        "cameraMatrix": MATRIX,
        "distCoeffs": distortion,
    }.items():
        file.write(name, value)
    file.release()
    return path


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_opencv_files_project_as_opencv_does(tmp_path, suffix):
    (lens,), points = read_lenses(write_opencv(tmp_path / f"a.{suffix}"), ["cam"]), np.array([[0.5, -0.3, 1.0]])
    theirs = cv2.projectPoints(points, np.zeros(3), np.zeros(3), MATRIX, DISTORTION)[0].reshape(1, 2)
    np.testing.assert_allclose(lens.project(points), theirs + 0.5)


def test_a_rigs_folder_with_a_ros_fisheye_and_unsupported_models(tmp_path):
    write_opencv(tmp_path / "cam0.yml")
    (tmp_path / "Cam1.yaml").write_text(
        "image_width: 480\nimage_height: 360\ncamera_matrix:\n  rows: 3\n  cols: 3\n"
        "  data: [330, 0, 243.5, 0, 332, 176.5, 0, 0, 1]\ndistortion_model: equidistant\n"
        "distortion_coefficients:\n  rows: 1\n  cols: 4\n  data: [0.1, 0.2, 0.3, 0.4]\n"
    )
    assert read_lenses(tmp_path, ["cam0", "cam1"]) == [LENS, Lens(*LENS[:6], 0.1, 0.2, 0.3, 0.4, fisheye=True)]
    with pytest.raises(InputError, match="may be a fisheye"):
        read_lenses(write_opencv(tmp_path / "cam0.yml", np.full(4, 0.1)), ["cam0"])
    (tmp_path / "cam0.yml").write_text("%YAML:1.0\ncamera_matrix: [1, 2")
    with pytest.raises(InputError, match="Cannot read"):
        read_lenses(tmp_path / "cam0.yml", ["cam0"])


def film_board(folder, tilt):
    rng, fine = np.random.default_rng(0), LENS.shrunk(0.5)
    rays = fine.unproject(fine.pixels())
    folder.mkdir()
    for view, (x, y) in enumerate(np.mgrid[-1:1:4j, -1:1:3j].reshape(2, -1).T):
        turn = Rotation.from_rotvec([*rng.uniform(-tilt, tilt, 2), rng.uniform(-0.1, 0.1)]).as_matrix()
        eye, local = -np.array([6 * x, 4.2 * y, 15]) @ turn, rays @ turn
        u, v, _ = np.moveaxis(eye - local * eye[2] / local[..., 2:], -1, 0)
        dark = (np.abs(u) < 4) & (np.abs(v) < 3) & ((np.floor(u) + np.floor(v)) % 2 == 0)
        picture = cv2.resize(cv2.GaussianBlur(220 - 190.0 * dark, (0, 0), 1), LENS[:2], interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(folder / f"{view}.png"), (picture + rng.normal(0, 2, picture.shape)).astype(np.uint8))
    return folder


def test_calibrate_finds_the_lens_within_its_bound(tmp_path, refused):
    footage, out = film_board(tmp_path / "cam", 0.6), tmp_path / "cameras.json"
    assert "inner corners" in refused("calibrate", footage, "--board", "8x6", "--out", out)
    run("calibrate", footage, "--board", "7x5", "--out", out)
    (lens,), bound = read_lenses(out, ["cam"]), read_focal_bound_pct(out, ["cam"])
    assert abs(100 * (lens.fx / LENS.fx - 1)) < bound < 0.5 and read(out)["cam"]["rms_px"] < 0.2
    pixels = LENS.pixels(40)[1:, 1:]
    assert np.abs(lens.project(LENS.unproject(pixels)) - pixels).max() < 1.5


def test_a_board_that_is_never_tilted_is_refused(tmp_path, refused):
    assert "Tilt" in refused(
        "calibrate", film_board(tmp_path / "cam", 0), "--board", "7x5", "--out", tmp_path / "a.json"
    )
