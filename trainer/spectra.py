"""31-band spectra, and their sRGB colours under standard lamps.

`cie.csv` holds the CIE's tables from 400 to 700 nm: the 1931 2-degree observer, and illuminants D65, A and FL2.
FL2 is averaged over each band, since its mercury lines fall between the bands' centres.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

WAVELENGTHS_NM = np.arange(400, 701, 10)
RGB_FROM_XYZ = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])


@cache
def rgb_from_spectrum(illuminant: str = "D65") -> Float[np.ndarray, "31 3"]:
    """Reflectances times this are linear sRGB. Lamps are equally bright, and the white balance stays D65's."""
    table = np.genfromtxt(Path(__file__).with_name("cie.csv"), delimiter=",", names=True)
    observer = np.column_stack([table["x"], table["y"], table["z"]])
    own, daylight = (
        table[name][:, None] * observer @ RGB_FROM_XYZ.T / (table[name] @ table["y"]) for name in (illuminant, "D65")
    )
    return np.asarray(own / daylight.sum(0), np.float32)


@cache
def smooth_spectra() -> Float[np.ndarray, "3 31"]:
    """Linear sRGB times this is the flattest spectrum that has that colour under D65."""
    slopes, colours = np.diff(np.eye(len(WAVELENGTHS_NM)), axis=0), rgb_from_spectrum()
    system = np.block([[slopes.T @ slopes, colours], [colours.T, np.zeros((3, 3))]])
    return np.asarray(np.linalg.inv(system)[-3:, :-3], np.float32)


def to_linear(srgb: Any) -> Any:
    """For arrays and tensors alike."""
    return srgb.clip(max=0.04045) / 12.92 + ((srgb.clip(min=0.04045) + 0.055) / 1.055) ** 2.4 - 0.0031308


def to_srgb(linear: Any) -> Any:
    return 12.92 * linear.clip(max=0.0031308) + 1.055 * linear.clip(min=0.0031308) ** (1 / 2.4) - 0.09545
