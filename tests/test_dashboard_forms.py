"""The Inspect form starts exactly what it shows, once, or nothing."""

from concurrent.futures import ThreadPoolExecutor
from time import sleep

import pytest
from test_dashboard import errors, page, runs, widget  # noqa: F401

from dashboard import folders
from dashboard.components.command_options import LABELS
from dashboard.jobs import Job, all_jobs, start_once

CAPSULE = {"Capsule diameter": "590", "Capsule length": "1200"}


@pytest.fixture(autouse=True)
def unstarted_jobs(runs, monkeypatch):  # noqa: F811
    """Jobs are recorded, but no process is started."""
    monkeypatch.setattr(Job, "resume", lambda job: None)


def create_files(*names):
    for name in names:
        (folders.data() / name).parent.mkdir(parents=True, exist_ok=True)
        (folders.data() / name).touch()


def open_form(kind="Footage", source=None):
    app = page("inspect", kind=kind, origin="From the data folder")
    return app.selectbox(key="source").set_value(source).run() if source else app


def click_start(app, fields):
    for label, text in fields.items():
        widget(app.text_input, label).set_value(text)
    return widget(app.button, "Start the inspection").click().run()


def test_only_footage_and_loose_clouds_are_offered():
    create_files("video/a.mp4", "rig/cameras.json", "rig/left/1.jpg", "rig/left/2.jpg", "log/winch.csv")
    create_files(
        "lens/cameras.json", "scans/a.LAS", "b.ply", "video/truth/wall.ply", "fox/transforms.json", "fox/a.ply"
    )
    assert open_form().selectbox(key="source").options == ["rig", "video"]
    assert open_form("Point cloud").selectbox(key="source").options == ["b.ply", "scans/a.LAS"]


def test_the_selected_capture_is_started_though_the_list_changed():
    create_files("b/1.mp4", "c/1.mp4")
    app = open_form(source="c")
    create_files("a/1.mp4")
    click_start(app, CAPSULE)
    assert all_jobs()[0].get_last_command()[1] == str(folders.data() / "c")


def test_nothing_is_started_if_the_selected_capture_is_gone():
    create_files("b/1.mp4", "c/1.mp4")
    app = open_form(source="c")
    (folders.data() / "c" / "1.mp4").unlink()
    assert "choose the footage" in errors(click_start(app, CAPSULE)) and not all_jobs()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"Capsule diameter": ""}, "Enter the capsule"),
        ({"Capsule diameter": "59000"}, "not plausible"),
        ({"Capsule length": "1.2"}, "not plausible"),
        ({"Capsule diameter": "wide"}, "not a diameter"),
        ({"Depth range": "900 to 100"}, "TOP less than BOTTOM"),
        ({"Known diameter": "604"}, "At depth"),
        ({"At depth": "800"}, "Known diameter"),
        ({"Frames to keep": "150"}, '"Frames to keep (%)": 150 is not between'),
        ({"Training steps": "1.5"}, '"Training steps"'),
    ],
)
def test_an_invalid_field_starts_nothing_and_keeps_the_form(fields, cause):
    create_files("a/1.mp4")
    app = click_start(open_form(source="a"), CAPSULE | fields)
    assert cause in errors(app) and not all_jobs()
    assert all(widget(app.text_input, label).value == text for label, text in (CAPSULE | fields).items())


def test_each_field_reaches_the_command():
    create_files("a/1.mp4")
    options = {"frame-rate": "30", "depth-frame-unit": "0.25", "winch-accuracy": "1", "spacing": "20", "segment": "900"}
    fields = {LABELS[name]: value for name, value in options.items()}
    click_start(open_form(source="a"), fields | CAPSULE | {"Capsule diameter": "590,5", "Depth range": "-50 to 900"})
    options |= {"capsule": "590.5x1200", "depth-range": "-50,900"}
    assert set(all_jobs()[0].get_last_command()[4:]) == {f"--{name}={value}" for name, value in options.items()}


def test_the_next_inspection_keeps_only_the_capsule():
    create_files("a/1.mp4")
    fields = {"Known diameter": "604", "At depth": "800", "Depth range": "0 to 900"}
    app = widget(click_start(open_form(source="a"), CAPSULE | fields).button, "New inspection").click().run()
    assert [widget(app.text_input, label).value for label in fields] == ["", "", ""]


def test_concurrent_equal_requests_start_one_job():
    def start_job():
        sleep(0.1)
        return Job.new("inspect", "a")

    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(start_once, ["a", "a", "b"], [start_job] * 3)
    assert first == second != other
