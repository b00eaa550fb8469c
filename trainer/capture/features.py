"""Matching RootSIFT descriptors."""

import numpy as np
from jaxtyping import Int, UInt8

RATIO = 0.85


def rooted(descriptors: np.ndarray | None) -> UInt8[np.ndarray, "feature 128"]:
    """RootSIFT, of length 512. OpenCV gives None for no descriptors."""
    if descriptors is None:
        return np.empty((0, 128), np.uint8)
    return (
        np.asarray(512 * np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-9)))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )


def mutual_matches(
    first: np.ndarray, second: np.ndarray, allowed: np.ndarray | None = None
) -> Int[np.ndarray, "match 2"]:
    """Descriptor pairs that choose each other and clearly beat the runner-up, among `allowed` pairs."""
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2), int)
    likeness = (first / np.float32(512)) @ (second / np.float32(512)).T
    if allowed is not None:
        likeness *= allowed
    rows, best = np.arange(len(first)), likeness.argmax(1)
    top = likeness[rows, best]
    mutual = top >= likeness.max(0)[best]
    likeness[rows, best] = 0
    clear = 1 - top < RATIO**2 * (1 - np.maximum(likeness.max(1), 0.7))
    return np.column_stack([rows, best])[mutual & clear]
