"""The widest rigid capsule that has a continuous path down a bore.

The capsule's travel is cut into layers. A pocket of a layer is an axis along which the capsule can slide through all
of that layer. Between two layers the capsule stands still in depth and moves sideways from one pocket to the next.
Both kinds of move are checked against every point, so the result is the width of an actual path, and can err only
on the narrow side. Layers that limit the result are halved down to `MIN_LAYER_MM`.
"""

import heapq
import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from trainer.shaft.axis import Centreline
from trainer.shaft.geometry.cylinders import compute_squared_distances, gather_points, sweep_axis
from trainer.shaft.passage import MAX_POCKET_COUNT, Placement, Window
from trainer.shaft.wall_map import SLICE_MM, Grid

MIN_LAYER_MM = 5.0
TOLERANCE_MM = 0.05
CONTACT_MM = 0.1  # A point this near the capsule's surface touches it.
ARC_SEGMENT_COUNT = 24
# A grate or a plug has too many pockets to compare. Below this fraction of the bore, the tolerance is relative.
CROWDED_FRACTION, CROWDED_TOLERANCE = 0.2, 0.1

Layer = tuple[float, float]  # The first and last depth of the capsule's top.


class BoreSurface:
    """A wall of `radii` on `grid`, and `extra_points` inside it. Points are made one window at a time.

    A wall that is smooth over `step_mm`, because the scan is no finer, is sampled at about that step.
    """

    def __init__(
        self,
        grid: Grid,
        radii: Float[np.ndarray, "row column"],
        extra_points: Float[np.ndarray, "point 3"],
        step_mm: float = 0.0,
    ) -> None:
        self.centerline: Centreline = grid.centreline
        cell_width_mm = 2 * np.pi * self.centerline.circles[:, 2].max() / grid.columns
        rows, columns = (slice(None, None, int(np.clip(step_mm / mm, 1, 3))) for mm in (SLICE_MM, cell_width_mm))
        self.radii = np.ascontiguousarray(radii[rows, columns], np.float32)
        self.depths = grid.depths[rows].copy()
        self.directions = np.array([np.cos(grid.azimuths[columns]), np.sin(grid.azimuths[columns])])
        self.centers = np.column_stack([self.centerline.at(self.depths)[:, :2], self.depths])
        self.extra_points = np.ascontiguousarray(extra_points[np.argsort(extra_points[:, 2])], float)
        self.extra_depths = self.extra_points[:, 2].copy()

    def get_window(self, top: float, bottom: float) -> Window:
        rows, extras = (
            slice(np.searchsorted(depths, top), np.searchsorted(depths, bottom, "right"))
            for depths in (self.depths, self.extra_depths)
        )
        points = gather_points(self.radii[rows], self.centers[rows], self.directions, self.extra_points[extras])
        stations = np.linspace(top, bottom, 17)
        return Window(points, (top + bottom) / 2, (bottom - top) / 2, stations, self.centerline.at(stations))


@dataclass(frozen=True)
class Bottleneck:
    """The narrowest `placement` of a path, which holds for the points from `window_mm[0]` to `window_mm[1]`."""

    placement: Placement
    window_mm: tuple[float, float]

    @property
    def diameter(self) -> float:
        return self.placement.diameter

    def find_contact_point(self, surface: BoreSurface) -> Float[np.ndarray, " 3"]:
        """Return the touching point that reaches furthest in from the bore's circle."""
        window = surface.get_window(*self.window_mm)
        axis = self.placement.get_axis(window.depth)
        distances = np.sqrt(compute_squared_distances(window.points, axis, window.depth).clip(0))
        touching = window.points.T[distances < distances.min() + CONTACT_MM]
        return np.array(touching[surface.centerline.polar(touching)[1].argmin()])


@dataclass(frozen=True)
class _Path:
    end: Placement
    bottleneck: Bottleneck


def _move_sideways(window: Window, start: Placement, end: Placement, required_mm: float) -> Placement:
    """Return the narrowest placement of the best move from `start` to `end`: straight, or around the bore's center."""
    first, last = start.get_axis(window.depth), end.get_axis(window.depth)

    def follow(axes: np.ndarray, abandon_mm: float) -> Placement:
        narrowest = replace(start, diameter=math.inf)
        for before, after in pairwise(axes):
            diameter, fraction = sweep_axis(window.points, before, after, window.depth)
            if diameter < narrowest.diameter:
                axis = before + fraction * (after - before)
                narrowest = Placement(axis[:2], axis[2:], window.depth, diameter)
            if diameter <= abandon_mm:
                break
        return narrowest

    best = follow(np.array([first, last]), 0.0)
    center_x, center_y, radius = window.circles[len(window.circles) // 2]
    offsets = [complex(axis[0] - center_x, axis[1] - center_y) for axis in (first, last)]
    if min(map(abs, offsets)) > 0.2 * radius and abs(offsets[1] - offsets[0]) > 0.1 * radius:
        angle = np.angle(offsets[1] / offsets[0])
        for sweep_angle in (angle, angle - math.copysign(2 * np.pi, angle)):
            if best.diameter >= required_mm:
                break
            axes = np.linspace(first, last, ARC_SEGMENT_COUNT + 1)
            angles = np.angle(offsets[0]) + np.linspace(0, sweep_angle, len(axes))
            distances = np.linspace(abs(offsets[0]), abs(offsets[1]), len(axes))
            axes[:, 0], axes[:, 1] = center_x + distances * np.cos(angles), center_y + distances * np.sin(angles)
            best = max(best, follow(axes, best.diameter), key=lambda placement: placement.diameter)
    return best


class _PathSearch:
    def __init__(self, surface: BoreSurface, span_mm: tuple[float, float], length_mm: float) -> None:
        self.surface = surface
        self.tolerance_mm = TOLERANCE_MM
        self.length_mm = min(length_mm, span_mm[1] - span_mm[0])
        travel_mm = span_mm[1] - span_mm[0] - self.length_mm
        layer_count = max(math.ceil(travel_mm / max(self.length_mm / 2, 250)), 1)
        self.pockets: dict[Layer, list[Placement]] = {}
        for layer in pairwise(np.linspace(span_mm[0], span_mm[0] + travel_mm, layer_count + 1).tolist()):
            self._add_layer(layer)

    def _add_layer(self, layer: Layer) -> None:
        self.pockets[layer] = self.surface.get_window(layer[0], layer[1] + self.length_mm).find_pockets()

    def get_width(self, layer: Layer) -> float:
        return self.pockets[layer][0].diameter

    def split_layer(self, layer: Layer) -> list[Layer]:
        """Replace `layer` by its halves and return them; none if it is already at the finest size."""
        if layer[1] - layer[0] <= MIN_LAYER_MM:
            return []
        middle = (layer[0] + layer[1]) / 2
        halves = [(layer[0], middle), (middle, layer[1])]
        inherited = self.pockets.pop(layer)[0]
        for half in halves:
            self._add_layer(half)
            if (
                self.get_width(half) < inherited.diameter - self.tolerance_mm
            ):  # A subset of the points cannot be narrower.
                window = self.surface.get_window(half[0], half[1] + self.length_mm)
                self.pockets[half].append(window.fit_cylinder(inherited))
                self.pockets[half].sort(key=lambda pocket: -pocket.diameter)
        return halves

    def refine_narrowest(self, upper_bound_mm: float) -> float:
        """Split layers until none is narrower than a finest one or `upper_bound_mm`. Return that limit."""
        queue = sorted((self.get_width(layer), layer) for layer in self.pockets)
        while queue and queue[0][0] < upper_bound_mm - self.tolerance_mm:
            layer = heapq.heappop(queue)[1]
            while self.get_width(layer) < upper_bound_mm - self.tolerance_mm and (halves := self.split_layer(layer)):
                layer, wider = sorted(halves, key=self.get_width)
                heapq.heappush(queue, (self.get_width(wider), wider))
            upper_bound_mm = min(upper_bound_mm, self.get_width(layer))
            bore_mm = 2 * self.surface.centerline.at(np.array([layer[0], layer[1] + self.length_mm]))[:, 2].min()
            if upper_bound_mm < CROWDED_FRACTION * bore_mm:
                self.tolerance_mm = max(TOLERANCE_MM, CROWDED_TOLERANCE * upper_bound_mm)
        return upper_bound_mm

    def _extend(self, path: _Path, pocket: Placement, layer: Layer, junction: Window, target_mm: float) -> _Path:
        required_mm = min(path.bottleneck.diameter, pocket.diameter, target_mm) - self.tolerance_mm
        bottlenecks = (
            path.bottleneck,
            Bottleneck(pocket, (layer[0], layer[1] + self.length_mm)),
            Bottleneck(_move_sideways(junction, path.end, pocket, required_mm), (layer[0], layer[0] + self.length_mm)),
        )
        return _Path(pocket, min(bottlenecks, key=lambda bottleneck: bottleneck.diameter))

    def connect_layers(self, target_mm: float) -> tuple[Bottleneck, set[Layer]]:
        """Return the bottleneck of the widest path, and the layers at which a path lost width in a sideways move."""
        layers, lossy_layers = sorted(self.pockets), set()
        first_window = layers[0][0], layers[0][1] + self.length_mm
        paths = [_Path(pocket, Bottleneck(pocket, first_window)) for pocket in self.pockets[layers[0]]]

        def get_path_width(path: _Path) -> float:
            return path.bottleneck.diameter

        def is_lossless(path: _Path, extended: _Path) -> bool:
            return (
                get_path_width(extended)
                >= min(get_path_width(path), extended.end.diameter, target_mm) - self.tolerance_mm
            )

        for previous_layer, layer in pairwise(layers):
            junction = self.surface.get_window(layer[0], layer[0] + self.length_mm)
            extended_paths: list[_Path] = []
            for pocket in self.pockets[layer]:
                candidates: list[_Path] = []
                for path in sorted(paths, key=lambda path: np.hypot(*(path.end.at(pocket.depth) - pocket.centre))):
                    width_mm = max(map(get_path_width, candidates), default=-math.inf)
                    if min(get_path_width(path), pocket.diameter, target_mm) > width_mm + self.tolerance_mm:
                        candidates.append(self._extend(path, pocket, layer, junction, target_mm))
                extended_paths.append(max(candidates, key=get_path_width))
            best_mm = max(map(get_path_width, extended_paths))
            for path in paths:  # A path that the layer's own pockets would narrow may go on near its present axis.
                if min(get_path_width(path), target_mm) > best_mm + self.tolerance_mm:
                    window = self.surface.get_window(layer[0], layer[1] + self.length_mm)
                    extended_paths.append(self._extend(path, window.fit_cylinder(path.end), layer, junction, target_mm))
            if (
                not all(is_lossless(paths[0], extended) for extended in extended_paths)
                or best_mm < min(get_path_width(paths[0]), target_mm) - self.tolerance_mm
            ):
                lossy_layers |= {previous_layer, layer}
            paths = sorted(extended_paths, key=get_path_width, reverse=True)[: MAX_POCKET_COUNT + 2]
        return paths[0].bottleneck, lossy_layers


def find_widest_path(
    surface: BoreSurface, span_mm: tuple[float, float], length_mm: float, upper_bound_mm: float = math.inf
) -> Bottleneck:
    """Return the bottleneck of the widest path for a capsule of `length_mm` through `span_mm`.

    The search stops refining once it has a path of `upper_bound_mm`.
    """
    search = _PathSearch(surface, span_mm, length_mm)
    target_mm = search.refine_narrowest(upper_bound_mm)
    best, lossy_layers = search.connect_layers(target_mm)
    while best.diameter < target_mm - 4 * search.tolerance_mm:
        halves = [half for layer in sorted(lossy_layers) for half in search.split_layer(layer)]
        if (
            not halves
            or search.tolerance_mm > TOLERANCE_MM
            or len(halves) > 16 * (span_mm[1] - span_mm[0]) / search.length_mm
        ):
            break
        bottleneck, lossy_layers = search.connect_layers(target_mm)
        best = max(best, bottleneck, key=lambda bottleneck: bottleneck.diameter)
    return best
