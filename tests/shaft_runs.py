"""Small measured clouds for the dashboard's tests."""

import numpy as np
from helpers import run

from trainer.data.simulate.geometry import Dent, Shaft
from trainer.io.clouds import Cloud, write_ply

LENGTH_MM = 1200


def write_shaft_cloud(path, dents=(), roll_rad=0.0, shift_mm=0):
    """Write a textured bore of 604 mm, rotated by `roll_rad` about its axis and moved by `shift_mm` along it."""
    rng = np.random.default_rng(shift_mm)
    azimuths, depths = rng.uniform(0, [2 * np.pi, LENGTH_MM], (200_000, 2)).T
    x, y, z = (Shaft(length_mm=LENGTH_MM, dents=dents).wall(azimuths, depths) + rng.normal(0, 0.3, (len(depths), 3))).T
    texture = np.random.default_rng(0).integers(60, 200, (200, 180), np.uint8)
    gray = texture[(depths / 10).astype(int), (azimuths * 90 / np.pi).astype(int)]
    rotated = (x + 1j * y) * np.exp(1j * roll_rad)
    write_ply(path, Cloud(np.column_stack([rotated.real, rotated.imag, z + shift_mm]), gray[:, None].repeat(3, 1)))


def measure_surveys(directory):
    """Write runs/clear, which passes a 570 x 400 capsule, then runs/dented, which fails it at 700 mm."""
    write_shaft_cloud(directory / "clear.ply")
    write_shaft_cloud(directory / "dented.ply", (Dent(700, 90, 50),), 2.0, 30)
    for name in ("clear", "dented"):
        run("measure", directory / f"{name}.ply", "--out", directory / "runs" / name, "--capsule", "570x400")
    return directory / "runs"
