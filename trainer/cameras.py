"""Lens models, projection and posed cameras."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.kernels import Kernel, inlined


class Lens(NamedTuple):
    """Camera intrinsics, in pixels, with pixel centers at +0.5.

    A ray is mapped to (x, y) by the pinhole projection, by the equidistant one with `fisheye`, or to its longitude
    and latitude in radians with `equirectangular`. With r2 = x^2 + y^2, the distortion is then OpenCV's: a radial gain
    (1 + k1 r2 + ... + k4 r2^4) / (1 + d1 r2 + d2 r2^2 + d3 r2^3), tangential `p1`, `p2` and thin-prism `s1` to `s4`.
    `d1` to `d3` are what OpenCV's rational model calls k4 to k6. Kernels and stored lists rely on the field order.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    fisheye: bool = False
    d1: float = 0.0
    d2: float = 0.0
    d3: float = 0.0
    s1: float = 0.0
    s2: float = 0.0
    s3: float = 0.0
    s4: float = 0.0
    equirectangular: bool = False

    @classmethod
    def square(cls, side: int, focal: float) -> "Lens":
        """A pinhole whose focal length is given in half sides."""
        return cls(side, side, focal * side / 2, focal * side / 2, side / 2, side / 2)

    @classmethod
    def create_panorama(cls, width: int, height: int) -> "Lens":
        """Return the equirectangular lens of a whole sphere, whose central pixel looks along z."""
        return cls(width, height, width / math.tau, height / math.pi, width / 2, height / 2, equirectangular=True)

    def shrunk(self, factor: float) -> "Lens":
        return self.resize(max(1, round(self.width / factor)), max(1, round(self.height / factor)))

    def resize(self, width: int, height: int) -> "Lens":
        """Return the intrinsics of the same image resampled to `width` x `height`."""
        across, down = width / self.width, height / self.height
        return self._replace(
            width=width, height=height, fx=self.fx * across, fy=self.fy * down, cx=self.cx * across, cy=self.cy * down
        )

    def pixels(self, stride: int = 1) -> Float[np.ndarray, "height width 2"]:
        """The centres of every `stride`-th pixel."""
        return np.stack(np.meshgrid(np.arange(0.5, self.width, stride), np.arange(0.5, self.height, stride)), -1)

    def project(self, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
        """Pixels of camera-frame points; NaN outside the picture."""
        return Cameras.of([self], [np.eye(4)]).project(0, points)

    def unproject(self, pixels: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch 3"]:
        """Unit camera-frame directions through pixels."""
        camera = Cameras(np.array([self], np.float64), np.eye(4)[None])
        flat = pixels.reshape(-1, 2)
        return camera.directions(np.zeros(len(flat), np.int64), flat)[0].reshape(*pixels.shape[:-1], 3)


# Columns of a row of `Cameras.lenses`. Kernels take them as constants.
WIDTH, HEIGHT, FX, FY, CX, CY, K1, K2, K3, K4, P1, P2, FISHEYE, D1, D2, D3, S1, S2, S3, S4, EQUIRECTANGULAR = range(21)


@inlined
def _distort(lens: Any, x: float, y: float) -> tuple[float, float, float]:
    """Return distorted normalized coordinates, and the radial slope, which is negative where the model folds."""
    r2 = x * x + y * y
    gain = 1 + r2 * (lens[K1] + r2 * (lens[K2] + r2 * (lens[K3] + r2 * lens[K4])))
    slope = 1 + r2 * (3 * lens[K1] + r2 * (5 * lens[K2] + r2 * (7 * lens[K3] + r2 * 9 * lens[K4])))
    if lens[D1] != 0 or lens[D2] != 0 or lens[D3] != 0:
        denominator = 1 + r2 * (lens[D1] + r2 * (lens[D2] + r2 * lens[D3]))
        gain /= denominator
        slope = (slope - gain * r2 * (2 * lens[D1] + r2 * (4 * lens[D2] + r2 * 6 * lens[D3]))) / denominator
    return (
        x * gain + 2 * lens[P1] * x * y + lens[P2] * (r2 + 2 * x * x) + r2 * (lens[S1] + r2 * lens[S2]),
        y * gain + 2 * lens[P2] * x * y + lens[P1] * (r2 + 2 * y * y) + r2 * (lens[S3] + r2 * lens[S4]),
        min(slope, gain),
    )


@inlined
def project_point(lens: Any, x: float, y: float, z: float) -> tuple[float, float, bool]:
    """Return the pixel of a camera-frame point, and whether it is inside the image."""
    if lens[FISHEYE]:
        off_axis = math.sqrt(x * x + y * y) + 1e-12
        scale = math.atan2(off_axis, z) / off_axis
        a, b = x * scale, y * scale
    elif lens[EQUIRECTANGULAR]:
        a, b = math.atan2(x, z), math.atan2(y, math.sqrt(x * x + z * z))
    elif z > 0:
        scale = 1 / z
        a, b = x * scale, y * scale
    else:
        return 0.0, 0.0, False
    a, b, slope = _distort(lens, a, b)
    u, v = a * lens[FX] + lens[CX], b * lens[FY] + lens[CY]
    return u, v, slope > 0 and 0 <= u < lens[WIDTH] and 0 <= v < lens[HEIGHT]


@inlined
def unproject_point(lens: Any, u: float, v: float) -> tuple[float, float, float]:
    """Return the unit camera-frame direction through pixel (`u`, `v`)."""
    a, b = (u - lens[CX]) / lens[FX], (v - lens[CY]) / lens[FY]
    if lens[EQUIRECTANGULAR]:
        return math.cos(b) * math.sin(a), math.sin(b), math.cos(b) * math.cos(a)
    x, y = a, b
    for _step in range(50):
        reached_a, reached_b, slope = _distort(lens, x, y)
        if abs(reached_a - a) + abs(reached_b - b) < 1e-8 or slope <= 0:
            break
        damping = 0.5 * (max(slope, 0.2) + math.sqrt((reached_a**2 + reached_b**2) / (x * x + y * y)))
        x, y = x - (reached_a - a) / damping, y - (reached_b - b) / damping
    radius = math.sqrt(x * x + y * y) + 1e-12
    if lens[FISHEYE]:
        scale, z = math.sin(radius) / radius, math.cos(radius)
    else:
        scale = z = 1 / math.sqrt(1 + radius * radius)
    return x * scale, y * scale, z


@inlined
def project_world(lens: Any, pose: Any, x: float, y: float, z: float) -> tuple[float, float, bool]:
    """`project_point` for a world point and a `world_from_camera`."""
    x, y, z = x - pose[0, 3], y - pose[1, 3], z - pose[2, 3]
    return project_point(
        lens,
        pose[0, 0] * x + pose[1, 0] * y + pose[2, 0] * z,
        pose[0, 1] * x + pose[1, 1] * y + pose[2, 1] * z,
        pose[0, 2] * x + pose[1, 2] * y + pose[2, 2] * z,
    )


@inlined
def sighted_pixel(u: float, v: float, stride: int, shape: Any) -> tuple[int, int]:
    """The nearest row and column in maps of this shape that hold every `stride`-th pixel."""
    return min(int((v - 0.5) / stride + 0.5), shape[-2] - 1), min(int((u - 0.5) / stride + 0.5), shape[-1] - 1)


@Kernel
def _project(point: int, _: int, lenses: Any, poses: Any, views: Any, points: Any, pixels: Any) -> None:
    view = views[point]
    u, v, seen = project_world(lenses[view], poses[view], points[point, 0], points[point, 1], points[point, 2])
    pixels[point, 0], pixels[point, 1] = (u, v) if seen else (math.nan, math.nan)


@Kernel
def _unproject(ray: int, _: int, lenses: Any, poses: Any, views: Any, pixels: Any, local: Any, world: Any) -> None:
    pose = poses[views[ray]]
    x, y, z = unproject_point(lenses[views[ray]], pixels[ray, 0], pixels[ray, 1])
    local[ray, 0], local[ray, 1], local[ray, 2] = x, y, z
    for axis in range(3):
        world[ray, axis] = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z


@dataclass(frozen=True)
class Cameras:
    """Posed views. Each row of `lenses` holds the fields of a `Lens`."""

    lenses: Float[np.ndarray, "view field"]
    world_from_camera: Float[np.ndarray, "view 4 4"]

    @classmethod
    def of(cls, lenses: list[Lens], world_from_camera: Any) -> "Cameras":
        return cls(np.array(lenses, np.float64), np.ascontiguousarray(world_from_camera, np.float64))

    def __len__(self) -> int:
        return len(self.lenses)

    def __getitem__(self, views: Int[np.ndarray, " chosen"] | Bool[np.ndarray, " view"]) -> "Cameras":
        return Cameras(self.lenses[views], self.world_from_camera[views])

    @property
    def centres(self) -> Float[np.ndarray, "view 3"]:
        return self.world_from_camera[:, :3, 3]

    def lens(self, view: int) -> Lens:
        width, height, *fields = self.lenses[view].tolist()
        lens = Lens(int(width), int(height), *fields)
        return lens._replace(fisheye=bool(lens.fisheye), equirectangular=bool(lens.equirectangular))

    def focus(self) -> Float[np.ndarray, " 3"]:
        """The point nearest all the optical axes. Where they do not converge, a point just ahead of the cameras."""
        axes, middle = self.world_from_camera[:, :3, 2], self.centres.mean(0)
        across = np.eye(3) - axes[:, :, None] * axes[:, None]
        ahead = middle + 2 * np.linalg.norm(self.centres.std(0)) * axes.mean(0)
        pull = (across @ self.centres[..., None]).mean(0)[:, 0] + 0.003 * ahead
        focus = np.linalg.solve(across.mean(0) + 0.003 * np.eye(3), pull)
        return np.asarray(focus if np.median(((focus - self.centres) * axes).sum(1)) > 0 else ahead)

    def up(self) -> Float[np.ndarray, " 3"]:
        """The vertical, if the pictures were taken level: their right-hand axes then lie in the ground plane."""
        rights, up = self.world_from_camera[:, :3, 0], -self.world_from_camera[:, :3, 1].mean(0)
        if np.linalg.norm(rights.mean(0)) < 0.9:
            level = np.linalg.eigh(rights.T @ rights)[1][:, 0]
            up = level * np.sign(level @ up) if abs(level @ up) > 0.5 * np.linalg.norm(up) else up
        return np.asarray(up / np.linalg.norm(up))

    def shrunk(self, factor: float) -> "Cameras":
        return Cameras.of([self.lens(view).shrunk(factor) for view in range(len(self))], self.world_from_camera)

    def moved(self, new_from_world: Float[np.ndarray, "4 4"]) -> "Cameras":
        """The same views in a world changed by a similarity transform."""
        poses = new_from_world @ self.world_from_camera
        poses[:, :3, :3] /= np.linalg.norm(new_from_world[:3, 0])
        return Cameras(self.lenses, poses)

    def project(self, view: int, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
        """Pixels of world points in one view; NaN outside the picture."""
        flat = points.reshape(-1, 3)
        return self.project_each(np.full(len(flat), view), flat).reshape(*points.shape[:-1], 2)

    def project_each(
        self, views: Int[np.ndarray, " point"], points: Float[np.ndarray, "point 3"]
    ) -> Float[np.ndarray, "point 2"]:
        """Each point in its own view."""
        pixels, points = np.empty((len(views), 2)), np.ascontiguousarray(points, np.float64)
        _project((len(views), 1), self.lenses, self.world_from_camera, np.ascontiguousarray(views), points, pixels)
        return pixels

    def directions(
        self, views: Int[np.ndarray, " ray"], pixels: Float[np.ndarray, "ray 2"]
    ) -> tuple[Float[np.ndarray, "ray 3"], Float[np.ndarray, "ray 3"]]:
        """Unit directions through pixels, in each camera's frame and in the world."""
        local, world = np.empty((2, len(views), 3), np.float32)
        pixels = np.ascontiguousarray(pixels, np.float64)
        _unproject((len(views), 1), self.lenses, self.world_from_camera, views, pixels, local, world)
        return local, world


def transformed(new_from_old: Float[np.ndarray, "4 4"], points: Float[np.ndarray, "*batch 3"]) -> np.ndarray:
    return points @ new_from_old[:3, :3].T + new_from_old[:3, 3]


def screwed(motion: Float[np.ndarray, "pose 2"]) -> Float[np.ndarray, "pose 4 4"]:
    """Turns about the z axis in radians, with shifts along it."""
    poses, cos, sin = np.tile(np.eye(4), (len(motion), 1, 1)), np.cos(motion[:, 0]), np.sin(motion[:, 0])
    poses[:, 0, 0], poses[:, 0, 1], poses[:, 1, 0], poses[:, 1, 1], poses[:, 2, 3] = cos, -sin, sin, cos, motion[:, 1]
    return poses


def frame_along(
    forward: Float[np.ndarray, " 3"], hint: Float[np.ndarray, " 3"] | None = None
) -> Float[np.ndarray, "3 3"]:
    """Rows x, y, z of a right-handed frame with z along `forward` and x as near to `hint` as can be."""
    z = forward / np.linalg.norm(forward)
    if hint is None:
        hint = np.eye(3)[0 if abs(z[0]) < 0.9 else 1]
    x = hint - z * (hint @ z)
    x /= np.linalg.norm(x)
    return np.stack([x, np.cross(z, x), z])


def looking_at(eye: np.ndarray, target: np.ndarray, up: np.ndarray) -> Float[np.ndarray, "4 4"]:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = frame_along(target - eye, np.cross(target - eye, up)).T, eye
    return pose


def bearing(azimuth: float, elevation: float) -> Float[np.ndarray, " 3"]:
    """A unit vector where y is up. Azimuth 0 is towards +z, and a quarter turn towards +x; both are in radians."""
    return np.array([np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
