"""What the photographs say about a trained shaft beyond its cloud: where it was seen, and where matter may hide."""

import math

import numpy as np
from scipy import ndimage

from trainer.cameras import Cameras
from trainer.capture.unrolling import Surface
from trainer.data.images import marked
from trainer.models.shaft.model import ShaftModel
from trainer.shaft.axis import sample
from trainer.shaft.blockers import BlockerCode, PassBlocker
from trainer.shaft.confirmation import WINDOW_RADII, Confirmation, seen_past
from trainer.shaft.evidence import Evidence, spans
from trainer.shaft.matter import Matter
from trainer.shaft.parallax import find_free_points, reject_surface_artifacts
from trainer.shaft.unexplained import MAX_RANGE, QUORUM, ROOT_VOXELS, Sightings, Voxels, attached, suspect_voxels
from trainer.shaft.wall_map import MIN_GAP_CELLS, SLICE_MM, WRAP, Grid, unseen
from trainer.training.trained import Trained

UNRESOLVED_VOTE = 2.5, 0.75, 3.0  # The `threshold`, `majority` and `margin` of `suspect_voxels`.
TIP_BOUND_PIXELS = 5.5
BUMP_BOUND, BUMP_QUANTILE = 2.6, 0.97
USUAL_RANGE = 1.4  # In radii: how near a view of the wall usually comes.


def pixel_on_wall(cameras: Cameras, radius: float) -> float:
    return USUAL_RANGE * radius / float(np.median(cameras.lenses[:, 2]))


def _excused(sightings: Sightings, obstructions: np.ndarray) -> Sightings:
    """Pixels on an obstruction that the field has formed are explained, however poorly its thread or shine is drawn."""
    points = sample(obstructions, 50_000)
    for view, misfit in enumerate(sightings.misfit):
        misfit[marked(sightings.cameras.project(view, points) / sightings.stride, misfit.shape, 3) > 0] = 0
    return sightings


def _unresolved(sightings: Sightings, voxels: Voxels, grid: Grid, radii: np.ndarray) -> np.ndarray:
    """Space that the views still find blocked though the field has nothing there.

    It must touch the wall, or have many votes: two or three views of one stain agree on a streak in mid-air.
    """
    indices, votes, _ = suspect_voxels(sightings, voxels, *UNRESOLVED_VOTE)
    cells, distance = grid.locate(voxels.centres(indices))
    rooted = radii.ravel()[cells] - distance < ROOT_VOXELS * voxels.size
    indices = indices[attached(indices, rooted | (votes >= 2 * QUORUM))]
    return voxels.centres(reject_surface_artifacts(sightings, voxels, indices, *UNRESOLVED_VOTE))


def _shaded(grid: Grid, radii: np.ndarray, bare: np.ndarray, sightings: Sightings, feet: np.ndarray) -> np.ndarray:
    """Bounds on the `bare` wall beside the cells `feet`, where an obstruction and its shadow spoil the texture.

    Views must see past each bound by the width of that zone, so to wall outside it.
    """
    reach = WINDOW_RADII * grid.centreline.radius
    beside = ndimage.maximum_filter(grid.total(feet) > 0, 2 * round(reach / SLICE_MM) + 1, mode=WRAP)
    return seen_past(grid, radii, beside & bare, sightings, 2 * reach)


def _remoteness(points: np.ndarray, cameras: Cameras, radius: float) -> np.ndarray:
    """How many times the usual error each point may have: it grows with the square of the nearest view's range."""
    nearest = np.full(len(points), MAX_RANGE * radius)
    for view, centre in enumerate(cameras.centres):
        away = np.linalg.norm(points - centre, axis=1)
        nearest = np.where(np.isfinite(cameras.project(view, points)[:, 0]), np.minimum(nearest, away), nearest)
    return np.asarray((nearest / (USUAL_RANGE * radius)) ** 2)


def _bumps(grid: Grid, radii: np.ndarray, confirmed: np.ndarray, points: np.ndarray) -> float:
    """What false bumps could take from a diameter, by how far the wall strays from a fit to the matched points."""
    matched = Surface.through(points).at(grid.azimuths, grid.depths[:, None])
    apart = np.linalg.norm(grid.points(radii) - matched, axis=-1)
    return BUMP_BOUND * float(np.quantile(apart[confirmed], BUMP_QUANTILE))


def _get_model_blockers(trained: Trained) -> tuple[PassBlocker, ...]:
    if isinstance(trained.model, ShaftModel):
        return trained.model.get_pass_blockers(trained.run, trained.steps)
    message = "Free density can draw a bolt as a haze with no surface, so only the shaft model can give a pass."
    return (PassBlocker(BlockerCode.UNSUPPORTED_MODEL, message),)


def witness(
    trained: Trained,
    sightings: Sightings,
    grid: Grid,
    radii: np.ndarray,
    check: Confirmation,
    measured: np.ndarray,
    drawn: np.ndarray,
    matter: Matter,
    outliers: np.ndarray,
) -> Evidence:
    """The cells `measured` hold points of the cloud.

    `drawn` is where the field renders obstructions, and `matter` where they are taken to be. The isolated
    rendered points `outliers` are possibly occupied unless the views see past them: a wire can leave no more.
    """
    data, centreline, survey = trained.data, grid.centreline, trained.data.scene.survey
    assert survey is not None
    obstructions = matter.points
    voxels = Voxels.filling(centreline, grid.top, grid.depths[-1])
    outliers = outliers[~find_free_points(sightings, voxels, outliers, UNRESOLVED_VOTE[2])]
    unresolved = _unresolved(_excused(sightings, drawn), voxels, grid, radii)
    pixel_mm = pixel_on_wall(data.cameras, centreline.radius)
    nearer, tip_bound = grid.points(radii + check.offsets)[check.offsets < 0], TIP_BOUND_PIXELS * pixel_mm
    cells, distance = grid.locate(obstructions)
    from_wall = radii.ravel()[cells] - distance
    reach = tip_bound * _remoteness(obstructions, sightings.cameras, centreline.radius)
    bare = check.watched & unseen(measured | (grid.total(grid.locate(check.hidden)[0]) > 0), MIN_GAP_CELLS)
    longer = centreline.inwards(obstructions, np.minimum(reach, from_wall))
    return Evidence(
        *spans(grid, check.watched, sightings.cameras, survey),
        hidden=np.concatenate([check.hidden, _shaded(grid, radii, bare, sightings, cells[from_wall > 4 * pixel_mm])]),
        doubtful=np.concatenate([unresolved, nearer, longer, matter.tips_drawn_back(), outliers]),
        surface_bound_mm=math.hypot(
            2 * check.bias, max(pixel_mm, _bumps(grid, radii, check.confirmed, data.scene.points))
        ),
        tip_bound_mm=tip_bound,
        pass_blockers=_get_model_blockers(trained),
        in_view_mm=grid.depths[check.watched.all(1)],
    )
