"""Runs one per-item function on CPU threads or on CUDA.

An item function takes `(outer, inner, *arrays)` and allocates nothing. On a CPU the `outer` indices
are shared among threads and each thread walks `inner` in order, so items with different `outer`
must not write to the same element. On CUDA every pair is a thread. Sums go through `accumulate`.
"""

from trainer.kernels.launcher import Kernel
from trainer.kernels.primitives import accumulate, inlined

__all__ = ["Kernel", "accumulate", "inlined"]
