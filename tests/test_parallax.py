"""Unexplained pixels of known origin, seen from the axis of a cylinder: which space stays possibly occupied?"""

import cv2
import numpy as np
import pytest

from trainer.cameras import Cameras, Lens
from trainer.export.witnessing import UNRESOLVED_VOTE
from trainer.shaft.parallax import find_free_points, reject_surface_artifacts
from trainer.shaft.unexplained import Sightings, Voxels, compute_vote_weights, suspect_voxels

RADIUS_MM = 300
LENS = Lens(320, 120, 150, 150, 160, 60)
VOXELS = Voxels(np.array([-330.0, -30, 950]), 3.0, (220, 20, 100))


def build_sightings(low_mm, high_mm, spacing_mm):
    """Return views whose only unexplained pixels show the box from `low_mm` to `high_mm`."""
    depths = np.arange(0, 1300, spacing_mm)
    poses = np.tile(np.eye(4), (len(depths), 1, 1))
    poses[:, 2, 3] = depths
    cameras = Cameras.of([LENS] * len(depths), list(poses))
    directions = LENS.unproject(LENS.pixels())
    distance = RADIUS_MM / np.hypot(directions[..., 0], directions[..., 1])
    distance[distance * directions[..., 2] > 3.5 * RADIUS_MM] = 0
    misfits = []
    for center in cameras.centres:
        slabs = np.stack([(low_mm - center) / directions, (high_mm - center) / directions])
        entry = slabs.min(0).max(-1)
        residual = 8.0 * ((entry < slabs.max(0).min(-1)) & (entry > 0))
        misfits.append(np.sqrt(1 + cv2.GaussianBlur(residual**2, (0, 0), 1)))
    distances = np.tile(distance.astype(np.float32), (len(depths), 1, 1))
    weights = compute_vote_weights(cameras, np.zeros(len(depths), int), RADIUS_MM)
    return Sightings(cameras, 1, distances, np.array(misfits, np.float32), weights)


def find_protrusions(low_mm, high_mm, spacing_mm):
    """Return the greatest protrusion of the suspect voxels before and after the rejection, for a residual box."""
    sightings = build_sightings(low_mm, high_mm, spacing_mm)
    suspects = suspect_voxels(sightings, VOXELS, *UNRESOLVED_VOTE)[0]
    kept = reject_surface_artifacts(sightings, VOXELS, suspects, *UNRESOLVED_VOTE)
    return [(RADIUS_MM - np.abs(VOXELS.centres(indices)[:, 0])).max(initial=0) for indices in (suspects, kept)]


@pytest.mark.parametrize(
    ("low_mm", "high_mm"),
    [
        pytest.param([240, -6, 1100], [300, 6, 1112], id="bolt"),
        pytest.param([275, -5, 1100], [300, 5, 1110], id="short bolt"),
        pytest.param([255, -25, 1100], [300, 25, 1104], id="plate"),
        pytest.param([270, -20, 1050], [300, 20, 1150], id="lump"),
        pytest.param([266, -17, -500], [300, 17, 3000], id="pipe along the wall"),
        pytest.param([200, -5, -500], [210, 5, 3000], id="rope"),
        pytest.param([220, -200, 1100], [226, 200, 1106], id="wire"),
    ],
)
def test_obstruction_stays_possibly_occupied_up_to_its_tip(low_mm, high_mm):
    _, protrusion_mm = find_protrusions(np.array(low_mm), np.array(high_mm), spacing_mm=40)
    assert protrusion_mm >= RADIUS_MM - low_mm[0] - VOXELS.size


def test_streak_in_front_of_a_glint_is_rejected():
    before_mm, after_mm = find_protrusions(np.array([299, -10, 1090]), np.array([300, 10, 1120]), 15)
    assert before_mm > 25 and after_mm < 0.5 * before_mm


def test_isolated_point_is_free_only_where_the_views_see_past_it():
    sightings = build_sightings(np.array([220, -200, 1100]), np.array([226, 200, 1106]), 40)
    on_wire, in_free_space, out_of_view = [223, 0, 1103], [-223, 0, 1103], [0, 0, 1103]
    is_free = find_free_points(sightings, VOXELS, np.array([on_wire, in_free_space, out_of_view]), 3)
    assert is_free.tolist() == [False, True, False]
