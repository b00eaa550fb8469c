"""Parts that several kinds of toy share."""

import numpy as np

from trainer.data.simulate.toys.sculpture import BLACK, PAINT, WHITE, Sculpture, Vector


def heading(pitch: float, yaw: float = 0) -> np.ndarray:
    """The direction `pitch` radians above +Z, turned `yaw` towards +X."""
    return np.array([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)])


def eyes(toy: Sculpture, head: np.ndarray, radii: Vector | float, yaw: float = 0, apart: float = 0.45) -> None:
    size, rise, whites, bulging = (
        np.mean(radii) * toy.between(0.1, 0.24),
        toy.between(0.1, 0.45),
        toy.chance(0.5),
        toy.chance(0.2),
    )
    for side in (-1, 1):
        outward = heading(rise, yaw + side * apart)
        place = head + outward * radii
        if whites:
            toy.ball(place, 1.4 * size, WHITE, action=0 if bulging else PAINT)
        toy.ball(place + outward * size * whites * bulging, size * 0.85, BLACK, action=PAINT)


def ears(toy: Sculpture, head: np.ndarray, radius: float, colour: Vector, yaw: float = 0) -> None:
    """Round, pointed, long or drooping."""
    kind, rise, length = toy.rng.integers(4), toy.between(0.6, 1.15), radius * toy.between(0.5, 1)
    width, flat = radius * toy.between(0.22, 0.42), toy.between(0.35, 0.6)
    for side in (-1, 1):
        outward = heading(rise, yaw + side * 1.7)
        root, thin = head + 0.9 * radius * outward, heading(0, yaw)
        if kind == 0:
            toy.ball(root + 0.7 * width * outward, (1.1 * width, 1.1 * width, flat * width), colour, turn=(0, yaw, 0))
        elif kind == 1:
            toy.limb(root, root + 0.7 * length * outward, width, 0.2 * width, colour, flat, thin)
        elif kind == 2:
            toy.limb(
                root,
                root + length * (outward + [0, 0.8, toy.between(-0.3, 0.1)]),
                0.7 * width,
                0.9 * width,
                colour,
                flat,
                thin,
            )
        else:
            toy.limb(
                root, root + outward * [1, 0, 1] * radius - [0, length, 0], width, 1.2 * width, colour, flat, outward
            )


def wings(toy: Sculpture, root: Vector, span: float, colour: Vector) -> None:
    """A fan of flat feathers on each side: spread, raised or swept back."""
    rise, sweep, chord, bend = (
        toy.between(-0.2, 1.25),
        toy.between(1.4, 2.4),
        span * toy.between(0.13, 0.24),
        toy.between(-0.4, 0.4),
    )
    outward = heading(rise, sweep)
    back = np.array([0, -toy.between(0, 0.9), -1.0])
    thin, elbow, flat = np.cross(outward, back), root + 0.45 * span * outward, toy.between(0.13, 0.28)
    toy.limb(root, elbow, 0.7 * chord, chord, colour, 1.3 * flat, thin, pair=True)
    for feather in range(4):
        direction = heading(rise + bend, sweep) * (1 - feather / 4) + back * feather / 4
        tip = elbow + direction / np.linalg.norm(direction) * span * (0.55 - 0.07 * feather)
        toy.limb(elbow, tip, chord, 0.45 * chord, colour, flat, thin, pair=True)


def wheels(toy: Sculpture, out: float, height: float, places: Vector, radius: float, width: float) -> None:
    """A pair at each of the `places` along Z, with their middles `out` from the centre line."""
    tyre, hub, rounded, share = (
        BLACK if toy.chance(0.6) else toy.colour(),
        toy.colour(),
        toy.between(0.25, 1),
        toy.between(0.3, 0.7),
    )
    blend, toy.blend = toy.blend, 0.004
    for z in places:
        toy.rod((-out, height, z), (out, height, z), 0.15 * radius, 0.15 * radius, BLACK)
        toy.rod((out - width / 2, height, z), (out + width / 2, height, z), radius, radius, tyre, rounded, pair=True)
        toy.rod(
            (out, height, z), (out + width, height, z), share * radius, share * radius, hub, action=PAINT, pair=True
        )
    toy.blend = blend


def stand(toy: Sculpture, floor: float, radius: float) -> None:
    if toy.chance(0.6):
        toy.rod((0, floor - radius * toy.between(0.08, 0.3), 0), (0, floor, 0), radius, radius, toy.colour())
    else:
        toy.block(
            (0, floor - 0.1 * radius, 0),
            (radius * toy.between(0.6, 1), 0.1 * radius, radius),
            toy.colour(True),
            toy.between(0.2, 1),
        )
