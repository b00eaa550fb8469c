"""Spherical harmonics."""

import torch
from jaxtyping import Float
from torch import Tensor

WIDTH = 16


def harmonics(directions: Float[Tensor, "ray 3"]) -> Float[Tensor, "16 ray"]:
    """The real, orthonormal basis up to degree 3."""
    x, y, z = directions.T.contiguous()
    xx, yy, zz = x * x, y * y, z * z
    first = [torch.full_like(x, 0.282095), 0.488603 * y, 0.488603 * z, 0.488603 * x]
    second = [1.092548 * x * y, 1.092548 * y * z, 0.315392 * (3 * zz - 1), 1.092548 * x * z, 0.546274 * (xx - yy)]
    third = [
        0.590044 * y * (3 * xx - yy),
        2.890611 * x * y * z,
        0.457046 * y * (5 * zz - 1),
        0.373176 * z * (5 * zz - 3),
    ]
    third += [0.457046 * x * (5 * zz - 1), 1.445306 * z * (xx - yy), 0.590044 * x * (xx - 3 * yy)]
    return torch.stack(first + second + third)
