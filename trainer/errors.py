"""The exceptions that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARSE_ERRORS = (OSError, EOFError, ValueError, IndexError, OverflowError, RecursionError)
# Allocation failures that torch, OpenCV, FFmpeg and C++ extensions report under other types than `MemoryError`.
OUT_OF_MEMORY_MESSAGES = (
    *("out of memory", "can't allocate memory", "cannot allocate memory", "insufficient memory", "bad_alloc"),
    *("can't start new thread", "failed to map segment"),
)


class InputError(Exception):
    """Bad input. The command line prints the message alone and exits with status 2."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(text in str(error).lower() for text in OUT_OF_MEMORY_MESSAGES)


@contextmanager
def reading(path: Path, what: str, *also: type[Exception]) -> Iterator[None]:
    """Report a failure to parse `path` as an `InputError` that names the file and the cause.

    `TypeError` and `AttributeError` are programming errors and propagate: check a file's structure with
    `trainer.validation`. `also` lists the further exceptions that a parsing library raises for bad input.
    """
    expected: tuple[type[Exception], ...] = (MemoryError, *PARSE_ERRORS, *also)
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not {what}: it has no {error}.") from error
    except expected as error:
        if is_out_of_memory(error):
            raise InputError(f"There is not enough memory to read {path}.") from error
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"Cannot read {path} as {what}: {' '.join(cause.split()).rstrip('.')}.") from error


class Stopped(KeyboardInterrupt):
    """Training saved its state and stopped on a signal. `status` is the exit status that shells use for it."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.status = 128 + signal
