"""Find each camera's lens from footage of a checkerboard."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.values import whole


def corners(text: str) -> tuple[int, int]:
    across, down = map(whole(3, 100), text.lower().split("x"))
    return across, down


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("footage", type=Path, metavar="FOOTAGE", help="laid out as a capture is, with the same camera names")
    add("--board", type=corners, required=True, metavar="AxB", help="inner corners: 9x6 for 10 by 7 squares")
    add("--out", type=Path, default=Path("cameras.json"), metavar="FILE", help="default: cameras.json")


def run(options: Namespace) -> None:
    from trainer.stages.calibrate import calibrate

    for name, entry in calibrate(options.footage, options.out, options.board).items():
        line = (
            "{}: focal length {fx:.1f} pixels +- {focal_bound_pct:.2f}%, from {views} views at {rms_px:.2f} pixels RMS."
        )
        print(line.format(name, **entry))
    print(options.out)
