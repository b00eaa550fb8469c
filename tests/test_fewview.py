"""AS-NeRF's parts, PixelNeRF, and the commands on their runs. The backbones come from the Hugging Face hub."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import read, run
from test_toy_data import edit_frames

from trainer.cameras import Cameras
from trainer.data.toys import ToyViews
from trainer.evaluation.cases import at_most, cases_in
from trainer.evaluation.fewview import Trial, score_cases
from trainer.models.asnerf.model import ASNeRF
from trainer.training.weights import SHIPPED, Learned


@pytest.fixture(scope="module")
def batches(toys):
    return [ToyViews(toys, pictures=2, single_share=share).batch(0) for share in (1, 0)]


def test_every_weight_of_every_part_gets_a_gradient(batches, monkeypatch):
    saved = Learned.open(diffusion=True)
    model, terms = ASNeRF(**saved.config["model"]), {}
    model.load_state_dict(saved.model.state_dict())
    for step, batch in enumerate(batches):
        monkeypatch.setattr(ASNeRF, "global_step", step)
        terms |= (losses := model.losses(batch)[0])
        sum(losses.values()).backward()
    assert {"texture", "shape", "colour", "depth", "cross_task", "scale", "spectrum", "diffusion", "pseudo"} <= set(
        terms
    )
    assert all(0 < term < 100 for term in terms.values())
    assert [name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_every_part_can_be_left_out(batches):
    parts = "modulation", "adapters", "tasks", "cross_task", "adaptive", "spectral", "diffusion", "solids"
    losses = ASNeRF(**dict.fromkeys(parts, False)).losses(batches[0])[0]
    assert set(losses) == {"picture", "camera", "scouted"} and all(map(torch.isfinite, losses.values()))


def test_the_shipped_model_gains_from_views_and_the_scale_saves_samples(toys, monkeypatch):
    model, cases = Learned.open().model, cases_in(toys)
    monkeypatch.setattr("trainer.evaluation.fewview.has_backbone", lambda: False)
    one, four = score_cases(model, at_most(cases, 4, [1, 4]), Trial(4))["by_sources"]
    assert one["iou"] > 0.65 and four["psnr"] > one["psnr"] + 1 and four["chamfer"] < min(one["chamfer"], 0.05)
    monkeypatch.setattr(model, "allot", False)
    even = score_cases(model, at_most(cases, 4, [1]), Trial(4, shapes=False))
    assert one["samples_per_ray"] < 0.6 * even["samples_per_ray"] and one["psnr"] > even["psnr"] - 0.3
    assert SHIPPED.stat().st_size < 25e6


def test_a_source_view_is_given_back_and_tungsten_warms_it(toys):
    from trainer.export.subjects import case_subject

    subject = case_subject(SHIPPED, cases_in(toys)[0])
    cameras = Cameras.shrunk(subject.cameras, 4)
    day, lamp = (subject.under(name).render(cameras, 0).rgb.numpy() for name in ("D65", "A"))
    truth = subject.truth(0).reshape(64, 4, 64, 4, 3).mean((1, 3))
    assert np.abs(day - truth).mean() < 0.04
    assert (lamp - day)[..., 0].mean() > 0.005 and (lamp - day)[..., 2].mean() < -0.005


@pytest.mark.parametrize("preset", ["asnerf", "pixelnerf"])
def test_learning_from_pictures_masks_and_cameras_alone(toys, tmp_path, preset):
    tree = shutil.copytree(toys, tmp_path / "tree")
    (tree / "toy" / "sequence_annotations.jgz").unlink()
    edit_frames(tree, lambda frame: frame | dict.fromkeys(("depth", "albedo", "normals", "spectrum")))
    options = "--data.pictures", 2, "--model.learning_rate", 0.008, "--trainer.log_every_n_steps", 8
    run("fit", tree, "--preset", preset, "--out", tmp_path / "run", "--trainer.max_steps", 32, *options)
    losses = pd.read_csv(tmp_path / "run" / "history.csv").loss
    assert losses.iloc[-1] < 0.8 * losses.iloc[0] and not (tmp_path / "run" / "cache").exists()
    run("test", tmp_path / "run", "--cases", 1, "--downscale", 8)
    assert [row["sources"] for row in read(tmp_path / "run" / "metrics.json")["by_sources"]] == [1, 2, 3, 4, 5]


def test_the_papers_size_takes_training_steps(toys, tmp_path):
    options = "--data.pictures", 1, "--data.rays", 32, "--data.single_share", 1, "--trainer.max_steps", 2
    run("fit", toys, "--preset", "asnerf-paper", "--out", tmp_path / "run", *options)
    learned = Learned.open(tmp_path / "run")
    assert learned.steps == 2 and learned.model.features.camera.weight.shape == (5, 768)
    assert learned.model.features.camera.weight.any()  # It starts at zero.


def test_a_moved_run_resumes_renders_sweeps_and_exports(toys, toy_run, tmp_path, refused):
    moved = shutil.copytree(toy_run, tmp_path / "far" / "away")
    assert "no longer at" in refused("test", moved)
    run("fit", toys, "--resume", "--out", moved, "--trainer.max_steps", 5)
    run("render", moved, "--frames", 2, "--outputs", "depth")
    assert (moved / "renders" / "orbit" / "depth" / "0001.png").exists()
    run("sweep", moved, "--over", "resolution", "--cases", 1, "--downscale", 8)
    assert [row["resolution"] for row in read(moved / "sweeps" / "resolution.json")["rows"]] == [64, 128, 256]
    run("export", moved)
    whole, halved = Learned.open(moved), Learned.open(moved / "weights.safetensors")
    assert whole.steps == halved.steps == 5
    torch.testing.assert_close(halved.model.state_dict(), whole.model.state_dict(), atol=2e-3, rtol=1e-3)
    assert "not a shaft" in refused("measure", moved)
