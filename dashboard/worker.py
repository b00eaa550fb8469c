"""Runs one trainer command, and raises SIGINT in it when a stop file appears.

Usage: python -m dashboard.worker STOP_FILE COMMAND [ARGUMENT ...]

The process signals itself because on Windows a signal from another process ends it without running the handler
that saves the training.
"""

import runpy
import signal
import sys
import threading
import time
from pathlib import Path

POLL_INTERVAL_S = 0.1


def interrupt_on_request(stop_file: Path) -> None:
    while not stop_file.exists():
        time.sleep(POLL_INTERVAL_S)
    signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The parent process may have left SIGINT ignored.
    threading.Thread(target=interrupt_on_request, args=[Path(sys.argv.pop(1))], daemon=True).start()
    runpy.run_module("trainer", run_name="__main__", alter_sys=True)
