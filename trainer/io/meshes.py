"""Triangle mesh files, through Open3D."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from trainer.errors import InputError, reading

MESH_SUFFIXES = (".obj", ".stl", ".off", ".glb", ".gltf", ".fbx")


def sample_mesh_file(path: Path, point_count: int) -> Float[np.ndarray, "point 3"]:
    """Return seeded points that are uniform by area on the mesh's surface, in the file's coordinates."""
    try:
        import open3d
    except ImportError as error:
        raise InputError(f"Reading {path} needs Open3D, which cannot load: {error}. Run `make setup`.") from error

    with (
        reading(path, "a mesh", RuntimeError),
        path.open("rb"),
        open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error),
    ):
        mesh = open3d.io.read_triangle_mesh(path, enable_post_processing=True)  # Applies the nodes' transforms.
        if not 0 < mesh.get_surface_area() < np.inf:
            raise InputError(f"{path} holds no surface, or is damaged.")
        open3d.utility.random.seed(0)
        return np.array(mesh.sample_points_uniformly(point_count).points)
