"""Pictures laid out on the unrolled wall, where texture has one scale and descent is a plain shift.

Lengths are in radii of the bore, and z is its axis.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage

from trainer.cameras import Cameras
from trainer.capture.keyframes import Keyframe
from trainer.data.images import DARK, flat_field, resized
from trainer.progress import threaded
from trainer.shaft.axis import Centreline, trace_bore
from trainer.shaft.sparse_wall import fit_wall

REACH = 3.0  # Further along the bore than this, the wall is too oblique.
MAP_STEP = 4  # The projection is exact at every so many pixels, and linear between.
FLAT_BLUR = 7


@dataclass(frozen=True)
class Surface:
    """A wall: `radii` about a centreline, from its first depth to its last and once around."""

    centreline: Centreline
    radii: Float[np.ndarray, "row column"]

    @classmethod
    def through(cls, points: Float[np.ndarray, "point 3"]) -> "Surface":
        centreline = trace_bore(points)
        return cls(centreline, fit_wall(points, centreline, *centreline.depths[[0, -1]])[0])

    def at(self, azimuths: np.ndarray, depths: np.ndarray) -> Float[np.ndarray, "*batch 3"]:
        rows = np.interp(depths, self.centreline.depths[[0, -1]], [0, len(self.radii) - 1])
        places = np.broadcast_arrays(rows, azimuths / (2 * np.pi) * self.radii.shape[1])
        radii, centres = (
            ndimage.map_coordinates(self.radii, places, order=1, mode="grid-wrap"),
            self.centreline.at(depths),
        )
        across = centres[..., 0] + radii * np.cos(azimuths), centres[..., 1] + radii * np.sin(azimuths)
        return np.stack(np.broadcast_arrays(*across, depths), -1)


CYLINDER = Surface(Centreline(np.array([0.0, 1.0]), np.array([[0.0, 0, 1]] * 2)), np.ones((2, 4)))


@dataclass(frozen=True)
class Tile:
    """One view's part of the wall at even contrast. Its pixel (0, 0) is the wall's pixel `corner`.

    `margin` is each pixel's distance from the nearest one that the view does not show.
    """

    pixels: UInt8[np.ndarray, "row column"]
    margin: UInt8[np.ndarray, "row column"]
    corner: Float[np.ndarray, " 2"]
    around: int

    def local(self, places: Float[np.ndarray, "place 2"]) -> Float[np.ndarray, "place 2"]:
        """Of the wall's pixels."""
        local = places - self.corner
        local[:, 0] %= self.around
        return local

    def margin_at(self, local: Float[np.ndarray, "place 2"]) -> UInt8[np.ndarray, " place"]:
        columns, rows = np.rint(local).astype(int).T
        height, width = self.margin.shape
        within = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        return np.asarray(self.margin[rows * within, columns * within] * within)

    @property
    def signed(self) -> Float[np.ndarray, "row column"]:
        return self.pixels - np.float32(128)


def grey_pictures(frames: list[Keyframe], focal: float) -> list[UInt8[np.ndarray, "height width"]]:
    """At no more than this focal length, and 0 where masked."""

    def load(frame: Keyframe) -> np.ndarray:
        lens = frame.lens.shrunk(max(1.0, frame.lens.fx / focal))
        return frame.grey(lens.width, lens.height)

    return threaded(load, frames, "Loading keyframes")


def crossing(origins: np.ndarray, directions: np.ndarray) -> Float[np.ndarray, "ray 3"]:
    """Where rays from inside meet the unit cylinder."""
    flat, along = (directions[:, :2] ** 2).sum(1) + 1e-9, (origins[..., :2] * directions[:, :2]).sum(1)
    room = np.maximum(1 - (origins[..., :2] ** 2).sum(-1), 0.01)
    return np.asarray(origins + directions * ((np.sqrt(along**2 + flat * room) - along) / flat)[:, None])


def _window(cameras: Cameras, view: int, surface: Surface) -> Float[np.ndarray, " 4"]:
    """The least azimuth and depth that a view shows, and the extent of each."""
    lens, pose = cameras.lens(view), cameras.world_from_camera[view]
    centre = surface.centreline.at(pose[2, 3]) * [1, 1, 0]
    hits = crossing(pose[:3, 3] - centre, lens.unproject(lens.pixels(lens.width // 40).reshape(-1, 2)) @ pose[:3, :3].T)
    hits = hits[np.abs(hits[:, 2] - pose[2, 3]) <= max(REACH, np.abs(hits[:, 2] - pose[2, 3]).min())]
    facing = np.arctan2(pose[1, 2], pose[0, 2])
    turned = (np.arctan2(hits[:, 1], hits[:, 0]) - facing + np.pi) % (2 * np.pi) - np.pi
    return np.array(
        [facing + turned.min() - 0.06, hits[:, 2].min() - 0.06, np.ptp(turned) + 0.12, np.ptp(hits[:, 2]) + 0.12]
    )


def unroll(pictures: list[np.ndarray], cameras: Cameras, surface: Surface, around: int) -> list[Tile]:
    """Tiles of one size, with `around` pixels in a turn and square pixels on a wall of unit radius."""
    density = around / (2 * np.pi)
    windows = np.array([_window(cameras, view, surface) for view in range(len(cameras))]) * density
    steps = np.ceil(windows[:, 2:].max(0).clip(max=[around, 2 * REACH * density]) / MAP_STEP).astype(int)
    nodes = [(np.arange(count) + 0.5) * MAP_STEP - 0.5 for count in steps]
    roomy = Cameras(cameras.lenses.copy(), cameras.world_from_camera)  # So that nodes just outside a picture count.
    roomy.lenses[:, 4:6] += roomy.lenses[:, :2]
    roomy.lenses[:, :2] *= 3

    def one(view: int) -> Tile:
        corner, lens = np.floor(windows[view, :2]), cameras.lens(view)
        small = lens.shrunk(max(lens.width / pictures[view].shape[1], lens.fx / (2 * density)))
        size = np.array([lens.width, lens.height])
        points = surface.at((corner[0] + nodes[0]) / density, (corner[1] + nodes[1][:, None]) / density)
        source = (roomy.project(view, points) - size) * [small.width, small.height] / size - 0.5
        source = cv2.resize(np.nan_to_num(source, nan=-1e5).astype(np.float32), None, fx=MAP_STEP, fy=MAP_STEP)
        grey = np.where(pictures[view] > DARK, pictures[view], np.float32(np.nan))
        grey = cv2.remap(resized(grey, small.width, small.height), source, None, cv2.INTER_LINEAR, borderValue=np.nan)
        grey = np.nan_to_num(cv2.GaussianBlur(grey, (3, 3), 0.8), copy=False)
        grey[[0, 1, -2, -1]] = grey[:, [0, 1, -2, -1]] = 0
        margin = cv2.distanceTransform((grey > 0).astype(np.uint8), cv2.DIST_L1, 3, dstType=cv2.CV_8U)
        return Tile(flat_field(grey, FLAT_BLUR), margin, corner, around)

    return threaded(one, range(len(cameras)), "Unrolling")


def to_pixels(places: np.ndarray, views: np.ndarray, cameras: Cameras, surface: Surface, around: int) -> np.ndarray:
    """Where the wall's pixels lie in these views' pictures; NaN outside them."""
    return cameras.project_each(views, surface.at(*(places.T * 2 * np.pi / around)))
