"""Score another method's pictures and cloud under our protocol, and keep them as a run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.test import add_protocol_arguments, show
from trainer.commands.values import between


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="the scene, or one of our runs on it")
    add("--renders", type=Path, required=True, metavar="DIR", help="a picture for each test view, named as the view is")
    add("--method", required=True, metavar="NAME", help="such as 3DGS; runs with one name count as its seeds")
    add("--out", type=Path, required=True, metavar="RUN")
    add("--cloud", type=Path, metavar="FILE", help="the method's cloud, in the scene's frame")
    add("--downscale", type=between(1, 64), metavar="N", help="default: 1, or the run's")
    add_protocol_arguments(parser)


def run(options: Namespace) -> None:
    from trainer.stages.evaluate import score

    show(
        score(
            options.data,
            options.renders,
            options.out,
            options.method,
            options.cloud,
            options.true_cloud,
            options.downscale,
            options.raw,
        )
    )
