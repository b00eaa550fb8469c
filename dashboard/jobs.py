"""Jobs: the trainer's commands in child processes. All that is known of one is on disk, under RUNS/.jobs."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from dashboard import folders
from trainer.data.simulate.filming import DEMO
from trainer.errors import InputError, reading
from trainer.files import is_locked, read_json, write_json

LOG_BYTES = 20_000
BAD_INPUT = 2
PRINTED_VERDICT = re.compile(r"^(?:PASS|FAIL|INCONCLUSIVE)\b.*(?:\n  .*)*\n?", re.MULTILINE)
DUPLICATE_INTERVAL_S = 5.0
# Windows ignores `start_new_session`. A console of its own keeps a job out of reach of the dashboard's Ctrl-C.
CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)

_start_lock = threading.Lock()
_recent_starts: dict[Hashable, tuple[float, "Job"]] = {}


class JobRecord(BaseModel):
    """job.json. `done` counts the finished `commands`; `status` is the exit status of the one that failed."""

    kind: str
    out: str
    commands: list[list[str]]
    done: int = 0
    status: int | None = None

    @classmethod
    def read(cls, path: Path) -> "JobRecord":
        with reading(path, "a job"):
            return cls.model_validate(read_json(folders.inside(path)))


def _home() -> Path:
    return folders.runs() / ".jobs"


@dataclass(frozen=True)
class Job:
    folder: Path
    kind: str
    out: Path

    @classmethod
    def new(cls, kind: str, name: str, out: Path | None = None) -> "Job":
        """By default it writes to a new folder of about this name."""
        folder = folders.claim(_home(), name, folders.runs())
        return cls(folder, kind, out or folders.runs() / folder.name)

    def start(self, *commands: list[object]) -> "Job":
        words = [[str(word) for word in command] for command in commands]
        record = JobRecord(kind=self.kind, out=folders.name_of(self.out), commands=words)
        write_json(self.folder / "job.json", record.model_dump())
        self.resume()
        return self

    def resume(self) -> None:
        """From the command that did not finish. The commands themselves skip what is done."""
        if self.state == "running":
            return
        (self.folder / "stop").unlink(missing_ok=True)
        # Threads that spin while they wait would slow two jobs several times over.
        shared = {"OMP_WAIT_POLICY": "PASSIVE"} if any(job.state == "running" for job in all_jobs()) else {}
        with (self.folder / "log.txt").open("ab") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-m", "dashboard.keeper", str(self.folder)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=CREATION_FLAGS,
                env=os.environ | shared,
            )
        while keeper.poll() is None and not is_locked(self.folder / "lock"):
            time.sleep(0.05)

    def get_last_command(self) -> list[str]:
        return JobRecord.read(self.folder / "job.json").commands[-1]

    def stop(self) -> None:
        (self.folder / "stop").touch()

    @property
    def state(self) -> str:
        """running, done, stopped, refused (bad input) or crashed."""
        if is_locked(self.folder / "lock"):
            return "running"
        job = JobRecord.read(self.folder / "job.json")
        if job.done == len(job.commands):
            return "done"
        return "stopped" if (self.folder / "stop").exists() else "refused" if job.status == BAD_INPUT else "crashed"

    def log(self) -> str:
        """Its end, with only the last line of any traceback, and without the printed verdict, which may be outdated."""
        if not (path := folders.inside(self.folder / "log.txt")).exists():
            return ""
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - LOG_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()
        kept, tracing = [], False
        for line in lines:
            tracing = line.startswith(("Traceback", '  File "')) or (tracing and line.startswith(" "))
            kept += [] if tracing else [line]
        return PRINTED_VERDICT.sub("", "\n".join(kept))

    def refusal(self) -> str:
        return self.log().rpartition("error: ")[2].strip()


def all_jobs() -> list[Job]:
    """The last started first. Damaged ones are left out."""
    found = []
    for path in sorted(_home().glob("*/job.json"), key=lambda path: -path.parent.stat().st_mtime):
        try:
            record = JobRecord.read(path)
            found.append(Job(path.parent, record.kind, folders.inside(folders.runs() / record.out)))
        except InputError:
            continue
    return found


def job_of(out: Path) -> Job | None:
    return next((job for job in all_jobs() if job.out == out), None)


def start_once(request: Hashable, start_job: Callable[[], Job]) -> Job:
    """Return `start_job()`, or the job of an equal `request` that was started in the last `DUPLICATE_INTERVAL_S`.

    Streamlit handles the second click of a double click in another thread, perhaps while the first is still at work.
    `start_job` must not call Streamlit, which could interrupt it.
    """
    key = folders.runs(), request
    with _start_lock:
        for old_key, (start_time, _) in list(_recent_starts.items()):
            if time.monotonic() - start_time > DUPLICATE_INTERVAL_S:
                del _recent_starts[old_key]
        if key not in _recent_starts:
            job = start_job()
            _recent_starts[key] = time.monotonic(), job
        return _recent_starts[key][1]


def start_demo() -> Job:
    job, data = Job.new("inspect", "demo"), folders.data() / "demo-shaft"
    shaft, camera = DEMO
    film: list[object] = ["simulate", "shaft", "--out", data, "--length", shaft.length_mm, "--width", camera.width]
    dents = [f"--dent={','.join(map(str, dent))}" for dent in shaft.dents]
    filming = [] if data.exists() else [[*film, *dents, "--camera", "rig" if camera.rig else "single"]]
    return job.start(*filming, ["inspect", data / "capture", "--out", job.out, "--capsule", "540x1000"])
