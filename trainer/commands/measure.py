"""Measure a run or anyone's cloud, and judge a capsule."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from trainer.commands.values import between, numbers


def add_capsule_arguments(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--capsule", required=required, metavar="DxL", help="diameter x length in mm, such as 540x1000")
    parser.add_argument(
        "--reference-diameter", type=between(10, 20_000), metavar="MM", help="for radius error and deviation"
    )
    parser.add_argument(
        "--depth-range",
        type=numbers(2, 2),
        metavar="TOP,BOTTOM",
        help="the depths in mm that the verdict must cover (default: all the data)",
    )


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="RUN|CLOUD", help="a run, or a PLY, PCD, LAS, E57 or text file")
    add("--out", type=Path, metavar="DIR", help="default: the run itself, or a new folder under checkpoints/")
    add(
        "--units",
        type=str.lower,
        choices=["mm", "cm", "m", "in", "ft"],
        help="of a cloud (default: the file's own, else mm)",
    )
    add(
        "--scale-accuracy",
        type=between(0, 20),
        default=0.2,
        metavar="PCT",
        help="95%% bound on a cloud's scale (default: 0.2)",
    )
    add_capsule_arguments(parser, required=False)


def show(report: dict[str, Any], folder: Path) -> None:
    widest = f"{report['max_capsule_diameter_mm']:.1f} +- {report['uncertainty_mm']:.1f} mm"
    print(f"{report['verdict'].upper()}: the widest capsule {report['capsule_length_mm']:g} mm long is {widest}.")
    print(*(f"  {reason}" for reason in report["reasons"]), f"Report: {folder / 'report.html'}", sep="\n")


def run(options: Namespace) -> None:
    from trainer.runs import unused_path
    from trainer.stages.measure import measure

    out = options.out or (options.source if options.source.is_dir() else unused_path("cloud"))
    show(
        measure(
            options.source,
            out,
            options.capsule,
            options.units,
            options.reference_diameter,
            options.scale_accuracy,
            options.depth_range,
        ),
        out,
    )
