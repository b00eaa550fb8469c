"""Animals on four legs, on two, and in water, from lifelike to stubby."""

import numpy as np

from trainer.data.simulate.toys.features import ears, eyes, heading, stand, wheels, wings
from trainer.data.simulate.toys.sculpture import BLACK, PAINT, Sculpture, Vector


def _head(toy: Sculpture, place: np.ndarray, radius: float, coat: Vector, yaw: float, eared: bool) -> None:
    forward, jaw = (
        heading(toy.between(-0.85, 0.1) if eared else toy.between(-0.4, 0.3), yaw),
        toy.between(0.25, 0.7) * radius,
    )
    snout = place + forward * radius * toy.between(0.8, 2.3 if radius < 0.25 else 1.1)
    toy.ball(place, radius, coat)
    toy.limb(
        place,
        snout,
        radius * toy.between(0.6, 0.95),
        jaw,
        coat if toy.chance(0.7) else toy.colour(),
        toy.between(0.75, 1.1),
        heading(0, yaw + 1.57),
    )
    if eared:
        ears(toy, place, radius, coat, yaw)
        toy.ball(snout + jaw * forward, 0.5 * jaw, BLACK, action=PAINT)
    elif toy.chance(0.4):
        toy.limb(
            place - [0, 0.4 * radius, 0], snout - [0, radius * toy.between(0.6, 1.3), 0], 0.6 * radius, 0.5 * jaw, coat
        )
    horn, length, kind = toy.colour(True), radius * toy.between(0.7, 2), toy.between(0, 1)
    if kind < 0.22:
        rise, sweep, bend = toy.between(0.3, 1.2), toy.between(0.6, 2.6), toy.rng.normal(0, 0.6, 3)
        for side in (-1, 1):
            toy.chain(
                place,
                heading(rise, yaw + side * sweep),
                bend * [side, 1, 1],
                radius + length,
                0.28 * radius,
                0.08 * radius,
                horn,
            )
    elif kind < 0.32:
        toy.chain(
            (place + snout) / 2,
            forward + [0, 1, 0],
            (0, 0.5, 0),
            radius + length / 2,
            0.4 * radius,
            0.08 * radius,
            horn,
        )
    elif kind < 0.38:
        toy.chain(snout, forward, (0, toy.between(-2, 1.5), 0), 3 * radius, 0.8 * jaw, 0.4 * jaw, coat)
    eyes(toy, place, radius, yaw, toy.between(0.5, 1.1))


def _leg(
    toy: Sculpture,
    hip: np.ndarray,
    floor: float,
    radii: tuple[float, float],
    coat: Vector,
    foot: Vector,
    knee: float,
    stride: float,
    toe: float,
) -> None:
    drop, (thigh, shin) = hip[1] - floor, radii
    ankle = np.array([hip[0] * 1.1, floor + shin, hip[2] + stride * drop])
    joint = (hip + ankle) / 2 + [0, 0, knee * drop]
    hock = (joint + ankle) / 2 - [0, 0, knee * drop * 0.9]
    toy.limb(hip, joint, thigh, 0.3 * thigh + 0.8 * shin, coat, 0.75)
    toy.limb(joint, hock, 0.2 * thigh + 0.8 * shin, shin, coat)
    toy.limb(hock, ankle, shin, shin, coat)
    toy.limb(ankle, ankle + [0, -0.2 * shin, toe * shin], 1.15 * shin, 1.15 * shin, foot)


def _spine(toy: Sculpture, start: np.ndarray, end: np.ndarray, girth: float) -> None:
    colour, height = toy.colour(), girth * toy.between(0.3, 0.9)
    for place in np.linspace(start, end, toy.rng.integers(4, 8)):
        toy.limb(
            place + [0, 0.7 * girth, 0], place + [0, girth + height, -0.05], 0.35 * girth, 0.1 * girth, colour, 0.35
        )


def quadruped(toy: Sculpture) -> None:
    stubby, coat = toy.chance(0.3), toy.colour(toy.chance(0.7))
    girth = toy.between(0.3, 0.48) if stubby else toy.between(0.2, 0.38)
    narrow, toy.blend = toy.between(0.7, 1.05), toy.between(0.04, 0.12)
    chest, rump = np.array([0, toy.between(-0.06, 0.08), toy.between(0.25, 0.42)]), np.array([0, 0, -0.36])
    floor = -girth - (toy.between(0.1, 0.3) if stubby else toy.between(0.15, 0.72))
    toy.limb(rump, chest, girth * toy.between(0.85, 1), girth * toy.between(0.85, 1.05), coat, narrow)
    toy.ball((0, -0.1 * girth, 0), (girth * narrow, girth, 0.45), coat)
    if toy.chance(0.4):
        toy.ball((0, -girth, 0), (girth, 0.6 * girth, 0.55), toy.colour(True), action=PAINT)
    shin = girth * (toy.between(0.3, 0.42) if stubby else toy.between(0.14, 0.34))
    radii, foot, gait = (
        (max(1.3 * shin, girth * toy.between(0.45, 0.7)), shin),
        coat if toy.chance(0.5) else toy.colour(True),
        toy.between(0, 0.25),
    )
    if toy.chance(0.08):
        wheels(toy, girth * narrow + 0.08, -0.8 * girth, (-0.36, 0.36), toy.between(0.18, 0.3), toy.between(0.08, 0.2))
    else:
        toe = toy.between(0.2, 1.3)
        for top, knee in ((chest, 0.02), (rump, 0.09)):
            for side in (-1, 1):
                hip = top + [side * girth * narrow * 0.58, -0.2 * girth, 0.1 * top[2]]
                _leg(
                    toy, hip, floor + 0.15 * toy.chance(gait / 2), radii, coat, foot, knee, toy.rng.normal(0, gait), toe
                )
    radius = toy.between(0.26, 0.48) if stubby else toy.between(0.12, 0.22)
    yaw, pitch = toy.rng.normal(0, 0.25) * toy.chance(0.6), toy.between(-0.25, 1.15)
    neck = girth + (
        toy.between(0, 0.15) if stubby else toy.between(0.05, 0.45) + toy.chance(0.12) * toy.between(0.2, 0.8)
    )
    head = chest + neck * heading(pitch, yaw)
    toy.limb(chest, head, girth * toy.between(0.55, 0.9), min(radius, girth) * 0.8, coat, toy.between(0.65, 0.95))
    if toy.chance(0.25):
        toy.limb(
            chest + [0, 0.8 * girth, -0.1], head + [0, 0.6 * radius, -0.6 * radius], 0.1, 0.1, toy.colour(True), 0.5
        )
    reptile = toy.chance(0.28)
    _head(toy, head, radius, coat, 1.5 * yaw, not reptile)
    sway = toy.rng.normal(0, 0.4)
    if reptile:
        toy.chain(
            rump,
            (0, toy.between(-0.4, 0.2), -1),
            (sway, toy.between(-0.3, 0.7), 0),
            toy.between(0.8, 1.6),
            0.75 * girth,
            0.025,
            coat,
        )
        if toy.chance(0.4):
            _spine(toy, rump - [0, 0.1, 0.2], chest, girth)
    else:
        width = toy.between(0.025, 0.09)
        toy.chain(
            rump + [0, 0.4 * girth, -0.8 * girth],
            (0, toy.between(-0.8, 0.8), -0.7),
            (sway / 2, toy.between(-2.5, 0.8), 0.3),
            toy.between(0.12, 0.75),
            width,
            width * toy.between(0.5, 1.3),
            foot,
        )
    if toy.chance(0.35 if reptile else 0.06):
        wings(toy, chest + [0.4 * girth, 0.6 * girth, -0.1], toy.between(0.6, 1.4), coat)
    if toy.chance(0.05):
        stand(toy, floor, 0.7)


def biped(toy: Sculpture) -> None:
    """Birds, bath ducks, penguins and dinosaurs."""
    bird, coat, toy.blend = toy.chance(0.55), toy.colour(toy.chance(0.55)), toy.between(0.05, 0.14)
    floating = bird and toy.chance(0.3)
    girth = toy.between(0.36, 0.5) if floating else toy.between(0.2, 0.38)
    pitch = toy.between(-0.1, 0.2) if floating else toy.between(0.2, 1.4) if bird else toy.between(0, 0.9)
    chest, rump = 0.25 * heading(pitch), -0.22 * heading(pitch)
    toy.limb(
        rump, chest, girth, girth * toy.between(0.8, 1), coat, toy.between(1, 1.2) if floating else toy.between(0.7, 1)
    )
    if toy.chance(0.5):
        toy.ball(girth * heading(pitch - 1.57), (0.75 * girth, 0.4, 0.4), toy.colour(True), action=PAINT)
    radius, yaw = (
        girth * (toy.between(0.7, 0.95) if floating or toy.chance(0.25) else toy.between(0.45, 0.7)),
        toy.rng.normal(0, 0.3) * toy.chance(0.6),
    )
    head = chest + (girth + toy.between(0.05, 0.2 if floating else 0.45)) * heading(
        toy.between(1.1, 1.5) if floating else pitch + toy.between(-0.1, 0.6), yaw
    )
    toy.limb(chest, head, 0.7 * girth, 0.7 * radius, coat)
    foot, floor = toy.colour() if bird else coat, rump[1] - girth - toy.between(0.05, 0.35 if bird else 0.6)
    if bird:
        toy.ball(head, radius, coat)
        toy.limb(
            head,
            head + radius * toy.between(1.2, 1.9) * heading(toy.between(-0.4, 0), yaw),
            0.55 * radius,
            radius * toy.between(0.1, 0.4),
            foot,
            toy.between(0.45, 1),
            (0, 1, 0),
        )
        eyes(toy, head, radius, yaw, toy.between(0.5, 1))
        tail = rump + (girth + toy.between(0.05, 0.2 if floating else 0.55)) * heading(
            toy.between(0.3, 0.9) if floating else toy.between(-0.8, 0.5), np.pi
        )
        toy.limb(
            rump,
            tail,
            0.8 * girth,
            girth * toy.between(0.3, 0.9),
            coat if toy.chance(0.6) else toy.colour(True),
            toy.between(0.25, 0.6),
            (0, 1, 0),
        )
    else:
        _head(toy, head, radius, coat, yaw, toy.chance(0.1))
        toy.chain(
            rump,
            heading(-0.6 * pitch, np.pi),
            (toy.rng.normal(0, 0.35), toy.between(-0.1, 0.6), 0),
            toy.between(0.8, 1.7),
            0.8 * girth,
            0.025,
            coat,
        )
        toy.chain(
            chest + [0.7 * girth, -0.3 * girth, 0.05],
            (0.3, -1, 0.3),
            (-0.3, 0.5, 1),
            toy.between(0.2, 0.5),
            0.06,
            0.035,
            coat,
            pair=True,
        )
        if toy.chance(0.25):
            _spine(toy, 2 * rump, chest, girth)
    if not floating and toy.chance(0.55 if bird else 0.2):
        wings(toy, chest + [0.5 * girth, 0.3 * girth, -0.1], toy.between(0.7, 1.7), coat)
    elif bird:
        toy.limb(
            chest + [0.85 * girth, 0, -0.1],
            rump + [girth * toy.between(0.9, 1.3), 0, 0],
            0.55 * girth,
            0.35 * girth,
            0.9 * coat,
            0.4,
            pair=True,
        )
    if not floating:
        radii, toe = (
            (girth * toy.between(0.4, 0.55 if bird else 0.85), toy.between(0.035, 0.085)),
            toy.between(1.2, 2.8),
        )
        for side in (-1, 1):
            _leg(
                toy,
                rump + [side * 0.65 * girth, -0.1 * girth, 0.05],
                floor,
                radii,
                coat,
                foot,
                0.14,
                toy.rng.normal(0.05, 0.18),
                toe,
            )
        if toy.chance(0.15):
            stand(toy, floor, toy.between(0.3, 0.55))


def swimmer(toy: Sculpture) -> None:
    coat, girth, narrow, toy.blend = toy.colour(), toy.between(0.2, 0.5), toy.between(0.45, 1.2), 0.08
    toy.ball((0, 0, 0), (girth * narrow, girth, 0.65), coat)
    toy.ball((0, -girth, 0.1), (girth * narrow * 1.2, 0.8 * girth, 0.7), toy.colour(True), action=PAINT)
    end = toy.chain(
        (0, 0, -0.3), (0, 0, -1), toy.rng.normal(0, 0.3, 3), toy.between(0.4, 0.8), 0.7 * girth, 0.07, coat, flat=narrow
    )
    fluke = np.eye(3)[int(toy.chance(0.6))]
    for side in (-1, 1):
        toy.limb(end, end + side * 0.28 * fluke - [0, 0, 0.2], 0.12, 0.05, coat, 0.3, fluke[[1, 0, 2]])
    toy.limb((0, 0.7 * girth, 0), (0, girth + toy.between(0.05, 0.3), -0.2), 0.18, 0.05, coat, 0.25)
    toy.limb(
        (0.7 * girth * narrow, -0.3 * girth, 0.2),
        (girth * narrow + toy.between(0.1, 0.4), -0.7 * girth, 0),
        0.13,
        0.06,
        coat,
        0.3,
        (0, 1, 0),
        pair=True,
    )
    eyes(toy, np.array([0, 0, 0.0]), np.array([girth * narrow, girth, 0.65]), apart=0.8)
