"""The thresholds that a cloud's verdict depends on. "Spacing" is the mean distance between wall points."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    # Expected false detections per cloud and test, in pure dust. Four tests run, so under 1% of dusty clear clouds
    # lose a pass to chance.
    false_alarm_count: float = 0.002
    # Chance that an obstruction at the detection limit returns too few points to be detected.
    miss_probability: float = 0.01
    # Factor on the estimated dust density. It covers two standard errors of an estimate from 50 points.
    dust_density_factor: float = 1.3
    # Points in the bore's interior that show that the scan has dust at all. One or two could be a wire.
    min_dust_point_count: int = 3
    # Standard deviations of wall noise. Further in, a point needs an explanation; 3 in 100,000 wall points lie there.
    wall_noise_sigmas: float = 4.0
    # mm. A floor on that distance for noise-free clouds, at the error of a wall fitted on 5 mm cells.
    min_protrusion_mm: float = 1.0
    # Spacings. On a surface sampled like the wall, the fourth neighbor is this near for 99.8% of random points.
    surface_neighbor_spacings: float = 2.0
    # Mahalanobis distances from a point's neighbors. Within the first it is on their surface (99% of such points);
    # beyond the second it is off it, and may be dust.
    on_surface_sigmas: float = 3.0
    off_surface_sigmas: float = 5.0
    # Spacings. Within this distance of the wall, a bolt may return only one point.
    single_point_bolt_spacings: float = 4.0
    # Spacings by which an obstruction at the detection limit may reach past its last point. It is in the uncertainty.
    tip_spacings: float = 0.5
    # Spacings. Random sampling leaves a given square of this side empty with a chance of exp(-25).
    hole_spacings: float = 5.0
    # mm. A policy, not a derivation: a scan that could miss a 60 mm pipe across the bore gives no pass.
    max_scan_pitch_mm: float = 60.0
    # mm. The same policy for the detection limit, which dust raises.
    max_detection_limit_mm: float = 120.0
    # Bore radii, and a floor in mm. A hole whose rim lies this far outside the bore is the back of a cavity. Ovality
    # and roughness stay under 10%.
    cavity_recess_radii: float = 0.1
    min_cavity_recess_mm: float = 20.0


THRESHOLDS = Thresholds()
