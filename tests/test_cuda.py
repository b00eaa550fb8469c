"""The CUDA path. The tests marked `requires_gpu` compare a real GPU with the CPU; the others run anywhere."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainer.cameras import Lens, looking_at
from trainer.data.pixels import Batch
from trainer.data.scene import Scene, View
from trainer.data.simulate.geometry import Shaft
from trainer.data.survey import Survey
from trainer.kernels import Kernel
from trainer.models.cuda_graphs import GraphedStep
from trainer.models.nerfacto.model import Nerfacto
from trainer.models.shaft.model import ShaftModel
from trainer.rendering.rays import Rays

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda")


@pytest.fixture(scope="module")
def scene():
    rng = np.random.default_rng(0)
    points = Shaft(length_mm=1200).wall(rng.uniform(0, 7, 6000), rng.uniform(0, 1200, 6000))
    views = []
    for depth in range(200, 800, 75):
        pose = looking_at(np.array([20.0, 0, depth]), np.array([280, 100, depth + 300]), np.eye(3)[2])
        views.append(View(f"{depth}.png", Path(f"{depth}.png"), Lens(64, 48, 60, 60, 32, 24), pose))
    return Scene(views, points, Survey("a winch log", 0.1, 0.1))


def create_batch(scene, seed, ray_count=512):
    rng = np.random.default_rng(seed)
    rays = Rays.through(scene.cameras, rng.integers(8, size=ray_count), rng.random((ray_count, 2)) * [64, 48])
    rays.jitter = torch.from_numpy(rng.random(ray_count, np.float32))
    rays.prior = torch.from_numpy(300 + 200 * rng.random(ray_count, np.float32))
    return Batch(rays, torch.from_numpy(rng.random((ray_count, 3), np.float32)))


def open_suspect_block(model, center_mm):
    voxels = model.obstructions.voxels
    first_voxel = ((center_mm - voxels.corner) / voxels.size).astype(int)
    model.obstructions.open_space(first_voxel + np.argwhere(np.ones((8, 8, 8))))


@pytest.fixture(params=["nerfacto", "shaft"])
def model(request, scene):
    """A model with every loss term active, part of the way through its schedules."""
    torch.manual_seed(0)
    if request.param == "nerfacto":
        options = {"levels": 4, "finest": 64, "log2_size": 12, "samples": (32, 16, 8), "start_density": 1.0}
        model = Nerfacto(scene, prior_weight=0.1, predict_normals=True, **options)
        for grid in (model.field.grid, *(proposal.grid for proposal in model.proposals)):
            grid.table.data.normal_()
    else:
        model = ShaftModel(scene, gloss=True, finest=64)
        open_suspect_block(model, np.array([150, 50, 600]))
    model.progress = 0.1
    return model


def compute_gradients(model, step_function, batch, settings):
    model.zero_grad()
    loss, mse = step_function(batch.to(model.device), settings)
    loss.backward()
    gradients = {name: value.grad.cpu() for name, value in model.named_parameters() if value.grad is not None}
    return gradients | {"loss": loss.detach().cpu(), "mse": mse.cpu()}


def assert_relative_error_below(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name] - value).norm() <= tolerance * value.norm() + 1e-9, name


def test_kernels_match_their_reference_implementations_in_the_cuda_simulator():
    files = [str(Path(__file__).with_name(name)) for name in ("test_kernels.py", "test_wall.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    result = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


class HostTensorRecorder(TorchDispatchMode):
    """Records the operators that take a non-scalar CPU tensor."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(isinstance(value, torch.Tensor) and value.is_cpu and value.ndim for value in tree_leaves(args)):
            self.operators.append(operator)
        return operator(*args, **(kwargs or {}))


def test_a_training_step_neither_reads_nor_copies_host_data(model, scene, monkeypatch):
    """A CUDA graph requires both. On the meta device, reading a value or a data-dependent shape raises."""
    batch = create_batch(scene, 0).to(torch.device("meta"))
    model.to("meta")
    monkeypatch.setattr(Kernel, "__call__", lambda *_: None)
    settings = model.get_step_settings()
    settings |= {name: torch.empty((), device="meta") for name, value in settings.items() if isinstance(value, float)}
    model.compute_loss(batch, settings)  # Creates the constants.
    with HostTensorRecorder() as recorder:
        model.compute_loss(batch, settings)[0].backward()
    assert recorder.operators == []


@requires_gpu
def test_graph_replays_match_the_cpu_as_batches_settings_and_buffers_change(model, scene):
    gpu_model = copy.deepcopy(model).to(CUDA)
    graphed_step = GraphedStep(gpu_model, gpu_model.compute_loss)
    for seed, progress in enumerate((0.05, 0.1, 0.7, 0.8, 0.15)):
        model.progress = progress
        if seed == 3 and isinstance(model, ShaftModel):
            for each_model in (model, gpu_model):
                open_suspect_block(each_model, np.array([180, 20, 500]))
        batch, settings = create_batch(scene, seed), model.get_step_settings()
        expected = compute_gradients(model, model.compute_loss, batch, settings)
        for step_function in (gpu_model.compute_loss, graphed_step):
            assert_relative_error_below(compute_gradients(gpu_model, step_function, batch, settings), expected, 0.01)


@requires_gpu
def test_gpu_renders_match_the_cpu(model, scene):
    renders = [
        vars(each_model.eval().render_view(scene.cameras, 2, normals=True))
        for each_model in (copy.deepcopy(model).to(CUDA), model)
    ]
    actual, expected = ({name: value for name, value in render.items() if value is not None} for render in renders)
    assert_relative_error_below(actual, expected, 0.01)
