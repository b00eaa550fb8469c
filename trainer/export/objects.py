"""A general scene's cloud and mesh, in the frame and units that its poses came in."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from trainer.cameras import Cameras, project_world, sighted_pixel, transformed
from trainer.data.meshes import Mesh, level_surface
from trainer.data.outliers import inliers
from trainer.errors import InputError
from trainer.export.backprojection import Backprojection
from trainer.io.clouds import Cloud, write_ply
from trainer.kernels import Kernel
from trainer.progress import track
from trainer.shaft.axis import sample
from trainer.training.trained import Trained

MESH_VOXELS = 256**3
MAX_VIEWS = 150
TRUNCATION_VOXELS, SMOOTHING_VOXELS = 6.0, 1.5


@Kernel
def _fuse(
    i: int,
    j: int,
    lens: Any,
    pose: Any,
    stride: int,
    distances: Any,
    corner: Any,
    size: float,
    totals: Any,
    counts: Any,
) -> None:
    x, y = corner[0] + i * size, corner[1] + j * size
    for k in range(totals.shape[2]):
        z = corner[2] + k * size
        u, v, seen = project_world(lens, pose, x, y, z)
        if seen:
            away = math.sqrt((x - pose[0, 3]) ** 2 + (y - pose[1, 3]) ** 2 + (z - pose[2, 3]) ** 2)
            row, column = sighted_pixel(u, v, stride, distances.shape)
            before = (distances[row, column] - away) / (TRUNCATION_VOXELS * size)
            if before > -1:
                totals[i, j, k] += min(before, 1.0)
                counts[i, j, k] += 1


def fused_mesh(
    cameras: Cameras, stride: int, distances: list[np.ndarray], low: Float[np.ndarray, " 3"], high: np.ndarray
) -> Mesh:
    """Marching cubes on the views' mean truncated distance. Views that see past a floater vote it away."""
    size = float(np.prod(high - low) / MESH_VOXELS) ** (1 / 3)
    x, y, z = np.ceil((high - low) / size).astype(int) + 1
    totals, counts = np.zeros((2, x, y, z), np.float32)
    for view, distance in enumerate(track(distances, "Fusing depths")):
        _fuse(
            (x, y), cameras.lenses[view], cameras.world_from_camera[view], stride, distance, low, size, totals, counts
        )
    totals, counts = gaussian_filter(totals, SMOOTHING_VOXELS), gaussian_filter(counts, SMOOTHING_VOXELS)
    mesh = level_surface(totals / np.where(counts >= min(2, len(distances) / 2), counts, np.nan), low, size)
    edges = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    pieces = connected_components(
        coo_array((np.ones(len(edges[0])), edges), (len(mesh.vertices),) * 2), directed=False
    )[1]
    sizes = np.bincount(pieces)
    return mesh.keeping((sizes >= 0.02 * sizes.max(initial=0))[pieces[mesh.triangles[:, 0]]])


def export_object(trained: Trained, max_points: int, depth: str) -> None:
    """Write cloud.ply, and mesh.ply of what lies around the cameras' focus."""
    data, model = trained.data, trained.model
    cameras, views = model.poses.applied_to(data.cameras), data.train_views[:: len(data.train_views) // MAX_VIEWS + 1]
    stride = max(1, round(math.sqrt((data.widths * data.heights)[views].sum() / max_points)))
    gathered, distances = Backprojection(cameras, depth), []
    for view in track(views, "Rendering depths"):
        rendering = model.render_view(cameras, view, stride, data.sensors)
        usable = data.scene.views[view].usable(cameras.lens(view))[::stride, ::stride]
        gathered.add_picture(view, stride, rendering, usable)
        distances.append(
            np.where(
                usable, np.where(rendering.opacity.numpy() > 0.5, rendering.distance.numpy(), np.inf), -np.inf
            ).astype(np.float32)
        )
    cloud, sources = gathered.cloud()
    if len(cloud) < 100:
        raise InputError("The trained field has no surfaces yet. Train it for longer.")
    focus = cameras.focus()
    reach = float(np.median(np.linalg.norm(cloud.points - cameras.centres[sources], axis=1)))
    near = np.flatnonzero(
        np.linalg.norm(cloud.points - focus, axis=1) < 5 * reach + np.ptp(cameras.centres, axis=0).max()
    )
    cloud = cloud[np.sort(sample(near[inliers(cloud.points[near], sources[near], reach / 100)], max_points))]
    some = sample(cloud.points, 100_000)
    away = np.linalg.norm(some - focus, axis=1)
    low, high = np.quantile(some[away <= max(0.7 * reach, np.median(away))], [0.002, 0.998], 0)
    mesh = fused_mesh(
        cameras[views], stride, distances, low - 0.05 * (high - low).max(), high + 0.05 * (high - low).max()
    )
    output_from_world = data.scene.output_from_world
    for path, part, triangles in (
        (trained.run.mesh, mesh.coloured_from(cloud), mesh.triangles),
        (trained.run.cloud, cloud, None),
    ):
        write_ply(path, Cloud(transformed(output_from_world, part.points), part.colours), triangles)
