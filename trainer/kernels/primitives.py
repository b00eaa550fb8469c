"""Building blocks of item functions, shared by the CPU and CUDA launchers."""

import inspect
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.extending import overload, register_jitable

# NaN and infinity mark missing values here. With "reassoc", a kernel from the cache rounds differently from a new one.
FAST_MATH = {"nsz", "arcp", "contract", "afn"}
_SIMULATOR_LOCK = threading.Lock()
_INLINED_FUNCTIONS: set[Callable[..., Any]] = set()


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a plain function callable from kernels."""
    register_jitable(fastmath=FAST_MATH, error_model="numpy", forceinline=True, _nrt=False)(function)
    _INLINED_FUNCTIONS.add(function)
    return function


def compute_source_checksum(item: Callable[..., None]) -> int:
    """Return the CRC-32 of the source files of `item` and of every inlined function that it calls, directly or not.

    Numba keys its disk cache on the launcher's file and on closure values, so a launcher closes over this value.
    """
    functions, pending = {item}, [item]
    while pending:
        function = pending.pop()
        referenced = [function.__globals__.get(name) for name in function.__code__.co_names]
        callees = {value for value in referenced if inspect.isfunction(value)} & _INLINED_FUNCTIONS - functions
        functions |= callees
        pending += callees
    paths = sorted({inspect.getfile(function) for function in functions} | {__file__})
    return zlib.crc32(b"".join(Path(path).read_bytes() for path in paths))


def accumulate(array: Any, index: Any, value: Any) -> None:
    """`array[index] += value`. This body serves CUDA's simulator; compiled code takes the overloads."""
    with _SIMULATOR_LOCK:
        array[index] += value


@overload(accumulate, target="cpu", jit_options={"forceinline": True, "_nrt": False})
def _accumulate_on_cpu(array, index, value):  # type: ignore[no-untyped-def]
    def add(array, index, value):  # type: ignore[no-untyped-def]
        array[index] += value

    return add
