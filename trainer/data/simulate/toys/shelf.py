"""Picks the toys to photograph: procedural ones, and a folder's meshes in new proportions and colours."""

import csv
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from trainer.data.meshes import Mesh
from trainer.data.simulate.toys import animals, figures, vehicles
from trainer.data.simulate.toys.deformations import deform_vertices
from trainer.data.simulate.toys.sculpture import Sculpture
from trainer.data.symmetry import estimate_symmetry_plane
from trainer.errors import InputError, reading

SUFFIXES = {".glb", ".gltf", ".obj", ".ply", ".stl", ".off"}
SCAN_WEIGHT = 2.5
RIGID_KINDS = {"car", "aircraft", "boat", "stack"}
LYING_PROBABILITY = 0.02
MESH_CACHE_SIZE = 512
KINDS = {
    "quadruped": (animals.quadruped, 0.22),
    "biped": (animals.biped, 0.15),
    "swimmer": (animals.swimmer, 0.02),
    "figure": (figures.figure, 0.18),
    "plush": (figures.plush, 0.14),
    "car": (vehicles.car, 0.16),
    "aircraft": (vehicles.aircraft, 0.08),
    "boat": (vehicles.boat, 0.015),
    "stack": (vehicles.stack, 0.035),
}


def weighted_meshes(folder: Path) -> dict[Path, float]:
    """Each mesh's share. With an `index.csv` (name, family, kind), big families count less, and scans more."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    if not (
        paths := sorted(
            path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        )
    ):
        raise InputError(f"{folder} holds no meshes ({', '.join(sorted(SUFFIXES))}).")
    rows: dict[str, dict[str, str]] = {}
    if (index := folder / "index.csv").exists():
        with reading(index, "an index of meshes"):
            rows = {row["name"]: row for row in csv.DictReader(index.read_text("utf-8-sig").splitlines())}
    families = [rows.get(path.stem, {}).get("family") or path.stem for path in paths]
    sizes = Counter(families)
    weights = [
        sizes[family] ** -0.5 * SCAN_WEIGHT ** (rows.get(path.stem, {}).get("kind") == "scan")
        for path, family in zip(paths, families, strict=True)
    ]
    return dict(zip(paths, np.divide(weights, sum(weights)), strict=True))


def compute_source_weights(mesh_directory: Path | None, procedural_fraction: float) -> dict[Path | str, float]:
    """Return the probability of each procedural kind and each mesh. Without meshes, all toys are procedural."""
    fraction = procedural_fraction if mesh_directory else 1.0
    weights: dict[Path | str, float] = {kind: fraction * weight for kind, (_, weight) in KINDS.items()}
    for path, weight in weighted_meshes(mesh_directory).items() if mesh_directory else ():
        weights[path] = (1 - fraction) * weight
    return weights


@lru_cache(MESH_CACHE_SIZE)
def _read(path: Path) -> tuple[Mesh, np.ndarray]:
    """Return the mesh, rotated about Y so that its symmetry plane's normal is X, and its vertex colors."""
    with reading(path, "a mesh", TypeError, AttributeError):  # trimesh raises these for damaged files.
        loaded = trimesh.load_mesh(path, process=False)
    with reading(path, "a mesh"):
        if not len(loaded.faces) or not 0 < loaded.area < np.inf:
            raise InputError(f"{path} holds no surface.")
        visual = loaded.visual.to_color() if isinstance(loaded.visual, trimesh.visual.TextureVisuals) else loaded.visual
        colours = np.broadcast_to(np.asarray(visual.vertex_colors)[..., :3] / 255, loaded.vertices.shape)  # type: ignore[union-attr]
    normal = estimate_symmetry_plane(trimesh.sample.sample_surface(loaded, 2048, seed=0)[0]).normal
    rotation = np.array([normal, [0, 1, 0], [-normal[2], 0, normal[0]]])
    return Mesh(np.array(loaded.vertices) @ rotation.T, np.array(loaded.faces)), colours


def _fitted(vertices: np.ndarray) -> np.ndarray:
    centred = vertices - (vertices.min(0) + vertices.max(0)) / 2
    return np.asarray(centred / np.linalg.norm(centred, axis=1).max())


def take(source: Path | str, rng: np.random.Generator) -> tuple[Mesh, np.ndarray]:
    """A mesh file or one of the `KINDS`, randomly deformed, centered and of radius 1, with its colors."""
    if isinstance(source, Path):
        mesh, colours = _read(source)
        if rng.random() < 0.6:
            colours = Rotation.from_rotvec(np.full(3, rng.uniform(-1.8, 1.8))).apply(
                np.array(colours)
            )  # Turns the hue.
        colours = (colours.clip(0, 1) ** np.exp(rng.normal(-0.1, 0.25))).clip(0.03, 1)
    else:
        KINDS[source][0](sculpture := Sculpture(rng))
        mesh, colours = sculpture.mesh()
    strength = rng.random() * (1 if isinstance(source, Path) else 0.2 if source in RIGID_KINDS else 0.7)
    vertices = deform_vertices(_fitted(mesh.vertices) * [rng.choice([-1, 1]), 1, 1], strength, rng)
    if rng.random() < LYING_PROBABILITY:
        vertices = vertices[:, [0, 2, 1]] * [1, rng.choice([-1, 1]), 1]
    outward = np.linalg.det(vertices[mesh.triangles]).sum() > 0
    return Mesh(_fitted(vertices), mesh.triangles if outward else mesh.triangles[:, ::-1]), colours


def attach_toy(
    base: tuple[Mesh, np.ndarray], attachment: tuple[Mesh, np.ndarray], rng: np.random.Generator
) -> tuple[Mesh, np.ndarray]:
    """Put a smaller copy of `attachment` on top of `base`, partly embedded. All three have radius 1."""
    base_vertices = base[0].vertices
    vertices = attachment[0].vertices * rng.uniform(0.3, 0.7)
    axis_distances = np.hypot(base_vertices[:, 0], base_vertices[:, 2] - rng.uniform(-0.4, 0.4))
    contact_point = base_vertices[(base_vertices[:, 1] - 3 * axis_distances).argmax()] * [0, 1, 1]
    contact_point[1] -= vertices[:, 1].min() * rng.uniform(0.2, 0.8)
    mesh = base[0] + Mesh(vertices + contact_point, attachment[0].triangles)
    return Mesh(_fitted(mesh.vertices), mesh.triangles), np.concatenate([base[1], attachment[1]])
