"""No page shows a verdict for another shaft, capsule or depth range, or for an outdated measurement."""

import json
import shutil
from datetime import UTC, datetime

import pytest
from helpers import read
from shaft_runs import measure_surveys
from test_dashboard import errors, get_banners, page, runs, verdict, view, widget  # noqa: F401

from dashboard import evaluation
from dashboard.components.downloads import format_file_stem, render_json
from dashboard.jobs import Job
from trainer.files import write_json
from trainer.reports.segments import segment_row, write_segments
from trainer.runs import PLAN
from trainer.shaft.verdict import Capsule
from trainer.stages.measure import measure


@pytest.fixture(scope="module")
def measured_runs(tmp_path_factory):
    return measure_surveys(tmp_path_factory.mktemp("surveys"))


@pytest.fixture(autouse=True)
def runs_directory(runs, measured_runs):  # noqa: F811
    return shutil.copytree(measured_runs, runs)


def record_job(name, output_directory=None, done=0):
    """Record an inspection without running it."""
    job = Job.new("inspect", name, output_directory)
    record = {"kind": "inspect", "out": job.out.name, "commands": [["measure", "a.ply"]], "done": done, "status": None}
    write_json(job.folder / "job.json", record)
    return job


def set_field(app, label, text):
    return widget(app.text_input, label).set_value(text).run()


def follow_link(app, name):
    """A link in the navigation bar carries no query."""
    app.query_params.clear()
    return app.switch_page(f"app_pages/{name}.py").run()


def get_listed_verdicts():
    return page("runs").dataframe[0].value.set_index("Run").Verdict.to_dict()


def test_the_banner_names_the_shaft_capsule_date_blockers_and_detection_limit(runs_directory):
    report = read(runs_directory / "dented" / "report.json")
    app = page("shaft", run="dented")
    (banner,) = get_banners(app)
    date = datetime.fromisoformat(report["provenance"]["measured_at"]).astimezone(UTC)
    for expected in (">FAIL<", "<b>dented</b>", "570 \N{MULTIPLICATION SIGN} 400 mm", f"{date:%Y-%m-%d %H:%M}"):
        assert expected in banner
    assert "too wide" in banner.partition("What blocks a pass")[2].partition("Notes")[0]
    assert widget(app.metric, "Could miss").value == f"{report['detection_limit_mm']:.1f} mm"


@pytest.mark.parametrize("name", ["shaft", "inspect", "runs", "views", "toy"])
def test_a_link_to_a_missing_run_selects_no_other(name, runs_directory):
    record_job("clear", runs_directory / "clear", done=1)
    (runs_directory / "clear" / "checkpoint.safetensors").touch()
    app = page(name, run="deleted")
    assert not errors(app) and not get_banners(app) and "deleted" in app.warning[0].value
    assert not any(box.value == "clear" for box in app.selectbox)


def test_an_unfinished_run_has_no_verdict_by_link_or_by_navigation():
    record_job("unfinished")
    for app in (page("shaft", run="unfinished"), follow_link(page("inspect", run="unfinished"), "shaft")):
        assert not get_banners(app) and "unfinished has no verdict" in app.warning[0].value


def test_the_shaft_link_follows_the_selected_run_and_never_a_default():
    assert verdict(follow_link(page("runs", run="dented"), "shaft")) == "FAIL"
    assert verdict(follow_link(page("runs", run="clear"), "shaft")) == "PASS"
    assert not get_banners(page("shaft")) and not get_banners(follow_link(page("runs").run(), "shaft"))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("diameter", "59000"),
        ("diameter", "0.59"),
        ("diameter", "59o"),
        ("length", "-1"),
        ("depths", "900 to 100"),
        ("depths", "100"),
        ("depths", "nan,900"),
        ("depths", "5000 to 6000"),
    ],
)
def test_an_invalid_field_gives_no_verdict(key, text):
    app = page("shaft", run="clear", **{f"{key}.clear": text})
    assert errors(app) and "Internal error" not in errors(app) and not get_banners(app) and not app.metric


def test_a_depth_range_gives_the_command_s_report_and_stays_with_its_shaft(runs_directory, measured_runs, tmp_path):
    app = set_field(page("shaft", run="dented"), "Depth range", "50 to 480")
    assert verdict(app) == "PASS" and "from 50 to 480 mm deep (the requested range only)" in get_banners(app)[0]
    set_field(app, "Capsule diameter", "480")
    (banner,) = get_banners(widget(app.selectbox, "Shaft").set_value("clear").run())
    assert "all the data" in banner and "Capsule 570" in banner
    cloud = measured_runs.parent / "dented.ply"
    expected = measure(cloud, runs_directory / "upper", "575x420", depth_range_mm=(50, 480))
    result = evaluation.evaluate_shaft(evaluation.load_shaft(runs_directory / "dented"), Capsule(575, 420), (50, 480))
    assert json.loads(render_json(result)) | {"provenance": None} == expected | {"provenance": None}
    assert format_file_stem(result) == "dented-575x420-50to480-pass"
    assert get_listed_verdicts()["upper"] == "PASS at 575 x 420 mm, 50 to 480 mm deep only"
    app = page("shaft", run="upper")
    assert verdict(app) == "PASS" and verdict(set_field(app, "Depth range", "all")) == "FAIL"


def test_a_pass_saved_under_earlier_rules_is_shown_nowhere(runs_directory):
    path = runs_directory / "dented" / "report.json"
    write_json(path, {key: value for key, value in read(path).items() if key != "rules"} | {"verdict": "pass"})
    job = record_job("dented", path.parent, done=1)
    (job.folder / "log.txt").write_text("measure: 1 s\nPASS: the widest capsule\n  It clears.\nReport: a\n")
    assert job.log() == "measure: 1 s\nReport: a"
    assert verdict(page("shaft", run="dented")) == verdict(page("inspect", run="dented")) == "FAIL"
    assert get_listed_verdicts() == {"clear": "PASS at 570 x 400 mm", "dented": "Outdated"}


def test_a_damaged_report_does_not_hide_the_other_runs(runs_directory):
    path = runs_directory / "dented" / "report.json"
    write_json(path, read(path) | {"verdict": 3})
    assert get_listed_verdicts() == {"clear": "PASS at 570 x 400 mm", "dented": "Damaged report"}


def test_an_unreadable_profile_does_not_fall_back_on_the_saved_pass(runs_directory):
    record_job("clear", runs_directory / "clear", done=1)
    (runs_directory / "clear" / "profile.npz").write_bytes(b"PK")
    for name in ("shaft", "inspect"):
        app = page(name, run="clear")
        assert "profile.npz" in errors(app) and not get_banners(app) and not app.download_button


def test_segment_verdicts_are_shown_only_for_their_own_capsule(runs_directory, monkeypatch):
    directory = runs_directory / "clear"
    measurement = evaluation.load_shaft(directory).measurement
    monkeypatch.setattr("dashboard.loading.open_measurement", lambda run: measurement)
    write_json(directory / "scene" / PLAN, {})
    write_segments(directory / "segments.csv", [segment_row(0, (0, 1200), read(directory / "report.json"))])
    monkeypatch.setattr("dashboard.loading.frame_of", lambda directory, point: None)
    app = view(page("shaft", run="clear"), "Segments")
    assert app.dataframe[0].value.Verdict.tolist() == ["pass"]
    table = set_field(app, "Capsule diameter", "640").dataframe[0].value
    assert "Verdict" not in table and table.Reason.tolist() == [""]


@pytest.mark.parametrize(("name", "other_name"), [("clear", "dented"), ("dented", "clear")])
def test_a_new_dent_is_inward_from_either_survey(name, other_name):
    app = view(page("shaft", run=name), "What moved")
    assert not app.dataframe and not app.get("plotly_chart")
    peak = widget(app.selectbox, "Another survey").set_value(other_name).run().dataframe[0].value.iloc[0]
    assert not app.warning and peak.moved_mm == pytest.approx(-50, abs=2)
    assert peak.depth_mm == pytest.approx(700, abs=30) and peak.azimuth_deg == pytest.approx(90, abs=8)
    assert app.toggle[0].set_value(True).run().dataframe[0].value.moved_mm[0] == pytest.approx(50, abs=2)


def test_a_defect_of_ours_is_not_blamed_on_the_user_s_files(monkeypatch, caplog):
    monkeypatch.setattr(evaluation, "evaluate_capsule", lambda: None)
    message = errors(page("shaft", run="clear"))
    assert message.startswith("Internal error in Fieldgauge (TypeError") and "damaged" not in message
    assert "Traceback" in caplog.text
