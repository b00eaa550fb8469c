"""Toys that are simulated during training, the learned mirror plane, and the operators that a GPU uses."""

import multiprocessing

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import trimesh
from helpers import run
from scipy.spatial.transform import Rotation

from trainer.data.simulate.toys.stream import simulate_record
from trainer.data.symmetry import estimate_symmetry_plane
from trainer.data.toy_pool import ToyPool
from trainer.models.asnerf.backbone import load_vit
from trainer.models.asnerf.model import ASNeRF
from trainer.models.asnerf.solid_losses import _inside
from trainer.models.asnerf.symmetry import Mirror, _build_transform, _get_anchor_points, compute_mirror_loss
from trainer.models.fewview.frustums import Frustums
from trainer.models.fewview.muon import Muon
from trainer.rendering.grids import read_grids
from trainer.training.weights import Learned

OPERATOR_MODULES = "rendering.grids", "models.asnerf.marching", "models.asnerf.attention", "models.fewview.muon"


@pytest.fixture(scope="module")
def pool():
    pool = ToyPool(2, torch.device("cpu"))
    for seed, kind in enumerate(["boat", "car", "quadruped"]):
        pool.add_record(np.frombuffer(bytearray(simulate_record({kind: 1.0}, (seed,)).tobytes()), np.uint8))
    return pool


def use_gpu_operators(monkeypatch):
    for module in OPERATOR_MODULES:
        monkeypatch.setattr(f"trainer.{module}.prefers_torch_operators", lambda _: True)


@pytest.mark.parametrize("seed", range(4))
def test_symmetry_plane_is_found_at_any_azimuth_and_scale(seed):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(-1, 1, (6, 3))
    directions = rng.normal(size=(2048, 3))
    lopsided = centers[rng.integers(6, size=2048)] + 0.2 * directions / np.linalg.norm(directions, axis=1)[:, None]
    symmetric = lopsided * np.column_stack([rng.choice([-1, 1], 2048), np.ones((2048, 2))])
    rotation, shift = Rotation.from_euler("y", rng.uniform(0, np.pi)), rng.normal(0, 50, 3)
    plane = estimate_symmetry_plane(100 * rotation.apply(symmetric) + shift)
    assert abs(plane.normal @ rotation.apply([1, 0, 0])) > np.cos(np.radians(1))
    assert abs(plane.normal @ shift - plane.offset) < 1
    assert plane.score > 0.85 and estimate_symmetry_plane(lopsided).score < 0.3


def test_augmented_images_maps_rays_and_solids_agree(pool):
    batch = pool.sample_batch(image_count=16, view_count=2, ray_count=256, seed=0)
    sources, solids, frustums = batch.sources, batch.solids, Frustums(batch.sources, batch.sources.depths)
    assert (len(pool), pool.added_count) == (2, 3)
    assert set((solids.bounds[:, 0, 0] < solids.bounds[:, 1, 0]).tolist()) == {True, False}  # Some are mirrored.
    torch.testing.assert_close(torch.linalg.det(sources.world_from_camera), torch.ones(8, 2))

    toys, projected = frustums.project(solids.points)
    coordinates, image_indices = frustums.places(toys, projected)[0], frustums.owners(toys)
    rgba = read_grids(sources.pictures.flatten(0, 1)[:, :, :, None].float(), image_indices, coordinates)
    maps = read_grids(batch.maps.flatten(0, 1)[:, :, :, None], image_indices, coordinates)
    visible = (maps[..., 0] - projected[..., 2]).abs() < 0.015
    assert (rgba[..., 3] > 60).float().mean() > 0.99 and visible.float().mean() > 0.2
    assert (rgba[..., :3] - solids.colours.view(-1, 1, 3))[visible].abs().median() < 8

    normals = (sources.world_from_camera[toys, 0, :3, :3] @ maps[:, 0, 1:4, None].nan_to_num()).view(8, -1, 3)
    above, below = (_inside(solids, solids.points + step * normals).flatten()[visible[:, 0]] for step in (0.04, -0.02))
    assert above.mean() < 0.1 and below.mean() > 0.85

    for rays, mask in ((batch.rays, batch.mask > 0.5), (batch.whole, batch.whole_rgb.amax(-1).flatten() > 0.02)):
        points = rays.at(rays.origins.norm(dim=1, keepdim=True) + torch.linspace(-1, 1, 80)).permute(1, 2, 0)
        toy_count = int(rays.views.max()) + 1
        subset = type(solids)(*(value[:toy_count] for value in vars(solids).values()))
        hits = _inside(subset, points.reshape(toy_count, -1, 3)).view(len(rays), -1).amax(1) > 0.5
        assert (hits & mask).sum() / (hits | mask).sum() > 0.85


def test_true_plane_reflects_world_points_and_minimizes_the_loss(pool):
    batch = pool.sample_batch(image_count=4, view_count=1, ray_count=2, seed=1)
    frustums, symmetry = Frustums(batch.sources, 0.9 * batch.sources.depths), batch.solids.symmetry
    world_normal, offset, points = symmetry[:, None, :3], symmetry[:, None, 3:4], batch.solids.points
    rotations = batch.sources.world_from_camera[:, 0, :3, :3]
    normal = (world_normal @ rotations)[:, 0]
    point = ((offset * world_normal - _get_anchor_points(frustums)[:, None]) @ rotations)[:, 0] / frustums.unit[:, None]

    def build_mirror(normal):
        outer = normal[:, None] * normal[..., None]
        return Mirror(outer, normal, point, symmetry[:, 4].logit(1e-4), _build_transform(frustums, normal, point))

    projected = frustums.project(points)[1].view_as(points)
    coordinates, _, distances = build_mirror(-normal).reflect_points(frustums, torch.arange(4), projected)
    expected_distances = (points * world_normal).sum(-1, keepdim=True) - offset
    expected_points = points - 2 * expected_distances * world_normal
    torch.testing.assert_close(frustums.world(coordinates), expected_points, atol=1e-3, rtol=0)
    torch.testing.assert_close(distances * frustums.unit[:, None], expected_distances[..., 0].abs(), atol=1e-3, rtol=0)
    true_loss, flipped_loss, wrong_loss = (
        compute_mirror_loss(build_mirror(n), frustums, symmetry) for n in (normal, -normal, F.normalize(normal + 0.3))
    )
    assert true_loss == flipped_loss < wrong_loss - 0.1


@pytest.mark.parametrize("view_count", [1, 2])
def test_gpu_operators_give_the_losses_and_updates_of_the_cpu_kernels(pool, monkeypatch, view_count):
    batch, shipped = pool.sample_batch(view_count, view_count, ray_count=128, seed=2), Learned.open()

    load_vit(shipped.model.backbone.name)  # Its initialization draws random numbers.

    def train_one_step():
        model = ASNeRF(**shipped.config["model"] | {"diffusion": False})
        model.load_state_dict(shipped.model.state_dict())
        torch.manual_seed(0)
        losses = model.losses(batch)[0]
        sum(losses.values()).backward()
        gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        Muon(model.decoder, 0.01, torch.float32).step()
        return losses, gradient, model.decoder.coarse.weight, model.decoder.hidden.weight

    expected_losses, expected_gradient, *expected_weights = train_one_step()
    use_gpu_operators(monkeypatch)
    losses, gradient, *weights = train_one_step()
    torch.testing.assert_close(losses, expected_losses, atol=1e-3, rtol=1e-2)
    assert (gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()
    torch.testing.assert_close(weights, expected_weights, atol=5e-4, rtol=0)


def test_fit_trains_on_a_directory_of_meshes(tmp_path, refused):
    (tmp_path / "meshes").mkdir()
    arguments = "fit", tmp_path / "meshes", "--preset", "asnerf-large", "--trainer.max_steps", 2, "--data.pictures", 1
    arguments += "--model.width", 256, "--model.layers", 1, "--model.diffusion", False, "--data.workers", 1
    assert "holds no meshes" in refused(*arguments, "--out", tmp_path / "empty")
    trimesh.creation.box([1, 2, 3]).export(tmp_path / "meshes" / "box.stl")
    children = set(multiprocessing.active_children())
    run(*arguments, "--data.procedural", 0, "--out", tmp_path / "run")
    assert np.isfinite(pd.read_csv(tmp_path / "run" / "history.csv").loss).all()
    assert Learned.open(tmp_path / "run").model.mirror_head is not None
    assert set(multiprocessing.active_children()) <= children
