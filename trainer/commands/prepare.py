"""Choose frames from footage or photos, and find their poses and scale."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from trainer.commands.values import SEED, between, numbers

if TYPE_CHECKING:
    from trainer.stages.prepare import Preparation


def add_capture_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "capture",
        type=Path,
        metavar="CAPTURE",
        help="a video, a folder of frames, or a folder with one for each rig camera",
    )
    add(
        "--cameras",
        type=Path,
        metavar="FILE",
        help="the lens calibration: ours, OpenCV's or ROS's (default: cameras.json in CAPTURE)",
    )
    add("--winch", type=Path, metavar="FILE", help="the winch log (default: winch.csv in CAPTURE)")
    add("--depth-unit", type=str.lower, choices=["mm", "cm", "m", "in", "ft"], help="of a log that names none")
    add(
        "--log-start", metavar="READING", help="the log's time or frame number at the first frame, if the clocks differ"
    )
    add(
        "--frame-rate",
        type=between(0.001, 10_000),
        metavar="FPS",
        help="of frames that are named by a counter, such as frame_0001.jpg",
    )
    add(
        "--depth-frame-unit",
        type=between(0.001, 100),
        metavar="MM",
        help="of 16-bit depth frames: 1 for a RealSense D435, 0.25 for an L515, 0.1 for a D405",
    )
    add(
        "--known-diameter",
        type=numbers(2, 2, "@"),
        metavar="MM@DEPTH",
        help="a diameter and its depth in mm, such as 604@800",
    )
    add(
        "--winch-accuracy",
        type=between(0, 20),
        default=0.1,
        metavar="PCT",
        help="95%% bound on the log's scale (default: 0.1)",
    )
    add("--spacing", type=between(1, 1000), default=40.0, metavar="MM", help="travel for each keyframe (default: 40)")
    add(
        "--keep-percent",
        type=between(0.1, 100),
        metavar="N",
        help="the paper's selection: the top N%% of frames by NR-SNR",
    )
    add("--segment", type=between(100, 1e6), metavar="MM", help="the most travel in one segment (default: 8 diameters)")
    add("--seed", type=SEED, default=0)


def preparation(options: Namespace, kind: str | None) -> "Preparation":
    from trainer.stages.prepare import KnownDiameter, Preparation

    return Preparation(
        cameras=options.cameras,
        winch=options.winch,
        known_diameter=KnownDiameter(*options.known_diameter) if options.known_diameter else None,
        winch_bound_pct=options.winch_accuracy,
        spacing_mm=options.spacing,
        keep_percent=options.keep_percent,
        kind=kind,
        seed=options.seed,
        depth_unit=options.depth_unit,
        log_start=options.log_start,
        segment_mm=options.segment,
        frame_rate=options.frame_rate,
        depth_frame_unit_mm=options.depth_frame_unit,
    )


def add_arguments(parser: ArgumentParser) -> None:
    add_capture_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="SCENE")
    parser.add_argument(
        "--kind", choices=["shaft", "photos"], help="default: shaft if there is a calibration or a scale"
    )


def run(options: Namespace) -> None:
    from trainer.stages.prepare import prepare

    prepare(options.capture, options.out, preparation(options, options.kind))
    print(options.out)
