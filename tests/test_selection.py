import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from trainer.capture import selection
from trainer.capture.scoring import nr_snr_db, sharpness

SHARP = cv2.GaussianBlur(np.random.default_rng(0).integers(60, 200, (120, 160), dtype=np.uint8), (0, 0), 1)


def test_nr_snr_is_equation_4():
    signal = uniform_filter(SHARP.astype(float), 3, mode="mirror")
    assert nr_snr_db(SHARP) == pytest.approx(10 * np.log10(signal.var() / (SHARP - signal).var()), abs=0.01)


def test_nr_snr_prefers_blur_and_sharpness_does_not():
    blurred = cv2.GaussianBlur(SHARP, (0, 0), 1.5)
    assert nr_snr_db(blurred) > nr_snr_db(SHARP) and sharpness(blurred) < 0.7 * sharpness(SHARP)


@given(st.integers(0, 10_000))
def test_selection_leaves_no_gap_through_stops_and_reversals(seed):
    rng = np.random.default_rng(seed)
    travel = np.cumsum(np.repeat(rng.choice([-10, 0, 10, 20], 12), 25) + rng.normal(0, 0.3, 300))
    sharp = rng.random((300, 1))
    kept = selection.sharpest_per_stretch(sharp, travel, 40)[:, 0]
    assert np.diff(np.sort([travel.min(), *travel[kept], travel.max()])).max() < 80
    assert kept.sum() <= 1.5 * np.ptp(travel) / 40 + 1 and kept[sharp.argmax()]


def test_the_papers_selection_takes_the_top_share():
    scores = np.array([[1, 9], [np.nan, 3], [8, 2]])
    assert scores[selection.top_percent(scores, 35)].tolist() == [9, 8]


@pytest.mark.parametrize(
    ("turns", "first", "last"),
    [
        ([0, 900], 0, 100),
        ([900, 0], 0, 100),
        ([0, 900, 0], 0, 100),
        ([10, 900, 0], 0, 100),
        ([0, 500, 300, 900], 0, 300),
    ],
)
def test_one_pass_covers_the_travel_and_never_goes_back(turns, first, last):
    travel = np.interp(np.arange(100 * len(turns) - 99), 100 * np.arange(len(turns)), turns)
    chosen = np.flatnonzero(selection.one_pass(travel, 20))
    along = travel[chosen] * np.sign(travel[last] - travel[first])
    assert chosen[[0, -1]].tolist() == [first, last] and (np.maximum.accumulate(along) - along).max() <= 20
