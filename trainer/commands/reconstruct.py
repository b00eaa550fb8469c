"""Make a 3D model of a toy from one to five photos."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from trainer.commands.values import between, numbers, whole

Mark = tuple[int, tuple[float, ...]]


def _mark(count: int) -> Callable[[str], Mark]:
    def pixels(text: str) -> Mark:
        photo, _, place = text.rpartition(":")
        return int(photo or 1), tuple(numbers(count, count)(place))

    return pixels


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", nargs="+", type=Path, metavar="PHOTO", help="JPEG, PNG, WebP or HEIC, with any background")
    add("--out", type=Path, metavar="DIR", help="default: a new folder under checkpoints/")
    add("--height", type=between(1, 10_000), default=100.0, metavar="MM", help="of the model (default: 100)")
    add(
        "--directions",
        nargs="+",
        default=[],
        metavar="SIDE",
        help="the toy's side in each photo: front, left, back, right, or degrees (left is 90)",
    )
    add("--poses", type=Path, metavar="SCENE", help="instead: a transforms.json or COLMAP model that has the photos")
    for flag, count, form, meaning in (
        ("--point", 2, "X,Y", "a pixel on the toy"),
        ("--not-point", 2, "X,Y", "a pixel off the toy"),
        ("--box", 4, "LEFT,TOP,RIGHT,BOTTOM", "a box around the toy"),
    ):
        add(flag, type=_mark(count), action="append", default=[], metavar=f"[N:]{form}", help=f"{meaning}, in photo N")
    add("--diffusion-views", type=whole(0, 24), default=0, metavar="N", help="also draw N views by diffusion")
    add("--run", type=Path, metavar="RUN", help="your own run or weights file (default: the shipped weights)")


def run(options: Namespace) -> None:
    from trainer.runs import unused_path
    from trainer.stages.reconstruct import reconstruct
    from trainer.toys.cutout import Hints

    def of(photo: int, marks: list[Mark]) -> tuple[tuple[float, ...], ...]:
        return tuple(place for number, place in marks if number == photo)

    hints = {
        photo: Hints(of(photo, options.point), of(photo, options.not_point), dict(options.box).get(photo))
        for photo, _ in options.point + options.not_point + options.box
    }
    out = options.out or unused_path("toy")
    print(
        reconstruct(
            options.photos,
            out,
            options.directions,
            options.poses,
            hints,
            options.height,
            options.run,
            options.diffusion_views,
        )
    )
