"""Film a simulated shaft whose shape is known exactly, or photograph toys to train on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainer.commands.values import SEED, between, numbers, whole
from trainer.data.simulate.conditions import CONDITIONS


def add_arguments(parser: ArgumentParser) -> None:
    subjects = parser.add_subparsers(dest="what", required=True)
    _add_shaft(subjects.add_parser("shaft", help="footage, a winch log and the true shape", allow_abbrev=False))
    _add_toys(subjects.add_parser("toys", help="a CO3D tree of procedural toys and your meshes", allow_abbrev=False))


def _add_toys(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "meshes",
        nargs="?",
        type=Path,
        metavar="MESHES",
        help="a folder of Y-up meshes (default: procedural toys alone)",
    )
    add("--out", type=Path, required=True, metavar="DIR")
    add("--count", type=whole(1, 100_000), default=200, help="of toys (default: 200)")
    add("--views", type=whole(2, 100), default=6, help="of each toy (default: 6)")
    add("--size", type=whole(64, 2048), default=256, metavar="PIXELS", help="default: 256")
    add("--procedural", type=between(0, 1), default=0.5, metavar="SHARE", help="beside MESHES (default: 0.5)")
    add("--multispectral", action="store_true", help="also write 31-band pictures")
    add("--seed", type=SEED, default=0)


def _add_shaft(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="gets capture/ and truth/")
    add("--diameter", type=float, default=604.0, metavar="MM", help="default: 604")
    add("--length", type=float, default=1500.0, metavar="MM", help="default: 1500")
    add("--ovality", type=float, default=0.0, metavar="PCT")
    add("--bend", type=float, default=0.0, metavar="MM", help="the bow at mid-length")
    add(
        "--dent",
        type=numbers(3, 5),
        action="append",
        metavar="DEPTH,AZIMUTH,HEIGHT[,SPREAD_MM,SPREAD_DEG]",
        help="may repeat",
    )
    add("--bolt", type=numbers(3, 4), action="append", metavar="DEPTH,AZIMUTH,LENGTH[,THICKNESS]", help="may repeat")
    add(
        "--camera",
        choices=["rig", "single"],
        default="rig",
        help="four tilted cameras, or one wide video (default: rig)",
    )
    add("--width", type=int, default=480, metavar="PIXELS", help="default: 480")
    add("--step", type=float, default=25.0, metavar="MM", help="travel between frames (default: 25)")
    add("--contrast", type=between(0, 5), default=1.0, help="of the wall's texture (default: 1, a weak one)")
    add("--blurred", type=between(0, 1), default=0.3, metavar="SHARE", help="of the frames (default: 0.3)")
    add("--blank", type=numbers(2, 2), metavar="TOP,BOTTOM", help="depths between which the wall has no texture")
    add("--winch-noise", type=between(0, 100), default=0.7, metavar="MM", help="default: 0.7")
    add(
        "--condition",
        choices=CONDITIONS,
        action="append",
        metavar="NAME",
        help="may repeat. " + "; ".join(f"{name}: {what}" for name, what in CONDITIONS.items()).replace("%", "%%"),
    )
    add("--seed", type=SEED, default=0)


def run(options: Namespace) -> None:
    (_film_shaft if options.what == "shaft" else _photograph_toys)(options)


def _photograph_toys(options: Namespace) -> None:
    from trainer.data.simulate.toys.dataset import simulate_toys

    simulate_toys(
        options.out,
        options.meshes,
        options.count,
        options.views,
        options.procedural,
        options.multispectral,
        options.seed,
        options.size,
    )
    print(options.out)


def _film_shaft(options: Namespace) -> None:
    from trainer.data.simulate.filming import Filming, simulate_shaft
    from trainer.data.simulate.geometry import Bolt, Dent, Shaft

    shaft = Shaft(
        diameter_mm=options.diameter,
        length_mm=options.length,
        ovality_pct=options.ovality,
        bend_mm=options.bend,
        dents=tuple(Dent(*dent) for dent in options.dent or ()),
        bolts=tuple(Bolt(*bolt) for bolt in options.bolt or ()),
    )
    filming = Filming(
        rig=options.camera == "rig",
        width=options.width,
        step_mm=options.step,
        contrast=options.contrast,
        blurred_share=options.blurred,
        blank_mm=options.blank,
        winch_noise_mm=options.winch_noise,
        seed=options.seed,
        conditions=tuple(options.condition or ()),
    )
    simulate_shaft(options.out, shaft, filming)
    print(options.out / "capture")
