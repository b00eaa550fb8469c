"""Joining segments, on clouds of known shape."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from trainer.cameras import Lens, transformed
from trainer.data.scene import Scene, View
from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter
from trainer.data.survey import Survey
from trainer.io.clouds import Cloud
from trainer.shaft import profile, seams
from trainer.shaft.axis import trace_bore
from trainer.shaft.evidence import Evidence
from trainer.shaft.measurement import Measurement
from trainer.shaft.profile import measure_profile
from trainer.shaft.verdict import Capsule, evaluate_capsule

SPANS = (100, 1000), (700, 1700), (1400, 2300)


def segment(shaft, span, rng, scale=1.0):
    """Measured in a frame of its own: twisted, shifted and a little tilted."""
    own = np.eye(4)
    own[:3, :3] = Rotation.from_euler("zxy", [rng.uniform(0, 360), *rng.normal(0, 0.4, 2)], True).as_matrix()
    own[:2, 3] = rng.normal(0, 10, 2) - own[:2, 2] * np.mean(span)
    wall = shaft.wall(*np.meshgrid(np.linspace(0, 2 * np.pi, 400), np.arange(span[0] - 50, span[1] + 50, 2.5)))
    points = np.concatenate([wall.reshape(-1, 3), *map(shaft.bolt_outlines, np.arange(*span, 2.0))])
    points = transformed(own, points) * [scale, scale, 1]
    cloud, evidence = Cloud(points, np.zeros(points.shape, np.uint8)), Evidence(np.array(span), np.array(span))
    measured = measure_profile(cloud, trace_bore(points), replace(evidence, in_view_mm=np.empty(0)))
    poses = {
        depth: np.eye(4) + depth * np.outer([0, 0, 1, 0], [0, 0, 0, 1])
        for depth in range(span[0] - 300, span[1] - 300, 50)
    }
    views = [View(str(depth), None, Lens.square(100, 1), own @ pose) for depth, pose in poses.items()]
    return Measurement.of(
        measured, Survey("winch log", 0.1, 0.2, log_rms_mm=0.5, input_checks_applied=True), cloud
    ), Scene(views)


def judged(segments, capsule):
    pieces, survey = seams.place(segments)
    measurement = Measurement(seams.joined(pieces, (100, 2300)), survey, Cloud(np.empty((0, 3))))
    return evaluate_capsule(measurement, capsule).report, pieces


@settings(max_examples=2)
@given(st.integers(0, 1000))
def test_a_capsule_is_checked_across_seams_however_the_segments_lie(seed):
    rng = np.random.default_rng(seed)
    shaft = Shaft(
        300, 2400, bend_mm=40, dents=(Dent(500, 40, 15, 60), Dent(1250, 220, 15, 60)), bolts=(Bolt(895, 217, 25),)
    )
    report, pieces = judged(
        {number: segment(shaft, span, rng) for number, span in enumerate(SPANS)}, Capsule(200, 1500)
    )
    assert report["verdict"] == "pass" and abs(pieces[0].bottom - 895) <= 10
    assert report["max_capsule_diameter_mm"] == pytest.approx(true_capsule_diameter(shaft, 100, 2300, 1500), abs=1)


@pytest.mark.parametrize("missing", [None, 1])
def test_working_in_stretches_changes_no_result(monkeypatch, missing):
    rng = np.random.default_rng(1)
    shaft = Shaft(300, 2400, bend_mm=40, dents=(Dent(600, 40, 15, 60),), bolts=(Bolt(720, 217, 25),))
    segments = {number: segment(shaft, span, rng) for number, span in enumerate(SPANS) if number != missing}
    whole = judged(segments, Capsule(200, 150))[0]
    monkeypatch.setattr(profile, "STRETCH_ROWS", 25)
    parted = judged(segments, Capsule(200, 150))[0]
    for key in ("max_capsule_diameter_mm", "uncertainty_mm"):
        assert parted[key] == pytest.approx(whole[key], abs=0.1)
    assert all(parted[key] == whole[key] for key in ("verdict", "worst_compression", "unseen_mm"))


def test_a_bolt_that_one_segment_misses_counts_from_the_other():
    rng, bolted = np.random.default_rng(0), Shaft(300, 2400, bolts=(Bolt(990, 217, 25),))
    segments = {number: segment(Shaft(300, 2400) if number else bolted, span, rng) for number, span in enumerate(SPANS)}
    report, pieces = judged(segments, Capsule(290, 1000))
    assert pieces[0].bottom < 920 and report["verdict"] == "fail"
    assert report["max_capsule_diameter_mm"] == pytest.approx(true_capsule_diameter(bolted, 100, 2300, 1000), abs=1)


def test_a_doubt_that_one_segment_has_beyond_its_seam_denies_a_pass():
    rng, shaft = np.random.default_rng(0), Shaft(300, 2400)
    segments = {number: segment(shaft, span, rng) for number, span in enumerate(SPANS)}
    assert judged(segments, Capsule(290, 1000))[0]["verdict"] == "pass"
    measured, scene = segments[0]
    doubt = measured.profile.grid.centreline.inwards(measured.profile.wall_points(), 25)
    doubt = doubt[[np.abs(doubt[:, 2] - 990).argmin()]]
    segments[0] = replace(measured, profile=replace(measured.profile, cautions=doubt)), scene
    report, pieces = judged(segments, Capsule(290, 1000))
    assert pieces[0].bottom < 920 and report["verdict"] == "inconclusive"
    assert report["uncertainty_parts_mm"]["unresolved"] == pytest.approx(25, abs=1)


def test_segments_that_disagree_widen_the_uncertainty():
    rng, shaft = np.random.default_rng(0), Shaft(300, 2400)
    segments = {number: segment(shaft, span, rng, 1 + 0.01 * number) for number, span in enumerate(SPANS)}
    assert judged(segments, Capsule(200, 1000))[0]["uncertainty_parts_mm"]["seams"] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("missing", range(3))
def test_a_missing_segment_is_never_passed(missing):
    rng, shaft = np.random.default_rng(0), Shaft(300, 2400)
    segments = {number: segment(shaft, span, rng) for number, span in enumerate(SPANS) if number != missing}
    report, _ = judged(segments, Capsule(200, 1000))
    assert report["verdict"] == "inconclusive"
    assert report["unseen_mm"] == [pytest.approx([(100, 700), (1000, 1400), (1700, 2300)][missing], abs=10)]
