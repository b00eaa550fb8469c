"""Renders a shaft's views and compares them with the photographs. Test views count too: they are evidence."""

from collections.abc import Callable

import numpy as np

from trainer.data.pixels import ScenePixels
from trainer.models.base import SceneModel
from trainer.progress import track
from trainer.rendering.rays import Rendering
from trainer.shaft.unexplained import MAX_RANGE, Sightings, compute_vote_weights, misfit

SIGHTING_FOCAL_PX = 180
DEPTH_SLACK = 0.05  # A depth frame that reads this much nearer than the field has seen something that the field lacks.
END_MARGIN = 0.18  # In radii. Where the matched wall ends, a rim or darkness draws the field off it.


def sight(
    model: SceneModel,
    data: ScenePixels,
    radius: float,
    each: Callable[[int, int, Rendering, np.ndarray], None] | None = None,
) -> Sightings:
    """`each` is handed every view, the stride, the rendering, and which of its pixels are near enough to trust."""
    cameras = model.poses.applied_to(data.cameras)
    stride = max(1, round(float(np.median(cameras.lenses[:, 2])) / SIGHTING_FOCAL_PX))
    shape = len(cameras), -(-data.heights.max() // stride), -(-data.widths.max() // stride)
    distances, photographed, rendered = (np.zeros(shape, np.float32) for _ in range(3))
    nearer = np.zeros(shape, bool)
    walled = np.quantile(data.scene.points[:, 2], [0.001, 0.999]) + np.array([1, -1]) * END_MARGIN * radius
    for view in track(range(len(cameras)), "Comparing with the footage"):
        rendering, pose = model.render_view(cameras, view, stride, data.sensors), cameras.world_from_camera[view]
        distance, lens = rendering.distance.numpy(), cameras.lens(view)
        own = view, slice(distance.shape[0]), slice(distance.shape[1])
        photograph = data.picture(view)[::stride, ::stride, :3] @ np.full(3, 1 / 765, np.float32)
        photographed[own], rendered[own] = np.log(photograph + 0.05), np.log(rendering.rgb.mean(-1).numpy() + 0.05)
        usable, local = data.usable(view)[::stride, ::stride], lens.unproject(lens.pixels(stride))
        photographed[own] = np.where(usable, photographed[own], rendered[own])
        if (z := data.measured_z(view)) is not None:
            nearer[own] = z[::stride, ::stride] < (1 - DEPTH_SLACK) * distance * local[..., 2]
        depth = pose[2, 3] + distance * (local @ pose[2, :3].astype(np.float32))
        trusted = usable & (np.abs(depth - pose[2, 3]) < MAX_RANGE * radius) & (depth > walled[0]) & (depth < walled[1])
        distances[own] = distance * trusted
        if each:
            each(view, stride, rendering, trusted)
    odd = misfit(photographed, rendered, data.sensors)
    odd[nearer] = np.inf
    return Sightings(cameras, stride, distances, odd, compute_vote_weights(cameras, data.sensors, radius))
