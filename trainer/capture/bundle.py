"""A rig's poses, its lenses and the points that it saw, adjusted together by COLMAP's solver."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pycolmap
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from trainer.cameras import Cameras, Lens
from trainer.capture.keyframes import Keyframe
from trainer.capture.tracks import Tracks
from trainer.data.dataparsers.colmap_cameras import from_lens, to_lens
from trainer.errors import InputError

MIN_SIGHTS = 10
NOT_A_BORE = "The footage does not look like a descent through a bore"
TOO_PLAIN = f"{NOT_A_BORE}, or its wall is too plain: too little of it could be followed between frames."


def _rigid(matrix: np.ndarray) -> pycolmap.Rigid3d:
    """The inverse, which COLMAP wants."""
    return pycolmap.Rigid3d(matrix[:3]).inverse()


def _matrix(inverse: pycolmap.Rigid3d) -> np.ndarray:
    return np.vstack([inverse.inverse().matrix(), [0, 0, 0, 1]])


@dataclass(frozen=True)
class Bundle:
    """A frame's pose is that of its `station`, then its camera's mount. `tracks` index `frames` and `points`.

    Frames that were taken together share a station.
    """

    frames: list[Keyframe]
    lenses: list[Lens]
    stations: Int[np.ndarray, " frame"]
    world_from_rig: Float[np.ndarray, "station 4 4"]
    rig_from_camera: Float[np.ndarray, "sensor 4 4"]
    points: Float[np.ndarray, "point 3"]
    tracks: Tracks

    @cached_property
    def sensors(self) -> Int[np.ndarray, " frame"]:
        return np.array([frame.sensor for frame in self.frames])

    @cached_property
    def instants(self) -> Int[np.ndarray, " frame"]:
        return np.array([frame.instant for frame in self.frames])

    @cached_property
    def cameras(self) -> Cameras:
        poses = self.world_from_rig[self.stations] @ self.rig_from_camera[self.sensors]
        return Cameras.of([self.lenses[sensor] for sensor in self.sensors], poses)

    @cached_property
    def misses(self) -> Float[np.ndarray, "sight 2"]:
        """From each point's projection to its sighting, in pixels; NaN where it projects outside the picture."""
        tracks = self.tracks
        return np.asarray(tracks.pixels - self.cameras.project_each(tracks.views, self.points[tracks.points]))

    @property
    def scatter_px(self) -> float:
        return float(np.nanmedian(np.linalg.norm(self.misses, axis=1)))

    @property
    def seen_points(self) -> Float[np.ndarray, "point 3"]:
        return self.points[np.unique(self.tracks.points)]

    def moved(self, new_from_world: Float[np.ndarray, "4 4"]) -> "Bundle":
        """By a similarity."""
        scale = np.linalg.norm(new_from_world[:3, 0])
        grown, shrunk = np.diag([scale] * 3 + [1]), np.diag([1 / scale] * 3 + [1])
        return replace(
            self,
            world_from_rig=new_from_world @ self.world_from_rig @ shrunk,
            rig_from_camera=grown @ self.rig_from_camera @ shrunk,
            points=self.points @ new_from_world[:3, :3].T + new_from_world[:3, 3],
        )

    def only(self, kept: np.ndarray) -> "Bundle":
        """With the frames that are marked."""
        tracks = self.tracks[kept[self.tracks.views]]
        return replace(
            self,
            frames=[frame for frame, keep in zip(self.frames, kept, strict=True) if keep],
            stations=self.stations[kept],
            tracks=replace(tracks, views=(np.cumsum(kept) - 1)[tracks.views]).pruned(),
        )

    def loosened(self) -> "Bundle":
        """With a station for each frame."""
        return replace(self, stations=np.arange(len(self.frames)), world_from_rig=self.world_from_rig[self.stations])

    def held_together(self, least: int = 1) -> "Bundle":
        """The largest run of instants that share `least` times `MIN_SIGHTS` points, less stations that see fewer."""
        tracks, shape = self.tracks, (self.instants.max() + 1, len(self.points))
        sights = coo_array((np.ones(len(tracks.points)), (self.instants[tracks.views], tracks.points)), shape)
        labels = connected_components(sights @ sights.T >= MIN_SIGHTS * least, directed=False)[1][self.instants]
        seen = np.bincount(self.stations[tracks.views], minlength=len(self.world_from_rig))[self.stations]
        kept = self.only((labels == np.bincount(labels).argmax()) & (seen >= MIN_SIGHTS * least))
        if len(set(kept.instants)) < 3 or len(kept.seen_points) < 5 * MIN_SIGHTS:
            raise InputError(TOO_PLAIN)
        return kept

    def without_outliers(self) -> "Bundle":
        close = np.linalg.norm(self.misses, axis=1) < 4 * self.scatter_px
        return replace(self, tracks=self.tracks[close].pruned()).held_together()

    def _model(self, free_lens: bool) -> tuple[pycolmap.Reconstruction, np.ndarray]:
        """COLMAP's numbers are ours plus one, and its rig's frame is the first camera's. Also the points' numbers."""
        model, rig, tracks = pycolmap.Reconstruction(), pycolmap.Rig(rig_id=1), self.tracks
        lead = self.rig_from_camera[self.sensors.min()]
        for sensor in np.unique(self.sensors).tolist():
            camera = from_lens(self.lenses[sensor], radial=free_lens)
            camera.camera_id = sensor + 1
            model.add_camera(camera)
            if sensor == self.sensors.min():
                rig.add_ref_sensor(camera.sensor_id)
            else:
                rig.add_sensor(camera.sensor_id, _rigid(np.linalg.inv(lead) @ self.rig_from_camera[sensor]))
        model.add_rig(rig)
        pixels = tracks.pixels
        if free_lens:
            pixels = pixels * (self.cameras.lenses[:, 2:3] / self.cameras.lenses[:, 2:4])[tracks.views]
        order, places = np.argsort(tracks.views, kind="stable"), np.empty(len(tracks.views), int)
        groups = np.split(order, np.searchsorted(tracks.views[order], np.arange(1, len(self.frames))))
        for station in np.unique(self.stations).tolist():
            pose = _rigid(self.world_from_rig[station] @ lead)
            frame, images = pycolmap.Frame(frame_id=station + 1, rig_id=1, rig_from_world=pose), []
            for view in np.flatnonzero(self.stations == station).tolist():
                places[groups[view]] = np.arange(len(groups[view]))
                images.append(pycolmap.Image(str(view), pixels[groups[view]], int(self.sensors[view]) + 1, view + 1))
                images[-1].frame_id = frame.frame_id
                frame.add_data_id(images[-1].data_id)
            model.add_frame(frame)
            for image in images:
                model.add_image(image)
        sights = list(map(pycolmap.TrackElement, (tracks.views + 1).tolist(), places.tolist()))
        numbers, firsts = np.unique(tracks.points, return_index=True)
        for number, first, end in zip(numbers, firsts, [*firsts[1:], len(sights)], strict=True):
            model.add_point3D(self.points[number], pycolmap.Track(sights[first:end]))
        return model, numbers

    def adjusted(self, steps: int, outlier_px: float, free: tuple[str, ...] = ()) -> "Bundle":
        """Poses and points move, and whichever of "mounts", "distortion", "centre" and "focal" are `free`."""
        model, numbers = self._model(free_lens := "distortion" in free)
        options = pycolmap.BundleAdjustmentOptions(
            refine_sensor_from_rig="mounts" in free,
            refine_extra_params=free_lens,
            refine_principal_point="centre" in free,
            refine_focal_length="focal" in free,
            print_summary=False,
        )
        options.ceres.loss_function_type, options.ceres.loss_function_scale = "SOFT_L1", outlier_px
        solver, config = options.ceres.solver_options, pycolmap.BundleAdjustmentConfig()
        solver.max_num_iterations, solver.function_tolerance = steps, 1e-6 if free_lens else 2e-4
        solver.num_threads = 1  # More would add up in another order each time.
        options.ceres.max_num_images_direct_sparse_cpu_solver = 10**6
        for image in model.reg_image_ids():
            config.add_image(image)
        pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
        pycolmap.create_default_bundle_adjuster(options, config, model).solve()

        lead, lenses = self.rig_from_camera[self.sensors.min()], list(self.lenses)
        rigs, mounts, points = self.world_from_rig.copy(), self.rig_from_camera.copy(), self.points.copy()
        for number, frame in model.frames.items():
            rigs[number - 1] = _matrix(frame.rig_from_world) @ np.linalg.inv(lead)
        for sensor, mount in model.rig(1).non_ref_sensors.items():
            mounts[sensor.id - 1] = lead @ _matrix(mount)
        for number, camera in model.cameras.items() if free_lens else ():
            lens, before = to_lens(camera), lenses[number - 1]
            lenses[number - 1] = lens._replace(fy=lens.fy * before.fy / before.fx, cy=lens.cy * before.fy / before.fx)
        points[numbers] = [model.point3D(place + 1).xyz for place in range(len(numbers))]
        return replace(self, lenses=lenses, world_from_rig=rigs, rig_from_camera=mounts, points=points)
