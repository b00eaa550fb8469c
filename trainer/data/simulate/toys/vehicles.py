"""Things that drive, fly and float, and stacks of blocks."""

import numpy as np

from trainer.data.simulate.toys.features import ears, eyes, heading, wheels
from trainer.data.simulate.toys.sculpture import BLACK, CUT, PAINT, WHITE, Sculpture, Vector


def _rider(toy: Sculpture, seat: Vector, radius: float) -> None:
    head, skin = np.add(seat, [0, radius * toy.between(1, 1.9), 0]), toy.colour(toy.chance(0.6))
    toy.limb(np.subtract(seat, [0, radius / 2, 0]), head, 0.85 * radius, 0.5 * radius, toy.colour())
    toy.ball(head, radius, skin)
    if toy.chance(0.4):
        ears(toy, head, radius, skin)
    elif toy.chance(0.7):
        toy.ball(head + [0, 0.3 * radius, -0.2 * radius], radius, toy.colour())
    eyes(toy, head, radius)


def _cabin(toy: Sculpture, centre: np.ndarray, half: np.ndarray, colour: Vector, rounded: float) -> None:
    """With painted windows, or open ones."""
    toy.block(centre, half, colour, rounded, toy.between(0.7, 1))
    action, glass = CUT if toy.chance(0.3) else PAINT, np.array([0.45, 0.65, 0.8]) * toy.between(0.1, 1.1)
    panes, middle = max(1, round(half[2] / toy.between(0.18, 0.3))), centre + [0, 0.25 * half[1], 0]
    for pane in range(panes):
        along = half[2] * 0.8 * ((2 * pane + 1) / panes - 1)
        toy.block(middle + [0, 0, along], half * [1.5, 0.42, 0.62 / panes], glass, 0.3, action=action)
    toy.block(middle + [0, 0, 0.3 * half[2]], half * [0.65, 0.42, toy.between(1, 1.5)], glass, 0.3, action=action)


def _studs(toy: Sculpture, centre: np.ndarray, half: np.ndarray, colour: Vector) -> None:
    pitch = min(half[0], half[2]) / toy.rng.integers(1, 3)
    for x in np.arange(pitch - half[0], half[0] - 0.8 * pitch, 2 * pitch):
        for z in np.arange(pitch - half[2], half[2] - 0.8 * pitch, 2 * pitch)[:6]:
            toy.rod(centre + [x, 0, z], centre + [x, half[1] + 0.7 * pitch, z], 0.6 * pitch, 0.6 * pitch, colour)


def car(toy: Sculpture) -> None:
    """Cars, buses, lorries, locomotives and ride-ons."""
    paint, trim, rounded, kind = toy.colour(), toy.colour(), toy.between(0.1, 1), toy.rng.integers(6)
    chunky, toy.blend = toy.between(0, 1), toy.between(0.005, 0.08)
    width, height = toy.between(0.28, 0.42) + 0.3 * chunky, toy.between(0.1, 0.18) + 0.17 * chunky
    tall, roof = toy.between(0.12, 0.25) + 0.22 * chunky, paint if toy.chance(0.6) else trim
    if kind == 5 and toy.chance(0.6):
        toy.ball((0, 0.3 * height, 0), (width, 1.6 * height, 1), paint)
    else:
        toy.block((0, 0, 0), (width, height, 1), paint, rounded, toy.between(0.88, 1))
    toy.ball((0.6 * width, 0.2 * height, 0.95), 0.11, WHITE, action=PAINT, pair=True)
    toy.ball((0.7 * width, 0.2 * height, -0.97), 0.07, (0.8, 0.1, 0.1), action=PAINT, pair=True)
    toy.block((0, -0.3 * height, 1), (0.4 * width, 0.25 * height, 0.1), BLACK, action=PAINT)
    if toy.chance(0.4):
        toy.ball(
            (width, 0.2 * height, 0), (0.2, 0.6 * height, toy.between(0.15, 0.9)), toy.colour(), action=PAINT, pair=True
        )
    top = height + 0.8 * tall
    if kind < 2:
        length = toy.between(0.4, 0.62) if kind == 0 else toy.between(0.7, 0.98)
        _cabin(
            toy,
            np.array([0, top, (length - 1) * toy.between(0.2, 1)]),
            np.array([0.95 * width, tall, length]),
            roof,
            rounded,
        )
    elif kind == 2:
        _cabin(toy, np.array([0, top, toy.between(0.35, 0.65)]), np.array([0.95 * width, tall, 0.33]), roof, rounded)
        load = np.array([width, tall * toy.between(0.5, 1.3), 0.52])
        toy.block((0, height + load[1], -0.48), load, trim, 0.15, toy.between(1, 1.15))
        if toy.chance(0.5):
            toy.block((0, height + 1.4 * load[1], -0.48), load * [0.85, 1.1, 0.88], trim, action=CUT)
    elif kind == 3:
        toy.rod(
            (0, height + 0.5 * width, -0.3), (0, height + 0.5 * width, 0.92), 0.75 * width, 0.75 * width, trim, rounded
        )
        toy.rod((0, height, 0.6), (0, height + 1.25 * width + tall, 0.6), 0.1, toy.between(0.1, 0.2), roof)
        _cabin(
            toy, np.array([0, height + 1.4 * tall, -0.6]), np.array([width, 1.5 * tall + 0.1, 0.36]), roof, rounded / 2
        )
    else:
        if toy.chance(0.5):
            toy.block((0, 1.2 * height, -0.1), (0.7 * width, 0.8 * height, 0.4), trim, 0.6, action=CUT)
        _rider(toy, (0, height, toy.between(-0.3, 0.5)), width * toy.between(0.4, 0.95))
    if kind < 3 and toy.chance(0.3):
        centre, half = (
            np.array([0, top + tall + 0.08, toy.between(-0.4, 0.1)]),
            np.array([width * toy.between(0.4, 0.8), toy.between(0.06, 0.25), toy.between(0.1, 0.4)]),
        )
        toy.block(centre, half, toy.colour())
    if toy.chance(0.15):
        toy.block((0, height + 0.2, -0.9), (width, 0.025, 0.12), trim)
        toy.limb((0.5 * width, 0, -0.8), (0.5 * width, height + 0.2, -0.9), 0.035, 0.035, trim, pair=True)
    if toy.chance(0.1):
        toy.limb((0, 0, -0.7), (0, top + toy.between(0.4, 1), -0.8), 0.03, 0.025, trim)
    radius, tread = toy.between(0.17, 0.28) + 0.2 * chunky * toy.between(0, 1), toy.between(0.1, 0.2) + 0.15 * chunky
    places = np.linspace(-1, 1, 3 if radius < 0.27 and toy.chance(0.3) else 2) * toy.between(0.52, 0.68)
    wheels(toy, width + tread * toy.between(-0.35, 0.6), -height * toy.between(0.4, 1), places, radius, tread)


def aircraft(toy: Sculpture) -> None:
    paint, trim, toy.blend = toy.colour(), toy.colour(), toy.between(0.02, 0.08)
    girth, helicopter = toy.between(0.07, 0.17) if toy.chance(0.55) else toy.between(0.17, 0.36), toy.chance(0.22)
    girth += 0.15 * helicopter
    wing, flat, tail = (
        paint if toy.chance(0.6) else trim,
        toy.between(0.08, 0.14) + 0.3 * girth,
        np.array([0, 0.4 * girth, -0.9]),
    )
    toy.limb((0, 0, 0.1), (0, 0, 0.85 - girth), girth, girth * toy.between(0.6, 1), paint, toy.between(0.7, 1))
    toy.limb((0, 0, 0.1), tail, girth * (0.5 if helicopter else 1), 0.03 + 0.15 * girth, paint, 0.85)
    toy.ball((0, 0.7 * girth, 0.4), (0.6 * girth, 0.6 * girth, 0.25), np.array([0.4, 0.6, 0.8]) * toy.between(0.1, 1))
    toy.limb(tail + [0, 0, 0.1], tail + [0, toy.between(0.2, 0.42), -0.08], 0.16, 0.08, wing, 1.3 * flat)
    if helicopter:
        mast, blades, start = np.array([0, girth + 0.17, 0.25]), toy.rng.integers(2, 5), toy.between(0, 3)
        toy.limb((0, 0, 0.25), mast, 0.07, 0.05, trim)
        for blade in range(blades):
            toy.limb(
                mast, mast + 0.85 * heading(0, start + 2 * np.pi * blade / blades), 0.06, 0.09, trim, 0.25, (0, 1, 0)
            )
        toy.limb((girth, -girth - 0.1, -0.15), (girth, -girth - 0.1, 0.7), 0.035, 0.035, trim, pair=True)
        toy.limb((0, 0, 0.3), (girth, -girth - 0.1, 0.3), 0.04, 0.03, trim, pair=True)
        return
    span, sweep, chord, taper = (
        toy.between(0.7, 1.3),
        toy.between(0, 0.6) * toy.chance(0.6),
        toy.between(0.16, 0.32),
        toy.between(0.35, 0.95),
    )
    for level in (-girth, girth + 0.15) if toy.chance(0.12) else (girth * toy.between(-0.7, 0.9),):
        tip = np.array([span, level + toy.between(0, 0.12), 0.25 - sweep])
        toy.limb((0, level, 0.25), tip, chord, chord * taper, wing, flat, (0, 1, 0), pair=True)
        toy.limb((0, -girth, 0.25), (0, level + 0.01, 0.25), 0.05, 0.05, wing)
        toy.ball(tip * toy.between(0.6, 1), (0.12, 0.1, toy.between(0.1, 0.5)), toy.colour(), action=PAINT, pair=True)
    toy.limb(
        tail + [0, 0, 0.08],
        tail + [0.36 * span, 0.01, 0.05 - 0.3 * sweep],
        0.14,
        0.09,
        wing,
        1.3 * flat,
        (0, 1, 0),
        pair=True,
    )
    if toy.chance(0.55):
        blade, propeller = heading(toy.between(0, 3), np.pi / 2) * (0.2 + 0.6 * girth), toy.colour()
        toy.limb(blade + [0, 0, 0.87], [0, 0, 0.87] - blade, 0.05, 0.05, propeller, 0.45, (0, 0, 1))
        toy.limb((0, 0, 0.7), (0, 0, 0.9), 0.06, 0.05, propeller)
    elif toy.chance(0.6):
        toy.rod((0.4 * span, -0.7 * girth, 0), (0.4 * span, -0.7 * girth, 0.35), 0.07, 0.09, trim, pair=True)
    if toy.chance(0.4):
        toy.limb((0, 0, 0.35), (0.8 * girth + 0.1, -girth - 0.1, 0.4), 0.035, 0.03, trim, pair=True)
        wheels(toy, 0.8 * girth + 0.12, -girth - 0.1, (0.4,), 0.05 + 0.3 * girth, 0.07)


def boat(toy: Sculpture) -> None:
    width, height, trim = toy.between(0.3, 0.6), toy.between(0.25, 0.45), toy.colour()
    toy.ball((0, 0, 0), (width, height, 1), toy.colour())
    toy.block((0, 1.05, 0), (1, 1, 1.5), trim, action=CUT)
    if toy.chance(0.35):
        toy.limb((0, 0, 0.1), (0, 1.3, 0.1), 0.035, 0.03, trim)
        toy.limb((0, 0.55, -0.25), (0, 1.2, 0), 0.4, 0.08, WHITE, 0.08)
    else:
        _cabin(toy, np.array([0, 0.2, -0.1]), np.array([0.6 * width, 0.22, toy.between(0.25, 0.5)]), trim, 0.3)
        toy.rod((0, 0.3, -0.2), (0, toy.between(0.5, 0.8), -0.2), 0.1, 0.12, toy.colour())


def stack(toy: Sculpture) -> None:
    """Rings, bricks and beads, one on another."""
    level, size, kind, toy.blend = 0.0, 0.6, toy.rng.integers(3), 0.004
    for _ in range(toy.rng.integers(1, 6)):
        height, colour = toy.between(0.1, 0.3), toy.colour()
        centre = np.array([0, level + height, 0])
        if kind == 0:
            toy.rod(
                (0, level, 0), (0, level + 2 * height, 0), size, size * toy.between(0.7, 1), colour, toy.between(0.2, 1)
            )
        elif kind == 1:
            half = np.array([toy.between(0.2, 0.6), height, toy.between(0.2, 0.6)])
            centre += [toy.rng.normal(0, 0.1), 0, toy.rng.normal(0, 0.1)]
            toy.block(centre, half, colour, 0.1)
            if toy.chance(0.6):
                _studs(toy, centre, half, colour)
        else:
            toy.ball(centre, (size, height + size / 2, size), colour)
        level, size = level + 2 * height - 0.01, size * toy.between(0.7, 0.95)
    if toy.chance(0.4):
        _rider(toy, (0, level, 0), toy.between(0.2, 0.35))
