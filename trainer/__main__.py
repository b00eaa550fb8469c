"""The command line."""

import argparse
import gc
import io
import sys

from trainer import __version__
from trainer.commands import COMMANDS
from trainer.errors import InputError, Stopped, is_out_of_memory


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Sets Lightning's overrides apart with their values, which argparse would take for positional arguments."""
    ours, overrides, words = [], [], iter(arguments)
    for word in words:
        if word.startswith(("--trainer.", "--model.", "--data.", "--seed_everything")):
            overrides.append(word if "=" in word else f"{word}={next(words, '')}")
        else:
            ours.append(word)
    return ours, overrides


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path that is not valid UTF-8 must still print.
    parser = argparse.ArgumentParser(
        "python -m trainer" if __name__ == "__main__" else "fieldgauge",
        description="Fieldgauge turns pictures into measured 3D.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run, parser=command)
    arguments, overrides = _split(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(arguments)
    if overrides and "overrides" not in options:
        options.parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    options.overrides = overrides
    gc.set_threshold(100_000)  # At the usual 700, collecting takes a quarter of the time to import torch and Lightning.
    try:
        options.command(options)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(stop if isinstance(stop, Stopped) else "Stopped. Run the same command to go on.", file=sys.stderr)
        return stop.status if isinstance(stop, Stopped) else 130
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print("error: There is not enough memory. Close other programs, or use a smaller input.", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
