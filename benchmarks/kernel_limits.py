"""How near the hot kernels come to what this machine can do."""

import time
from collections.abc import Callable

import numba
import numpy as np
import torch

from trainer.rendering import hash_kernels
from trainer.rendering.hash_grid import HashGrid
from trainer.rendering.layers import MLP
from trainer.training.devices import fast_precision, keep_freed_memory

SAMPLES = 196_608  # One step of nerfacto-stock's main field.


def rate(amount: float, work: Callable[[], object]) -> float:
    """Thousands of millions a second, at the best of a few tries."""
    work()
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return amount / min(seconds) / 1e9


@numba.njit(parallel=True, fastmath=True)
def touch(tables: np.ndarray, places: np.ndarray, write: bool) -> float:
    """The encoding's memory traffic and nothing else: neighbouring pairs of entries, at random in each level."""
    total = 0.0
    for level in numba.prange(len(tables)):
        table = tables[level]
        for place in places:
            if write:
                table[place, 0] += 1
                table[place ^ 1, 0] += 1
            else:
                total += table[place, 0] + table[place ^ 1, 0]
    return total


def limits() -> list[tuple[str, str, float, float]]:
    """Each kernel, its unit, its rate, and the rate of a loop that does only what bounds it."""
    keep_freed_memory()
    grid, points, features = HashGrid(16, 16, 2048, 19), torch.rand(3, SAMPLES), torch.randn(16, 2, SAMPLES)
    inputs, table, entries = ((16, SAMPLES), points, grid.levels, grid.cells), grid.table.detach(), 8 * 16 * SAMPLES
    tables, places = (
        np.ones((16, 2**19, 2), np.float32),
        np.random.default_rng(0).integers(2**19, size=4 * SAMPLES, dtype=np.uint32),
    )
    grid.table.grad, adam, spare = (
        torch.ones_like(table),
        torch.optim.Adam([grid.table], fused=True),
        torch.ones(2, 2**25),
    )
    kind = torch.bfloat16 if fast_precision() == "bf16-mixed" else torch.float32
    network, square, columns = (
        MLP(64, 64, 64).to(kind).requires_grad_(False),
        torch.randn(2048, 2048).to(kind),
        torch.randn(64, SAMPLES).to(kind),
    )
    return [
        (
            "Hash encoding",
            "entries",
            rate(entries, lambda: hash_kernels.encode(*inputs, table, features)),
            rate(entries, lambda: touch(tables, places, False)),
        ),
        (
            "Its table's gradient",
            "entries",
            rate(entries, lambda: hash_kernels.table_gradient(*inputs, features, grid.table.grad)),
            rate(entries, lambda: touch(tables, places, True)),
        ),
        (
            "Adam",
            "bytes",
            rate(7 * table.nbytes, adam.step),
            rate(3 * spare[0].nbytes, lambda: spare[0].add_(spare[1])),
        ),
        (
            "Networks",
            "operations",
            rate(4 * 64**2 * SAMPLES, lambda: network(columns)),
            rate(2 * 2048**3, lambda: square @ square),
        ),
    ]


if __name__ == "__main__":
    for name, unit, ours, limit in limits():
        print(f"| {name} | {ours:.3g} G {unit}/s | {limit:.3g} | {100 * ours / limit:.0f}% |")
