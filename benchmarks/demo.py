"""`make demo`: film a small dented shaft, inspect the pictures, and compare the result with the simulator's truth."""

from pathlib import Path

import numpy as np

from trainer.commands.measure import show
from trainer.data.simulate.filming import DEMO, simulate_shaft
from trainer.data.simulate.truth import true_capsule_diameter, true_sections
from trainer.runs import unused_path
from trainer.stages.inspect import inspect

if __name__ == "__main__":
    (shaft, filming), data, run = DEMO, Path("datasets/demo-shaft"), unused_path("demo")
    if not data.exists():
        simulate_shaft(data, shaft, filming)
    report = inspect(data / "capture", run, "540x1000")
    (top, bottom), truth = report["depth_span_mm"], true_sections(shaft)
    widest = true_capsule_diameter(shaft, top, bottom, 1000)
    depths, radii = np.genfromtxt(run / "sections.csv", delimiter=",", skip_header=1, usecols=(0, 1)).T
    errors = np.abs(radii / np.interp(depths, truth[:, 0], truth[:, 1]) - 1)[(depths > top) & (depths < bottom)]
    print(f"\nThe simulator's truth: the widest capsule is {widest:.1f} mm.")
    print(
        f"Our error: {report['max_capsule_diameter_mm'] - widest:+.2f} mm on that,",
        f"{100 * errors.mean():.3f}% on the radius.\n",
    )
    show(report, run)
