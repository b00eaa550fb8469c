"""Render test views, an orbit or a shaft fly-through, as PNG and MP4."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.values import whole


def add_arguments(parser: ArgumentParser) -> None:
    add, outputs = parser.add_argument, ["colour", "depth", "normals"]
    add("run", type=Path, metavar="RUN")
    add(
        "--path",
        nargs="+",
        choices=["test", "orbit", "fly"],
        default=[],
        help="default: test, and fly for a shaft or else orbit",
    )
    add("--outputs", nargs="+", choices=outputs, default=outputs, help="default: all")
    add("--frames", type=whole(1, 10_000), default=48, help="in an orbit or a fly-through (default: 48)")
    add("--out", type=Path, metavar="DIR", help="default: RUN/renders")


def run(options: Namespace) -> None:
    from trainer.stages.render import render

    print(*render(options.run, options.path, options.outputs, options.frames, options.out), sep="\n")
