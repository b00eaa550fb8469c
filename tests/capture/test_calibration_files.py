import json

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trainer.cameras import Lens
from trainer.capture.calibration import read_focal_bound_pct, read_lenses, read_mounts_mm
from trainer.errors import InputError

FLAT = {"width": 640, "height": 480, "fx": 520.0, "fy": 518.0, "cx": 322.5, "cy": 237.5}
MATRIX = np.array([[520.0, 0, 322], [0, 518, 237], [0, 0, 1]])
SIZE = {"image_width": 640, "image_height": 480}
STANDARD = [-0.28, 0.09, 0.001, -0.0005, -0.012]
RATIONAL = [0.42, -0.06, 0.001, -0.0005, 0.004, 0.7, 0.03, 0.002]
EQUIDISTANT = [-0.03, 0.006, -0.002, 0.0004]
NAMED_EQUIDISTANT = dict(zip(("k1", "k2", "k3", "k4"), EQUIDISTANT, strict=True))
KALIBR = {"camera_model": "pinhole", "intrinsics": [520, 518, 322, 237], "resolution": [640, 480], "cam_overlaps": []}
POINTS = np.random.default_rng(0).uniform([-0.5, -0.35, 1], [0.5, 0.35, 1.5], (30, 1, 3))


def write_calibration(directory, document, suffix=".json"):
    path = directory / f"cameras{suffix}"
    path.write_text(json.dumps(document) if suffix == ".json" else yaml.safe_dump(document))
    return path


def create_ros_entry(model, coefficients, matrix=MATRIX):
    return SIZE | {
        "camera_matrix": {"rows": 3, "cols": 3, "data": matrix.ravel().tolist()},
        "distortion_model": model,
        "distortion_coefficients": {"rows": 1, "cols": len(coefficients), "data": coefficients},
        "projection_matrix": {"rows": 3, "cols": 4, "data": [1.0] * 12},
    }


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize(
    ("document", "coefficients"),
    [
        ({"cam0": FLAT | {"D": STANDARD}}, STANDARD),
        ({"cam0": FLAT | {"distortionCoefficients": [STANDARD]}}, STANDARD),
        ({"cam0": FLAT, "dist": STANDARD}, STANDARD),
        (FLAT | {"fx": "520,0", "distortion": {"K1": -0.28, "k2": 0.09}}, [-0.28, 0.09, 0, 0, 0]),
        (FLAT | dict(zip(("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), RATIONAL, strict=True)), RATIONAL),
        ({"cam0": FLAT | NAMED_EQUIDISTANT | {"fisheye": 1}}, EQUIDISTANT),
        ({"cam0": FLAT | NAMED_EQUIDISTANT, "fisheye": "True"}, EQUIDISTANT),
        ({"cam0": FLAT | NAMED_EQUIDISTANT | {"camera_model": "OPENCV_FISHEYE"}}, EQUIDISTANT),
        (create_ros_entry("plumb_bob", STANDARD), STANDARD),
        (create_ros_entry("plumb_bob", STANDARD, MATRIX.T), STANDARD),
        (create_ros_entry("rational_polynomial", RATIONAL + [0] * 6), RATIONAL),
        (create_ros_entry("equidistant", EQUIDISTANT, MATRIX + 0.002 * np.outer([1, 0, 0], [0, 1, 0])), EQUIDISTANT),
        ({"cam0": KALIBR | {"distortion_model": "radtan", "distortion_coeffs": STANDARD[:4]}}, [*STANDARD[:4], 0]),
        ({"cam0": KALIBR | {"distortion_model": "equidistant", "distortion_coeffs": EQUIDISTANT}}, EQUIDISTANT),
    ],
)
def test_calibrations_project_as_opencv_does(tmp_path, suffix, document, coefficients):
    (lens,) = read_lenses(write_calibration(tmp_path, document, suffix), ["cam0"])
    project_points = cv2.fisheye.projectPoints if coefficients is EQUIDISTANT else cv2.projectPoints
    expected = project_points(POINTS, np.zeros(3), np.zeros(3), MATRIX, np.array(coefficients, float))[0] + 0.5
    np.testing.assert_allclose(lens.project(POINTS).ravel(), expected.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"radial": [-0.2, 0.1]}, "'radial' is not understood"),
        ({"kappa": [-0.2, 0.1]}, "'kappa' is not understood"),
        ({"p": [0.001, 0.002]}, "'p' is not understood"),
        ({"xi": 1.2}, "'xi' is not understood"),
        ({"lens": "Fisheye"}, "'lens' is not understood"),
        ({"optics": {"k1": -0.2}}, "'optics' is not understood"),
        ({"camera_model": "omni"}, "'omni' is not supported"),
        ({"D": STANDARD[:4]}, "may be a fisheye"),
        ({"D": STANDARD[:3]}, "order of 3"),
        ({"D": STANDARD, "fisheye": True}, "a fisheye has 4"),
        ({"D": STANDARD, "k1": 0.1}, "k1 is given as both"),
        ({"D": [*RATIONAL, 0.01, 0, 0, 0]}, "s1 are not supported"),
        ({"k4": 0.01}, "k4 alone"),
        ({"k1": None}, "not a number"),
        ({"fisheye": "maybe"}, "not true or false"),
        ({"fisheye": False, "model": "fisheye"}, "states a fisheye"),
        ({"skew": 3}, "skew is 3"),
        ({"cx": 0.5, "cy": 0.5}, "principal point"),
    ],
)
def test_keys_that_may_hold_lens_terms_are_refused(tmp_path, extra, cause):
    with pytest.raises(InputError, match=cause):
        read_lenses(write_calibration(tmp_path, {"cam0": FLAT | extra}), ["cam0"])


def test_other_keys_are_named_and_ignored(tmp_path, capsys):
    path = write_calibration(tmp_path, {"cam0": FLAT | {"serial": "A12", "fps": 30, "rms_px": 0.2}})
    assert read_lenses(path, ["video"]) == [Lens(**FLAT)]
    assert capsys.readouterr().err.endswith(": 'serial', 'fps'.\n")


@pytest.mark.parametrize(("bounds", "expected"), [((0, 0), 0), ((0.1, 0.3), 0.3), ((0.1, None), None)])
def test_an_unstated_focal_bound_differs_from_zero(tmp_path, bounds, expected):
    entries = [FLAT if bound is None else FLAT | {"focal_bound_pct": bound} for bound in bounds]
    path = write_calibration(tmp_path, dict(zip("ab", entries, strict=True)))
    assert read_focal_bound_pct(path, ["a", "b"]) == expected


def test_kalibr_chain_gives_the_rig_in_mm(tmp_path):
    step = [[0, 0, -1, 0.0], [0, 1, 0, 0], [1, 0, 0, -0.1], [0, 0, 0, 1]]  # The next camera is 0.1 m along x, facing x.
    document = {"cam0": KALIBR, "cam1": KALIBR | {"T_cn_cnm1": step}, "cam2": KALIBR | {"T_cn_cnm1": step}}
    mounts = read_mounts_mm(write_calibration(tmp_path, document, ".yaml"), ["cam0", "cam1", "cam2"])
    np.testing.assert_allclose(mounts[:, :3, 3], [[0, 0, 0], [100, 0, 0], [100, 0, -100]], atol=1e-9)
    np.testing.assert_allclose(mounts[:, :3, 2], [[0, 0, 1], [1, 0, 0], [0, 0, -1]], atol=1e-9)


@given(
    key=st.sampled_from([*FLAT, "D", "K", "intrinsics", "resolution", "fisheye", "model", "focal_bound_pct", "other"]),
    value=st.recursive(
        st.none() | st.booleans() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["data", "k1", "a"]), inner),
        max_leaves=4,
    ),
)
def test_any_value_gives_a_finite_lens_or_a_message(tmp_path_factory, key, value):
    path = write_calibration(tmp_path_factory.mktemp("calibration"), {"cam0": FLAT | {key: value}})
    try:
        assert np.isfinite([*read_lenses(path, ["cam0"])[0], read_focal_bound_pct(path, ["cam0"]) or 0]).all()
    except InputError as error:
        assert str(path) in str(error)
