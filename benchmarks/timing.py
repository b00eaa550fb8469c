"""Runs a command as a user would, and measures it."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# A child's peak memory starts at its parent's, so the command is started by a small process in between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def trainer(*arguments: object) -> dict[str, float]:
    """Wall time and peak memory of `python -m trainer ...`."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "trainer", *map(str, arguments)]
    peak_kb = int(subprocess.check_output([sys.executable, "-c", MEASURE, *command]))
    return {"seconds": round(time.perf_counter() - start, 1), "peak_gb": round(peak_kb * 1024 / 1e9, 2)}


def training_speed(run: Path) -> int:
    """Rays a second over the whole of a run's training."""
    history = np.genfromtxt(run / "history.csv", delimiter=",", names=True, ndmin=1)
    return round(np.average(history["rays_per_s"], weights=np.diff(history["seconds"], prepend=0)))
