"""Each kernel against a slow, obvious twin, in values and gradients. test_cuda.py runs these again."""

import itertools

import numpy as np
import pytest
import torch

from trainer.rendering.compositor import OPAQUE, composite, sample_weights
from trainer.rendering.grids import read_grids
from trainer.rendering.harmonics import harmonics
from trainer.rendering.hash_grid import PRIMES, HashGrid
from trainer.rendering.losses import distortion, interlevel
from trainer.rendering.rays import Rays
from trainer.rendering.samplers import gaps_around, resample, through_voxels
from trainer.rendering.space import Space


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_twins(fast, slow, *inputs):
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-4)
    upstream = torch.randn_like(fast)
    for ours, theirs in zip(*(torch.autograd.grad(result, inputs, upstream) for result in (fast, slow)), strict=True):
        assert theirs.abs().max() > 0
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


def rays_from(origins, directions):
    count = len(origins)
    return Rays(
        origins,
        directions,
        directions,
        torch.zeros(count).long(),
        torch.zeros(count).long(),
        torch.ones(count),
        torch.rand(count),
    )


def random_edges(rays, samples):
    return torch.rand(rays, samples + 1).sort().values


def test_hash_grid():
    grid, points = HashGrid(3, 3, 40, 9, (1, 1, 2)), torch.rand(3, 20, requires_grad=True)
    grid.table.data.normal_()
    levels = []
    for (first, mask, *strides), cells in zip(grid.levels.numpy().tolist(), grid.cells, strict=True):
        scaled, features = points * cells[:, None], 0
        for corner in itertools.product((0, 1), repeat=3):
            vertex = scaled.detach().long() + torch.tensor(corner)[:, None]
            x, y, z = vertex * torch.tensor(strides)[:, None]
            entry = (x ^ y ^ z) % (mask + 1) if tuple(strides) == PRIMES else x + y + z
            features = features + grid.table[first + entry].T * (1 - (scaled - vertex).abs()).prod(0)
        levels.append(features)
    assert {tuple(level[2:]) == PRIMES for level in grid.levels.numpy().tolist()} == {True, False}
    assert_twins(grid(points), torch.cat(levels), points, grid.table)


def test_weights():
    thickness = (2 * torch.rand(6, 9)).requires_grad_()
    assert_twins(
        sample_weights(thickness), (1 - (-thickness).exp()) * (thickness - thickness.cumsum(1)).exp(), thickness
    )


def test_an_opaque_sample_stops_the_ray():
    weights = sample_weights(torch.tensor([[0.1, OPAQUE, 5.0]]))
    rendering = composite(weights, torch.tensor([[1.0, 2, 3]]), torch.eye(3)[:, None])
    torch.testing.assert_close(rendering.rgb, torch.tensor([[1 - np.exp(-0.1), np.exp(-0.1), 0]]).float())
    assert rendering.distance == 2 and rendering.expected_distance == pytest.approx(1 + np.exp(-0.1))


def test_resampling_inverts_the_cumulative_weights():
    edges, weights, jitter = random_edges(5, 12), torch.rand(5, 12) ** 4, torch.rand(5)
    for ray, drawn in enumerate(resample(edges, weights, 7, jitter, 0.01)):
        cumulative = np.cumsum([0, *(weights[ray] + 0.01).tolist()])
        np.testing.assert_allclose(
            drawn,
            np.interp((np.arange(8) + jitter[ray].item()) / 8, cumulative / cumulative[-1], edges[ray]),
            atol=1e-5,
        )


def test_voxel_samples_cover_only_occupied_space_before_the_wall():
    occupancy = torch.zeros(20, 3, 3, dtype=torch.bool)
    occupancy[[4, 5, 12, 18], 1, 1] = True
    rays = rays_from(torch.tensor([[-6.0, 3, 3], [-6, 1, 1]]), torch.tensor([[1.0, 0, 0]] * 2))
    distances, lengths = through_voxels(
        rays, torch.full((2,), 36.0), torch.from_numpy(gaps_around(occupancy.numpy())), torch.zeros(3), 2.0, 6
    )
    assert lengths.tolist() == [1, 0]
    assert ((distances[0] - 6) // 2).tolist() == [4, 4, 5, 5, 12, 12]


def test_placing_contracts_space():
    origins, directions, edges = (
        torch.randn(6, 3, requires_grad=True),
        torch.randn(6, 3, requires_grad=True),
        random_edges(6, 8),
    )
    points, distances, lengths = Space(np.array([0.1, 0, 0]), 2.0, (1, 1, 3), 0.1, 50).place(
        rays_from(origins, directions), edges
    )
    spacing = 0.05 + edges * (0.99 - 0.05)
    ends = torch.where(spacing < 0.5, 2 * spacing, 1 / (2 - 2 * spacing))
    torch.testing.assert_close(lengths, ends.diff(), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(distances, ends[:, 1:] - lengths / 2, atol=1e-4, rtol=1e-3)
    local = (
        (origins - torch.tensor([0.1, 0, 0]))[:, None] / 2 + directions[:, None] * distances[..., None]
    ) / torch.tensor([1, 1, 3])
    norm = local.abs().amax(-1, keepdim=True)
    assert_twins(
        points,
        (torch.where(norm < 1, local, (2 - 1 / norm) * local / norm) / 4 + 0.5).permute(2, 0, 1),
        origins,
        directions,
    )


def test_interlevel_loss():
    edges, coarse_edges = random_edges(6, 5), torch.linspace(0, 1, 12).repeat(6, 1)
    weights, coarse = torch.rand(6, 5), (0.2 * torch.rand(6, 11)).requires_grad_()
    overlaps = (coarse_edges[:, None, 1:] > edges[:, :-1, None]) & (coarse_edges[:, None, :-1] < edges[:, 1:, None])
    excess = (weights - (overlaps * coarse[:, None]).sum(-1)).relu()
    assert_twins(interlevel(edges, weights, coarse_edges, coarse), (excess**2 / weights).mean(), coarse)


def test_distortion_loss():
    edges, weights = random_edges(4, 7), torch.rand(4, 7, requires_grad=True)
    middles = (edges[:, 1:] + edges[:, :-1]) / 2
    pairs = weights[:, None] * weights[..., None] * (middles[:, None] - middles[..., None]).abs()
    assert_twins(
        distortion(edges, weights), (pairs.sum((1, 2)) + (weights**2 * edges.diff()).sum(1) / 3).mean(), weights
    )


def test_harmonics_are_orthonormal():
    basis = harmonics(torch.nn.functional.normalize(torch.randn(400_000, 3)))
    assert (4 * np.pi * basis @ basis.T / 400_000 - torch.eye(16)).abs().max() < 0.02


@pytest.mark.parametrize("layers", [1, 3])
def test_grids(layers):
    grids = torch.randn(2, 4, 5, layers, 3, requires_grad=True)
    places, owners = 2.4 * torch.rand(2, 20, 3) - 1.2, torch.arange(2)[:, None]
    volumes = grids.permute(0, 4, 3, 1, 2)
    slow = torch.nn.functional.grid_sample(volumes, places[:, None, None], padding_mode="border", align_corners=False)
    assert_twins(read_grids(grids, owners, places), slow[:, :, 0, 0].mT, grids)
