"""Results that release c29cc69 wrote open, resume and measure as they did then. See released/README.md."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read, run
from reports import list_blocker_codes

from trainer.catalogue import Summary
from trainer.evaluation.cases import cases_for
from trainer.export.subjects import case_subject, toy_subject
from trainer.files import write_json
from trainer.io.images import read_image
from trainer.runs import Run
from trainer.shaft.verdict import Capsule, evaluate_capsule
from trainer.stages.measure import open_measurement
from trainer.training.weights import Learned

SMALL_FIELD = "--model.levels", 4, "--model.finest", 64, "--data.max_focal_px", 120
SHAFT_OPTIONS = "--spacing", 20, *SMALL_FIELD
DEEP_OPTIONS = *SHAFT_OPTIONS, "--segment", 600, "--trainer.max_steps", 200, "--data.rays", 2048
FIGURES = "max_capsule_diameter_mm", "min_clearance_mm", "median_diameter_mm"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "released" / "c29cc69.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def copy_fixture(released, tmp_path):
    return lambda name: shutil.copytree(released / name, tmp_path / name)


def assert_same_figures(report, expected, tolerance_mm):
    assert {name: report[name] for name in FIGURES} == pytest.approx(
        {name: expected[name] for name in FIGURES}, abs=tolerance_mm
    )


def assert_same_sections(run_directory, expected_directory):
    radii, expected = (
        pd.read_csv(directory / "sections.csv", index_col=0).radius_mm.dropna()
        for directory in (run_directory, expected_directory)
    )
    differences = (radii - expected).dropna().abs()
    assert len(differences) > 0.95 * len(expected) and differences.median() < 0.05


def assert_same_renders(directory, expected_directory, max_mean_difference=0.5):
    names = sorted(path.name for path in (expected_directory / "colour").glob("*.png"))
    assert names
    for name in names:
        image, expected = (read_image(root / "colour" / name).astype(int) for root in (directory, expected_directory))
        assert np.abs(image - expected).mean() < max_mean_difference


@pytest.mark.parametrize("name", ["shaft", "deep", "cloud"])
def test_stored_report_and_profile_give_the_stored_figures(released, name):
    stored_run = Run.open(released / name / "run")
    expected = read(stored_run.folder / "report.json")
    assert Summary.of(stored_run.folder).report == expected
    capsule = Capsule(expected["capsule_diameter_mm"], expected["capsule_length_mm"])
    report = evaluate_capsule(open_measurement(stored_run), capsule).report
    assert_same_figures(report, expected, 1 if name == "deep" else 0.5)  # The path search finds 0.9 mm more there.
    assert report["depth_span_mm"] == expected["depth_span_mm"] and report["verdict"] != "fail"


def test_shaft_renders_as_it_did(released, tmp_path):
    run("render", released / "shaft" / "run", "--path", "test", "--out", tmp_path)
    expected_directory = released / "shaft" / "expected" / "test"
    assert_same_renders(tmp_path / "test", expected_directory)
    depth, expected = (np.load(root / "depth" / "0000.npy") for root in (tmp_path / "test", expected_directory))
    assert np.nanquantile(np.abs(depth - expected), 0.99) < 0.05


def test_shaft_is_recognized_and_measured_again_without_training(released, copy_fixture):
    directory = copy_fixture("shaft")
    checkpoint = (directory / "run" / "checkpoint.safetensors").read_bytes()
    run("inspect", directory / "capture", "--out", directory / "run", "--capsule", "150x150", *SHAFT_OPTIONS)
    report, expected = (read(root / "run" / "report.json") for root in (directory, released / "shaft"))
    assert report["verdict"] == "pass" and (directory / "run" / "checkpoint.safetensors").read_bytes() == checkpoint
    assert_same_figures(report, expected, 1)
    assert_same_sections(directory / "run", released / "shaft" / "run")
    assert read(directory / "run" / "earlier" / "1" / "report.json")["verdict"] == "fail"
    assert read(directory / "run" / "earlier" / "2" / "report.json") == expected


def downgrade_format(shaft, number, **survey_changes):
    """Remove the fields that format 3, in which `shaft` is stored, added to format `number`."""
    added_fields = {1: ("depth_gain", "seam_bound_mm", "kink_bound", "drift_pct"), 2: ("drift_pct",)}[number]
    scene = read(shaft.scene / "transforms.json")
    survey = {key: value for key, value in scene["fieldgauge"]["survey"].items() if key not in added_fields}
    header = {"format": number, "survey": survey | survey_changes}
    write_json(shaft.scene / "transforms.json", scene | {"fieldgauge": header})
    for path in (shaft.evidence, shaft.profile):
        fields = {key: value for key, value in np.load(path).items() if number > 1 or not key.startswith("in_view")}
        if "rest" in fields:
            fields["rest"] = json.dumps(json.loads(str(fields["rest"])) | header)
        np.savez(path, **fields)


@pytest.mark.parametrize(
    ("number", "survey_changes", "expected_codes"),
    [(1, {}, set()), (2, {"log_rms_mm": None}, {"unbounded_scale_drift"})],
)
def test_formats_before_the_release_open_and_pass_only_with_a_log(copy_fixture, number, survey_changes, expected_codes):
    shaft = Run(copy_fixture("shaft") / "run")
    expected = read(shaft.folder / "report.json")
    downgrade_format(shaft, number, **survey_changes)
    assert_same_figures(evaluate_capsule(open_measurement(shaft), Capsule(150, 200)).report, expected, 0.5)
    run("measure", shaft.folder, "--capsule", "150x150")
    report = read(shaft.folder / "report.json")
    assert_same_figures(report, expected, 1)
    assert list_blocker_codes(report) == expected_codes


def test_video_edited_between_the_sampled_ends_is_refused(copy_fixture, refused):
    directory = copy_fixture("shaft")
    content = bytearray((video := directory / "capture" / "descent.mp4").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = range(64)
    video.write_bytes(content)
    report = (directory / "run" / "report.json").read_bytes()
    arguments = "--out", directory / "run", "--capsule", "150x200", *SHAFT_OPTIONS
    assert "different footage" in refused("inspect", directory / "capture", *arguments)
    assert (directory / "run" / "report.json").read_bytes() == report


def test_further_training_archives_the_results_and_a_refused_option_does_not(copy_fixture, refused):
    shaft = Run(copy_fixture("shaft") / "run")
    report = (shaft.folder / "report.html").read_bytes()
    step_count = pd.read_csv(shaft.history).step.iloc[-1]
    assert "option" in refused("fit", "--resume", "--out", shaft.folder, "--trainer.accelerator", "abacus")
    run("fit", "--resume", "--out", shaft.folder)
    assert shaft.measured and (shaft.folder / "report.html").exists()
    run("fit", "--resume", "--out", shaft.folder, "--trainer.max_steps", step_count + 2)
    assert not shaft.measured and not (shaft.folder / "report.html").exists() and not shaft.wall.exists()
    assert (shaft.folder / "earlier" / "2" / "report.html").read_bytes() == report


def test_deep_run_is_recognized_and_a_new_segment_export_archives_its_verdict(released, copy_fixture):
    directory = copy_fixture("deep")
    deep, expected = Run(directory / "run"), read(released / "deep" / "run" / "report.json")
    run("export", deep.segment(1).folder, "--points", 16_000)
    assert not deep.measured and not (deep.folder / "report.html").exists()
    run("measure", deep.folder, "--capsule", "200x200")
    report = read(deep.folder / "report.json")
    # The release cut the obstructions off at half of the exported points; all of them count now.
    assert report["max_capsule_diameter_mm"] < expected["max_capsule_diameter_mm"] + 1
    assert report["median_diameter_mm"] == pytest.approx(expected["median_diameter_mm"], abs=0.5)
    assert_same_sections(deep.folder, released / "deep" / "run")
    assert report["depth_span_mm"] == expected["depth_span_mm"]
    assert "short_training" in list_blocker_codes(report)
    run("inspect", directory / "capture", "--out", deep.folder, "--capsule", "200x200", *DEEP_OPTIONS)
    assert read(deep.folder / "report.json") == report


def test_cloud_is_measured_again_with_the_same_result(released, copy_fixture):
    directory = copy_fixture("cloud")
    run("measure", directory / "scan.ply", "--out", directory / "run", "--capsule", "260x200")
    report, expected = (read(root / "run" / "report.json") for root in (directory, released / "cloud"))
    assert report["verdict"] == expected["verdict"] == "pass"
    assert_same_figures(report, expected, 1)


def test_cloud_edited_between_the_sampled_ends_gets_no_cached_pass(copy_fixture, refused):
    directory = copy_fixture("cloud")
    original = (scan := directory / "scan.ply").read_bytes()
    content = bytearray(original)
    vertices = np.frombuffer(content, [("xyz", "<f4", 3), ("rgb", "u1", 3)], offset=content.index(b"end_header\n") + 11)
    vertices["xyz"][np.abs(vertices["xyz"][:, 2] - 250) < 60, :2] *= 0.8
    scan.write_bytes(content)
    arguments = "measure", scan, "--out", directory / "run", "--capsule", "260x200"
    run(*arguments)
    assert read(directory / "run" / "report.json")["verdict"] == "fail"
    scan.write_bytes(original)
    assert "different source" in refused(*arguments)


def test_nerfacto_renders_and_resumes_as_it_did(copy_fixture):
    directory = copy_fixture("nerfacto")
    run("render", directory / "run", "--path", "test", "--out", directory / "interrupted")
    assert_same_renders(directory / "interrupted" / "test", directory / "expected" / "interrupted" / "test")
    run("fit", "--resume", "--out", directory / "run")
    assert pd.read_csv(directory / "run" / "history.csv").step.tolist()[-2:] == [70, 80]
    run("render", directory / "run", "--path", "test", "--out", directory / "resumed")
    assert_same_renders(directory / "resumed" / "test", directory / "expected" / "resumed" / "test")


def test_toy_model_renders_as_it_did_and_resumes(copy_fixture):
    directory = copy_fixture("toy_model")
    toy_run = Run.open(directory / "run")
    subject = case_subject(toy_run.folder, cases_for(toy_run, directory / "toys")[0])
    rendering = subject.render(subject.cameras, subject.test[0], real=True)
    with np.load(directory / "expected.npz") as expected:
        for name in ("rgb", "opacity"):
            assert np.abs(getattr(rendering, name).numpy() - expected[name]).mean() < 0.02 * expected[name].std()
    parameters = Learned.open(toy_run.folder).model.state_dict()
    for name, exported in Learned.open(toy_run.weights).model.state_dict().items():
        np.testing.assert_allclose(exported, parameters[name], rtol=1e-3, atol=1e-6)
    run("fit", "--resume", "--out", toy_run.folder, "--trainer.max_steps", 3)
    assert Learned.open(toy_run.folder).steps == 3


def test_toy_opens_with_its_cameras_and_fills_its_outline(released):
    directory = released / "toy"
    subject, expected = toy_subject(directory / "toy"), read(directory / "expected.json")
    np.testing.assert_allclose(subject.cameras.world_from_camera, expected["poses"])
    np.testing.assert_allclose(subject.cameras.lenses[:, :6], np.array(expected["lenses"])[:, :6])
    silhouette = subject.renderer.render_view(subject.cameras, 0, stride=6).opacity.numpy() > 0.5
    outline = read_image(directory / "toy" / "cutout-1.png", "RGBA")[::6, ::6, 3] > 127
    assert (silhouette & outline).sum() / (silhouette | outline).sum() > 0.85
