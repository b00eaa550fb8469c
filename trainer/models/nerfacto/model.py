"""Nerfacto (Tancik et al. 2023). The defaults are nerfstudio 1.1's."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from trainer.data.scene import Scene
from trainer.models.base import PerView, PoseRefiner, SceneModel
from trainer.models.cuda_graphs import StepSettings
from trainer.models.nerfacto.fields import ProposalField, RadianceField
from trainer.rendering.compositor import blend, composite, sample_weights
from trainer.rendering.hash_grid import HashGrid
from trainer.rendering.losses import distortion, interlevel
from trainer.rendering.rays import Rays, Rendering
from trainer.rendering.samplers import resample
from trainer.rendering.space import Space
from trainer.rendering.transfers import get_constant
from trainer.shaft.axis import trace_bore


class _Level(NamedTuple):
    edges: Float[Tensor, "ray edge"]
    weights: Float[Tensor, "ray sample"]


def _space(scene: Scene, focused: bool) -> Space:
    """A shaft gets bounds from its bore: scaled to its cameras, a long one's near plane would cut the wall."""
    cameras = scene.cameras
    if scene.survey:
        length, depths = 1.2 * trace_bore(scene.points).radius, cameras.centres[:, 2]
        return Space(
            np.array([0, 0, (depths.min() + depths.max()) / 2]),
            length,
            (1, 1, np.ptp(depths) / 2 / length + 2),
            0.2,
            12,
        )
    centre = cameras.focus() if focused else cameras.centres.mean(0)
    offsets = cameras.centres - centre
    length = 0.8 * np.median(np.linalg.norm(offsets, axis=1)) if focused else np.abs(offsets).max()
    return Space(centre, float(length) or 1.0, near=0.15 if focused else 0.05)


class Nerfacto(SceneModel):
    """Proposal fields choose where a hash-grid field is sampled.

    One departure from nerfstudio: the proposals' loss does not move the cameras.

    Args:
        scene: The posed views.
        steps: Training steps, unless `trainer.max_steps` is given.
        levels: Levels of the main grid.
        finest: Cells across the cube at its finest level.
        log2_size: Entries in each of its levels.
        width: Of the hidden layers.
        samples: Samples for each proposal field, then for the main field.
        proposal_finest: The finest level of each proposal field.
        proposal_levels: Levels in each proposal field.
        proposal_every: After 5000 steps, the proposals rest for this many steps between updates; at first, for 1.
        anneal_steps: Steps over which sampling comes to trust the proposals.
        padding: Weight added to each proposed interval, so that empty space is still visited.
        appearance: Width of each view's appearance vector.
        start_density: The density everywhere at the start.
        focused: Centre the grid on what the cameras look at, not on the cameras.
        prior_weight: Of the rough depths from a scene's matched points. It fades to a tenth.
        predict_normals: Also learn smooth normals.
        normal_weight: Of the predicted normals' loss.
        distortion_weight: Of the distortion loss.
        learning_rate: At the start.
        final_learning_rate: At the end.
        pose_rate: The camera optimiser's first learning rate, which falls tenfold; 0 keeps the poses fixed.
    """

    transparent: Tensor

    def __init__(
        self,
        scene: Scene,
        steps: int = 30_000,
        levels: int = 16,
        finest: int = 2048,
        log2_size: int = 19,
        width: int = 64,
        samples: tuple[int, ...] = (256, 96, 48),
        proposal_finest: tuple[int, ...] = (128, 256),
        proposal_levels: int = 5,
        proposal_every: int = 5,
        anneal_steps: int = 1000,
        padding: float = 0.01,
        appearance: int = 32,
        start_density: float = 0.01,
        focused: bool = False,
        prior_weight: float = 0.0,
        predict_normals: bool = False,
        normal_weight: float = 0.001,
        distortion_weight: float = 0.002,
        learning_rate: float = 1e-2,
        final_learning_rate: float = 1e-4,
        pose_rate: float = 1e-3,
    ) -> None:
        super().__init__()
        if len(samples) != len(proposal_finest) + 1 or min(samples) < 2:
            raise ValueError(
                "model.samples needs a count of 2 or more for each proposal field, and one for the main field"
            )
        self.steps, self.samples, self.proposal_every, self.anneal_steps = steps, samples, proposal_every, anneal_steps
        self.normal_weight, self.distortion_weight = normal_weight, distortion_weight
        self.prior_weight = prior_weight
        self.rates = learning_rate, final_learning_rate, pose_rate
        self.padding, self.space = padding, _space(scene, focused)
        grids = [HashGrid(proposal_levels, 16, cells, 17, self.space.aspect) for cells in proposal_finest]
        self.proposals = nn.ModuleList(ProposalField(grid, 16, start_density) for grid in grids)
        grid = HashGrid(levels, 16, finest, log2_size, self.space.aspect)
        self.field = RadianceField(grid, width, appearance, start_density, predict_normals)
        self.appearance = PerView(scene.test, appearance)
        self.poses = PoseRefiner(len(scene.views), self.space.length).requires_grad_(pose_rate > 0)
        self.register_buffer("transparent", torch.tensor(False))
        self.chunk = 2**19 // sum(samples)

    def on_train_start(self) -> None:
        self.transparent.fill_(self.data.has_alpha)
        if self.prior_weight:
            self.data.add_priors()

    def default_steps(self) -> int:
        return self.steps

    def schedules(self) -> list[tuple[list[nn.Parameter], float, float]]:
        first, last, pose_rate = self.rates
        fields = [*self.proposals.parameters(), *self.field.parameters(), self.appearance.values]
        return [(fields, first, last), ([self.poses.changes], pose_rate, pose_rate / 10)]

    def _propose(self, rays: Rays, learn: bool, anneal_exponent: Tensor | float | None) -> tuple[Tensor, list[_Level]]:
        """The main field's intervals, and each proposal's."""
        count, levels = self.samples[0], []
        edges = (torch.arange(count + 1, device=self.device) + rays.jitter[:, None]) / (count + 1)
        for proposal, count in zip(self.proposals, self.samples[1:], strict=True):
            with torch.no_grad():
                points, _, lengths = self.space.place(rays, edges)
            with torch.set_grad_enabled(learn):
                levels.append(_Level(edges, sample_weights(proposal(points) * lengths)))
            weights = levels[-1].weights.detach()
            if anneal_exponent is not None:
                weights = weights**anneal_exponent
            edges = resample(edges, weights, count, rays.jitter, self.padding)
        return edges, levels

    def _render(self, rays: Rays, edges: Tensor, normals: bool) -> tuple[Rendering, Tensor, Tensor | None]:
        """Also the weights, and the predicted normals' loss."""
        points, distances, lengths = self.space.place(rays, edges)
        density, colours, geometry = self.field(points, rays.directions, self.appearance(rays.views))
        weights, loss = sample_weights(density * lengths), None
        rendering = composite(weights, distances * self.space.length, colours, rays.background)
        if normals:
            found = None
            if self.training or not self.field.normal_head:
                found = nn.functional.normalize(
                    self.field.density_normals(points) / get_constant(self.space.aspect, edges.device)[:, None, None],
                    dim=0,
                )
            if self.field.normal_head:
                predicted = nn.functional.normalize(self.field.predicted_normals(points, geometry), dim=0)
                loss = None if found is None else (weights.detach() * (1 - (predicted * found).sum(0))).sum(1).mean()
                found = predicted
            assert found is not None
            rendering.normals = nn.functional.normalize(blend(weights.detach(), found.detach()))
        return rendering, weights, loss

    def forward(self, rays: Rays, normals: bool = False) -> Rendering:
        if self.transparent:
            rays = replace(rays, background=torch.ones_like(rays.origins))
        return self._render(rays, self._propose(rays, False, None)[0], normals)[0]

    def get_step_settings(self) -> StepSettings:
        step = self.global_step
        update_interval = 1 + int(np.clip(self.proposal_every * step / 5000, 1, self.proposal_every))
        fraction = max(step / self.anneal_steps, 4 * self.progress)
        return {
            "train_proposals": step < 10 or step % update_interval == 0,
            "anneal_exponent": 10 * fraction / (9 * fraction + 1) if fraction < 1 else None,
            "prior_weight": self.prior_weight * 0.1**self.progress,
        }

    def losses(self, rays: Rays, rgb: Float[Tensor, "ray 3"], settings: Any) -> tuple[dict[str, Tensor], Tensor]:
        edges, proposed = self._propose(rays, settings["train_proposals"], settings["anneal_exponent"])
        rendering, weights, normal_loss = self._render(rays, edges, self.field.normal_head is not None)
        turn, shift = (self.poses.changes.view(-1, 2, 3).square().sum(2) + 1e-12).sqrt().mean(0)
        losses = {
            "colour": (rendering.rgb - rgb).square().mean(),
            "distortion": self.distortion_weight * distortion(edges, weights),
            "poses": 0.001 * turn + 0.01 * shift,
        }
        if rays.prior is not None:
            misses = ((edges[:, 1:] + edges[:, :-1]) / 2 - self.space.edge_at(rays.prior)[:, None]).abs().nan_to_num()
            missed = (weights * misses).sum(1) + (1 - weights.sum(1)) * misses[:, -1]
            losses["prior"] = settings["prior_weight"] * missed.mean()
        if settings["train_proposals"]:
            losses |= {
                f"interlevel {index}": interlevel(edges, weights, *level) for index, level in enumerate(proposed)
            }
        if normal_loss is not None:
            losses["normals"] = self.normal_weight * normal_loss
        return losses, losses["colour"]
