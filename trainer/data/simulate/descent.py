"""How a simulated rig moves, and when its cameras take their frames."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from trainer.data.simulate.geometry import Shaft

RATE_HZ = 4.0
SWING = 3.0  # Times the usual tilt, twist and sway, on a swinging cable.


@dataclass(frozen=True)
class Descent:
    """A cable that swings, twists and pays out unevenly. At each of the `ticks` it has got `progress` steps down."""

    shaft: Shaft
    paces: Float[np.ndarray, " 6"]
    phases: Float[np.ndarray, " 6"]
    swing: float
    ticks: Float[np.ndarray, " turn"]
    progress: Float[np.ndarray, " turn"]

    @classmethod
    def of(cls, shaft: Shaft, step_mm: float, conditions: tuple[str, ...], rng: np.random.Generator) -> "Descent":
        steps = round((shaft.length_mm - 0.58 * shaft.diameter_mm) / step_mm)
        turns = [(0.0, 0.0)]
        if "stops" in conditions:
            first, second = 0.3 * steps, 0.65 * steps
            turns += [(first, first), (12, first), (second - first, second), (5, second - 5)]
        turns.append((steps - turns[-1][1], steps))
        if "return" in conditions:
            turns += [(4, steps), (steps / 1.5, 0)]
        durations, progress = np.array(turns).T
        paces, phases = step_mm / rng.uniform(70, 200, 6), rng.uniform(0, 7, 6)
        return cls(shaft, paces, phases, SWING if "swing" in conditions else 1, np.cumsum(durations), progress)

    @property
    def times_s(self) -> Float[np.ndarray, " tick"]:
        return np.arange(int(self.ticks[-1] + 1e-9) + 1) / RATE_HZ

    def frame_times_s(self, conditions: tuple[str, ...], rng: np.random.Generator) -> Float[np.ndarray, " frame"]:
        """One camera's."""
        times = self.times_s
        if "unsynced" in conditions:
            return (times[:-1] + (rng.uniform(0.1, 0.9) + rng.uniform(-0.1, 0.1, len(times) - 1)) / RATE_HZ).round(3)
        if "variable-rate" in conditions:
            times = np.cumsum(np.append(0, rng.choice([0.4, 1, 1.6], 3 * len(times)))).round(3) / RATE_HZ
        return times[times <= self.times_s[-1]]

    def world_from_rig(self, times_s: Float[np.ndarray, " frame"]) -> Float[np.ndarray, "frame 4 4"]:
        shaft, beats = self.shaft, np.arange(self.progress.max() + 1)
        paid = np.cumsum(np.append(0, 1 + 0.2 * np.sin(beats[1:] * self.paces[5] + self.phases[5])))
        depths = np.interp(np.interp(times_s * RATE_HZ, self.ticks, self.progress), beats, paid)
        depths *= (shaft.length_mm - 0.58 * shaft.diameter_mm) / paid[-1]
        sway = self.swing * np.sin(times_s[:, None] * RATE_HZ * self.paces + self.phases)
        turns = np.column_stack([0.8 * sway[:, 2:4], 4 * (sway[:, 4] - self.swing * np.sin(self.phases[4]))])
        poses = np.tile(np.eye(4), (len(times_s), 1, 1))
        poses[:, :3, :3] = Rotation.from_rotvec(turns, degrees=True).as_matrix()
        poses[:, :2, 3], poses[:, 2, 3] = 0.02 * shaft.diameter_mm * sway[:, :2] + 0.5 * shaft.centre(depths), depths
        return poses
