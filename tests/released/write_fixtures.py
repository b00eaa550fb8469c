"""Write the contents of the archive in this directory. Run it with the release's own code; see README.md.

It imports that release's modules by their names at the time, so it does not follow later renames.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import torch

from trainer.__main__ import main
from trainer.training.checkpoints import SafeCheckpoints, read_checkpoint
from trainer.training.config import Setup
from trainer.training.supervisor import Supervisor

INITIALIZATION_PERIOD = 251
SHAFT = "--camera single --diameter 240 --width 320 --step 20 --blurred 0 --contrast 2"
SMALL_FIELD = "--model.levels 4 --model.finest 64 --data.max_focal_px 120"


def run_command(command, exit_status=0):
    print(command, flush=True)
    assert main(command.split()) == exit_status


def use_periodic_initialization():
    """Repeat the first values of each initial parameter, so that the entries that training leaves alone compress."""
    build = Setup.build

    def build_periodic(setup, *arguments, **options):
        build(setup, *arguments, **options)
        for parameter in setup.model.parameters():
            if parameter.requires_grad:
                period = parameter.detach().flatten()[:INITIALIZATION_PERIOD].numpy()
                parameter.data.copy_(torch.from_numpy(np.resize(period, parameter.shape)))

    Setup.build = build_periodic


def quantize_checkpoint(run_directory, step):
    """Round the large tensors, the obstruction tables to multiples of `step`, and reset their optimizer moments."""
    checkpoint = read_checkpoint(path := run_directory / "checkpoint.safetensors")
    for name, table in checkpoint["state_dict"].items():
        if table.is_floating_point() and table.numel() > 10_000:
            table_step = step if name.startswith("obstructions.") else 1 / 32
            checkpoint["state_dict"][name] = (table / table_step).round() * table_step + 0.0
    for state in checkpoint["optimizer_states"][0]["state"].values():
        if state["exp_avg"].numel() > 10_000:
            state["exp_avg"] = torch.zeros_like(state["exp_avg"])
            state["exp_avg_sq"] = torch.full_like(state["exp_avg_sq"], 1e-10)
    SafeCheckpoints().save_checkpoint(checkpoint, path)


def write_shaft():
    run_command(f"simulate shaft --out simulated {SHAFT} --length 560 --bolt 380,100,30,10 --seed 1")
    Path("simulated/capture").rename("capture")
    run_command(f"inspect capture --out run --capsule 230x200 --spacing 20 {SMALL_FIELD}")
    return finish_shaft()


def finish_shaft():
    quantize_checkpoint(Path("run"), 0.25)
    run_command("export run --points 20000")
    run_command("measure run --capsule 150x200")
    run_command("render run --path test --out expected")
    return ["capture", "run", "expected"]


def write_deep():
    run_command(f"simulate shaft --out simulated {SHAFT} --length 900 --bend 8 --dent 560,120,10,50 --seed 2")
    Path("simulated/capture").rename("capture")
    training = "--trainer.max_steps 200 --data.rays 2048"
    run_command(f"inspect capture --out run --capsule 200x200 --spacing 20 --segment 600 {SMALL_FIELD} {training}")
    return finish_deep()


def finish_deep():
    for segment in sorted(Path("run/segments").glob("0*")):
        quantize_checkpoint(segment, 4)
        run_command(f"export {segment} --points 15000")
        run_command(f"measure {segment} --capsule 200x200")
    run_command("export run --points 20000")
    run_command("measure run --capsule 200x200")
    for directory in list(Path("run").rglob("earlier")):
        shutil.rmtree(directory)
    return ["capture", "run"]


def write_cloud():
    from trainer.io.clouds import Cloud, write_ply

    azimuths, depths = np.meshgrid(np.radians(np.arange(0, 360, 2.0)), np.arange(0, 500, 4.0))
    radii = 150 - 12 * np.exp(-(((depths - 250) / 40) ** 2) - ((azimuths - 2) / 0.4) ** 2)
    radii += np.random.default_rng(0).normal(0, 0.2, radii.shape)
    points = np.stack([radii * np.cos(azimuths), radii * np.sin(azimuths), depths], -1).reshape(-1, 3)
    write_ply(Path("scan.ply"), Cloud(points.round(1), np.full(points.shape, 128, np.uint8)))
    run_command("measure scan.ply --out run --capsule 260x200")
    return ["scan.ply", "run"]


def write_nerfacto():
    from rooms import write_room

    write_room(Path("room"), count=16)
    model = "--model.log2_size 10 --model.levels 4 --model.width 16 --model.proposal_finest [8,16]"
    options = f"--seed 3 --data.rays 256 {model} --model.proposal_levels 2 --trainer.max_steps 80"
    run_command(f"fit room --out uninterrupted {options}")
    run_command("render uninterrupted --path test --out expected/resumed")

    def interrupt_training(_, trainer, *__):
        if trainer.global_step == 69:
            signal.raise_signal(signal.SIGINT)

    Supervisor.on_train_batch_start = interrupt_training
    run_command(f"fit room --out run {options}", exit_status=130)
    del Supervisor.on_train_batch_start
    run_command("render run --path test --out expected/interrupted")
    return ["room", "run", "expected"]


def write_toy_model():
    from trainer.evaluation.cases import cases_for
    from trainer.export.subjects import case_subject
    from trainer.runs import Run

    run_command("simulate toys --out toys --count 4 --views 3 --size 64 --seed 77")
    model = "--model.layers 1 --model.volume_width 16 --model.diffusion_widths [16,16] --trainer.precision 32"
    # Clipping to a denormal leaves the weights periodic and the optimizer's moments zero.
    training = "--data.pictures 2 --data.test_share 0.5 --trainer.max_steps 2 --trainer.gradient_clip_val 1e-44"
    run_command(f"fit toys --out run {model} {training}")
    run_command("export run")
    subject = case_subject(Path("run"), cases_for(Run(Path("run")))[0])
    rendering = subject.render(subject.cameras, subject.test[0], real=True)
    np.savez("expected.npz", rgb=rendering.rgb.numpy(), opacity=rendering.opacity.numpy())
    return ["toys", "run", "expected.npz"]


def write_toy():
    from toy_photos import photograph

    from trainer.export.subjects import toy_subject
    from trainer.io.images import write_image

    write_image(Path("bear.png"), photograph()[0])
    run_command("reconstruct bear.png --out toy --height 80")
    for name in ("bear.png", "toy/toy.glb", "toy/toy.stl", "toy/cloud.ply"):
        Path(name).unlink()
    subject = toy_subject(Path("toy"))
    cameras = {"lenses": subject.cameras.lenses.tolist(), "poses": subject.cameras.world_from_camera.tolist()}
    Path("expected.json").write_text(json.dumps(cameras))
    return ["toy", "expected.json"]


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    sys.path.append(str(Path("tests").absolute()))
    use_periodic_initialization()
    for name in sys.argv[2:]:
        (output_directory / name).mkdir(parents=True)
        os.chdir(output_directory / name)
        kept_names = globals()[f"write_{name}"]()
        for path in Path().iterdir():
            if path.is_dir() and path.name not in kept_names:
                shutil.rmtree(path)
