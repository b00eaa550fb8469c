"""The `Kernel` decorator, which selects the device, and its launcher for CPU threads."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba

from trainer.kernels.primitives import FAST_MATH, compute_source_checksum, inlined

# OpenMP shares its threads with torch. Where there is none, Numba's own pool takes one caller at a time.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
# Up to this many `outer` indices go to the threads round-robin, since a grid's fine levels cost the most.
MAX_ROUND_ROBIN_COUNT = 32
_THREAD_POOL_LOCK = threading.Lock()


class Kernel:
    """Decorates an item function; call the result with `((outer, inner), *arguments)`."""

    def __init__(self, item: Callable[..., None]) -> None:
        self.item = inlined(item)

    def __call__(self, shape: tuple[int, int], *arguments: Any) -> None:
        if shape[0] * shape[1] == 0:
            return
        if any(getattr(argument, "is_cuda", False) for argument in arguments):
            from trainer.kernels.cuda import launch_kernel

            launch_kernel(self.item, shape, arguments)
        else:
            lanes = shape[0] if shape[0] > MAX_ROUND_ROBIN_COUNT else min(shape[0], numba.get_num_threads())
            with _THREAD_POOL_LOCK:
                self._on_cpu(lanes, *shape, *(a.detach().numpy() if hasattr(a, "detach") else a for a in arguments))

    @cached_property
    def _on_cpu(self) -> Callable[..., None]:
        item = self.item
        checksum = compute_source_checksum(item)

        def loop(lanes: int, outers: int, inners: int, *arguments: Any) -> int:
            for lane in numba.prange(lanes):
                for outer in range(numba.int64(lane), outers, lanes):
                    for inner in range(inners):
                        item(numba.uint64(outer), numba.uint64(inner), *arguments)
            return checksum

        loop.__qualname__ = item.__name__
        compiled: Callable[..., None] = numba.njit(parallel=True, cache=True, fastmath=FAST_MATH, error_model="numpy")(
            loop
        )
        return compiled
