"""Host-to-device copies that do not make the host wait for the GPU."""

from functools import cache

import torch
from torch import Tensor


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy to a GPU is asynchronous, through pinned memory."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def get_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return `values` as a shared, read-only float32 tensor on `device`.

    A CUDA graph cannot capture a copy from the host, and keeps the tensor's address, so entries are never evicted.
    """
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)
