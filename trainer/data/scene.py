"""A scene: posed pictures, and for a shaft what is known about their scale."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from trainer.cameras import Cameras, Lens
from trainer.data.images import require_shape, resized
from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.io.images import name_order, read_image, read_mask, read_samples
from trainer.progress import note

TEST_EVERY, FIRST_TEST = 10, 5
FLIP_Y_Z = np.diag([1.0, -1.0, -1.0, 1.0])  # OpenGL camera axes to OpenCV's, and back.
MAX_ORIGIN_DISTANCE = 500  # In extents of the camera centers. Up to there, float32 rays resolve 3e-5 of the extent.


def create_transform(rows: Float[np.ndarray, "row 4"]) -> Float[np.ndarray, "4 4"]:
    """Complete a 3 x 4 or 4 x 4 affine transform. Raise `ValueError` unless it is finite and invertible."""
    if rows.shape not in ((3, 4), (4, 4)):
        raise ValueError(f"a transform has the shape {rows.shape}, not 4 x 4")
    matrix = np.vstack([rows[:3], [0.0, 0.0, 0.0, 1.0]])
    if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-12:
        raise ValueError("a transform is not finite and invertible")
    return matrix


def create_pose(rows: Float[np.ndarray, "row 4"]) -> Float[np.ndarray, "4 4"]:
    """As `create_transform`, with any scale removed from the axes."""
    pose = create_transform(rows)
    pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)
    return pose


def create_translation(offset: Float[np.ndarray, " 3"]) -> Float[np.ndarray, "4 4"]:
    return create_transform(np.column_stack([np.eye(3), offset]))


@dataclass(frozen=True)
class View:
    """One picture. `sensor` numbers a rig's cameras; `test` is set where the data set chose a split.

    `depth` is a shaft view's depth frame: camera z in mm, and 0 where unknown.
    `convert_color` is false in scenes before format 4, whose models were trained without ICC profiles applied.
    `border_px` is the width of an unusable margin, in a view without a `mask`. Writing a scene turns it into one.
    """

    name: str
    image: Path
    lens: Lens
    world_from_camera: Float[np.ndarray, "4 4"]
    mask: Path | None = None
    sensor: int = 0
    test: bool | None = None
    depth: Path | None = None
    convert_color: bool = True
    border_px: int = 0

    def pixels(self, lens: Lens) -> UInt8[np.ndarray, "height width 4"]:
        """RGBA at the size of `lens`."""
        return self._resize(self.image, read_image(self.image, "RGBA", False, self.convert_color), lens)

    def usable(self, lens: Lens) -> Bool[np.ndarray, "height width"]:
        """The pixels that the mask does not black out."""
        if not self.mask:
            border = math.ceil(self.border_px * lens.width / self.lens.width)
            usable = np.zeros((lens.height, lens.width), bool)
            usable[border : lens.height - border, border : lens.width - border] = True
            return usable
        return self._resize(self.mask, read_mask(self.mask) * np.uint8(255), lens) > 127

    def measured_z(self, lens: Lens) -> Float[np.ndarray, "height width"]:
        """The depth frame at the size of `lens`; NaN where it has no reading, or mixes near and far."""
        z = read_samples(self.depth).astype(np.float32) if self.depth else np.zeros((1, 1), np.float32)
        z[cv2.morphologyEx(z, cv2.MORPH_GRADIENT, np.ones((3, 3))) >= 0.1 * z] = np.nan
        return cv2.resize(z, (lens.width, lens.height))

    def _resize(self, path: Path, pixels: np.ndarray, lens: Lens) -> np.ndarray:
        require_shape(path, pixels, self.lens.width, self.lens.height)
        return resized(pixels, lens.width, lens.height)


@dataclass(frozen=True)
class Scene:
    """Views in name order. `output_from_world` returns exports to the frame that the user's poses began in.

    `validation_views` are those that the data set holds out of both training and testing; they are not in `views`.
    `origin` is the offset that was subtracted from the input's poses to bring them within float32's precision.
    """

    views: list[View]
    points: Float[np.ndarray, "point 3"] = field(default_factory=lambda: np.empty((0, 3)))
    survey: Survey | None = None
    output_from_world: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    true_cloud: Path | None = None
    validation_views: list[View] = field(default_factory=list)
    origin: Float[np.ndarray, " 3"] = field(default_factory=lambda: np.zeros(3))

    def __post_init__(self) -> None:
        self.views.sort(key=lambda view: name_order(view.name))

    @property
    def cameras(self) -> Cameras:
        return Cameras.of([view.lens for view in self.views], [view.world_from_camera for view in self.views])

    @property
    def test(self) -> Bool[np.ndarray, " view"]:
        """The data set's own test views; failing those, every tenth from the sixth."""
        if any(view.test for view in self.views):
            return np.array([bool(view.test) for view in self.views])
        return np.arange(len(self.views)) % TEST_EVERY == FIRST_TEST

    def move_origin(self, origin: Float[np.ndarray, " 3"]) -> "Scene":
        """Return the same scene with another `origin`. Exports stay where they were."""
        new_from_old = create_translation(self.origin - origin)
        views, validation_views = (
            [replace(view, world_from_camera=new_from_old @ view.world_from_camera) for view in group]
            for group in (self.views, self.validation_views)
        )
        return replace(
            self,
            views=views,
            validation_views=validation_views,
            points=self.points + new_from_old[:3, 3],
            output_from_world=self.output_from_world @ np.linalg.inv(new_from_old),
            origin=origin,
        )

    def recenter_if_distant(self) -> "Scene":
        """Move the origin to the cameras if they are too far from it for float32, as UTM coordinates are."""
        centers = self.cameras.centres
        extent = np.ptp(centers, axis=0).max()
        if not 0 < MAX_ORIGIN_DISTANCE * extent < np.abs(centers).max():
            return self
        return self.move_origin(self.origin + centers.mean(0).round(-int(np.floor(np.log10(extent)))))

    def without_missing(self, source: Path) -> "Scene":
        """Count and drop the views whose pictures are listed but absent."""
        present = [view for view in self.views if view.image.is_file()]
        if len(present) < 2:
            raise InputError(
                f"{source} lists {len(self.views)} pictures and {len(present)} exist; at least 2 are needed."
            )
        if len(present) < len(self.views):
            note(f"{len(self.views) - len(present)} of {len(self.views)} listed pictures are missing and were skipped.")
        return replace(self, views=present)
