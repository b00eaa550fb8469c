import os

import pytest
import torch
import torchvision
from helpers import run
from hypothesis import settings
from rooms import write_room

from trainer import metrics
from trainer.__main__ import main
from trainer.kernels import Kernel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
SLOWEST = "inspect", "dashboard", "deep", "field", "browser", "nerfacto", "fewview", "training"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays in one process, and so do the two that share the slowest fixture. The slowest files start first."""
    order = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem.replace("test_dashboard", "test_inspect")))


@pytest.fixture(scope="session", autouse=True)
def offline_backbone():
    """Seeded weights in VGG's shape, which spare the tests a download of 550 MB."""

    def weights():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
            return {f"features.{name}": 2.4 * value for name, value in layers.state_dict().items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "backbone_weights", weights)
        yield


@pytest.fixture(autouse=True)
def simulated_cuda(monkeypatch):
    """Under CUDA's simulator, every kernel goes through the CUDA launcher."""
    if os.environ.get("NUMBA_ENABLE_CUDASIM"):
        from trainer.kernels import cuda

        monkeypatch.setattr(cuda, "wrap_tensor", lambda tensor: tensor.detach().numpy())
        monkeypatch.setattr(cuda, "get_current_stream", lambda: 0)
        monkeypatch.setattr(
            Kernel, "__call__", lambda self, shape, *arguments: cuda.launch_kernel(self.item, shape, arguments)
        )


@pytest.fixture
def refused(capsys):
    """Run a command that must stop with status 2 and one line; returns the line."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
        assert len(errors) == 1
        return errors[0]

    return run


@pytest.fixture(scope="session")
def room(tmp_path_factory):
    return write_room(
        tmp_path_factory.mktemp("scenes")
        / "a r\N{LATIN SMALL LETTER O WITH DIAERESIS}om \N{CJK UNIFIED IDEOGRAPH-4E95}"
    )


@pytest.fixture(scope="session")
def bolted(tmp_path_factory):
    folder, faults = tmp_path_factory.mktemp("bolted"), ("--bolt", "750,100,55,12", "--dent", "650,250,15")
    run("simulate", "shaft", "--out", folder / "shaft", "--length", 1200, *faults, "--seed", 5)
    run("inspect", folder / "shaft" / "capture", "--out", folder / "run", "--capsule", "565x1000")
    return folder


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    """Procedural toys that the shipped weights never saw."""
    folder = tmp_path_factory.mktemp("toys") / "tree"
    run("simulate", "toys", "--out", folder, "--count", 8, "--multispectral", "--seed", 77)
    return folder


@pytest.fixture(scope="session")
def toy_run(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy-run") / "run"
    run("fit", toys, "--out", folder, "--data.pictures", 2, "--data.test_share", 0.3, "--trainer.max_steps", 4)
    run("test", folder, "--cases", 1, "--downscale", 4)
    return folder
