import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rooms import CENTRE, poses
from scipy.spatial.transform import Rotation

from trainer.cameras import Cameras, Lens, transformed

lenses = st.builds(
    lambda focal, k1, p1, fisheye: Lens(
        640, 480, focal, focal * 1.01, 315, 244, k1, k1**2, p1=p1 * (not fisheye), fisheye=fisheye
    ),
    st.floats(350, 900),
    st.floats(-0.25, 0.2),
    st.floats(-0.003, 0.003),
    st.booleans(),
)


@given(lenses)
def test_unprojected_pixels_project_back(lens):
    pixels = lens.pixels(37)
    assert np.abs(lens.project(lens.unproject(pixels)) - pixels).max() < 1e-3


@given(lenses)
def test_projection_agrees_with_opencv(lens):
    points = np.random.default_rng(0).uniform([-0.25, -0.2, 1], [0.25, 0.2, 3], (50, 1, 3))
    matrix, still = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]), np.zeros(3)
    if lens.fisheye:
        expected = cv2.fisheye.projectPoints(points, still, still, matrix, np.array([lens.k1, lens.k2, 0, 0]))[0]
    else:
        expected = cv2.projectPoints(points, still, still, matrix, np.array([lens.k1, lens.k2, lens.p1, 0]))[0]
    assert np.abs(lens.project(points).ravel() - expected.ravel()).max() < 1e-6


def test_points_behind_or_past_the_distortion_fold_are_not_seen():
    assert np.isnan(Lens(640, 480, 500, 500, 320, 240, k1=-0.2).project(np.array([[0, 0, -1], [2.2, 0, 1]]))).all()


def test_moving_the_world_keeps_every_projection():
    cameras, points = Cameras.of([Lens(64, 48, 50, 50, 32, 24)] * 8, poses(8)), CENTRE + np.eye(3)
    change = np.eye(4)
    change[:3] = np.column_stack([7 * Rotation.random(rng=1).as_matrix(), [1, 2, 3]])
    np.testing.assert_allclose(
        cameras.moved(change).project(3, transformed(change, points)), cameras.project(3, points)
    )
    assert np.linalg.norm(cameras.focus() - CENTRE) < 0.05


@given(k1=st.floats(0, 0.8), k2=st.floats(0, 0.1), excess=st.floats(-0.1, 0.3), s1=st.floats(-0.003, 0.003))
def test_rational_and_thin_prism_terms_agree_with_opencv(k1, k2, excess, s1):
    lens = Lens(640, 480, 520, 518, 322, 237, k1, k2, p1=0.001, d1=k1 + excess, d2=k2, d3=0.002, s1=s1, s4=-s1)
    pixels = lens.pixels(37).reshape(-1, 2)
    directions = lens.unproject(pixels).astype(float)
    matrix = np.array([[520.0, 0, 322], [0, 518, 237], [0, 0, 1]])
    terms = np.array([k1, k2, 0.001, 0, 0, lens.d1, k2, 0.002, s1, 0, 0, -s1])
    expected = cv2.projectPoints(directions, np.zeros(3), np.zeros(3), matrix, terms)[0].reshape(-1, 2)
    assert np.abs(expected - pixels).max() < 1e-3
    assert np.abs(lens.project(directions) - expected).max() < 1e-6
