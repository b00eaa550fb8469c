"""Fingerprints, archived results, the obstruction search's schedule, and the thinning of exported obstructions."""

import os

import numpy as np
import psutil
import pytest
import torch
from helpers import read
from hypothesis import given
from hypothesis import strategies as st

from trainer.cameras import Cameras, Lens
from trainer.errors import InputError
from trainer.export.shaft import select_innermost_points
from trainer.files import SAMPLED_BYTES, compute_sampled_fingerprint, fingerprint, is_sampled_match, write_json
from trainer.models.shaft.search_schedule import DEFAULT_RAY_COUNT, SearchSchedule
from trainer.runs import Run
from trainer.shaft.unexplained import compute_vote_weights
from trainer.training.checkpoints import SafeCheckpoints, read_checkpoint

DEFAULT_STEP_COUNT = 1200


@pytest.mark.parametrize("size", [1, 2 * SAMPLED_BYTES, 2 * SAMPLED_BYTES + 1, 1_000_000])
def test_fingerprint_changes_with_the_middle_byte(tmp_path, size):
    content = bytearray(size)
    (path := tmp_path / "scan.ply").write_bytes(content)
    original, sampled = fingerprint(tmp_path), compute_sampled_fingerprint(tmp_path)
    assert sampled == original or is_sampled_match(sampled, original)
    content[size // 2] = 1
    path.write_bytes(content)
    assert fingerprint(path) not in (original, sampled)
    assert not is_sampled_match(original, fingerprint(path))


def complete_stages(run, *stages):
    outputs = {"fit": ["metrics.json"], "export": ["wall.ply"], "measure": ["report.json", "report.html"]}

    def write_outputs():
        for name in outputs[stage]:
            write_json(run.folder / name, {"stage": stage})

    for stage in stages:
        run.stage(stage, {}, write_outputs, again=True)
    return run


def list_names(directory):
    return {path.name for path in directory.iterdir() if path.is_file()} - {".lock", "run.json"}


def test_interrupted_training_leaves_no_result_of_the_earlier_model(tmp_path):
    run = complete_stages(Run(tmp_path), "fit", "export", "measure")
    results = list_names(tmp_path)

    def interrupt_training():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.stage("fit", {}, interrupt_training, again=True)
    assert list_names(tmp_path) == set() and list_names(tmp_path / "earlier" / "1") == results


def test_archive_numbers_are_never_reused(tmp_path):
    run = Run(tmp_path)
    for text in ("first", "second", "third"):
        if text == "third":
            (tmp_path / "earlier" / "1" / "report.json").unlink()
            (tmp_path / "earlier" / "1").rmdir()
        write_json(tmp_path / "report.json", text)
        run.archive_results()
    assert {path.parent.name: read(path) for path in tmp_path.glob("earlier/*/*")} == {"2": "second", "3": "third"}


@pytest.mark.parametrize(("stage", "is_outdated"), [("fit", True), ("export", True), ("measure", False)])
def test_changed_segment_archives_the_root_verdict(tmp_path, stage, is_outdated):
    root = complete_stages(Run(tmp_path), "fit")
    write_json(root.scene / "keyframes.json", {})
    segment = complete_stages(root.segment(0), "fit", "export", "measure")
    complete_stages(root, "export", "measure")
    complete_stages(segment, stage)
    assert root.measured != is_outdated and root.finished("fit")
    for name in ("report.html", "report.json", "wall.ply"):
        assert (tmp_path / name).exists() != is_outdated
        assert (tmp_path / "earlier" / "1" / name).exists() == is_outdated


@pytest.mark.parametrize("stages", [None, [], {"fit": 3}])
def test_malformed_manifest_is_refused(tmp_path, stages):
    write_json(tmp_path / "run.json", {"format": 1, "stages": stages})
    with pytest.raises(InputError, match="stages"):
        Run.open(tmp_path)


def test_data_set_on_another_drive_is_stored_by_absolute_path(tmp_path, monkeypatch):
    def raise_as_on_windows(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with (run := Run(tmp_path / "run")).claimed(), monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", raise_as_on_windows)
        run.note_data(tmp_path)
        assert run.data() == tmp_path.resolve()


def test_loaded_checkpoint_does_not_map_its_file(tmp_path):
    SafeCheckpoints().save_checkpoint({"moment": torch.ones(100_000)}, path := tmp_path / "checkpoint.safetensors")
    checkpoint = read_checkpoint(path)
    assert str(path) not in [mapping.path for mapping in psutil.Process().memory_maps()]
    assert checkpoint["moment"].sum() == 100_000


def simulate_training(*sessions):
    """Return the schedule and the steps of its searches after `sessions` of (max_steps, ray_count)."""
    schedule, search_steps, step = SearchSchedule(DEFAULT_STEP_COUNT / 300), [], 0
    for max_steps, ray_count in sessions:
        schedule.load_state_dict(schedule.state_dict())
        while step < max_steps:
            step += 1
            schedule.count_step(ray_count)
            if schedule.is_search_due(step / max_steps, torch.tensor(bool(search_steps))):
                schedule.record_search()
                search_steps.append(step)
    return schedule, search_steps


@pytest.mark.parametrize(
    ("sessions", "expected_search_steps", "is_blocked"),
    [
        ([(1200, 8192)], [480], False),
        ([(960, 8192)], [384], False),
        ([(150, 8192)], [60], True),
        ([(150, 8192), (1200, 8192)], [60, 480], False),
        ([(1200, 8192), (4000, 8192)], [480], False),
        ([(900, 8192), (1200, 8192)], [360], True),
        ([(1200, 256), (1201, 8192)], [480], True),
    ],
)
def test_extended_training_passes_only_after_a_new_search(sessions, expected_search_steps, is_blocked):
    schedule, search_steps = simulate_training(*sessions)
    assert search_steps == expected_search_steps
    codes = [blocker.code for blocker in schedule.get_pass_blockers(sessions[-1][0])]
    assert codes == (["short_training"] if is_blocked else [])


@given(st.integers(1, 2000), st.integers(64, DEFAULT_RAY_COUNT))
def test_extension_named_in_the_blocker_lifts_it(step_count, ray_count):
    for blocker in simulate_training((step_count, ray_count))[0].get_pass_blockers(step_count):
        max_steps = int(blocker.message.split("max_steps ")[1].split()[0])
        schedule, _ = simulate_training((step_count, ray_count), (max_steps, DEFAULT_RAY_COUNT))
        assert schedule.get_pass_blockers(max_steps) == ()


@pytest.mark.parametrize(("first_max_steps", "is_blocked"), [(1200, False), (150, True)])
def test_history_reveals_an_extension_by_an_earlier_release(tmp_path, first_max_steps, is_blocked):
    rows = ["step,seconds,loss,psnr,learning_rate,rays_per_s"]
    for step in range(50, 1201, 50):
        progress = step / (first_max_steps if step <= first_max_steps else 1200)
        rows.append(f"{step},{step / 10},0,0,{0.02 * 0.05**progress},81920")
    (tmp_path / "history.csv").write_text("\n".join(rows))
    schedule = SearchSchedule(DEFAULT_STEP_COUNT / 300)
    schedule.load_state_dict({})
    schedule.restore_missing_effort(tmp_path / "history.csv", 1200, (0.02, 0.001))
    assert schedule.effort_at_search == pytest.approx(0.4 * first_max_steps)
    assert bool(schedule.get_pass_blockers(1200)) == is_blocked


@given(st.integers(0, 1000))
def test_thinning_keeps_the_tip_of_an_obstruction_in_the_last_views(seed):
    generator = np.random.default_rng(seed)
    plate = generator.uniform([200, -50, 100], [300, 50, 104], (5000, 3))
    bolt = generator.uniform([240, -2, 900], [300, 2, 904], (12, 3))
    points = np.concatenate([plate, bolt])
    selected = select_innermost_points(points, 300 - points[:, 0], 500)
    assert 50 < len(selected) <= 500
    assert {plate[:, 0].argmin(), len(plate) + bolt[:, 0].argmin()} <= set(selected)


@pytest.mark.parametrize(("spacing_mm", "expected_weight"), [(40, 1), (10, 1 / 3), (3, 0.1)])
def test_vote_weight_follows_each_sensors_baseline(spacing_mm, expected_weight):
    poses = np.tile(np.eye(4), (60, 1, 1))
    poses[:, 2, 3] = np.arange(60) // 2 * spacing_mm
    cameras = Cameras.of([Lens(64, 48, 40, 40, 32, 24)] * 60, list(poses))
    np.testing.assert_allclose(compute_vote_weights(cameras, np.arange(60) % 2, 300), expected_weight)
