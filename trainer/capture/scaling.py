"""Puts poses in millimetres, after checking them against the bore and the log."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from trainer.cameras import Cameras
from trainer.capture.bundle import MIN_SIGHTS, NOT_A_BORE, Bundle
from trainer.capture.depth_scale import millimetres_per_unit
from trainer.capture.drift import without_drift
from trainer.capture.keyframes import MIN_INSTANTS, Selection
from trainer.capture.lens_check import LensCheck, ScalesDisagree
from trainer.capture.links import NO_OVERLAP
from trainer.capture.log_fit import (
    MAX_LOG_FAULT_PCT,
    LogFit,
    build_path_model,
    compute_path,
    fit_log,
    get_logged_depths,
    require_same_speed_changes,
)
from trainer.capture.mapping import USUAL_RADIUS_MM, bore_of, in_step
from trainer.data.scene import Scene, View
from trainer.data.survey import Survey
from trainer.errors import InputError
from trainer.sfm.path_model import find_slip_scales
from trainer.shaft.axis import Centreline
from trainer.shaft.sparse_wall import fit_wall

TAPE_BOUND_MM = 1.0
MOUNT_BOUND_MM = 1.0
DEPTH_BOUND_PCT = 2.0  # What the makers of the RealSense D400 state.


@dataclass(frozen=True)
class KnownDiameter:
    diameter_mm: float
    depth_mm: float

    @property
    def tape_bound_pct(self) -> float:
        return 100 * TAPE_BOUND_MM / self.diameter_mm


@dataclass(frozen=True)
class Rulers:
    """What gives the scale besides the keyframes' logged depths and depth frames, and those frames' stated unit."""

    known: KnownDiameter | None = None
    winch_bound_pct: float = 0.1
    depth_frame_unit_mm: float | None = None


def _similarity(scale: float, depth: float = 0.0) -> np.ndarray:
    transform = np.diag([scale, scale, scale, 1.0])
    transform[2, 3] = depth
    return transform


def _pose_bound(rig: Bundle, centreline: Centreline, calibrated: bool) -> float:
    """Checks that the points form a wall around the cameras, and bounds the poses' effect on a diameter."""
    points, centres = rig.seen_points, rig.cameras.centres
    offsets = np.abs(fit_wall(points, centreline, centreline.depths[0], centreline.depths[-1])[1])
    inside = centreline.polar(centres)[1] < centreline.at(centres[:, 2])[:, 2]
    if np.mean(offsets < 0.03) < 0.6 or not inside.all():
        raise InputError(f"{NOT_A_BORE}, or its poses failed: the matched points do not form a wall around the camera.")
    seen = np.zeros((len(points), len(rig.lenses)), int)
    seen[np.unique(rig.tracks.points, return_inverse=True)[1], rig.sensors[rig.tracks.views]] = 1
    seen = seen[offsets < 0.03]
    links = np.empty(0) if calibrated else -minimum_spanning_tree(-np.triu(seen.T @ seen, 1)).data
    if not calibrated and (len(links) < len(rig.lenses) - 1 or links.min(initial=MIN_SIGHTS) < MIN_SIGHTS):
        raise InputError(NO_OVERLAP)
    # Scatter of single points, averaged over the points that hold one station and the weakest link between cameras.
    shares = len(set(rig.stations)) / len(points) + 1 / links.min(initial=np.inf)
    return float(12 * 1.48 * np.median(offsets) * math.sqrt(shares))


def _diameter_at(depth_mm: float, centreline: Centreline, metric: np.ndarray) -> float:
    depths = centreline.depths * metric[0, 0] + metric[2, 3]
    if not depths[0] <= depth_mm <= depths[-1]:
        raise InputError(
            f"The diameter is known at {depth_mm:g} mm, but the wall is in view from {depths[0]:.0f} to "
            f"{depths[-1]:.0f} mm."
        )
    return float(2 * metric[0, 0] * np.interp(depth_mm, depths, centreline.circles[:, 2]))


def logged_diameter(rig: Bundle, known: KnownDiameter) -> float:
    """What the log's scale gives where the diameter is known."""
    fit = fit_log(rig)
    return _diameter_at(known.depth_mm, bore_of(rig.seen_points), _similarity(fit.scale, fit.offset_mm))


def require_agreement(log_ratio: float, allowed_pct: float, first: str, second: str, hint: str = "") -> None:
    if (apart_pct := 100 * abs(math.expm1(log_ratio))) > allowed_pct:
        raise ScalesDisagree(
            f"The scales disagree: {first} and {second} are {apart_pct:.1f}% apart. Check their units and the "
            f"calibration.{hint}"
        )


def _known_scale(centreline: Centreline, known: KnownDiameter) -> np.ndarray:
    """The similarity under which the bore has the known diameter at the known depth."""
    scale = known.diameter_mm / (2 * centreline.radius)
    for _ in range(20):
        scale = known.diameter_mm / (2 * centreline.at(np.array(known.depth_mm / scale))[2])
    _diameter_at(known.depth_mm, centreline, metric := _similarity(scale))
    return metric


def _scale(
    rig: Bundle, centreline: Centreline, rulers: Rulers, pose_bound: float, log_fit: LogFit | None
) -> tuple[np.ndarray, Survey]:
    """By the log, else a known diameter, else depth frames; the others check it."""
    known, unit_mm = rulers.known, rulers.depth_frame_unit_mm or 1.0
    by_depth = unit_mm * (millimetres_per_unit(rig) or 0.0)
    if log_fit:
        metric = _similarity(log_fit.scale, log_fit.offset_mm)
        bound_pct = math.hypot(log_fit.bound_pct, rulers.winch_bound_pct)
        survey = Survey("winch log", bound_pct, 0.0, log_rms_mm=log_fit.scatter_mm)
        if known:
            measured = _diameter_at(known.depth_mm, centreline, metric)
            require_agreement(apart := math.log(measured / known.diameter_mm), 2, "the winch log", "the known diameter")
            check = f"The winch log gives {measured:.1f} mm where the diameter is known to be {known.diameter_mm:g} mm."
            survey = replace(survey.widened(100 * apart), notes=(check,))
    elif known:
        metric = _known_scale(centreline, known)
        bound_pct = 100 * math.hypot(TAPE_BOUND_MM, pose_bound * metric[0, 0]) / known.diameter_mm
        survey = Survey("known diameter", bound_pct, 0.0, known_diameter_mm=known.diameter_mm)
    elif by_depth:
        metric = _similarity(by_depth)
        survey = Survey("depth frames", DEPTH_BOUND_PCT, 0.0, scale_unit_assumed=rulers.depth_frame_unit_mm is None)
    else:
        metric, survey = _similarity(USUAL_RADIUS_MM), Survey("none", 0.0, 0.0)  # A size that suits the model.
    if by_depth:
        gain = float(metric[0, 0] / by_depth)
        hint = f" The depth frames were read in units of {unit_mm:g} mm; --depth-frame-unit sets that."
        sources = f"the {survey.scale_source}", "the depth frames"
        require_agreement(math.log(gain), 3 * DEPTH_BOUND_PCT, *sources, hint)
        survey = replace(survey, depth_gain=gain * unit_mm)
    return metric, survey


def _unposed_mm(instants: np.ndarray, depths: np.ndarray, chosen: Selection) -> tuple[float, float]:
    """Travel beyond the posed frames: by the log where there is one, else by counting keyframes."""
    if chosen.reached_mm is None:
        step, first, last = np.ptp(depths) / max(np.ptp(instants), 1), chosen.frames[0], chosen.frames[-1]
        return float(step * (instants.min() - first.instant)), float(step * (last.instant - instants.max()))
    return float(max(depths.min() - chosen.reached_mm[0], 0)), float(max(chosen.reached_mm[1] - depths.max(), 0))


def _add_slip_bound(survey: Survey, rig: Bundle, fit: LogFit, scale_factors: np.ndarray, check: LensCheck) -> Survey:
    """`rig` is in the log's mm, and `scale_factors` are the drift correction's."""
    model = build_path_model(rig, fit.indices, check.compute_total_drift_bound_pct())
    true_factors = find_slip_scales(get_logged_depths(rig)[fit.indices], model)
    if not len(true_factors):
        require_same_speed_changes(rig, fit)
        return survey
    bound_pct = float(100 * np.abs(scale_factors[:, None] / np.maximum(true_factors, 0.5) - 1).max())
    if (total_pct := math.hypot(bound_pct, survey.scale_bound_pct)) > MAX_LOG_FAULT_PCT:
        raise InputError(
            f"The camera's path does not follow the winch log over part of the travel, which leaves the scale open by "
            f"{total_pct:.0f}%, limit {MAX_LOG_FAULT_PCT:g}%. Check --winch, and whether the cable slipped."
        )
    return survey.widened(bound_pct).noting(
        "The winch log departs from the camera's path over part of the travel, as when the cable slips. "
        f"The scale bound includes {bound_pct:.1f}% for that."
    )


def _add_lens_bound(survey: Survey, rulers: Rulers, is_rig: bool, lens_bound_pct: float) -> Survey:
    """A known diameter checks one lens's effect on a log's scale. Without a log, that lens only stretches depths."""
    if rulers.known is None or is_rig:
        return survey.widened(lens_bound_pct)
    if survey.log_rms_mm is None:
        return survey
    return survey.widened(min(lens_bound_pct, rulers.known.tape_bound_pct))


def to_scene(
    rig: Bundle,
    chosen: Selection,
    rulers: Rulers,
    mounts_mm: np.ndarray | None,
    check: LensCheck,
    lens_bound_pct: float,
    clock_bound_pct: float,
) -> Scene:
    """`rig` is the bundle of `check`, upright and in radii, with the depths of `chosen.log`."""
    start_depth = compute_path(rig)[0]
    rig = rig.moved(_similarity(1, -start_depth))
    centreline, calibrated = bore_of(rig.seen_points), mounts_mm is not None and in_step(rig.frames)
    pose_bound = _pose_bound(rig, centreline, calibrated)
    log_fit = fit_log(rig) if chosen.log else None
    agree = log_fit.inliers if log_fit else np.ones(len(rig.frames), bool)
    metric, survey = _scale(rig, centreline, rulers, pose_bound, log_fit)
    survey = _add_lens_bound(survey, rulers, len(rig.lenses) > 1, lens_bound_pct).widened(clock_bound_pct)
    rig, radius = rig.moved(metric), float(metric[0, 0])
    cameras, points, pose_bound = rig.cameras, rig.seen_points, pose_bound * radius
    if calibrated and mounts_mm is not None:  # The rig's own size is a scale too, and may differ from the log's.
        widths = [Cameras(cameras.lenses, mounts).centres for mounts in (rig.rig_from_camera, mounts_mm)]
        found, given = (2 * np.linalg.norm(centres - centres.mean(0), axis=1).max() for centres in widths)
        pose_bound = math.hypot(pose_bound, MOUNT_BOUND_MM + abs(found - given))
    if log_fit:
        path_mm, logged_mm = compute_path(rig)[log_fit.indices], get_logged_depths(rig)[log_fit.indices]
        cameras, points, scale_factors = without_drift(cameras, points, path_mm, logged_mm, radius)
        survey = survey.with_drift(float(100 * np.abs(scale_factors - 1).max() / 2))
        survey = _add_slip_bound(survey, rig, log_fit, scale_factors, check)
    else:
        # Depth frames set the scale of the middle.
        anchor_depth = rulers.known.depth_mm / radius if rulers.known else centreline.depths.mean()
        drift_pct = check.compute_drift_bound_pct(start_depth + anchor_depth)
        survey = survey.with_drift(drift_pct).noting(
            f"With no winch log, the scale may drift by {drift_pct:.1f}% along the shaft; "
            "the uncertainty includes that."
        )
    if lost := len(chosen.frames) - int(agree.sum()):
        survey = survey.noting(f"{lost} of {len(chosen.frames)} keyframes could not be posed and were left out.")
    if (agree := agree & [frame.kept for frame in rig.frames]).sum() < MIN_INSTANTS:
        raise InputError(f"Only {agree.sum()} of the kept frames could be posed. Raise --keep-percent.")
    views = [
        View(
            f"{own.camera}/{own.time_s:.3f}",
            own.image,
            rig.lenses[own.sensor],
            pose,
            own.mask,
            own.sensor,
            depth=own.depth_frame,
        )
        for own, pose, good in zip(rig.frames, cameras.world_from_camera, agree, strict=True)
        if good
    ]
    unposed = _unposed_mm(rig.instants[agree], cameras.centres[agree, 2], chosen)
    survey = replace(survey, input_checks_applied=True)
    return Scene(
        views, points, replace(survey, pose_bound_mm=pose_bound, unposed_mm=unposed, frames=chosen.frames_scored)
    )
