import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.data.outliers import inliers
from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter, widest_cylinder
from trainer.shaft import circles
from trainer.shaft.axis import trace_bore
from trainer.shaft.free_space.path_search import BoreSurface, find_widest_path
from trainer.shaft.matter import Matter
from trainer.shaft.passage import find_inscribed_circles
from trainer.shaft.verdict import clock
from trainer.shaft.wall_map import Grid

TURN = np.linspace(0, 2 * np.pi, 360, endpoint=False)


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(50, 900), st.integers(90, 360))
def test_both_fits_recover_an_exact_arc(x, y, radius, degrees):
    points = np.column_stack([x + radius * np.cos(TURN), y + radius * np.sin(TURN)])[:degrees]
    moments = circles.moments(points, np.ones(degrees))
    for fit in (circles.kasa, circles.pratt):
        np.testing.assert_allclose(fit(moments), [x, y, radius], atol=1e-3)


def test_pratt_does_not_shrink_a_short_noisy_arc_as_kasa_does():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 1, 20_000)
    moments = circles.moments(
        300 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 3, (20_000, 2)), np.ones(20_000)
    )
    assert abs(circles.pratt(moments)[2] - 300) < 2 < 300 - circles.kasa(moments)[2]


@given(st.floats(0, 3), st.floats(0, 60), st.floats(0, 360), st.floats(5, 90))
def test_inscribed_circle_agrees_with_a_general_optimiser(ovality, dent, azimuth, bolt):
    shaft = Shaft(ovality_pct=ovality, dents=(Dent(500, 0, dent),), bolts=(Bolt(500, azimuth, bolt),))
    points = np.concatenate([shaft.wall(TURN, np.array(500.0)), shaft.bolt_outlines(500)])
    assert next(find_inscribed_circles([(points, np.array([0.0, 0, 302]))])).diameter == pytest.approx(
        widest_cylinder(points, False), abs=0.1
    )


@pytest.mark.parametrize("length", [300, 1000, 2000])
def test_a_bend_costs_a_capsule_its_sagitta(length):
    shaft = Shaft(length_mm=3000, bend_mm=80)
    points = shaft.wall(TURN, np.arange(0, 3001.0, 5)[:, None]).reshape(-1, 3)
    sagitta = 80 * (1 - np.cos(np.pi * length / 6000))
    grid = Grid.over(trace_bore(points), 0, 3000)
    found = find_widest_path(BoreSurface(grid, np.full(grid.shape, 900), points), (0, 3000), length).diameter
    assert found == pytest.approx(true_capsule_diameter(shaft, 0, 3000, length), abs=0.3)
    assert found == pytest.approx(604 - sagitta, abs=1.5)


def test_outlier_removal_spares_a_few_points_that_several_views_agree_on():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.uniform(0, 100, (5000, 3)) * [1, 1, 0], [[51, 51, 41]] * 3, [[21, 21, 61]] * 3])
    keep = inliers(points, np.concatenate([np.zeros(5000, int), [1, 2, 3], [1, 1, 1]]), 4.0)
    assert keep[-6:].tolist() == [True] * 3 + [False] * 3 and keep[:5000].mean() > 0.99


def test_clock_positions():
    assert [clock(azimuth) for azimuth in (0, 90, 187, 359)] == ["12:00", "3:00", "6:15", "12:00"]


@pytest.mark.parametrize(
    ("start", "size", "doubted"),
    [(0, (60, 12, 12), False), (100, (12, 12, 12), True), (100, (12, 12, 200), False), (0, (6, 5, 5), True)],
    ids=["bolt", "floater", "rope", "crumb"],
)
def test_only_a_small_clump_is_a_doubt_and_not_an_obstruction(start, size, doubted):
    points = np.random.default_rng(0).random((5000, 3)) * size + [start, 0, 0]
    assert set(Matter(points, points[:, 0], np.zeros_like(points), 300).sure) == {not doubted}


@pytest.mark.parametrize("way", [1, -1])
def test_a_tip_that_slipped_along_its_rays_is_drawn_back(way):
    points, ray = np.random.default_rng(0).random((5000, 3)) * [60, 12, 2], np.array([-0.5, 0, way * 0.87])
    slipped = points + 24 * (points[:, :1] > 35) * ray * (points[:, :1] / 12 - 35 / 12).clip(0, 1)
    tips = [Matter(own, own[:, 0], np.tile(ray, (5000, 1)), 300).tips_drawn_back() for own in (points, slipped)]
    assert slipped[:, 0].max() < 49 and [tip[:, 0].max() for tip in tips] == pytest.approx([60, 60], abs=2)
