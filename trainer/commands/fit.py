"""Train a radiance field."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.values import SEED, between


def add_ray_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster for a deep shaft's segments (default: here)")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="?",
        type=Path,
        metavar="DATA",
        help="a scene, a capture, or a CO3D tree of toys (default: a simulated shaft)",
    )
    add(
        "--preset",
        help="shaft, nerfacto or asnerf (chosen by DATA), pixelnerf, nerfacto-stock, nerfacto-paper, asnerf-paper",
    )
    add("--config", type=Path, metavar="FILE", help="settings in YAML; a run's config.yaml repeats that run")
    add("--out", type=Path, metavar="RUN", help="default: a new folder under checkpoints/")
    add("--resume", action="store_true", help="go on with RUN under its own settings and any overrides")
    add("--downscale", type=between(1, 64), metavar="N", help="shrink the pictures N times")
    add("--seed", type=SEED)
    add("--tensorboard", action="store_true", help="also log to RUN/tensorboard")
    add_ray_argument(parser)
    parser.epilog = (
        "Lightning's overrides may follow, such as --trainer.max_time 00:00:05:00 or --model.learning_rate 0.005."
    )
    parser.set_defaults(overrides=[])


def run(options: Namespace) -> None:
    from trainer.stages.fit import fit

    flags = {"data.downscale": options.downscale, "seed_everything": options.seed}
    overrides = [f"--{name}={value}" for name, value in flags.items() if value is not None] + options.overrides
    print(
        fit(
            options.data,
            options.out,
            options.preset,
            options.config,
            overrides,
            options.resume,
            options.tensorboard,
            options.ray,
        ).folder
    )
