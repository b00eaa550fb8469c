"""`measure` on clouds of known shape."""

import numpy as np
import pandas as pd
import pytest
from helpers import read, run
from scipy.spatial.transform import Rotation

from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter, true_sections
from trainer.io.clouds import Cloud, write_ply
from trainer.shaft.blockers import RUN_EXPORT_COMMENT
from trainer.stages.measure import measure

PLAIN = Shaft(length_mm=1500)


def scan(shaft, count=300_000, noise=0.3, strays=0.0, seed=0):
    rng = np.random.default_rng(seed)
    points = shaft.wall(rng.uniform(0, 2 * np.pi, count), rng.uniform(0, shaft.length_mm, count))
    bolts = [shaft.bolt_outlines(depth) for bolt in shaft.bolts for depth in bolt.depth_mm + np.arange(-4, 5, 4)]
    scatter = rng.uniform([-500, -500, -200], [500, 500, shaft.length_mm + 200], (int(strays * count), 3))
    points = np.concatenate([points, *bolts, scatter])
    return points + rng.normal(0, noise, points.shape)


def disc(depth):
    x, y = np.random.default_rng(0).uniform(-302, 302, (2, 40_000))
    return np.column_stack([x, y, np.full_like(x, depth)])[np.hypot(x, y) < 302]


@pytest.fixture
def measured(tmp_path):
    def measure(points, capsule="540x1000", *options):
        write_ply(tmp_path / "cloud.ply", Cloud(points))
        run("measure", tmp_path / "cloud.ply", "--out", tmp_path / "out", "--capsule", capsule, *options)
        return read(tmp_path / "out" / "report.json")

    return measure


@pytest.mark.parametrize("seed", range(4))
def test_any_orientation_and_unit_with_strays(measured, seed):
    shaft = Shaft(length_mm=2000, bend_mm=10 * seed, ovality_pct=0.5, dents=(Dent(900, 80 * seed, 35),))
    points = Rotation.random(rng=seed).apply(scan(shaft, strays=0.05, seed=seed)) / 1000 + [5e5, 4e6, 30]
    report, truth = measured(points, "540x1000", "--units", "m"), true_capsule_diameter(shaft, 0, 2000, 1000)
    assert report["verdict"] == "pass"
    assert abs(report["max_capsule_diameter_mm"] - truth) < min(report["uncertainty_mm"], 1.5)
    assert report["uncertainty_mm"] < 6


def test_sections_and_the_worst_compression(measured, tmp_path):
    shaft = Shaft(length_mm=1500, dents=(Dent(800, 270, 35),))
    report, truth = measured(scan(shaft), "540x1000", "--reference-diameter", 604), true_sections(shaft)
    sections = pd.read_csv(tmp_path / "out" / "sections.csv").query("50 < depth_mm < 1450")
    expected = truth[np.searchsorted(truth[:, 0], sections.depth_mm)]
    assert np.abs(sections.radius_mm - expected[:, 1]).max() < 0.3
    assert np.abs(sections.clearance_mm - expected[:, 2]).max() < 1.5
    assert sections.rmse_mm.iloc[0] == pytest.approx(0.3, abs=0.05) and (sections.coverage_deg == 360).all()
    assert sections.ovality_pct.max() == pytest.approx(100 * (1 - 569 / (604 - 70 * 25 * 2.5066 / 360)), abs=0.2)
    worst = report["worst_compression"]
    assert (
        worst["mm"] == pytest.approx(35, abs=1)
        and worst["depth_mm"] == pytest.approx(800, abs=20)
        and worst["azimuth_deg"] == pytest.approx(270, abs=5)
    )


@pytest.mark.parametrize("strays", [0, 0.05])
def test_a_thin_bolt_jams_the_capsule(measured, strays):
    report = measured(scan(Shaft(bolts=(Bolt(700, 200, 60, 12),)), strays=strays), "565x1000")
    assert report["verdict"] == "fail" and report["max_capsule_diameter_mm"] == pytest.approx(544, abs=4)
    assert report["tight_spot"]["depth_mm"] == pytest.approx(700, abs=10) and report["tight_spot"]["clock"] == "6:45"


def test_a_sparse_bolt_is_not_taken_for_noise(measured):
    bolt = np.column_stack([np.linspace(242, 300, 7), np.zeros(7), np.full(7, 700)])
    assert measured(np.concatenate([scan(PLAIN), bolt]), "565x1000")["verdict"] != "pass"


@pytest.mark.parametrize(
    "missing",
    [
        lambda x, y, z: y < 0,
        lambda x, y, z: (z > 600) & (z < 640),
        lambda x, y, z: (z > 300) & (z < 1100),
        lambda x, y, z: (x > 0) & (np.abs(y) < 25) & (np.abs(z - 700) < 25),
        lambda x, y, z: (x < 250) & (z > 500),
    ],
    ids=["half", "ring", "long gap", "patch", "narrow arc at one end"],
)
def test_unseen_wall_is_never_clear(measured, missing):
    points = scan(PLAIN)
    report = measured(points[~missing(*points.T)], "400x1000")
    assert report["verdict"] == "inconclusive" and report["unseen_mm"]
    assert report["median_diameter_mm"] == pytest.approx(604, abs=0.5)


def test_strays_do_not_stand_in_for_unseen_wall(measured):
    points = scan(PLAIN)
    hole = (points[:, 0] > 0) & (np.abs(points[:, 1]) < 60) & (np.abs(points[:, 2] - 700) < 60)
    assert measured(np.concatenate([points[~hole], scan(PLAIN, strays=0.1)[300_000:]]))["verdict"] == "inconclusive"


def test_a_capsule_that_jams_fails_even_with_unseen_wall(measured):
    points = scan(Shaft(dents=(Dent(1100, 0, 60),)))
    assert measured(points[np.abs(points[:, 2] - 400) > 50], "580x1000")["verdict"] == "fail"


def test_a_margin_within_the_uncertainty_is_inconclusive(measured):
    assert measured(scan(PLAIN), "603x1000")["verdict"] == "inconclusive"


def test_end_walls_block_a_pass_unless_the_depth_range_excludes_them(measured):
    points = np.concatenate([scan(PLAIN, 60_000), disc(0)[::4], disc(1500)[::4]])
    report = measured(points)
    assert report["verdict"] != "pass" and "bore_closed" in {blocker["code"] for blocker in report["pass_blockers"]}
    report = measured(points, "540x1000", "--depth-range", "50,1450")
    assert report["verdict"] == "pass" and report["pass_blockers"] == [] and report["depth_span_mm"] == [50, 1450]


def test_a_measured_cloud_keeps_its_scale_bound_and_an_export_never_passes(measured, tmp_path):
    assert measured(scan(PLAIN, 40_000), "580x1000", "--scale-accuracy", 5)["verdict"] == "inconclusive"
    assert measure(tmp_path / "out" / "wall.ply", tmp_path / "copy", "580x1000")["verdict"] == "inconclusive"
    cloud = Cloud(points := scan(PLAIN, 40_000), np.zeros(points.shape, np.uint8))
    write_ply(tmp_path / "renamed.ply", cloud, comments=[RUN_EXPORT_COMMENT])
    write_ply(tmp_path / "wall.ply", cloud)  # As the first release wrote it.
    for name in ("renamed", "wall"):
        report = measure(tmp_path / f"{name}.ply", tmp_path / name, "540x1000")
        assert [blocker["code"] for blocker in report["pass_blockers"]] == ["exported_cloud"]


def test_a_face_without_vertices_in_the_bore_is_an_obstruction(tmp_path):
    corners = [[302 * np.cos(angle), 302 * np.sin(angle), 700] for angle in (0, 2.1, 4.2)]
    write_ply(tmp_path / "scan.ply", Cloud(np.concatenate([corners, scan(PLAIN, 40_000)])), np.array([[0, 1, 2]]))
    assert measure(tmp_path / "scan.ply", tmp_path / "out", "540x1000")["verdict"] == "fail"


def test_a_plug_half_way_is_a_blockage(measured):
    assert measured(np.concatenate([scan(PLAIN), disc(800)]), "200x1000")["verdict"] == "fail"


def test_another_capsule_keeps_the_earlier_verdict(measured, tmp_path, refused):
    assert [measured(scan(PLAIN), capsule)["verdict"] for capsule in ("540x1000", "620x1000")] == ["pass", "fail"]
    assert read(tmp_path / "out" / "earlier" / "1" / "report.json")["verdict"] == "pass"
    write_ply(tmp_path / "other.ply", Cloud(scan(PLAIN, seed=1)))
    assert "different source" in refused("measure", tmp_path / "other.ply", "--out", tmp_path / "out")


def test_names_stay_text_and_the_report_needs_no_network(tmp_path):
    write_ply(cloud := tmp_path / "<img src=x onerror=alert(1)>.ply", Cloud(scan(PLAIN, 60_000)))
    run("measure", cloud, "--out", tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page and "<script src" not in page


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.random.default_rng(0).uniform(0, 1000, (20_000, 3)), "No bore"),
        (disc(0), "No bore"),
        (scan(PLAIN, 50), "only 50 points"),
        (scan(PLAIN, 20_000) / 1000, "--units"),
    ],
)
def test_bad_clouds_are_refused_and_leave_nothing(tmp_path, refused, points, cause):
    write_ply(tmp_path / "cloud.ply", Cloud(points))
    assert cause in refused("measure", tmp_path / "cloud.ply", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
