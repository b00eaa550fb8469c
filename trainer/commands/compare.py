"""Print and save a table of runs, with mean and spread over seeds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: a new CSV file under checkpoints/")


def run(options: Namespace) -> None:
    from trainer.evaluation.comparison import compare
    from trainer.runs import unused_path

    comparison, out = compare(options.runs), options.out or unused_path("comparison", ".csv")
    comparison.save(out)
    print(comparison.text(), f"Saved: {out}", sep="\n")
