"""Test a toy model on smaller or noisier photos, or without adaptive sampling."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.test import add_case_arguments, show_rows


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("data", nargs="?", type=Path, metavar="DATA", help="a CO3D tree (default: the run's own)")
    parser.add_argument("--over", choices=["resolution", "noise", "allotment"], required=True)
    add_case_arguments(parser, 10)


def run(options: Namespace) -> None:
    from trainer.stages.sweep import sweep

    show_rows(sweep(options.run, options.over, options.data, options.cases, options.downscale)["rows"])
