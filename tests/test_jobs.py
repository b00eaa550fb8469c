"""The dashboard's child processes and uploads."""

import io
import os
import shutil
import signal
import subprocess
import time
import zipfile

import pytest
from test_dashboard import errors, page, runs, widget  # noqa: F401
from test_dashboard_forms import click_start

from dashboard import folders, uploads
from dashboard.jobs import Job, all_jobs
from trainer.errors import InputError
from trainer.runs import Run

pytestmark = pytest.mark.usefixtures("runs")


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    file.name = "frames.zip"
    return file


def test_a_training_started_on_the_page_is_killed_resumed_and_stopped(room, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *words, **options: started.append(start(*words, **options)) or started[-1]
    )
    shutil.copytree(room, folders.data() / "-room; $(x)")
    app = page("runs")
    widget(app.selectbox, "Data").select_index(0).run()
    assert not errors(widget(app.button, "Start training").click().run())
    (job,) = all_jobs()
    try:
        wait_for(Run(job.out).config.exists)
        assert job.state == Run(job.out).state() == "running"
        os.killpg(started[-1].pid, signal.SIGKILL)
        wait_for(lambda: job.state == Run(job.out).state() == "crashed")
        Run(job.out).history.unlink(missing_ok=True)
        app = page("runs")
        assert app.dataframe[0].value.State[0] == "crashed" and "killed or crashed" in errors(app)
        widget(app.button, "Resume").click().run()
        wait_for(Run(job.out).history.exists)
    finally:
        job.stop()
    wait_for(lambda: job.state == "stopped")
    assert Run(job.out).checkpoint.exists() and "Saved at step" in job.log()


def test_a_refused_upload_reopens_the_form_with_its_files_and_values():
    app = page("inspect")
    frames = archive({"a/0.jpg": "", "a/1.jpg": ""}).getvalue()
    app.file_uploader[0].set_value([("a.zip", frames, "application/zip")])
    app.file_uploader[2].set_value(("lens.yaml", b"{}", "text/yaml"))
    fields = {"Capsule diameter": "590", "Capsule length": "1200", "Depth range": "-50 to 900", "Training steps": "60"}
    click_start(app, fields)
    wait_for(lambda: all_jobs()[0].state == "refused")
    first_command = all_jobs()[0].get_last_command()
    app = page("inspect", run="a")
    assert "Without a scale" in errors(app) and '"Known diameter (mm)"' in errors(app) and "--" not in errors(app)
    widget(app.button, "Change the inputs").click().run()
    assert {label: widget(app.text_input, label).value for label in fields} == fields
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Job, "resume", lambda job: None)
        click_start(app, {"Known diameter": "604", "At depth": "800"})
    second_command = all_jobs()[0].get_last_command()
    assert second_command[1] == first_command[1]
    assert set(second_command[4:]) == {*first_command[4:], "--known-diameter=604@800"}


def test_two_jobs_of_one_name_get_two_folders():
    first, second = (Job.new("inspect", "../-x") for _ in range(2))
    assert first.out != second.out and first.out.parent == second.out.parent == folders.runs()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../x": ""}, "outside"),
        ({"/x": ""}, "outside"),
        ({"a\\..\\..\\x": ""}, "outside"),
        ({"x": "0" * 2**21}, "more than"),
    ],
)
def test_a_bad_archive_leaves_nothing(members, cause, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UNPACKED_GB", 0.001)
    with pytest.raises(InputError, match=cause), uploads.new_folder("x") as folder:
        uploads.keep_footage([archive({"first": "1"} | members)], folder)
    assert [path.name for path in folders.data().rglob("*")] == ["uploads"]
