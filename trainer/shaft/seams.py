"""Joins the measured segments of a deep shaft into one profile.

A segment is twisted about z and sheared, never tilted. Depth then stays the log's, and slices stay square to the
bore however far it wanders. A capsule in sheared space errs on the narrow side, by half the square of the slope.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from trainer.cameras import Cameras, transformed
from trainer.data.scene import Scene
from trainer.data.survey import Survey
from trainer.io.clouds import Cloud
from trainer.shaft.axis import Centreline
from trainer.shaft.blockers import merge_blockers
from trainer.shaft.measurement import Measurement
from trainer.shaft.profile import Profile
from trainer.shaft.wall_map import SLICE_MM, Grid

MIN_SHARED_VIEWS = 4
STRIP = 0.15  # In radii. Within this of a seam, the two segments' circles are compared.
LATE = 0.65  # Where in the overlap a seam lies. The lower segment has fewer views of its first wall.


@dataclass(frozen=True)
class Piece:
    """A segment in the joined frame, which takes it from `top` to `bottom`."""

    number: int
    measurement: Measurement
    shaft_from_segment: Float[np.ndarray, "4 4"]
    top: float
    bottom: float

    def part_of(self, points: Float[np.ndarray, "point 3"]) -> np.ndarray:
        return np.asarray((points[:, 2] >= self.top) & (points[:, 2] < self.bottom))

    def placed(self, cloud: Cloud) -> Cloud:
        return Cloud(transformed(self.shaft_from_segment, cloud.points), cloud.colours)

    def circles(self, circles: Float[np.ndarray, "row 3"], depths: np.ndarray) -> Float[np.ndarray, "row 3"]:
        centres = transformed(self.shaft_from_segment, np.column_stack([circles[:, :2], depths]))
        return np.column_stack([centres[:, :2], circles[:, 2]])


def _feelers(cameras: Cameras, radius: float) -> Float[np.ndarray, "view corner 3"]:
    """Points that ride with each view, about where its corners meet the wall."""
    corners = np.array([[0.1, 0.1], [0.9, 0.1], [0.1, 0.9], [0.9, 0.9]])
    views = np.repeat(np.arange(len(cameras)), 4)
    directions = cameras.directions(views, (corners * cameras.lenses[:, None, :2]).reshape(-1, 2))[1]
    return np.asarray(cameras.centres[views] + 1.6 * radius * directions).reshape(-1, 4, 3)


def _sheared(onto: np.ndarray, points: np.ndarray) -> tuple[Float[np.ndarray, "4 4"], float]:
    """The twist, shift and shear that best lay points on others, and the RMS miss."""
    wanted, (x, y, z) = onto.reshape(-1, 3)[:, :2] @ [1, 1j], points.reshape(-1, 3).T
    along = np.column_stack([z, np.ones_like(z)])
    twist = np.linalg.lstsq(np.column_stack([x + 1j * y, along]), wanted)[0][0]
    left = wanted - (twist := twist / abs(twist)) * (x + 1j * y)
    row = np.array([twist, 1j * twist, *(fit := np.linalg.lstsq(along, left)[0])])
    return np.vstack([row.real, row.imag, np.eye(4)[2:]]), float(np.sqrt(np.mean(np.abs(left - along @ fit) ** 2)))


def _link(upper: Scene, lower: Scene, radius: float) -> tuple[Float[np.ndarray, "4 4"], float, float] | None:
    """`upper_from_lower` by the views that both posed, its RMS miss, and how far its two halves' slopes differ."""
    names = [[view.name for view in scene.views] for scene in (upper, lower)]
    _, *shared = np.intersect1d(names[0], names[1], return_indices=True)
    if len(shared[0]) < MIN_SHARED_VIEWS:
        return None
    order = np.argsort(upper.cameras.centres[shared[0], 2])
    ours, theirs = (
        _feelers(scene.cameras[own[order]], radius) for scene, own in zip((upper, lower), shared, strict=True)
    )
    halves = [
        _sheared(*half)[0][:2, 2] for half in zip(np.array_split(ours, 2), np.array_split(theirs, 2), strict=True)
    ]
    return *_sheared(ours, theirs), float(np.linalg.norm(halves[0] - halves[1]))


def _rows(profile: Profile, depths: np.ndarray) -> np.ndarray:
    return np.asarray((depths - profile.grid.top) // SLICE_MM, int).clip(0, profile.grid.rows - 1)


def _seam(upper: Profile, lower: Profile) -> float:
    """The depth in both spans that leaves the fewest slices unseen."""
    depths = np.arange(lower.span_mm[0], upper.span_mm[1], SLICE_MM) + SLICE_MM / 2
    above, below = (own.seen[_rows(own, depths)].all(1).astype(int) for own in (upper, lower))
    gains = np.cumsum(np.append(0, above - below)) - 0.1 * np.abs(np.linspace(0, 1, len(depths) + 1) - LATE)
    return float(lower.span_mm[0] + SLICE_MM * gains.argmax())


def _mismatch(upper: Piece, lower: Piece) -> float:
    """How far two segments' circles differ at their seam, in diameter and in place."""
    depths = lower.top + np.linspace(-STRIP, STRIP, 15) * upper.measurement.profile.grid.centreline.radius
    first, second = (
        own.circles((profile := own.measurement.profile).kasa[_rows(profile, depths)], depths) for own in (upper, lower)
    )
    apart = (first - second)[np.isfinite(first + second).all(1)]
    return float(np.linalg.norm(np.median(apart, 0) * [1, 1, 2])) if len(apart) else 0.0


def place(segments: dict[int, tuple[Measurement, Scene]]) -> tuple[list[Piece], Survey]:
    """Each segment against the one above, from the numbered ones that were measured; and their joint survey."""
    (first, (measured, _)), *_ = segments.items()
    pieces, surveys = (
        [Piece(first, measured, np.eye(4), -np.inf, np.inf)],
        [own.survey.add_unchecked_allowance() for own, _ in segments.values()],
    )
    seams, kinks, notes = [0.0], [0.0], []
    for above, number in pairwise(segments):
        upper, (measured, scene) = pieces[-1], segments[number]
        ends = upper.measurement.profile, measured.profile
        link = _link(segments[above][1], scene, ends[0].grid.centreline.radius) if number == above + 1 else None
        if link and ends[1].span_mm[0] < ends[0].span_mm[1]:
            pieces[-1] = replace(upper, bottom=_seam(*ends))
            pieces.append(Piece(number, measured, upper.shaft_from_segment @ link[0], pieces[-1].bottom, np.inf))
            seams.append(np.hypot(link[1], _mismatch(*pieces[-2:])))
            kinks.append(link[2])
        else:  # Nothing shows how the two lie, so a stretch between them stays unseen.
            top = max(ends[1].span_mm[0], (bottom := min(ends[0].span_mm[1], ends[1].span_mm[0])) + 20 * SLICE_MM)
            pieces[-1:] = replace(upper, bottom=bottom), Piece(number, measured, upper.shaft_from_segment, top, np.inf)
            notes.append(f"Below {top:.0f} mm, clock positions are not tied to those above.")
    joint = replace(
        surveys[0],
        scale_bound_pct=max(own.scale_bound_pct for own in surveys),
        pose_bound_mm=max(own.pose_bound_mm for own in surveys),
        log_rms_mm=max(own.log_rms_mm or 0 for own in surveys),
        seam_bound_mm=float(max(seams)),
        kink_bound=max(kinks),
        scale_unit_assumed=any(survey.scale_unit_assumed for survey in surveys),
        notes=(),
    )
    return pieces, joint.noting(*notes)


def _turned(values: np.ndarray, columns: int, twist: float) -> tuple[np.ndarray, np.ndarray]:
    """Of a map around the wall, the nearest column to each new one, and a blend of the two beside it."""
    places = ((np.arange(columns) + 0.5) / columns - twist / (2 * np.pi)) * values.shape[1] - 0.5
    nearest, left, right = (
        values.take(at.astype(int), 1, mode="wrap") for at in (np.rint(places), places // 1, places // 1 + 1)
    )
    return nearest, (left + (right - left) * (places % 1) if values.dtype.kind == "f" else nearest)


def joined(pieces: list[Piece], span_mm: tuple[float, float]) -> Profile:
    """Over `span_mm` at least. Slices of it that are in no piece's own span are unseen.

    Only the wall is cut at the seams. Obstructions and doubts count wherever a segment found them, since its
    neighbour may have drawn them shorter or not at all.
    """
    profiles = [piece.measurement.profile for piece in pieces]
    top = SLICE_MM * np.floor(min(span_mm[0], profiles[0].grid.top) / SLICE_MM)
    rows = int(np.ceil((max(span_mm[1], profiles[-1].grid.depths[-1]) - top) / SLICE_MM))
    grid = Grid(profiles[0].grid.centreline, float(top), rows, profiles[0].grid.columns)
    radii, seen, photo = np.full(grid.shape, np.nan), np.zeros(grid.shape, bool), np.zeros((*grid.shape, 3), np.uint8)
    circles = {name: np.full((rows, 3), np.nan) for name in ("kasa", "pratt", "inscribed", "centreline")}
    rmse, in_view, matter = np.full(rows, np.nan), np.zeros(rows, bool), []
    for piece, own in zip(pieces, profiles, strict=True):
        taken = (own.grid.depths > piece.top) & (own.grid.depths < piece.bottom)
        taken &= own.in_span | (own.grid.depths < span_mm[0]) | (own.grid.depths > span_mm[1])
        depths, move = own.grid.depths[taken], piece.shaft_from_segment
        at, twist = ((depths - top) // SLICE_MM).astype(int), float(np.arctan2(move[1, 0], move[0, 0]))
        nearest, blend = _turned(own.radii[taken], grid.columns, twist)
        radii[at], seen[at] = (
            np.where(np.isnan(blend), nearest, blend),
            _turned(own.seen[taken], grid.columns, twist)[0],
        )
        seen[at[~own.seen[taken].all(1) & seen[at].all(1)]] = False  # A narrow gap must not fall between columns.
        assert own.photo is not None and own.in_view is not None
        photo[at], rmse[at], in_view[at] = (
            _turned(own.photo[taken], grid.columns, twist)[0],
            own.rmse[taken],
            own.in_view[taken],
        )
        for name, whole in circles.items():
            whole[at] = piece.circles(
                own.grid.centreline.at(depths) if name == "centreline" else getattr(own, name)[taken], depths
            )
        matter.append([transformed(move, points) for points in (own.obstructions, own.cautions)])
    traced = np.isfinite((centres := circles.pop("centreline"))[:, 2])
    obstructions, cautions = (np.concatenate(kind) for kind in zip(*matter, strict=True))
    return Profile(
        grid=replace(grid, centreline=Centreline(grid.depths[traced], centres[traced])),
        radii=radii,
        seen=seen,
        photo=photo,
        obstructions=obstructions,
        cautions=cautions,
        rmse=rmse,
        span_mm=span_mm,
        surface_bound_mm=max(own.surface_bound_mm for own in profiles),
        tip_bound_mm=max(own.tip_bound_mm for own in profiles),
        gap_mm=max(own.gap_mm for own in profiles),
        pass_blockers=merge_blockers(*(profile.pass_blockers for profile in profiles)),
        from_footage=True,
        notes=(),
        in_view=in_view,
        kasa=circles["kasa"],
        pratt=circles["pratt"],
        inscribed=circles["inscribed"],
    )
