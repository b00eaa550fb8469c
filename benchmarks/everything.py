"""Times every feature through the command line, Python and the dashboard, on small and large simulated inputs.

A Python call runs in a process that has its imports and kernels loaded. The dashboard runs the commands as jobs,
so its column is a job's time from start to done; its pages are timed after the table.
"""

import argparse
import functools
import os
import re
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from sys import stderr

import dashboard_speed
from timing import trainer

from dashboard import folders
from dashboard.jobs import Job
from trainer.__main__ import main

SHAFTS = {"small": "--camera single --width 480 --length 1400", "large": "--width 720 --length 1800 --step 35"}
TOYS = {"small": "--count 6 --size 128", "large": "--count 8 --size 512"}
FEATURES = {
    "Start-up": "--version",
    "Prepare": "prepare {shaft} --out {out}/scene",
    "Shaft training, 150 steps": "fit {out}/scene --out {out}/shaft --trainer.max_steps 150",
    "Export": "export {out}/shaft",
    "Measure": "measure {out}/shaft --capsule 540x1000",
    "Render 8 views": "render {out}/shaft --path fly --frames 8",
    "Nerfacto training, 100 steps": "fit {out}/scene --preset nerfacto --out {out}/field --trainer.max_steps 100",
    "AS-NeRF training, 5 steps": "fit {toys} --out {out}/toys --data.test_share 0.3 --trainer.max_steps 5",
    "Test a toy model": "test {out}/toys --cases 1",
    "Reconstruct": "reconstruct {photo} --out {out}/toy",
}
JOBS = ("Measure", "Reconstruct")
PARTS = {
    "trainer.capture.keyframes:score": "decoding and scoring",
    "trainer.capture.keyframes:_choose": "selection",
    "trainer.capture.mapping:chain": "matching",
    "trainer.capture.mapping:_on_wall": "matching",
    "trainer.capture.bundle:Bundle.adjusted": "mapping",
    "trainer.stages.measure:report_page": "the report",
    "trainer.data.toys:ToyViews.batch": "CO3D loading",
    "trainer.evaluation.fewview:metrics.ssim": "metrics",
    "trainer.evaluation.fewview:metrics.perceptual": "metrics",
    "trainer.evaluation.fewview:metrics.chamfer": "metrics",
}
spent: Counter[str] = Counter()


def clock(target: str, part: str) -> None:
    holder, name = re.fullmatch(r"(.*)[:.](\w+)", target).groups()
    function = getattr(resolve_name(holder), name)

    @functools.wraps(function)
    def timed(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            spent[part] += time.perf_counter() - start

    setattr(resolve_name(holder), name, timed)


def in_python(words: list[str]) -> str:
    spent.clear()
    start = time.perf_counter()
    with redirect_stdout(stderr):
        assert main(words) == 0
    parts = ", ".join(f"{part} {seconds:.1f}" for part, seconds in spent.items())
    return f"{time.perf_counter() - start:.1f} s" + f" ({parts})" * bool(parts)


def as_job(words: list[str]) -> str:
    start, job = time.perf_counter(), Job.new("timing", "job").start(words)
    while job.state == "running":
        time.sleep(0.05)
    assert job.state == "done", job.log()
    return f"{time.perf_counter() - start:.1f} s"


def time_features(size: str, folder: Path) -> None:
    for subject, options in (("shaft", SHAFTS[size] + " --bolt 900,50,40"), ("toys", TOYS[size])):
        if not (folder / subject).exists():
            trainer("simulate", subject, "--out", folder / subject, "--seed", 4000, *options.split())
    photo = min((folder / "toys").glob("*/*/images/*"))
    for feature, command in FEATURES.items():

        def words(interface: str, command: str = command) -> list[str]:
            paths = {"shaft": folder / "shaft" / "capture", "toys": folder / "toys", "photo": photo}
            return [word.format(out=folder / interface, **paths) for word in command.split()]

        whole = trainer(*words("command"))
        call = "" if feature == "Start-up" else in_python(words("python"))
        again = words("command") + {"Measure": ["--capsule", "541x1000"], "Reconstruct": ["--out", folder / "job"]}.get(
            feature, []
        )
        job = as_job(again) if feature in JOBS else ""
        print(f"| {feature} | {size} | {whole['seconds']} s | {whole['peak_gb']} GB | {call} | {job} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    out = parser.parse_args().out.absolute()
    os.environ |= dict.fromkeys((folders.RUNS_VARIABLE, folders.DATA_VARIABLE), str(out))
    for target, part in PARTS.items():
        clock(target, part)
    print("| Feature | Input | Command | Memory | Python | Dashboard |\n| --- | --- | --- | --- | --- | --- |")
    for size in SHAFTS:
        time_features(size, out / size)
    dashboard_speed.time_pages(out / "small" / "command" / "shaft")
