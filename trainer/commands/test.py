"""Score a run's test views, and write metrics.json."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from trainer.commands.values import between, whole


def add_protocol_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--raw", action="store_true", help="fit neither exposure nor pose to the test views")
    parser.add_argument(
        "--true-cloud",
        type=Path,
        metavar="FILE",
        help="a cloud or mesh for the Chamfer distance (default: the data set's)",
    )


def add_case_arguments(parser: ArgumentParser, cases: int) -> None:
    add = parser.add_argument_group("toy models").add_argument
    add(
        "--cases",
        type=whole(1, 10**6),
        default=cases,
        metavar="N",
        help=f"at most, for each number of views (default: {cases})",
    )
    add("--downscale", type=between(1, 16), metavar="N", help="of the targets (default: to at most 400 pixels)")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        metavar="DATA",
        help="a scene in the same frame, whose test views to use; or a CO3D tree of toys",
    )
    add_protocol_arguments(parser)
    add_case_arguments(parser, 30)


def show_rows(rows: list[dict[str, Any]]) -> None:
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [names, *(["" if row[name] is None else f"{row[name]:.4g}" for name in names] for row in rows)]
    for line in cells:
        print(*(cell.rjust(max(len(name), 8)) for cell, name in zip(line, names, strict=True)))


def show(scores: dict[str, Any]) -> None:
    names = ("psnr", "ssim", "lpips", "perceptual", "chamfer")
    print(*(f"{name} {scores[name]:.4g}" for name in names if scores.get(name) is not None), sep="  ")
    fitted = (
        "nothing"
        if scores["protocol"]["fitting"] == "none"
        else "exposure and pose"
        if scores["poses_aligned"]
        else "exposure"
    )
    print(
        "{} test views at {}x{}, with {} fitted to them.".format(
            len(scores["views"]), *scores["protocol"]["size"], fitted
        )
    )


def run(options: Namespace) -> None:
    from trainer.runs import Run
    from trainer.stages.evaluate import test
    from trainer.stages.sweep import test_toys

    if Run.open(options.run).of_toys:
        show_rows(test_toys(options.run, options.data, options.cases, options.downscale)["by_sources"])
    else:
        show(test(options.run, options.data, options.raw, options.true_cloud))
