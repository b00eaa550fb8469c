"""A shaft's cloud and mesh. Wall that the photographs do not confirm is left out, so nothing can pass it as clear."""

import numpy as np

from trainer.data.meshes import around_points, tube
from trainer.data.outliers import inliers
from trainer.errors import InputError
from trainer.export.backprojection import Backprojection
from trainer.export.witnessing import pixel_on_wall, witness
from trainer.io.clouds import write_ply
from trainer.models.sightings import sight
from trainer.rendering.rays import Rays
from trainer.shaft.axis import sample, trace_bore
from trainer.shaft.blockers import RUN_EXPORT_COMMENT
from trainer.shaft.confirmation import confirm, detail
from trainer.shaft.matter import Matter
from trainer.shaft.unexplained import CELLS_PER_RADIUS
from trainer.shaft.wall_map import PROUD, Grid, evenly, filled, map_wall
from trainer.training.trained import Trained

NO_WALL = "The trained field has no wall that matches the photographs. Train it for longer, or use the shaft preset."
SWELLING_PIXELS = 2.0  # The field draws an obstruction too long, since it fills every pixel that one touches.


def _details(trained: Trained) -> np.ndarray:
    data = trained.data
    pictures = np.zeros((len(data.cameras), data.heights.max(), data.widths.max()), np.float32)
    for view, picture in enumerate(pictures):
        picture[: data.heights[view], : data.widths[view]] = detail(
            data.picture(view)[..., :3] @ np.full(3, 1 / 3, np.float32), data.usable(view)
        )
    return pictures


def _look_again(trained: Trained, gathered: Backprojection, targets: np.ndarray, views: np.ndarray) -> None:
    """Render more rays where the wall was seen only from afar, so that its pixels fell far apart."""
    pixels = np.empty((len(views), 2))
    for view in np.unique(views):
        pixels[views == view] = gathered.cameras.project(view, targets[views == view])
    if len(views):
        rendering = trained.model.render(
            Rays.through(gathered.cameras, views, pixels, trained.data.sensors), views.shape
        )
        gathered.add(views, pixels, rendering, np.ones(len(views), bool))


def select_innermost_points(points: np.ndarray, protrusions: np.ndarray, max_count: int) -> np.ndarray:
    """Return the sorted indices of at most `max_count` of `points`: the one of greatest protrusion in each voxel.

    The voxels grow until few enough are occupied, so every obstruction keeps its tip.
    """
    if len(points) <= max_count:
        return np.arange(len(points))
    indices = np.argsort(-protrusions, kind="stable")
    corner = points.min(0)
    voxel_size = max(float(np.ptp(points, axis=0).max()), 1.0) / 2**16
    while len(indices) > max(max_count, 1):
        keys = ((points[indices] - corner) / voxel_size).astype(np.int64) @ [1, 2**20, 2**40]
        indices = indices[np.sort(np.unique(keys, return_index=True)[1])]
        voxel_size *= 2
    return np.sort(indices)


def export_shaft(trained: Trained, max_points: int, depth: str) -> None:
    """Write wall.ply, mesh.ply and evidence.npz."""
    data = trained.data
    centreline = trace_bore(data.scene.points)
    gathered = Backprojection(trained.model.poses.applied_to(data.cameras), depth)
    sightings = sight(trained.model, data, centreline.radius, gathered.add_picture)
    cloud = gathered.cloud()[0]
    depths = np.concatenate([cloud.points[:, 2], data.cameras.centres[:, 2]])
    grid = Grid.over(centreline, depths.min(), depths.max() + 1)
    try:
        radii = filled(map_wall(sample(cloud.points, 12 * grid.rows * grid.columns), grid).radii)
    except InputError:
        raise InputError(NO_WALL) from None
    check = confirm(grid, radii, sightings, _details(trained))
    if check.confirmed.mean() < 0.02:
        raise InputError(NO_WALL)
    sparse = check.confirmed & (grid.total(grid.locate(cloud.points)[0]) < 2)
    _look_again(trained, gathered, grid.points(radii)[sparse], check.nearest_witness[sparse].astype(np.int64))
    cloud, views = gathered.cloud()
    cells, distance = grid.locate(cloud.points)
    inside = radii.ravel()[cells] - distance
    proud = np.flatnonzero(inside > PROUD * centreline.radius)
    inlier_mask = inliers(cloud.points[proud], views[proud], 2 * PROUD * centreline.radius)
    outliers = cloud.points[proud[~inlier_mask]]
    proud = proud[inlier_mask]
    drawn, swelling = cloud.points[proud], SWELLING_PIXELS * pixel_on_wall(data.cameras, centreline.radius)
    rays = drawn - gathered.cameras.centres[views[proud]]
    found = centreline.inwards(drawn, -np.minimum(swelling, inside[proud] - PROUD * centreline.radius))
    matter = Matter(found, inside[proud], rays / np.linalg.norm(rays, axis=1, keepdims=True), centreline.radius)
    cloud.points[proud] = found
    proud = proud[matter.sure]  # The evidence holds every point of `matter`, also those that the cloud omits.
    proud = proud[select_innermost_points(cloud.points[proud], inside[proud], max_points // 2)]
    wall = np.flatnonzero((np.abs(inside) <= PROUD * centreline.radius) & check.confirmed.ravel()[cells] & (cells >= 0))
    kept, obstructions = np.append(wall[evenly(cells[wall], max_points - len(proud))], proud), cloud.points[proud]
    cloud, measured = cloud[kept], grid.total(cells[kept]) > 0

    witness(trained, sightings, grid, radii, check, measured, drawn, matter, outliers).save(trained.run.evidence)
    mesh = tube(grid.points(np.where(check.confirmed, radii, np.nan))) + around_points(
        obstructions, centreline.radius / CELLS_PER_RADIUS
    )
    painted = cloud[np.r_[0 : len(cloud) - len(proud) : 4, len(cloud) - len(proud) : len(cloud)]]
    write_ply(trained.run.mesh, mesh.coloured_from(painted), mesh.triangles, comments=[RUN_EXPORT_COMMENT])
    write_ply(trained.run.wall, cloud, comments=[RUN_EXPORT_COMMENT])
