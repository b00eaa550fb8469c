import numpy as np
import pytest
import torch

from trainer.cameras import Cameras, Lens, looking_at
from trainer.data.simulate.geometry import Dent, Shaft
from trainer.models.shaft.wall import Wall
from trainer.rendering.rays import Rays
from trainer.shaft.axis import trace_bore

SHAFT = Shaft(length_mm=1200, bend_mm=15, ovality_pct=1, dents=(Dent(500, 30, 30),))
CAMERAS = Cameras.of(
    [Lens(64, 48, 60, 60, 32, 24)], [looking_at(np.array([20.0, 0, 200]), np.array([280, 100, 500]), np.eye(3)[2])]
)


@pytest.fixture
def wall_and_rays():
    rng = np.random.default_rng(0)
    points = SHAFT.wall(rng.uniform(0, 7, 15_000), rng.uniform(0, 1200, 15_000)) + rng.normal(0, 0.3, (15_000, 3))
    points[:300, :2] *= rng.uniform(0.3, 1, (300, 1))
    pixels = CAMERAS.lens(0).pixels(9).reshape(-1, 2)
    return Wall(points, trace_bore(points), CAMERAS, 0, 1200), Rays.through(CAMERAS, np.zeros(len(pixels), int), pixels)


def test_rays_hit_the_true_wall_despite_false_points(wall_and_rays):
    wall, rays = wall_and_rays
    hits = rays.at(wall(rays, wall.start)[0][:, None])[..., 0].T.numpy()
    x, y = (hits[:, :2] - SHAFT.centre(hits[:, 2])).T
    assert np.abs(np.hypot(x, y) - SHAFT.radius(np.arctan2(y, x), hits[:, 2])).max() < 0.8


def test_the_distance_has_the_gradient_of_a_finite_difference(wall_and_rays):
    wall, rays = wall_and_rays
    widening = torch.zeros((), requires_grad=True)
    wall(rays, wall.start + widening)[0].sum().backward()
    wider, narrower = (wall(rays, wall.start + change)[0].sum() for change in (0.5, -0.5))
    assert widening.grad.item() == pytest.approx((wider - narrower).item(), rel=0.01)
