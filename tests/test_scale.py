"""Wrong logs, calibrations and units on one simulated footage: a slice of benchmarks/wrong_scale_inputs.py."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.wrong_scale_inputs import build_lens_case, measure_radii_mm, pose_footage, run_case
from trainer.capture.plan import Plan
from trainer.capture.scaling import Rulers
from trainer.capture.winch import WinchLog
from trainer.data.simulate.filming import DEPTH_GAIN, Filming
from trainer.data.simulate.geometry import Shaft
from trainer.data.survey import Survey
from trainer.errors import InputError


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scale")


@pytest.fixture(scope="module")
def footage(directory):
    filming = Filming(rig=False, width=400, step_mm=40, blurred_share=0, seed=7)
    return pose_footage(directory, Shaft(length_mm=1400), filming)


def test_correct_inputs_keep_a_small_bound_and_are_named(footage):
    survey = footage.plan.build_scene(footage.check).survey
    assert abs(np.median(footage.reference_radii_mm) / 302 - 1) < 0.0035 and survey.scale_bound_pct < 0.4
    assert survey.clock_offset_s == 0 and survey.add_unchecked_allowance() == survey
    notes = " ".join(survey.notes)
    assert "capture/winch.csv" in notes and "capture/cameras.json" in notes and "one unchecked source" in notes


def test_a_calibration_without_a_stated_bound_is_not_exact(footage):
    assert 0.3 < replace(footage.plan, focal_bound_pct=0.0).build_scene(footage.check).survey.scale_bound_pct < 2.1


@pytest.mark.parametrize(
    ("fault", "seed"), [("offset", 0), ("offset", 1), ("clock rate", 25), ("slip", 6), ("jump", 7)]
)
def test_a_wrong_log_is_refused_or_within_its_bound(footage, fault, seed):
    assert run_case(footage, fault, seed).outcome in ("refused", "within")


def test_a_cropped_video_is_refused(footage):
    (lens,) = footage.check.model.rig.lenses
    with pytest.raises(InputError, match="contradicts the footage"):
        build_lens_case(footage, [lens._replace(fx=0.9 * lens.fx, fy=0.9 * lens.fy)], stated=True, retrack=False)


def test_dropped_distortion_is_refined(footage):
    (lens,) = footage.check.model.rig.lenses
    plan, check = build_lens_case(footage, [lens._replace(k1=0, k2=0)], stated=True, retrack=False)
    scene = plan.build_scene(check)
    assert scene.views[0].lens.k1 == pytest.approx(lens.k1, abs=0.01)
    assert 100 * np.abs(measure_radii_mm(scene) / 302 - 1).max() < scene.survey.scale_bound_pct < 3


def test_a_deep_shafts_clock_is_corrected_once_for_all_segments(footage, directory):
    log = footage.plan.chosen.log
    chosen = footage.plan.chosen.apply_log(WinchLog(log.times_s + 0.6, log.depths_mm))
    cuts_mm = (chosen.reached_mm[0], 750.0), (200.0, chosen.reached_mm[1])
    plan = replace(footage.plan, chosen=chosen, cuts_mm=cuts_mm).check_inputs()
    plan = Plan.of(json.loads(json.dumps(plan.described(directory))), directory)
    assert plan.clock_offset_s == pytest.approx(0.6, abs=0.05)
    assert np.median(np.abs([frame.depth_mm for frame in plan.chosen.frames] - footage.true_depths_mm)) < 8
    times_s = {frame.time_s for index in range(len(plan.cuts_mm)) for frame in plan.segment(index).chosen.frames}
    assert len(times_s) == len(plan.chosen.frames)


@pytest.mark.parametrize("unit_mm", [None, 0.25])
def test_depth_frames_need_a_stated_unit(footage, monkeypatch, unit_mm):
    """The frames hold quarter millimeters."""
    monkeypatch.setattr("trainer.capture.scaling.millimetres_per_unit", lambda rig: 4 * 302 * DEPTH_GAIN)
    logged = replace(footage.plan, rulers=Rulers(depth_frame_unit_mm=unit_mm))
    unlogged = replace(logged, chosen=replace(logged.chosen, log=None, reached_mm=None))
    scene = unlogged.build_scene(footage.check)
    assert scene.survey.scale_unit_assumed == (unit_mm is None)
    if unit_mm is None:
        with pytest.raises(InputError, match="--depth-frame-unit"):
            logged.build_scene(footage.check)
    else:
        assert 100 * np.abs(measure_radii_mm(scene) / 302 - 1).max() < scene.survey.scale_bound_pct
        assert logged.build_scene(footage.check).survey.depth_gain == pytest.approx(0.25 / DEPTH_GAIN, rel=0.005)


def test_an_earlier_releases_survey_is_widened_once():
    survey = Survey("winch log", 0.4, 0.2).add_unchecked_allowance()
    assert survey.scale_bound_pct == pytest.approx(np.hypot(0.4, 5)) and "earlier release" in survey.notes[0]
    assert survey.add_unchecked_allowance() == survey
    assert Survey("depth frames", 2, 0.2).add_unchecked_allowance().scale_unit_assumed
    cloud = Survey("the cloud's own, read as mm", 0.2, 0)
    assert cloud.add_unchecked_allowance() == cloud


def test_a_plan_in_format_1_takes_its_log_from_its_keyframes(footage, directory):
    fields = json.loads(json.dumps(footage.plan.described(directory)))
    for key in ("lens_source", "clock_offset_s", "is_segment"):
        del fields[key]
    del fields["chosen"]["log"], fields["rulers"]["depth_frame_unit_mm"]
    chosen = Plan.of(fields, directory).chosen
    depths_mm = chosen.log.depth_at(np.array([frame.time_s for frame in chosen.frames]))
    np.testing.assert_allclose(depths_mm, [frame.depth_mm for frame in footage.plan.chosen.frames])
