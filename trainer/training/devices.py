"""Fits training to the machine: device, precision and memory."""

import ctypes
import gc
import platform
from functools import cache
from importlib.util import find_spec

import torch

from trainer.models.base import Model
from trainer.progress import note


@cache
def has_gpu() -> bool:
    if torch.cuda.is_available() and find_spec("numba_cuda") is None:
        note("A GPU is present, but numba-cuda is not installed, so the CPU is used. Install the `cuda` extra.")
        return False
    return torch.cuda.is_available()


def fast_precision() -> str:
    """bfloat16 where the hardware has it; elsewhere it is emulated, and slower than single precision."""
    native = torch.cuda.is_bf16_supported(False) if has_gpu() else torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, which would fault them in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def release_memory() -> None:
    """Between jobs, undo what `keep_freed_memory` has hoarded."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def for_inference[AnyModel: Model](model: AnyModel, precision: object) -> AnyModel:
    """On the GPU if there is one, wherever it was trained, and in its training's precision if this machine has it."""
    keep_freed_memory()
    model.half_precision = "16" in str(precision) and fast_precision() == "bf16-mixed"
    return model.to("cuda" if has_gpu() else "cpu").eval().requires_grad_(False)
