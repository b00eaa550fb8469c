"""The true shape of a simulated shaft. Lengths are in mm, angles in degrees, z is depth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Dent(NamedTuple):
    """A Gaussian push into the bore; `spread_mm` is its standard deviation along the shaft."""

    depth_mm: float
    azimuth_deg: float
    height_mm: float
    spread_mm: float = 90.0
    spread_deg: float = 25.0


class Bolt(NamedTuple):
    """A flat-ended rod that sticks straight out of the wall."""

    depth_mm: float
    azimuth_deg: float
    length_mm: float
    thickness_mm: float = 16.0


@dataclass(frozen=True)
class Shaft:
    """`ovality_pct` is 100 (mean - least) / mean diameter; `bend_mm` is the bow at mid-length."""

    diameter_mm: float = 604.0
    length_mm: float = 1500.0
    ovality_pct: float = 0.0
    bend_mm: float = 0.0
    dents: tuple[Dent, ...] = ()
    bolts: tuple[Bolt, ...] = ()

    def centre(self, depth: np.ndarray) -> Float[np.ndarray, "*batch 2"]:
        bow = self.bend_mm * np.sin(np.pi * np.asarray(depth) / self.length_mm)
        return np.stack([0.8 * bow, 0.6 * bow], -1)

    def radius(self, azimuth: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """The wall's distance from the centreline; `azimuth` is in radians."""
        radius = self.diameter_mm / 2 * (1 + self.ovality_pct / 100 * np.cos(2 * azimuth - 0.7)) + 0 * depth
        for dent in self.dents:
            around = (np.degrees(azimuth) - dent.azimuth_deg + 180) % 360 - 180
            along = (depth - dent.depth_mm) / dent.spread_mm
            radius = radius - dent.height_mm * np.exp(-0.5 * ((around / dent.spread_deg) ** 2 + along**2))
        return radius

    def wall(self, azimuth: np.ndarray, depth: np.ndarray) -> Float[np.ndarray, "*batch 3"]:
        azimuth, depth = np.broadcast_arrays(azimuth, depth)
        outward = np.stack([np.cos(azimuth), np.sin(azimuth)], -1)
        across = self.centre(depth) + self.radius(azimuth, depth)[..., None] * outward
        return np.concatenate([across, depth[..., None]], -1)

    def tip(self, bolt: Bolt) -> tuple[Float[np.ndarray, " 3"], Float[np.ndarray, " 3"]]:
        """The centre of a bolt's free end, and the unit vector from there to the wall."""
        azimuth = np.radians(bolt.azimuth_deg)
        outward = np.array([np.cos(azimuth), np.sin(azimuth), 0.0])
        return self.wall(azimuth, np.array(bolt.depth_mm)) - bolt.length_mm * outward, outward

    def bolt_outlines(self, depth: float) -> Float[np.ndarray, "point 3"]:
        """Points on the outline of every bolt that the plane at `depth` cuts."""
        outlines = [np.empty((0, 3))]
        for bolt in self.bolts:
            below, reach = depth - bolt.depth_mm, bolt.thickness_mm / 2
            if abs(below) < reach:
                tip, outward = self.tip(bolt)
                side = np.sqrt(reach**2 - below**2) * np.array([-outward[1], outward[0], 0])
                shank = np.linspace(0, bolt.length_mm, 20)[:, None] * outward
                outline = np.concatenate([np.linspace(-1, 1, 9)[:, None] * side, shank + side, shank - side])
                outlines.append(tip + outline + [0, 0, below])
        return np.concatenate(outlines)
