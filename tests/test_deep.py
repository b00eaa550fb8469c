"""A shaft in segments: here, on a local Ray cluster, and through kills and a full disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from helpers import read, run
from reports import is_unseen, list_blocker_codes
from test_dashboard import page, runs, verdict, view  # noqa: F401

from trainer.files import write_json
from trainer.io.clouds import read_cloud
from trainer.runs import Run
from trainer.stages import measure as measuring

# Training is cut short to keep the tests quick, so no verdict here can be a pass.
OPTIONS = (
    "--capsule",
    "540x1000",
    "--segment",
    1500,
    "--trainer.max_steps",
    200,
    "--data.rays",
    4096,
    "--data.max_focal_px",
    110,
)


def same_result(first, second):
    ours, theirs = (pd.read_csv(folder / "sections.csv", index_col=0) for folder in (first, second))
    pd.testing.assert_frame_equal(ours, theirs, atol=0.01)


@pytest.fixture(scope="module")
def shaft(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    shape = "--length", 2200, "--bend", 25, "--dent", "1350,120,25,120", "--step", 40, "--blurred", 0
    run("simulate", "shaft", "--out", folder / "shaft", "--camera", "single", "--width", 560, *shape)
    run("inspect", folder / "shaft" / "capture", "--out", folder / "run", *OPTIONS)
    return folder


@pytest.fixture
def copied(shaft, tmp_path):
    return Run(shutil.copytree(shaft / "run", tmp_path / "run"))


def test_segments_give_one_log_one_cloud_and_one_verdict(shaft):
    report, segments = read(shaft / "run" / "report.json"), pd.read_csv(shaft / "run" / "segments.csv")
    assert len(segments) == 2 and segments.top_mm[1] < segments.bottom_mm[0]
    (seam,) = report["provenance"]["seams_mm"]
    assert list_blocker_codes(report) - {"unseen_wall"} == {"short_training"}
    assert report["coverage_pct"] > 99.9 and not is_unseen(report, seam)
    ours, truth = (
        pd.read_csv(folder / "sections.csv", index_col=0).loc[700:1900]
        for folder in (shaft / "run", shaft / "shaft" / "truth")
    )
    assert abs(seam - 1350) < 300 and (ours.radius_mm / truth.radius_mm - 1).abs().mean(skipna=False) < 0.002
    error = (
        report["max_capsule_diameter_mm"] - read(shaft / "shaft" / "truth" / "summary.json")["max_capsule_diameter_mm"]
    )
    assert abs(error) < report["uncertainty_mm"] < 15 and 0 < report["uncertainty_parts_mm"]["seams"] < 3
    run("measure", shaft / "run" / "wall.ply", "--out", shaft / "cloud")
    assert read(shaft / "cloud" / "report.json")["max_capsule_diameter_mm"] == pytest.approx(
        report["max_capsule_diameter_mm"], abs=2
    )


def test_a_wider_capsule_is_judged_in_each_segment_and_shown(shaft, runs):  # noqa: F811
    run("measure", deep := shutil.copytree(shaft / "run", runs / "deep"), "--capsule", "640x800")
    table = pd.read_csv(deep / "segments.csv")
    assert table[["verdict", "capsule_diameter_mm", "capsule_length_mm"]].values.tolist() == [["fail", 640, 800]] * 2
    app = page("shaft")
    assert verdict(app) == "FAIL" and "Frame" in app.get("image")[0].proto.imgs[0].caption
    assert view(app, "Segments").dataframe[0].value["Capsule diameter (mm)"].tolist() == [640, 640]


def test_a_new_verdict_never_rests_on_an_export_by_earlier_rules(copied, monkeypatch):
    exported = []
    monkeypatch.setattr("trainer.export.shaft.export_shaft", lambda trained, *asked: exported.append(asked))
    for own in (copied, copied.segment(1)):
        record = own.record()
        record["stages"]["export"]["inputs"] = {"points": 70_000, "depth": "median"}
        write_json(own.folder / "run.json", record)
    run("measure", copied.folder, "--capsule", "540x1000")
    assert exported == [(70_000, "median")] and copied.segment(1).measured and len(read_cloud(copied.wall)) <= 70_000


def test_a_failed_segment_is_an_inconclusive_stretch(shaft, copied):
    shutil.rmtree(copied.segment(1).folder)
    for frame in sorted((copied.scene / "images" / "cam0").iterdir())[22:]:
        frame.write_bytes(b"")
    run("fit", "--resume", "--out", copied.folder)
    run("measure", copied.folder, "--capsule", "300x1000")
    report = read(copied.folder / "report.json")
    assert report["verdict"] == "inconclusive" and is_unseen(report, 1835) and not is_unseen(report, 900)
    assert any("Segment 2" in reason and "not measured" in reason for reason in report["reasons"])


def test_a_kill_and_a_full_disk_lose_nothing_finished(shaft, copied, refused, monkeypatch):
    arguments = "inspect", shaft / "shaft" / "capture", "--out", copied.folder, *OPTIONS
    first, second = copied.segment(0), copied.segment(1)
    shutil.rmtree(second.folder)
    finished = first.checkpoint.stat().st_mtime_ns
    process = subprocess.Popen([sys.executable, "-m", "trainer", *map(str, arguments)])
    try:
        while process.poll() is None and not list(second.folder.glob("history.csv")):
            time.sleep(0.05)
        assert "Another process" in refused(*arguments)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL and copied.state() == "crashed"
    (second.folder / ".checkpoint.77.draft.safetensors").write_bytes(b"half")

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(measuring, "write_table", full)
        assert "No space left" in refused(*arguments)
    assert second.finished("export") and not list(copied.folder.rglob("*.draft*"))
    run(*arguments)
    same_result(copied.folder, shaft / "run")
    assert first.checkpoint.stat().st_mtime_ns == finished


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """On the loopback address. A config that names its provider stops Ray from asking which cloud it is in."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # At the default of 15, other test processes starve the worker.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    options = "num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=400_000_000, log_to_driver=False"
    script = f"import ray, sys; print(ray.init('local', {options})['gcs_address'], flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        yield head.stdout.readline().strip(), psutil.Process(head.pid)


def test_ray_gives_the_same_result_though_a_worker_is_killed(shaft, copied, cluster):
    shutil.rmtree(copied.segment(1).folder)
    (address, head), killed, over = cluster, [], threading.Event()

    def kill_a_worker():
        while not killed and not over.wait(0.1):
            for child in head.children(recursive=True):
                with suppress(psutil.Error):
                    if "ray::_task" in " ".join(child.cmdline()):
                        child.kill()
                        killed.append(child)

    threading.Thread(target=kill_a_worker).start()
    try:
        run("inspect", shaft / "shaft" / "capture", "--out", copied.folder, *OPTIONS, "--ray", address)
    finally:
        over.set()
    assert killed and read(copied.failures) == {}
    same_result(copied.folder, shaft / "run")
