"""Converts between the fields of the inspection form and the options of `inspect` and `measure`."""

import re
from argparse import ArgumentError, ArgumentParser, ArgumentTypeError
from collections.abc import Mapping, Sequence

from trainer.commands import COMMANDS
from trainer.commands.values import numbers, whole
from trainer.errors import InputError
from trainer.shaft.blockers import DepthRange
from trainer.shaft.verdict import Capsule, validate_depth_range

STEPS_OPTION = "trainer.max_steps"
LABELS = {
    "depth-range": "Depth range (mm)",
    "winch": "Winch log",
    "cameras": "Calibration",
    "known-diameter": "Known diameter (mm)",
    "depth-unit": "The log's depth unit",
    "log-start": "The log's time at the first frame",
    "winch-accuracy": "The log's accuracy (%)",
    "frame-rate": "Frame rate (per second)",
    "depth-frame-unit": "Unit of depth frames (mm)",
    "keep-percent": "Frames to keep (%)",
    "spacing": "Keyframe spacing (mm)",
    "segment": "Segment length (mm)",
    STEPS_OPTION: "Training steps",
    "units": "The cloud's unit",
    "scale-accuracy": "The cloud's scale accuracy (%)",
}


def replace_flags(message: str) -> str:
    """Return `message` with each flag that has a form field, and its metavar, replaced by the field's label."""

    def get_label(match: re.Match[str]) -> str:
        return f'"{LABELS[match[1]]}"' if match[1] in LABELS else match[0]

    return re.sub(r"(?<![\w-])--(\w+(?:[-.]\w+)*)(?: [A-Z][A-Z@,]+\b)?", get_label, message)


def parse_capsule(diameter_text: str, length_text: str) -> Capsule:
    if not (diameter_text.strip() and length_text.strip()):
        raise InputError("Enter the capsule's diameter and length in mm.")
    return Capsule.parse(f"{diameter_text}x{length_text}")


def format_mm(length_mm: float) -> str:
    """Return `length_mm` to 0.01 mm, without trailing zeros or an exponent."""
    return f"{length_mm:.2f}".rstrip("0").rstrip(".")


def parse_depth_range(text: str) -> DepthRange | None:
    """Parse "TOP,BOTTOM" or "TOP to BOTTOM" in mm. An empty `text` or "all" gives None, which means all the data."""
    if text.strip().lower() in ("", "all"):
        return None
    try:
        top_mm, bottom_mm = numbers(2, 2)(text.replace(" to ", ","))
    except (ArgumentTypeError, ValueError) as error:
        raise InputError(f"The depth range '{text}' is not two depths in mm, such as 200 to 1800.") from error
    return validate_depth_range((top_mm, bottom_mm))


def format_arguments(command: str, options: Mapping[str, str]) -> list[str]:
    """Return the non-empty `options` as arguments, or raise InputError if the parser of `command` rejects one."""
    arguments = [f"--{name}={value.strip()}" for name, value in options.items() if value.strip()]
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    COMMANDS[command].add_arguments(parser)
    parser.add_argument(f"--{STEPS_OPTION}", type=whole(1, 10**9))
    try:
        parser.parse_args(["SOURCE", *arguments])
    except ArgumentError as error:
        raise InputError(replace_flags(f"{error.argument_name}: {error.message}.")) from error
    return arguments


def parse_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """Return the options in a stored job's `arguments`, which hold "--name=value" or "--name", "value"."""
    options = {}
    words = iter(arguments)
    for word in words:
        name, separator, value = word.removeprefix("--").partition("=")
        options[name] = value if separator else next(words, "")
    return options
