"""Random smooth deformations of a toy that has radius 1, is Y-up, and is about symmetric in X."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

Vertices = Float[np.ndarray, "vertex 3"]
ASYMMETRY_PROBABILITY = 0.4


def _scale_region(vertices: Vertices, strength: float, rng: np.random.Generator) -> Vertices:
    """Enlarge or shrink the neighborhood of a random vertex, and its mirror image."""
    center = vertices[rng.integers(len(vertices))] * rng.uniform(0.6, 1)
    radius, gain = rng.uniform(0.25, 0.6), strength * rng.uniform(-0.3, 0.45)
    offsets = [vertices - center, vertices - center * [-1, 1, 1]]
    return np.asarray(vertices + sum(gain * np.exp(-(o * o) @ np.ones((3, 1)) / radius**2) * o for o in offsets))


def _bend(vertices: Vertices, axis: int, max_angle: float, rng: np.random.Generator) -> Vertices:
    """Rotate one end of the toy, such as a head or a tail, about a line parallel to coordinate `axis`."""
    end = vertices[rng.choice([vertices[:, 1].argmax(), vertices[:, 2].argmax(), vertices[:, 2].argmin()])] * [0, 1, 1]
    pivot = end * rng.uniform(0.2, 0.65)
    local = vertices - pivot
    angles = rng.uniform(-max_angle, max_angle) * expit(local @ end / (np.linalg.norm(end) + 1e-6) / 0.1)
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotated = (local[:, first] + 1j * local[:, second]) * np.exp(1j * angles)
    local[:, first], local[:, second] = rotated.real, rotated.imag
    return np.asarray(local + pivot)


def deform_vertices(vertices: Vertices, strength: float, rng: np.random.Generator) -> Vertices:
    """Change the proportions symmetrically, and sometimes the pose asymmetrically. `strength` runs from 0 to 1."""
    vertices = vertices * np.exp(rng.normal(0, 0.07 + 0.08 * strength, 3))
    for axis in (1, 2):  # Monotonic along the axis, so axis-aligned faces stay flat.
        frequency = rng.uniform(1.5, 5)
        amplitude = rng.uniform(0, 0.2 + 0.25 * strength) / frequency
        vertices[:, axis] += amplitude * np.sin(frequency * vertices[:, axis] + rng.uniform(0, 2 * np.pi))
    waves = np.sin(vertices[:, 1:] @ rng.normal(0, 1.8, (2, 3)) + rng.uniform(0, 2 * np.pi, 3))
    vertices[:, 0] *= np.exp(0.2 * strength * waves[:, 0])
    vertices[:, 1:] += 0.06 * strength * waves[:, 1:]
    for _ in range(2):
        vertices = _scale_region(vertices, strength, rng)
    vertices = _bend(vertices, 0, 0.4 * strength, rng)
    if rng.random() < ASYMMETRY_PROBABILITY:
        vertices = _bend(vertices, 1, 0.7 * strength, rng)
        vertices += 0.05 * strength * np.sin(vertices @ rng.normal(0, 2, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
    return vertices
