"""Seeds, configs, resuming, signals and several processes."""

import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from helpers import run

from trainer.runs import Run
from trainer.training.checkpoints import read_checkpoint
from trainer.training.supervisor import Supervisor

TINY = "--data.rays", 128, "--model.log2_size", 12, "--model.levels", 4, "--trainer.log_every_n_steps", 5
STEPS = "--trainer.max_steps", 30


def weights(folder):
    return read_checkpoint(Run(folder).checkpoint)["state_dict"]


def command(*arguments):
    return [sys.executable, "-m", "trainer", "fit", *map(str, arguments)]


@pytest.fixture(scope="module")
def whole(room, tmp_path_factory):
    run("fit", room, "--out", folder := tmp_path_factory.mktemp("whole"), "--seed", 3, "--tensorboard", *TINY, *STEPS)
    return folder


def test_a_config_reproduces_a_run_and_a_seed_changes_it(whole, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    run("fit", "--config", whole / "config.yaml", "--out", tmp_path / "same")
    run("fit", "--config", whole / "config.yaml", "--out", tmp_path / "other", "--seed", 4)
    torch.testing.assert_close(weights(tmp_path / "same"), weights(whole), atol=0, rtol=0)
    assert not torch.equal(weights(tmp_path / "other")["field.grid.table"], weights(whole)["field.grid.table"])
    assert signal.getsignal(signal.SIGTERM) == handler
    assert list((whole / "tensorboard").glob("events.*"))


def test_ctrl_c_saves_and_resuming_ends_where_an_unbroken_run_does(whole, room, tmp_path, monkeypatch):
    from trainer.__main__ import main

    def interrupt(self, trainer, *_):
        if trainer.global_step == 12:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Supervisor, "on_train_batch_start", interrupt)
        assert main(["fit", str(room), "--out", str(tmp_path), "--seed", "3", *map(str, TINY + STEPS)]) == 130
    assert read_checkpoint(Run(tmp_path).checkpoint)["global_step"] == 13 and not Run(tmp_path).finished("fit")
    run("fit", "--resume", "--out", tmp_path)
    torch.testing.assert_close(weights(tmp_path), weights(whole), atol=0, rtol=0)
    assert pd.read_csv(tmp_path / "history.csv").step.tolist() == [5, 10, 13, 15, 20, 25, 30]


def test_sigterm_saves_and_a_second_process_is_kept_out(room, tmp_path, refused):
    process = subprocess.Popen(command(room, "--out", tmp_path, *TINY))
    try:
        while process.poll() is None and not (tmp_path / "history.csv").exists():
            time.sleep(0.1)
        assert "Another process" in refused("fit", "--resume", "--out", tmp_path)
    finally:
        process.terminate()
    assert process.wait(60) == 143 and read_checkpoint(Run(tmp_path).checkpoint)["global_step"] > 0


def test_two_processes_train_one_model_on_different_rays(room, tmp_path):
    options = *TINY, "--trainer.max_steps", 100, "--trainer.log_every_n_steps", 50
    subprocess.run(command(room, "--out", tmp_path / "two", *options, "--trainer.devices", 2), check=True, timeout=300)
    run("fit", room, "--out", tmp_path / "one", *options)
    two, one = (pd.read_csv(tmp_path / name / "history.csv") for name in ("two", "one"))
    assert two.step.tolist() == one.step.tolist() == [50, 100]
    assert two.psnr.iloc[-1] > one.psnr.iloc[-1] + 0.05  # The same steps, with twice the rays in each.


def test_a_time_limit_still_anneals(room, tmp_path):
    run(
        "fit", room, "--out", tmp_path, *TINY, "--trainer.max_time", "00:00:00:03", "--model.final_learning_rate", 0.001
    )
    last = pd.read_csv(tmp_path / "history.csv").iloc[-1]
    assert last.step < 6000 and last.learning_rate < 0.002


def test_the_papers_preset_trains_its_normals(room, tmp_path):
    for steps in (1, 3):
        run(
            "fit",
            room,
            "--preset",
            "nerfacto-paper",
            "--out",
            tmp_path / str(steps),
            *TINY,
            "--trainer.max_steps",
            steps,
        )
    assert not torch.equal(*(weights(tmp_path / steps)["field.normal_head.layers.0.weight"] for steps in "13"))


def test_mistakes_are_refused_before_any_work(whole, room, tmp_path, refused):
    (tmp_path / "code.yaml").write_text("method: nerfacto\ntrainer:\n  callbacks: [{class_path: subprocess.Popen}]\n")
    out = "--out", tmp_path / "run"
    assert "Python classes" in refused("fit", room, *out, "--config", tmp_path / "code.yaml")
    assert "model.levles" in refused("fit", room, *out, "--model.levles", 3)
    assert "no preset" in refused("fit", room, *out, "--preset", "nope")
    assert not (tmp_path / "run").exists()
    assert "different settings" in refused("fit", room, "--out", whole)
    assert "cannot change" in refused("fit", "--resume", "--out", whole, "--model.levels", 5)


@pytest.mark.parametrize(
    "text",
    [
        "trainer.callbacks: trap.Trap",
        "trainer: {callbacks+: trap.Trap}",
        "trainer: {logger: trap.Trap}",
        "trainer: {strategy: trap.Trap}",
        "trainer: other.yaml",
        "config: other.yaml",
        "trainer: 3",
        "model: {1: 2}",
        "model: !!python/object/apply:trap.Trap []",
    ],
)
def test_a_config_cannot_import_anything(room, tmp_path, refused, monkeypatch, text):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    (tmp_path / "other.yaml").write_text("callbacks: trap.Trap\ntrainer: {callbacks: trap.Trap}")
    (tmp_path / "config.yaml").write_text("method: nerfacto\n" + text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert "config" in refused("fit", room, "--out", "run", "--config", "config.yaml")
    assert not (tmp_path / "sprung").exists()


def test_a_pickled_checkpoint_is_never_opened(whole, tmp_path, refused):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save(Trap(), Run(shutil.copytree(whole, tmp_path / "run")).checkpoint)
    assert "checkpoint" in refused("fit", "--resume", "--out", tmp_path / "run")
    assert "checkpoint" in refused("render", tmp_path / "run") and not (tmp_path / "sprung").exists()
