"""AS-NeRF: its parts put together, and its losses."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.cameras import Cameras
from trainer.data.crops import Sources
from trainer.data.toy_batch import MAP_SIDE, ToyBatch
from trainer.errors import InputError
from trainer.models.asnerf.attention import HEAD_WIDTH, TASKS, cross_task_loss
from trainer.models.asnerf.backbone import WIDTHS, Backbone
from trainer.models.asnerf.decoder import Decoder, Encoding
from trainer.models.asnerf.featurenet import FeatureNet, known_mean, shrunk, task_losses
from trainer.models.asnerf.marching import march
from trainer.models.asnerf.solid_losses import solid_losses
from trainer.models.asnerf.symmetry import MirrorHead, compute_mirror_loss
from trainer.models.asnerf.volume import VolumeNet
from trainer.models.fewview.base import FewViewModel, Field, picture_losses
from trainer.models.fewview.frustums import Frustums
from trainer.rendering.rays import Rays, Rendering

CROSS_TASK_WEIGHT, MIRROR_WEIGHT = 0.1, 0.7
PICTURE_WEIGHT, PSEUDO_WEIGHT = 4.0, 0.5
MEAN_SCALE = 0.5
DIFFUSE_EVERY, PSEUDO_EVERY, PSEUDO_FROM = 3, 12, 0.5


def _floats(sources: Sources) -> Tensor:
    return sources.pictures.flatten(0, 1).permute(0, 3, 1, 2) / 255


class ASNeRF(FewViewModel[Encoding]):
    """A field conditioned on one to five photos.

    Args:
        backbone: The frozen timm ViT.
        width: Of the task layers; a multiple of 256.
        layers: Task layers on top of the backbone.
        relevance_width: Of equation 1's hidden layer.
        volume_width: Of the 3-D stage.
        samples: At most, on each ray.
        diffusion_widths: Of the UNet's levels.
        modulation: Equations 1 to 4.
        adapters: Equation 5.
        tasks: The four task losses of equation 6.
        cross_task: Equation 7.
        adaptive: Equations 8 and 9.
        spectral: Equations 10 and 11.
        diffusion: The diffusion model and its pseudo-supervision.
        solids: Learn from true shapes where the data set has them.
        symmetry: Predict a mirror plane, and read features at each point's reflection. It learns from true shapes.
        backbone_dropout: The probability of dropping each of the backbone's features in training.
    """

    def __init__(
        self,
        steps: int = 12_000,
        learning_rate: float = 0.002,
        backbone: str = "vit_small_patch14_dinov2.lvd142m",
        width: int = 256,
        layers: int = 3,
        relevance_width: int = 64,
        volume_width: int = 48,
        samples: int = 18,
        diffusion_widths: tuple[int, ...] = (32, 48, 64),
        modulation: bool = True,
        adapters: bool = True,
        tasks: bool = True,
        cross_task: bool = True,
        adaptive: bool = True,
        spectral: bool = True,
        diffusion: bool = True,
        solids: bool = True,
        symmetry: bool = False,
        backbone_dropout: float = 0.0,
    ) -> None:
        super().__init__(steps, learning_rate)
        if backbone not in WIDTHS:
            raise InputError(f"model.backbone must be one of: {', '.join(WIDTHS)}.")
        if width <= 0 or width % (HEAD_WIDTH * len(TASKS)) or samples < 3:
            raise InputError(
                f"model.width must be a multiple of {HEAD_WIDTH * len(TASKS)}, and model.samples at least 3."
            )
        if not 0 <= backbone_dropout < 1:
            raise InputError(f"model.backbone_dropout is {backbone_dropout}; it must be at least 0 and less than 1.")
        self.backbone_dropout = backbone_dropout
        self.samples, self.tasks, self.cross_task, self.allot, self.solids = (
            samples,
            tasks,
            cross_task,
            adaptive,
            solids,
        )
        self.backbone = Backbone(backbone)
        self.features = FeatureNet(self.backbone.width, width, layers, relevance_width, modulation, adapters)
        self.volume = VolumeNet(width, volume_width, symmetry)
        self.decoder = Decoder(width, spectral, adaptive, symmetry)
        self.mirror_head = MirrorHead(width) if symmetry else None
        self.diffusion: Any = None
        if diffusion:
            from trainer.models.asnerf.diffusion import ViewDiffusion  # diffusers takes seconds to import.

            self.diffusion = ViewDiffusion(width, diffusion_widths)

    def on_fit_start(self) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not data.pool_size:  # A pool's images are augmented, so none repeats.
            self.backbone.cache_in(Path(data.cache or Path(self.trainer.default_root_dir, "cache")))

    def on_fit_end(self) -> None:
        if self.progress >= 1:
            shutil.rmtree(Path(self.trainer.default_root_dir, "cache"), ignore_errors=True)

    def encode(self, sources: Sources, anchors: Tensor | None = None) -> Encoding:
        """A view is anchored at the mean depth of what it sees: as given, or where that is NaN, as predicted."""
        pictures = _floats(sources)
        tokens = F.dropout(self.backbone(sources.pictures.flatten(0, 1)), self.backbone_dropout, self.training)
        features = self.features(pictures, tokens)
        predicted = sources.depths * (-features.camera[:, 0].detach().view_as(sources.focals) / sources.focals).exp()
        frustums = Frustums(sources, predicted if anchors is None else torch.where(anchors.isnan(), predicted, anchors))
        mirror = None if self.mirror_head is None else self.mirror_head(features.overall[:: frustums.views], frustums)
        volume = self.volume(features, pictures[:, 3:], frustums, mirror)
        return self.decoder.prepare(features, pictures, volume, frustums, mirror)

    @torch.no_grad()
    def aim(self, sources: Sources) -> tuple[np.ndarray, np.ndarray]:
        sources = sources.to(self.device)
        with self.fast():
            camera = self.features(_floats(sources), self.backbone(sources.pictures.flatten(0, 1))).camera
        guess = camera.cpu().double().numpy()
        return 1 / guess[:, 1].clip(0.1, 0.4), guess[:, 2:]

    def imagine(self, field: Field[Encoding], cameras: Cameras) -> list[np.ndarray]:
        """Square views by diffusion, on white. What it adds at its own small size is laid over a full render."""
        pictures, seeded = [], torch.Generator().manual_seed(0)
        for view in range(len(cameras)):
            render = field.render_view(cameras, view)
            layers = torch.cat([render.rgb, render.opacity[..., None]], -1).permute(2, 0, 1)[None]
            small = shrunk(layers, MAP_SIDE).permute(0, 2, 3, 1).to(self.device)
            given = replace(render, rgb=small[..., :3], opacity=small[..., 3])
            added = self.diffusion.sample(given, field.encoding.features.overall[:1].float(), 12, seeded) - given.rgb
            added = shrunk(added.permute(0, 3, 1, 2), len(render.rgb))[0].permute(1, 2, 0).cpu()
            pictures.append((render.rgb + (added - 1) * render.opacity[..., None] + 1).numpy())
        return pictures

    def forward(self, encoding: Encoding, rays: Rays) -> Rendering:
        return march(self.decoder, encoding, rays, self.samples, self.allot).rendering

    def probe(self, encoding: Encoding, toys: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        points = self.decoder(encoding, toys, projected)
        return points.logit + points.outside, points.rgb

    def losses(self, batch: ToyBatch) -> tuple[dict[str, Tensor], Tensor]:
        sources, depths = batch.sources, batch.maps[..., 0].log()
        anchors = depths.nanmean((2, 3))
        # With several views, training meets the same errors in the anchors as testing will.
        encoding = self.encode(sources, anchors.exp() if anchors.shape[1] == 1 else None)
        marched = march(self.decoder, encoding, batch.rays, self.samples, self.allot)
        picture, error = picture_losses(marched.rendering, batch)
        losses = {"picture": PICTURE_WEIGHT * picture, "camera": self._camera_loss(encoding, batch, anchors)}
        if self.solids and batch.solids:
            losses |= solid_losses(self.decoder, encoding, batch.solids)
        else:
            losses["scouted"] = F.binary_cross_entropy_with_logits(marched.scouted.logit(1e-4), batch.mask)
        if encoding.mirror is not None and batch.solids:
            losses["mirror"] = MIRROR_WEIGHT * compute_mirror_loss(
                encoding.mirror, encoding.frustums, batch.solids.symmetry
            )
        if self.tasks:
            relief = sources.focals[..., None, None] * (depths - anchors[..., None, None])
            maps = torch.cat([relief[..., None], batch.maps[..., 1:]], -1).flatten(0, 1)
            losses |= task_losses(encoding.features.tasks, _floats(sources), maps)
        if self.cross_task:
            losses["cross_task"] = CROSS_TASK_WEIGHT * cross_task_loss(encoding.features.adapted)
        assert marched.rendering.scale is not None and marched.rendering.spectrum is not None
        if self.decoder.adaptive:  # Detail is rationed, or the scale would be 1 everywhere.
            losses["scale"] = (
                marched.rendering.scale.sum() / (marched.rendering.opacity.sum() + 1e-3) - MEAN_SCALE
            ) ** 2
        if self.decoder.spectral:
            apart = marched.rendering.spectrum - batch.spectrum.nan_to_num()
            losses["spectrum"] = PICTURE_WEIGHT * known_mean(apart.square(), batch.spectrum[:, 0].isfinite())
        if self.diffusion:
            losses |= self._diffusion_losses(encoding, batch)
        return losses, error

    @staticmethod
    def _camera_loss(encoding: Encoding, batch: ToyBatch, log_anchors: Tensor) -> Tensor:
        sources = batch.sources
        centre = sources.focals * (sources.depths.log() - log_anchors)
        up = (sources.world_from_camera[..., :3, :3] * batch.up[:, None, :, None]).sum(2)
        truth = torch.cat([centre[..., None], 1 / sources.focals[..., None], up], -1).flatten(0, 1)
        apart = (encoding.features.camera - truth.nan_to_num()) * truth.isfinite()
        return F.smooth_l1_loss(apart, torch.zeros_like(apart), beta=0.03) * 4

    @torch.no_grad()
    def _whole(self, encoding: Encoding, rays: Rays) -> tuple[Rendering, Tensor]:
        """Small pictures of the first toys, and their global features."""
        flat, shape = self(encoding, rays), (-1, MAP_SIDE, MAP_SIDE)
        pictures = replace(flat, rgb=flat.rgb.unflatten(0, shape), opacity=flat.opacity.unflatten(0, shape))
        return pictures, encoding.features.overall[:: encoding.frustums.views][: len(pictures.rgb)].detach()

    def _diffusion_losses(self, encoding: Encoding, batch: ToyBatch) -> dict[str, Tensor]:
        if self.global_step % DIFFUSE_EVERY == 0:
            render, overall = self._whole(encoding, batch.whole)
            return {"diffusion": self.diffusion.loss(render, batch.whole_rgb, overall)}
        if self.global_step % PSEUDO_EVERY == 1 and self.progress >= PSEUDO_FROM:
            made = self.diffusion.sample(*self._whole(encoding, batch.unseen), steps=3).flatten(0, 2)
            chosen = torch.randint(len(made), (256,), device=made.device)
            return {"pseudo": PSEUDO_WEIGHT * F.mse_loss(self(encoding, batch.unseen[chosen]).rgb, made[chosen])}
        return {}
