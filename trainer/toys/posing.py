"""Cameras for cut-out photos, in a world where the toy stands upright at the origin. Y is up."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from trainer.cameras import Cameras, Lens, frame_along
from trainer.data.crops import Photo, Sources, Window, on_black
from trainer.data.images import resized
from trainer.data.scene import View
from trainer.errors import InputError
from trainer.models.fewview.base import FewViewModel

SHARP_SIDE = 672
OUTLINE_POINTS, DEPTH_STEPS, MAP_SIDE = 48, 64, 168
OUTLINE_ERROR = 0.012  # In half crops.
# How far off a first guess may be: turns about the vertical and the horizontal in radians, then shifts in half crops.
DOUBTS = np.array([0.25, 0.12, 0.12, 0.12, 1.5])

Cutout = UInt8[np.ndarray, "height width 4"]


def sources_of(photos: list[Photo]) -> Sources:
    return Sources.of([[photo.cropped() for photo in photos]], [np.zeros(3)])


def _facing(azimuth: float, up: Float[np.ndarray, " 3"], distance: float) -> Float[np.ndarray, "4 4"]:
    """The camera that looks at the origin and sees this up direction. At azimuth 0 it stands towards +Z."""
    toward, right, vertical = frame_along(up, np.array([0.0, 0.0, -1.0]))
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("y", azimuth).as_matrix() @ np.stack([right, vertical, toward])
    pose[:3, 3] = -distance * pose[:3, 2]
    return pose


def _moved(pose: Float[np.ndarray, "4 4"], change: Float[np.ndarray, " 5"]) -> Float[np.ndarray, "4 4"]:
    orbit, shift = np.eye(4), np.eye(4)
    orbit[:3, :3] = (Rotation.from_euler("y", change[0]) * Rotation.from_rotvec(change[1] * pose[:3, 0])).as_matrix()
    shift[:3, 3] = change[2:]
    return np.asarray(orbit @ pose @ shift)


def agreeing(photos: list[Photo]) -> list[Photo]:
    """Moves all but the first camera until the ray through each point of each outline meets all other silhouettes."""
    small, sights, outside = [photo.cropped(MAP_SIDE) for photo in photos], [], []
    for photo in small:
        mask = np.pad(photo.pixels[..., 3] > 127, MAP_SIDE // 2)
        outside.append(ndimage.distance_transform_edt(~mask) * 2 / MAP_SIDE)
        outline = np.concatenate(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])
        pixels = outline[np.linspace(0, len(outline) - 1, OUTLINE_POINTS).astype(int), 0] + 0.5 - MAP_SIDE // 2
        sights.append(photo.lens.unproject(pixels))

    def poses_after(changes: np.ndarray) -> list[np.ndarray]:
        rows = np.vstack([np.zeros(len(DOUBTS)), changes.reshape(-1, len(DOUBTS)) * DOUBTS])
        return [_moved(photo.world_from_camera, row) for photo, row in zip(photos, rows, strict=True)]

    def gaps(points: np.ndarray, view: int, pose: np.ndarray) -> np.ndarray:
        (x, y, z), lens = ((points - pose[:3, 3]) @ pose[:3, :3]).T, small[view].lens
        pixels = np.stack([lens.fy * y, lens.fx * x]) / z.clip(0.1) + [[lens.cy], [lens.cx]]
        return np.asarray(ndimage.map_coordinates(outside[view], pixels - 0.5 + MAP_SIDE // 2, order=1, mode="nearest"))

    def misses(changes: np.ndarray) -> np.ndarray:
        poses, found = poses_after(changes), [changes]
        for view, pose in enumerate(poses):
            along = np.linalg.norm(pose[:3, 3]) + np.linspace(-1.3, 1.3, DEPTH_STEPS)
            points = (pose[:3, 3] + along[:, None, None] * (sights[view] @ pose[:3, :3].T)).reshape(-1, 3)
            others = [gaps(points, other, poses[other]) for other in range(len(poses)) if other != view]
            found.append(np.max(others, 0).reshape(DEPTH_STEPS, -1).min(0) / OUTLINE_ERROR)
        return np.concatenate(found)

    changes = least_squares(misses, np.zeros(len(DOUBTS) * (len(photos) - 1)), ftol=1e-3, max_nfev=20).x
    return [replace(photo, world_from_camera=pose) for photo, pose in zip(photos, poses_after(changes), strict=True)]


def _centred(cutout: Cutout, focal: float = 4.0, pose: np.ndarray | None = None) -> Photo:
    """The square around the toy, taken as a whole picture. `focal` is in half crops."""
    pixels = Window.around(cutout[..., 3]).cut(on_black(cutout[..., :3], cutout[..., 3]), SHARP_SIDE)
    lens = Lens.square(SHARP_SIDE, focal)
    return Photo(pixels, lens, _facing(0, np.array([0.0, -1.0, 0.0]), focal) if pose is None else pose)


def guessed(model: FewViewModel, cutouts: list[Cutout], azimuths_deg: list[float]) -> list[Photo]:
    """The model guesses each photo's lens and tilt. Several photos are then made to agree."""
    focals, ups = model.aim(sources_of([_centred(cutout) for cutout in cutouts]))
    photos = [
        _centred(cutout, focal, _facing(np.radians(azimuth), up, focal))
        for cutout, azimuth, focal, up in zip(cutouts, azimuths_deg, focals, ups, strict=True)
    ]
    return agreeing(photos) if len(photos) > 1 else photos


def _aimed_at_toy(cutout: Cutout, view: View) -> Photo:
    """Redrawn through a pinhole that looks at the middle of the toy, which also undoes the lens's distortion."""
    lens, pose = view.lens.shrunk(view.lens.width / cutout.shape[1]), view.world_from_camera.copy()
    window = Window.around(cutout[..., 3])
    middle = np.array([window.left, window.top]) + window.side / 2
    turn = frame_along(lens.unproject(middle[None])[0].astype(float), np.eye(3)[0]).T
    pinhole = Lens.square(SHARP_SIDE, lens.fx / (0.55 * window.side))
    places = np.nan_to_num(lens.project(pinhole.unproject(pinhole.pixels()) @ turn.T), nan=-9).astype(np.float32)
    pixels = resized(on_black(cutout[..., :3], cutout[..., 3]), lens.width, lens.height)
    pose[:3, :3] = pose[:3, :3] @ turn
    return Photo(cv2.remap(pixels, places - 0.5, None, cv2.INTER_LINEAR), pinhole, pose)


def placed(model: FewViewModel, cutouts: list[Cutout], views: list[View]) -> list[Photo]:
    """Known cameras, moved as one. The model guesses which way is up."""
    photos = [_aimed_at_toy(cutout, view) for cutout, view in zip(cutouts, views, strict=True)]
    cameras = Cameras.of([photo.lens for photo in photos], [photo.world_from_camera for photo in photos])
    centre, axes = cameras.focus(), cameras.world_from_camera[:, :3, :3]
    x, y, z = np.einsum("vi,vij->jv", centre - cameras.centres, axes)
    if z.min() <= 0 or (np.hypot(x, y) / z * cameras.lenses[:, 2]).max() > SHARP_SIDE / 2:
        raise InputError("The cameras do not look at one toy. Check the poses and the cut-outs.")
    up = np.einsum("vij,vj->i", axes, model.aim(sources_of([_centred(cutout) for cutout in cutouts]))[1])
    toward, right, vertical = frame_along(up, -axes[0, :, 2])
    new_from_world = np.eye(4)
    new_from_world[:3, :3] = np.stack([right, vertical, toward]) * photos[0].lens.fx / (SHARP_SIDE / 2 * z[0])
    new_from_world[:3, 3] = -new_from_world[:3, :3] @ centre
    poses = cameras.moved(new_from_world).world_from_camera
    return [replace(photo, world_from_camera=pose) for photo, pose in zip(photos, poses, strict=True)]
