"""Runs one job's commands, and outlives the dashboard. Its lock says that it is alive."""

import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock

from trainer.files import read_json, write_json

STOP_TIMEOUT_S = 120.0  # Training saves after its present step, and the first step may have to compile the kernels.


def _run(command: list[str], folder: Path) -> int:
    """The worker stops itself when the stop file appears. It is killed if that takes more than `STOP_TIMEOUT_S`."""
    with (folder / "log.txt").open("ab") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "dashboard.worker", str(folder / "stop"), *command], stdout=log, stderr=log
        )
    deadline = None
    while child.poll() is None:
        if deadline is None and (folder / "stop").exists():
            deadline = time.monotonic() + STOP_TIMEOUT_S
        if deadline and time.monotonic() > deadline:
            child.kill()
        time.sleep(0.1)
    return child.returncode


def keep(folder: Path) -> None:
    with FileLock(folder / "lock", timeout=1):
        job = read_json(folder / "job.json") | {"status": None}
        write_json(folder / "job.json", job)
        while job["done"] < len(job["commands"]) and not job["status"]:
            job["status"] = _run(job["commands"][job["done"]], folder) or None
            job["done"] += not job["status"]
            write_json(folder / "job.json", job)


if __name__ == "__main__":
    keep(Path(sys.argv[1]))
