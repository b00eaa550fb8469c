"""Argument parsers. Each imports its stage only after parsing, so that `--help` is quick."""

from trainer.commands import (
    calibrate,
    compare,
    export,
    fit,
    inspect,
    measure,
    prepare,
    reconstruct,
    render,
    score,
    simulate,
    sweep,
    test,
)

COMMANDS = {
    "inspect": inspect,
    "calibrate": calibrate,
    "prepare": prepare,
    "fit": fit,
    "test": test,
    "render": render,
    "export": export,
    "measure": measure,
    "score": score,
    "compare": compare,
    "reconstruct": reconstruct,
    "sweep": sweep,
    "simulate": simulate,
}
