"""The training batch of few-view models."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8
from torch import Tensor

from trainer.data.crops import Sources
from trainer.rendering.rays import Rays

MAP_SIDE = 64
MAX_VIEWS = 5


@dataclass
class Solids:
    """The `Solid` of each toy in a batch, with some of its points.

    `bounds` are the grid's first and last corner. `symmetry` is a `SymmetryPlane`'s normal, offset and score.
    """

    inside: UInt8[Tensor, "toy x y z"]
    bounds: Float[Tensor, "toy 2 3"]
    points: Float[Tensor, "toy point 3"]
    colours: UInt8[Tensor, "toy point 3"]
    symmetry: Float[Tensor, "toy 5"]


@dataclass
class ToyBatch:
    """A ray's `views` is its toy. Colors are on black. Ground truth that the data set lacks is NaN, or None.

    `maps` hold each source crop's depth (camera z), normals (camera frame) and albedo. `whole` is every pixel of a
    target crop for the first toys, and `unseen` the same for one or more of them from a random azimuth.
    """

    sources: Sources
    rays: Rays
    rgb: Float[Tensor, "ray 3"]
    mask: Float[Tensor, " ray"]
    spectrum: Float[Tensor, "ray band"]
    maps: Float[Tensor, "toy view side side 7"]
    up: Float[Tensor, "toy 3"]
    solids: Solids | None
    whole: Rays
    whole_rgb: Float[Tensor, "first side side 3"]
    unseen: Rays
    seed: int


def sample_view_count(single_view_probability: float, rng: np.random.Generator) -> int:
    """Return the number of source views for each toy of one batch."""
    if rng.random() < single_view_probability:
        return 1
    return int(rng.choice(np.arange(2, MAX_VIEWS + 1), p=[0.4, 0.3, 0.15, 0.15]))
