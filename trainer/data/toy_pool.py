"""A ring buffer of simulated toys on the training device, and batches that are built and augmented there.

No operation here synchronizes the host with a GPU.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from trainer.data.crops import SIDE, Sources
from trainer.data.simulate.toys.stream import RECORD, VIEW_COUNT
from trainer.data.solids import CELLS
from trainer.data.toy_batch import MAP_SIDE, Solids, ToyBatch
from trainer.rendering.rays import Rays
from trainer.spectra import WAVELENGTHS_NM

SOLID_POINTS = 1536
IMAGES_PER_WHOLE_VIEW = 15
RAY_EXTENT = 1.15  # Target rays reach this far from a crop's center, in half crops.
HUE_PROBABILITY, MAX_NOISE = 0.5, 0.02


@dataclass(frozen=True)
class _Views:
    """Augmented crops. `images` are premultiplied RGBA from 0 to 1, and `intrinsics` are as in `RECORD`."""

    images: Float[Tensor, "toy view side side 4"]
    intrinsics: Float[Tensor, "toy view 3"]
    world_from_camera: Float[Tensor, "toy view 4 4"]


def _build_rays(intrinsics: Tensor, poses: Tensor, ndc_coordinates: Float[Tensor, "toy ray 2"], jitter: Tensor) -> Rays:
    """Rays through one crop of each toy."""
    toy_count, ray_count = ndc_coordinates.shape[:2]
    slopes = (ndc_coordinates - intrinsics[:, None, 1:]) / intrinsics[:, None, :1]
    local = F.normalize(F.pad(slopes, (0, 1), value=1), dim=-1)
    toys = torch.arange(toy_count, device=poses.device).repeat_interleave(ray_count)
    directions = (local @ poses[:, :3, :3].mT).flatten(0, 1)
    spread = 2 / SIDE / intrinsics[toys, 0]
    return Rays(poses[toys, :3, 3], directions, local.flatten(0, 1), toys, torch.zeros_like(toys), spread, jitter)


def _build_whole_rays(intrinsics: Tensor, poses: Tensor) -> Rays:
    """Every pixel of a `MAP_SIDE` crop of each toy."""
    centers = (2 * torch.arange(MAP_SIDE, device=poses.device) + 1) / MAP_SIDE - 1
    grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1).view(1, -1, 2).expand(len(poses), -1, -1)
    return _build_rays(intrinsics, poses, grid, poses.new_full((len(poses) * MAP_SIDE**2,), 0.5))


def _build_sources(images: Tensor, intrinsics: Tensor, poses: Tensor) -> Sources:
    rotations = poses[..., :3, :3].mT
    extrinsics = torch.cat([rotations, -rotations @ poses[..., :3, 3:]], -1)
    z_row = extrinsics[..., 2:, :]
    xy_rows = intrinsics[..., :1, None] * extrinsics[..., :2, :] + intrinsics[..., 1:, None] * z_row
    pictures = (255 * images).round_().byte()
    return Sources(pictures, torch.cat([xy_rows, z_row], -2), poses, intrinsics[..., 0], z_row[..., 0, 3])


def _rotate_about_y(poses: Float[Tensor, "toy 4 4"], angles: Float[Tensor, "toy 1"]) -> Tensor:
    x, y, z, w = poses.unbind(1)
    return torch.stack([angles.cos() * x + angles.sin() * z, y, angles.cos() * z - angles.sin() * x, w], 1)


class ToyPool:
    """Holds the newest `capacity` records. Each sampled toy is mirrored in X with probability 0.5, and recolored."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.storage = torch.empty(capacity, RECORD.itemsize, dtype=torch.uint8, device=device)
        self.added_count = 0
        self.device = device
        self.generator = torch.Generator(device)
        self.fields: dict[str, Tensor] = {}
        for name, (dtype, offset, *_) in (RECORD.fields or {}).items():
            field_bytes = self.storage[:, offset : offset + dtype.itemsize]
            self.fields[name] = field_bytes.view(getattr(torch, dtype.base.name)).unflatten(1, dtype.shape)

    def __len__(self) -> int:
        return min(self.added_count, len(self.storage))

    def add_record(self, record_bytes: np.ndarray) -> None:
        source = torch.from_numpy(record_bytes)
        destination = self.storage[self.added_count % len(self.storage)]
        destination.copy_(source.pin_memory() if self.storage.is_cuda else source, non_blocking=True)
        self.added_count += 1

    def _sample_uniform(self, *shape: int, low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def _sample_indices(self, limit: int, count: int) -> Int[Tensor, " index"]:
        return torch.randint(limit, (count,), generator=self.generator, device=self.device)

    def _sample_color_matrices(self, toy_count: int) -> Float[Tensor, "toy 3 3"]:
        """A hue rotation about the gray axis, a saturation, an exposure and a white balance for each toy."""
        identity = torch.eye(3, device=self.device)
        cross_product = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
        angles = self._sample_uniform(toy_count, 1, 1, low=-math.pi, high=math.pi)
        angles *= self._sample_uniform(toy_count, 1, 1) < HUE_PROBABILITY
        saturation = self._sample_uniform(toy_count, 1, 1, low=0.6, high=1.2)
        gains = self._sample_uniform(toy_count, 1, 1, low=0.75, high=1.2)
        gains = gains * self._sample_uniform(toy_count, 1, 3, low=0.94, high=1.06)
        return gains * (1 / 3 + saturation * (angles.cos() * (identity - 1 / 3) + angles.sin() * cross_product))

    def _read_views(self, toys: Tensor, views: Tensor, signs: Tensor, color_matrices: Tensor) -> _Views:
        """`signs` are (-1, 1, 1, 1) for a mirrored toy, and otherwise ones."""
        images = self.fields["images"].view(torch.int32)[toys[:, None], views]  # One element for each RGBA pixel.
        images = torch.where(signs[:, 0, None, None, None, None] < 0, images.flip(3), images).view(torch.uint8) / 255
        rgb = (images[..., :3].flatten(1, 3) @ color_matrices).view(*images.shape[:-1], 3)
        images[..., :3] = rgb.clamp_(min=0).minimum(images[..., 3:])
        intrinsics = self.fields["intrinsics"][toys[:, None], views]
        intrinsics[..., 1] *= signs[:, :1]
        poses = self.fields["world_from_camera"][toys[:, None], views]
        return _Views(images, intrinsics, poses * signs[:, None, :, None] * signs[:, None, None])

    def _read_maps(self, toys: Tensor, views: Tensor, signs: Tensor, color_matrices: Tensor) -> Tensor:
        maps = self.fields["maps"][toys[:, None], views].float()
        maps = torch.where(signs[:, 0, None, None, None, None] < 0, maps.flip(3), maps)
        maps[..., 1] *= signs[:, 0, None, None, None]
        maps[..., 4:] = (maps[..., 4:] @ color_matrices[:, None, None]).clamp(0, 1)
        return maps

    def _read_solids(self, toys: Tensor, signs: Tensor, color_matrices: Tensor) -> Solids:
        shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=self.device)
        inside = (self.fields["occupancy_bits"][toys, :, None] >> shifts).bitwise_and_(1)
        point_indices = self._sample_indices(self.fields["points"].shape[1], SOLID_POINTS)
        colors = self.fields["colors"][toys[:, None], point_indices].float() @ color_matrices
        symmetry = self.fields["symmetry"][toys]
        symmetry[:, 0] *= signs[:, 0]
        return Solids(
            inside.view(-1, CELLS, CELLS, CELLS),
            self.fields["bounds"][toys] * signs[:, None, :3],
            self.fields["points"][toys[:, None], point_indices] * signs[:, None, :3],
            colors.clamp_(0, 255).round_().byte(),
            symmetry,
        )

    def _sample_target_rays(self, target: _Views, ray_count: int) -> tuple[Rays, Float[Tensor, "ray 4"]]:
        toy_count = len(target.images)
        ndc_coordinates = self._sample_uniform(toy_count, ray_count, 2, low=-RAY_EXTENT, high=RAY_EXTENT)
        rgba = F.grid_sample(target.images[:, 0].permute(0, 3, 1, 2), ndc_coordinates[:, None], align_corners=False)
        jitter = self._sample_uniform(toy_count * ray_count)
        rays = _build_rays(target.intrinsics[:, 0], target.world_from_camera[:, 0], ndc_coordinates, jitter)
        return rays, rgba[:, :, 0].mT.flatten(0, 1)

    def sample_batch(self, image_count: int, view_count: int, ray_count: int, seed: int) -> ToyBatch:
        """Sample about `image_count` source images, `view_count` for each toy, and `ray_count` rays of another view."""
        self.generator.manual_seed(seed)
        toy_count = max(image_count // view_count, 1)
        toys = self._sample_indices(len(self), toy_count)
        view_order = self._sample_uniform(toy_count, VIEW_COUNT).argsort(1)
        signs = F.pad(torch.where(self._sample_uniform(toy_count, 1) < 0.5, -1.0, 1.0), (0, 3), value=1)
        color_matrices = self._sample_color_matrices(toy_count)
        source = self._read_views(toys, view_order[:, :view_count], signs, color_matrices)
        target = self._read_views(toys, view_order[:, -1:], signs, color_matrices)

        rgb, alpha = source.images[..., :3], source.images[..., 3:]
        noise = torch.randn(rgb.shape, generator=self.generator, device=self.device)
        rgb.addcmul_(noise, self._sample_uniform(toy_count, 1, 1, 1, 1, high=MAX_NOISE))
        rgb.clamp_(min=0).clamp_(max=alpha)

        rays, rgba = self._sample_target_rays(target, ray_count)
        whole_count = min(max(image_count // IMAGES_PER_WHOLE_VIEW, 1), toy_count)
        whole_intrinsics, whole_poses = target.intrinsics[:whole_count, 0], target.world_from_camera[:whole_count, 0]
        whole_images = target.images[:whole_count, 0, ..., :3].permute(0, 3, 1, 2)
        unseen_poses = _rotate_about_y(whole_poses, self._sample_uniform(whole_count, 1, high=2 * math.pi))
        return ToyBatch(
            sources=_build_sources(source.images, source.intrinsics, source.world_from_camera),
            rays=rays,
            rgb=rgba[:, :3],
            mask=rgba[:, 3],
            spectrum=rgba.new_full((len(rgba), len(WAVELENGTHS_NM)), math.nan),
            maps=self._read_maps(toys, view_order[:, :view_count], signs, color_matrices),
            up=torch.eye(3, device=self.device)[1].repeat(toy_count, 1),
            solids=self._read_solids(toys, signs, color_matrices),
            whole=_build_whole_rays(whole_intrinsics, whole_poses),
            whole_rgb=F.interpolate(whole_images, MAP_SIDE, mode="area").permute(0, 2, 3, 1),
            unseen=_build_whole_rays(whole_intrinsics, unseen_poses),
            seed=seed,
        )
