"""Time `measure` on simulated clouds: a bent, dented shaft with a bolt, 1 mm of noise and 1% strays."""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from timing import trainer

from trainer.data.simulate.geometry import Bolt, Dent, Shaft
from trainer.data.simulate.truth import true_capsule_diameter
from trainer.io.clouds import Cloud, write_ply

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for count, length in ((100_000, 2500), (4_000_000, 2500), (4_000_000, 25_000)):
        shaft = Shaft(length_mm=length, bend_mm=20, dents=(Dent(1500, 270, 35),), bolts=(Bolt(900, 40, 50),))
        points = shaft.wall(rng.uniform(0, 2 * np.pi, count), rng.uniform(0, length, count))
        points[: count // 100, :2] *= rng.uniform(0, 1.5, (count // 100, 1)) ** 0.5
        points = np.concatenate([points, *map(shaft.bolt_outlines, np.arange(893.0, 908, 2))])
        points = Rotation.random(rng=rng).apply(points + rng.normal(0, 1, points.shape))
        with tempfile.TemporaryDirectory() as folder:
            write_ply(Path(folder, "cloud.ply"), Cloud(points, rng.integers(256, size=points.shape, dtype=np.uint8)))
            result = trainer(
                "measure", Path(folder, "cloud.ply"), "--out", Path(folder, "out"), "--capsule", "540x1000"
            )
            report = json.loads(Path(folder, "out", "report.json").read_text())
        error = report["max_capsule_diameter_mm"] - true_capsule_diameter(shaft, 0, 2500, 1000)
        print(
            json.dumps(
                {
                    "points": count,
                    "length_mm": length,
                    "error_mm": round(error, 1),
                    "uncertainty_mm": report["uncertainty_mm"],
                }
                | result
            )
        )
