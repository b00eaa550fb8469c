"""Lowers a camera or a rig down a simulated shaft, and writes the capture and its truth."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image

from trainer.cameras import Lens, looking_at
from trainer.data.images import resized
from trainer.data.simulate import blemishes, conditions
from trainer.data.simulate.descent import RATE_HZ, Descent
from trainer.data.simulate.geometry import Dent, Shaft
from trainer.data.simulate.raytracer import Raytracer
from trainer.data.simulate.truth import write_truth
from trainer.errors import InputError
from trainer.files import replacing, require_unused, write_json, write_text
from trainer.io.images import to_bytes
from trainer.io.video import write_video
from trainer.progress import track

RIG_TILT_DEG = 42.0
SUPERSAMPLING = 1.5
FIELD_S = 0.02
DEPTH_GAIN, DEPTH_NOISE = 1.01, 0.003
FOCAL_BOUND_PCT = 0.05  # The calibration is exact, and says so.
LENS_KEYS = ("width", "height", "fx", "fy", "cx", "cy", "k1", "k2", "fisheye")


@dataclass(frozen=True)
class Filming:
    """A `rig` is four tilted cameras that save frames; otherwise one wide, distorted camera saves a video."""

    rig: bool = True
    width: int = 480
    step_mm: float = 25.0
    contrast: float = 1.0
    blurred_share: float = 0.3
    blank_mm: tuple[float, float] | None = None
    winch_noise_mm: float = 0.7
    seed: int = 0
    conditions: tuple[str, ...] = ()


DEMO = Shaft(length_mm=1700, dents=(Dent(1000, 120, 30),)), Filming(rig=False, width=720)


def _mounts(shaft: Shaft, filming: Filming, rng: np.random.Generator) -> list[tuple[Lens, Float[np.ndarray, "4 4"]]]:
    """Each camera's lens and `rig_from_camera`."""
    width, height = filming.width // 2 * 2, round(filming.width * (9 / 32 if filming.rig else 3 / 8)) * 2
    mounts = []
    for azimuth in np.arange(4 if filming.rig else 1) * np.pi / 2:
        focal = width * (0.72 if filming.rig else 0.49) * rng.normal(1, 0.003)
        lens = Lens(width, height, focal, focal, *(np.array([width, height]) * rng.normal(0.5, 0.005, 2)).tolist())
        outward, down = np.array([np.cos(azimuth), np.sin(azimuth), 0]), np.eye(3)[2]
        if filming.rig:
            eye, tilt = 0.09 * shaft.diameter_mm * outward, np.radians(RIG_TILT_DEG + rng.normal(0, 0.4))
            mounts.append((lens, looking_at(eye, eye + np.sin(tilt) * outward + np.cos(tilt) * down, -down)))
        else:
            fisheye = lens._replace(fx=0.8 * focal, fy=0.8 * focal, k1=-0.02, fisheye=True)
            lens = fisheye if "fisheye" in filming.conditions else lens._replace(k1=-0.1, k2=0.012)
            mounts.append((lens, looking_at(np.zeros(3), down, outward)))
    return mounts


@dataclass(frozen=True)
class _Camera:
    tracer: Raytracer
    descent: Descent
    lens: Lens
    rig_from_camera: Float[np.ndarray, "4 4"]
    times_s: Float[np.ndarray, " frame"]

    def _trace(self, local: np.ndarray, focal: float, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        (world_from_rig,) = self.descent.world_from_rig(np.array([time_s]))
        return self.tracer(local, focal, world_from_rig @ self.rig_from_camera, world_from_rig[:3] @ [25, -15, -20, 1])

    def pictures(self, blurs: np.ndarray, spoilt: tuple[str, ...], seed: int) -> Iterator[np.ndarray]:
        """With changing exposure, blur, gamma and sensor noise."""
        rng, lens, fine = np.random.default_rng(seed), self.lens, self.lens.shrunk(1 / SUPERSAMPLING)
        local, depths = fine.unproject(fine.pixels()), self.descent.world_from_rig(self.times_s)[:, 2, 3]
        for time, depth, blur in zip(track(self.times_s, "Filming"), depths, blurs, strict=False):
            light, *later = (
                resized(self._trace(local, lens.fx, time + lag)[0], lens.width, lens.height)
                for lag in ((0, FIELD_S) if "interlaced" in spoilt else (0,))
            )
            if blur:
                light, *later = (cv2.GaussianBlur(field, (0, 0), blur) for field in (light, *later))
            if later:
                light[1::2] = later[0][1::2]
            tone = (0.4 * rng.normal(1, 0.04) * light) ** (1 / 2.2)
            blemishes.add_weather(tone, spoilt, rng)
            if "strut" in spoilt:
                blemishes.add_strut(tone)
            tone += 0.004 * rng.standard_normal(light.shape, np.float32)
            blemishes.add_frame(tone, lens, spoilt, time, depth)
            yield to_bytes(tone[..., None] * np.array([1, 0.98, 0.95], np.float32))

    def write_depths(self, folder: Path, rng: np.random.Generator) -> None:
        """Camera z in mm at half size, and 0 out of range."""
        lens = self.lens.shrunk(2)
        local = lens.unproject(lens.pixels())
        folder.mkdir(parents=True)
        for time in self.times_s:
            z = (
                self._trace(local, lens.fx, time)[1]
                * local[..., 2]
                * rng.normal(DEPTH_GAIN, DEPTH_NOISE, local.shape[:2])
            )
            Image.fromarray(np.where((z > 0) & (z < 3000), z + 0.5, 0).astype(np.uint16)).save(
                folder / f"{time:.3f}.png"
            )


def _check(shaft: Shaft, filming: Filming) -> None:
    features = [*shaft.dents, *shaft.bolts]
    possible = conditions.ANY | (conditions.RIG if filming.rig else conditions.SINGLE)
    rules = {
        "The diameter must be 100 to 3000 mm.": 100 <= shaft.diameter_mm <= 3000,
        "The length must be at least 1.5 diameters and at most 30000 mm.": 1.5 * shaft.diameter_mm
        <= shaft.length_mm
        <= 3e4,
        "The picture width must be 64 to 4096 pixels.": 64 <= filming.width <= 4096,
        "The step must be at least 1 mm and at most half the diameter.": 1 <= filming.step_mm <= shaft.diameter_mm / 2,
        "Ovality must be within 20% and the bend within 0.3 diameters.": abs(shaft.ovality_pct) <= 20
        and abs(shaft.bend_mm) <= 0.3 * shaft.diameter_mm,
        "Dents and bolts must leave room for the cameras: at most 0.3 diameters.": all(
            abs(feature[2]) <= 0.3 * shaft.diameter_mm for feature in features
        ),
        "Spreads and thicknesses must be positive.": all(size > 0 for feature in features for size in feature[3:]),
        f"With this camera, the conditions are: {', '.join(possible)}.": set(filming.conditions) <= set(possible),
    }
    for message, holds in rules.items():
        if not holds:
            raise InputError(message)


def simulate_shaft(out: Path, shaft: Shaft, filming: Filming) -> None:
    """Write `out/capture`, as a crew would bring it back, and `out/truth`."""
    _check(shaft, filming)
    require_unused(out)
    rng, spoilt = np.random.default_rng(filming.seed), filming.conditions
    tracer = Raytracer(shaft, filming.contrast, filming.blank_mm, "gloss" in spoilt, rng)
    mounts, descent = _mounts(shaft, filming, rng), Descent.of(shaft, filming.step_mm, spoilt, rng)
    cameras = [_Camera(tracer, descent, *mount, descent.frame_times_s(spoilt, rng)) for mount in mounts]
    count = len(cameras[0].times_s)
    blurs = (rng.random(count) < filming.blurred_share) * rng.uniform(0.001, 0.003, count) * filming.width
    lenses: dict[str, Any] = {}
    poses: dict[str, Any] = {}
    with replacing(out) as draft:
        capture = draft / "capture"
        for index, camera in enumerate(cameras):
            name, times = f"cam{index}", camera.times_s
            pictures = camera.pictures(blurs, spoilt, int(rng.integers(2**32)))
            lenses[name] = {key: getattr(camera.lens, key) for key in LENS_KEYS} | {"focal_bound_pct": FOCAL_BOUND_PCT}
            if "rig-calibration" in spoilt:
                lenses[name]["rig_from_camera_mm"] = camera.rig_from_camera.tolist()
            for time, pose in zip(times, descent.world_from_rig(times) @ camera.rig_from_camera, strict=True):
                poses[f"{name}/{time:.3f}"] = pose.tolist()
            if filming.rig:
                (capture / name).mkdir(parents=True)
                for time, picture in zip(times, pictures, strict=True):
                    Image.fromarray(picture).save(capture / name / f"{time:.3f}.jpg", quality=90)
            else:
                write_video(capture / "descent.mp4", pictures, RATE_HZ, times, int("rotated" in spoilt))
            if "depth" in spoilt:
                camera.write_depths(capture / name / "depth" if filming.rig else capture / "depth", rng)
        write_json(draft / ("truth" if "uncalibrated" in spoilt else "capture") / "cameras.json", lenses)
        times = descent.times_s
        logged = (descent.world_from_rig(times)[:, 2, 3] + rng.normal(0, filming.winch_noise_mm, len(times))) / 1000
        rows = "".join(f"{time:.3f},{depth:.4f}\n" for time, depth in zip(times, logged, strict=True))
        write_text(capture / "winch.csv", "time_s,depth_m\n" + rows)
        write_truth(draft / "truth", shaft, asdict(filming), poses)
