"""The shaft model: an opaque learned wall ends every ray, and free density may stand before it."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from trainer.data.images import marked
from trainer.data.scene import Scene
from trainer.errors import InputError
from trainer.models.base import PerView, PoseRefiner, SceneModel
from trainer.models.cuda_graphs import StepSettings
from trainer.models.shaft.obstructions import Obstructions
from trainer.models.shaft.search_schedule import DEFAULT_STEPS_PER_DIAMETER, SearchSchedule
from trainer.models.shaft.wall import Wall
from trainer.models.sightings import sight
from trainer.rendering.compositor import OPAQUE, blend, composite, sample_weights
from trainer.rendering.hash_grid import HashGrid
from trainer.rendering.layers import MLP
from trainer.rendering.rays import NOVEL, Rays, Rendering
from trainer.runs import Run
from trainer.shaft.axis import trace_bore
from trainer.shaft.blockers import PassBlocker
from trainer.shaft.unexplained import MAX_RANGE, QUORUM, Voxels, attached, suspect_voxels

SUSPECT_MISFIT, SUSPECT_MAJORITY = 2.0, 0.55
LIKELY, SURE = 1e-4, 5e-9  # Chances that dust gave a vote. A bore has millions of voxels.
NOISE, GLARE = 0.01, 0.05
SOLIDIFY_AT = 0.6  # Until then, suspect space only learns its colours.
REHEARSAL = 0.04
DEPTH_WEIGHT, DEPTH_NOISE = 0.003, 0.015


class _Samples(NamedTuple):
    rays: Int[Tensor, " crossing"]
    weights: Float[Tensor, "crossing sample"]
    distances: Float[Tensor, "crossing sample"]
    colours: Float[Tensor, "3 crossing sample"]
    albedos: Float[Tensor, "3 crossing sample"]
    crossing_mask: Bool[Tensor, " crossing"]

    def scatter_values(self, target: Float[Tensor, " ray"], values: Float[Tensor, " crossing"]) -> Tensor:
        """Return `target` with `values` at the rays that cross suspect space."""
        return target.index_copy(
            0, self.rays, torch.where(self.crossing_mask, values, target.index_select(0, self.rays))
        )


def _brightness(logarithm: Tensor) -> Tensor:
    return (logarithm - 1).clamp(max=1).exp()


def _depth_cost(distances: Float[Tensor, "ray sample"], measured: Float[Tensor, " ray"] | None) -> Tensor:
    """Against depth frames. It levels off, so a false reading or a bolt does not drag the wall."""
    if measured is None:
        return distances.new_zeros(1, 1)
    off = ((distances / measured.nan_to_num(1)[:, None] - 1) / DEPTH_NOISE).square() * measured.isfinite()[:, None]
    return DEPTH_WEIGHT * off / (1 + off)


class ShaftModel(SceneModel):
    """Colour is albedo, times a lamp that depends on where a point is relative to the camera, times a view's gain.

    Args:
        scene: A scene from `prepare`, in the shaft's frame.
        steps_per_diameter: Training steps for each diameter of travel, unless `trainer.max_steps` is given.
        levels: Levels of the albedo's hash grid.
        finest: Cells across the bore's diameter at the finest level.
        samples: Samples on a ray that crosses suspect space.
        learning_rate: For albedo, lamp and free density.
        wall_rate: For the wall's radius, in 1/300 of the radius.
        pose_rate: For camera poses, in radians and radii; 0 keeps them fixed.
        smoothness: Weight of the wall's curvature.
        sparsity: How much better than the wall a free sample must match a pixel to become solid.
        retreat: How many times that again for each radius inside the wall, so a plain bolt does not swell.
        gloss: Let each place on the wall shine more or less as the view of it changes.
    """

    searched: Tensor
    cell_sizes: Tensor
    usual_place: Tensor

    def __init__(
        self,
        scene: Scene,
        steps_per_diameter: int = DEFAULT_STEPS_PER_DIAMETER,
        levels: int = 8,
        finest: int = 320,
        samples: int = 24,
        learning_rate: float = 0.02,
        wall_rate: float = 0.05,
        pose_rate: float = 1e-5,
        smoothness: float = 0.0004,
        sparsity: float = 0.001,
        retreat: float = 30.0,
        gloss: bool = False,
    ) -> None:
        super().__init__()
        if scene.survey is None:
            raise InputError(
                "The shaft model needs shaft footage, or a scene that `prepare` made from it. Try --preset nerfacto."
            )
        self.rates = learning_rate, wall_rate, pose_rate
        self.smoothness, self.sparsity, self.retreat = smoothness, sparsity, retreat
        centreline, depths = trace_bore(scene.points), scene.cameras.centres[:, 2]
        radius, looks = centreline.radius, scene.cameras.world_from_camera[:, 2, 2]
        top = depths.min() - radius * (MAX_RANGE if looks.min() < 0.4 else 0.3)
        self.wall = Wall(
            scene.points,
            centreline,
            scene.cameras,
            top,
            depths.max() + radius * (MAX_RANGE if looks.max() > -0.4 else 0.3),
        )
        self.diameters = max(np.ptp(depths) / (2 * radius) + 1, 3.5)
        self.steps = round(steps_per_diameter * self.diameters)
        self.slenderness = (self.wall.bottom - top) / (2 * radius)
        log2_size = min(22, math.ceil(math.log2(finest**2 * self.slenderness)))
        self.grid = HashGrid(levels, 4, finest, log2_size, (1, 1, self.slenderness))
        self.register_buffer("cell_sizes", torch.tensor(2 * radius / self.grid.resolutions).float(), persistent=False)
        self.albedo = MLP(self.grid.width, 32, 3 + gloss)
        self.sensor_count = 1 + max(view.sensor for view in scene.views)
        self.lamp = MLP(8 + self.sensor_count, 32, 32, 1 + gloss)
        self.register_buffer("usual_place", torch.eye(8 + self.sensor_count)[:, 8:9], persistent=False)
        self.appearance = PerView(scene.test, 4)
        self.poses = PoseRefiner(len(depths), radius).requires_grad_(pose_rate > 0)
        self.obstructions = Obstructions(Voxels.filling(centreline, top, self.wall.bottom), samples)
        self.register_buffer("searched", torch.tensor(False))
        self.search_schedule = SearchSchedule(float(self.diameters))

    def default_steps(self) -> int:
        return self.steps

    def _restore_effort(self, run: Run, step_count: int) -> None:
        _, first_rate, last_rate = self.schedules()[0]
        self.search_schedule.restore_missing_effort(run.history, step_count, (first_rate, last_rate))

    def get_pass_blockers(self, run: Run, step_count: int) -> tuple[PassBlocker, ...]:
        """Return why this model, trained in `run` for `step_count` steps, may have missed obstructions."""
        self._restore_effort(run, step_count)
        return self.search_schedule.get_pass_blockers(step_count)

    def schedules(self) -> list[tuple[list[nn.Parameter], float, float]]:
        rate, wall_rate, pose_rate = self.rates
        return [
            ([self.grid.table], rate, rate / 20),
            ([*self.albedo.parameters(), *self.lamp.parameters(), self.appearance.values], rate / 4, rate / 200),
            ([self.obstructions.paint.table, self.obstructions.hues.table], rate, rate / 10),
            ([self.obstructions.shape.table], 10 * rate * (self.progress > SOLIDIFY_AT), 10 * rate),
            (list(self.wall.parameters()), wall_rate, wall_rate / 10),
            ([self.poses.changes], pose_rate, pose_rate / 10),
        ]

    def _light(
        self, rays: Rays, distance: Float[Tensor, " ray"], normals: Float[Tensor, "3 ray"]
    ) -> Float[Tensor, "channel ray"]:
        """Log brightness, then what gloss adds. With no gradient to the geometry, shading cannot pull the wall."""
        with torch.no_grad():
            reach, local, directions = (
                (distance[None] / self.wall.radius).clamp(min=0.05),
                rays.local.T,
                rays.directions.T,
            )
            facing = -(normals * directions).sum(0, keepdim=True)
            place = [2 * local[:2], 4 * local[2:] - 3.5, directions[2:], reach.log() - 0.5, 1 / (reach + 0.5)]
            sensor = rays.sensors == torch.arange(self.sensor_count, device=self.device)[:, None]
        light: Tensor = self.lamp(torch.cat([*place, 3 * facing - 2, 3 * normals[2:], sensor]))
        return light

    def _wall_albedo(
        self, rays: Rays, distance: Tensor, place: Tensor, normals: Tensor, blur: Tensor
    ) -> Float[Tensor, "channel ray"]:
        """Log albedo, then glossiness.

        Texture lies on a cylinder, so the wall can move without relearning it. Levels finer than a pixel fade.
        """
        ring = 0.5 + 0.5 * place[:2] * (place[:2].square().sum(0) + 1e-6).rsqrt()
        features = self.grid(torch.cat([ring, (place[2:] - self.wall.top) / (self.wall.bottom - self.wall.top)]))
        facing = (normals * rays.directions.T).sum(0).abs().clamp(min=0.05)
        footprint = (distance * rays.spread * facing.rsqrt()).detach() * blur.exp()
        fade = 1 / (1 + (footprint / self.cell_sizes[:, None]).square())
        albedo: Tensor = self.albedo((features.unflatten(0, (-1, 2)) * fade[:, None]).flatten(0, 1))
        return albedo

    def _layers(self, rays: Rays, radii: Tensor, solidify: bool = True) -> tuple[Rendering, "_Samples | None"]:
        """The wall alone, and the samples of the rays that cross suspect space; the wall is each one's last.

        Those rays first give the wall a chance to explain them, as it can a stain. Then they stop training it,
        or it would be painted with the very thing that stands before it.
        """
        distance, place, normals = self.wall(rays, radii)
        gain, blur = self.appearance(rays.views).T.split([3, 1])
        albedo, glossiness = self._wall_albedo(rays, distance, place, normals, blur[0]).tensor_split([3])
        moving, distance = distance, distance.detach()
        light, shine = self._light(rays, distance, normals).tensor_split([1])
        light = gain + light
        # Only the product of albedo and light is pinned down, so albedo is shown under the usual light.
        usual = self.appearance(rays.views.new_full([1], NOVEL)).T[:3] + self.lamp(self.usual_place)[:1]
        wall = Rendering(
            _brightness(albedo + light + (glossiness * shine).sum(0)).T,
            torch.ones_like(distance),
            distance,
            moving,
            normals.T,
            _brightness(albedo + usual).T,
        )
        if not len(self.obstructions.suspects):
            return wall, None
        crossing, distances, lengths = self.obstructions.sample(rays, distance)
        if not len(crossing):
            return wall, None
        behind = wall.rgb.detach() if solidify else wall.rgb
        density, tint = self.obstructions(rays[crossing], distances)
        tint = tint + albedo.detach().mean(1)[:, None, None]
        return wall, _Samples(
            crossing,
            sample_weights(nn.functional.pad(density * lengths, (0, 1), value=OPAQUE)),
            torch.cat([distances, distance[crossing, None]], 1),
            torch.cat([_brightness(tint + light[:, crossing, None].detach()), behind[crossing].T[..., None]], 2),
            _brightness(torch.cat([tint, albedo[:, crossing, None]], 2) + usual[..., None]),
            lengths[:, 0] > 0,
        )

    def forward(self, rays: Rays, normals: bool = False) -> Rendering:
        result, samples = self._layers(rays, self.wall.radii())
        if samples is None:
            return result
        assert result.normals is not None and result.albedo is not None
        mixed = composite(samples.weights, samples.distances, samples.colours)
        for name in ("rgb", "distance", "expected_distance"):
            setattr(result, name, getattr(result, name).index_copy(0, samples.rays, getattr(mixed, name)))
        result.albedo[samples.rays] = blend(samples.weights, samples.albedos)
        if normals and len(solid := samples.rays[samples.weights[:, -1] < 0.5]):
            result.normals[solid] = self.obstructions.normals(rays[solid].at(result.distance[solid, None])[..., 0]).T
        return result

    def get_step_settings(self) -> StepSettings:
        return {"solidify": bool(self.progress > SOLIDIFY_AT)}

    def losses(self, rays: Rays, rgb: Float[Tensor, "ray 3"], settings: Any) -> tuple[dict[str, Tensor], Tensor]:
        """Two departures from equation 3.

        The error is Charbonnier's, so the wall ignores what stands before it; and pixels far brighter than the
        wall barely count, or the nearest view's dust would be painted on it. And each sample's own error
        is composited, not its colour: otherwise a bolt settles as a faint haze that has no surface to measure.
        """
        radii = self.wall.radii()
        wall, samples = self._layers(rays, radii, settings["solidify"])
        squared = (wall.rgb - rgb).square().mean(1)
        glare = ((rgb - wall.rgb.detach()).mean(1) / GLARE).clamp(min=0)
        error = (squared + NOISE**2).sqrt() / (1 + glare**4) + _depth_cost(wall.expected_distance[:, None], rays.prior)[
            :, 0
        ]
        if samples:
            each = (samples.colours - rgb[samples.rays].T[..., None]).square().mean(0)
            cost, before = (each + NOISE**2).sqrt(), samples.distances[:, -1:] - samples.distances
            inside = before * rays.directions[samples.rays, :2].detach().norm(dim=1, keepdim=True) / self.wall.radius
            charged = cost + self.sparsity * ((before > 0) + self.retreat * inside)
            charged = charged + _depth_cost(
                samples.distances.detach(), None if rays.prior is None else rays.prior[samples.rays]
            )
            # Empty space keeps learning the colour that it would need, so that it can still turn solid.
            rehearsal = REHEARSAL * (cost - cost.detach())[:, :-1].sum(1)
            error = samples.scatter_values(error, (samples.weights * charged).sum(1) + rehearsal)
            squared = samples.scatter_values(squared, (samples.weights * each).sum(1))
        losses = {
            "colour": error.mean() - NOISE,
            "smoothness": self.smoothness * self.wall.roughness(radii),
            "poses": 3 * self.poses.changes.square().mean(),
        }
        return losses, squared.mean()

    def on_before_optimizer_step(self, _: Any) -> None:
        self.search_schedule.count_step(self.data.rays)

    def on_train_start(self) -> None:
        self._restore_effort(Run(Path(self.trainer.default_root_dir)), self.global_step)
        self._focus()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.search_schedule.is_search_due(self.progress, self.searched):
            sightings = sight(self, self.data, self.wall.radius)
            voxels = self.obstructions.voxels
            suspects, votes, chance = suspect_voxels(sightings, voxels, SUSPECT_MISFIT, SUSPECT_MAJORITY, 0.0)
            likely = (votes >= QUORUM) & (chance < LIKELY)
            suspects = suspects[likely][attached(suspects[likely], chance[likely] < SURE)]
            if self.searched:  # The density that has formed since the first search explains its own pixels.
                suspects = np.unique(np.concatenate([suspects, self.obstructions.suspects.cpu().numpy()]), axis=0)
            self.obstructions.open_space(self.trainer.strategy.broadcast(suspects))
            self.searched.fill_(True)
            self.search_schedule.record_search()
            self._focus()

    def _focus(self) -> None:
        """Ask for more rays through the suspect space, from the views that are near enough to resolve it."""
        data, places = self.data, [np.empty(0, np.int64)]
        points = self.obstructions.voxels.centres(self.obstructions.suspects.cpu().numpy())
        for view in data.train_views.tolist() if len(points) else ():
            pixels = data.cameras.project(
                view, points[np.abs(points[:, 2] - data.cameras.centres[view, 2]) < MAX_RANGE * self.wall.radius]
            )
            marks = marked(pixels, (data.heights[view], data.widths[view]), 7)
            places.append(data.starts[view] + np.flatnonzero(marks & data.usable(view)))
        data.focus = np.concatenate(places)
