"""Launches item functions under numba-cuda, on torch's current stream, so that CUDA graphs can capture them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import config, cuda
from numba.extending import overload

from trainer.kernels.primitives import accumulate, compute_source_checksum

THREADS_PER_BLOCK = 128

# numba-cuda 0.30 registers this alias, which NumPy 2.5 removed, when it first compiles.
vars(np).setdefault("row_stack", np.vstack)

if not config.ENABLE_CUDASIM:
    cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # A kernel with one thread per ray has few blocks by design.

    @overload(accumulate, target="cuda")
    def _accumulate_on_cuda(array, index, value):  # type: ignore[no-untyped-def]
        def add(array, index, value):  # type: ignore[no-untyped-def]
            cuda.atomic.add(array, index, value)

        return add


def create_kernel_function(item: Callable[..., None]) -> Callable[..., None]:
    """Return the Python function of a CUDA kernel that calls `item` with one thread per (outer, inner) pair."""
    checksum = compute_source_checksum(item)

    def run_thread(outer_count: int, inner_count: int, arguments: tuple[Any, ...]) -> None:
        _cache_key = checksum
        index = cuda.grid(1)
        if index < outer_count * inner_count:
            outer = index // inner_count
            item(outer, index - outer * inner_count, *arguments)

    run_thread.__qualname__ = item.__name__
    return run_thread


@cache
def _compile_kernel(item: Callable[..., None]) -> Any:
    return cuda.jit(create_kernel_function(item), cache=True)


def wrap_tensor(tensor: torch.Tensor) -> Any:
    """Return a Numba device array that shares the memory of `tensor`."""
    return cuda.as_cuda_array(tensor.detach(), sync=False)


@cache
def _wrap_stream(handle: int) -> Any:
    return cuda.external_stream(handle) if handle else 0


def get_current_stream() -> Any:
    """Return torch's current CUDA stream as a Numba stream."""
    return _wrap_stream(torch.cuda.current_stream().cuda_stream)


def launch_kernel(item: Callable[..., None], shape: tuple[int, int], arguments: tuple[Any, ...]) -> None:
    """Enqueue `item` for every index pair in `shape`. Tensors in `arguments` must be on the current device."""
    arrays = tuple(wrap_tensor(value) if isinstance(value, torch.Tensor) else value for value in arguments)
    block_count = -(-shape[0] * shape[1] // THREADS_PER_BLOCK)
    _compile_kernel(item)[block_count, THREADS_PER_BLOCK, get_current_stream()](*shape, arrays)
