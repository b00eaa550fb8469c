"""Write a trained run's coloured cloud and mesh, or a toy model's weights."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.values import whole


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "--points", type=whole(10_000, 40_000_000), default=4_000_000, help="at most (default: 4000000)"
    )
    parser.add_argument(
        "--depth", choices=["median", "expected"], default="median", help="expected is the paper's (default: median)"
    )


def run(options: Namespace) -> None:
    from trainer.stages.export import export

    print(*export(options.run, options.points, options.depth), sep="\n")
