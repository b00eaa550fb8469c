"""Converts high dynamic range and ICC-tagged pixels to 8-bit sRGB."""

import io
from functools import cache, lru_cache

import cv2
import numpy as np
from jaxtyping import Float, UInt8, UInt16
from PIL import Image, ImageCms

# Code points of ITU-T H.273, which video streams, HEIF and PNG's cICP chunk share.
PQ_TRANSFER = 16
HLG_TRANSFER = 18
HDR_TRANSFERS = (PQ_TRANSFER, HLG_TRANSFER)
BT709_PRIMARIES = 1
P3_PRIMARIES = 12

REFERENCE_WHITE_NITS = 203.0  # ITU-R BT.2408. It becomes sRGB white, and brighter highlights are clipped.
HLG_PEAK_NITS = 1000.0
HLG_SYSTEM_GAMMA = 1.2
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
SRGB_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
SRGB_FROM_PRIMARIES = {
    BT709_PRIMARIES: np.eye(3),
    P3_PRIMARIES: np.array([[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]]),
}
MAX_SAMPLE = 65535


@cache
def _create_linearization_table(transfer: int) -> Float[np.ndarray, " sample"]:
    """Return BT.2100's PQ EOTF in units of reference white, or its inverse HLG OETF, for each 16-bit sample."""
    signal = np.linspace(0, 1, MAX_SAMPLE + 1)
    if transfer == HLG_TRANSFER:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (1 / 0.1593017578125) * 10000 / REFERENCE_WHITE_NITS
    return light.astype(np.float32)


@cache
def _create_srgb_table() -> UInt8[np.ndarray, " sample"]:
    light = np.linspace(0, 1, MAX_SAMPLE + 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)


def encode_srgb(light: Float[np.ndarray, "*pixel"]) -> UInt8[np.ndarray, "*pixel"]:
    """Encode linear `light`, in which 1 is white."""
    return _create_srgb_table().take((light.clip(0, 1) * MAX_SAMPLE + 0.5).astype(np.uint16))


def convert_hdr_to_srgb(
    samples: UInt16[np.ndarray, "height width 3"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Convert full-range RGB `samples` with one of `HDR_TRANSFERS`. Unknown `primaries` are taken as BT.2020's."""
    light = _create_linearization_table(transfer).take(samples)
    if transfer == HLG_TRANSFER:
        gain = cv2.transform(light, BT2020_LUMINANCE) ** (HLG_SYSTEM_GAMMA - 1) * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS)
        light *= gain[..., None]
    return encode_srgb(cv2.transform(light, SRGB_FROM_PRIMARIES.get(primaries, SRGB_FROM_BT2020)))


@lru_cache(16)
def create_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform of Pillow `mode` pixels to sRGB; None if `profile` is sRGB, invalid or for another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # Without NOCACHE, a transform is not safe to share among threads.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    probe = Image.fromarray(np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T.astype(np.uint8)).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 2 else None
