"""Turn shaft footage into a capsule verdict and a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.fit import add_ray_argument
from trainer.commands.measure import add_capsule_arguments, show
from trainer.commands.prepare import add_capture_arguments, preparation


def add_arguments(parser: ArgumentParser) -> None:
    add_capture_arguments(parser)
    add_capsule_arguments(parser, required=True)
    parser.add_argument("--out", type=Path, metavar="RUN", help="default: a new folder under checkpoints/")
    parser.add_argument("--preset", default="shaft", help="the model to train (default: shaft)")
    add_ray_argument(parser)
    parser.epilog = (
        "Overrides for training may follow, as for fit. Run again with the same --out, it skips finished stages."
    )
    parser.set_defaults(overrides=[])


def run(options: Namespace) -> None:
    from trainer.runs import unused_path
    from trainer.stages.inspect import inspect

    out, how = options.out or unused_path("shaft"), preparation(options, "shaft")
    show(
        inspect(
            options.capture,
            out,
            options.capsule,
            how,
            options.preset,
            options.overrides,
            options.reference_diameter,
            options.ray,
            options.depth_range,
        ),
        out,
    )
