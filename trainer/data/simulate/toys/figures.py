"""People, robots and plush toys."""

import numpy as np

from trainer.data.simulate.toys.features import ears, eyes, heading, stand
from trainer.data.simulate.toys.sculpture import BLACK, PAINT, Sculpture, Vector


def _arms(
    toy: Sculpture, shoulder: np.ndarray, length: float, radius: float, sleeve: Vector, hand: Vector, lively: float
) -> None:
    pose = (np.zeros(3), np.zeros(3))
    for side in (-1, 1):
        if side < 0 or toy.chance(0.5):
            upper = np.array(
                [
                    toy.between(0.15, 0.7) + lively * toy.between(0, 1),
                    -1 + lively * toy.between(0, 1.4),
                    lively * toy.rng.normal(0.3, 0.5),
                ]
            )
            pose = (
                upper / np.linalg.norm(upper),
                upper + lively * np.array([toy.rng.normal(-0.3, 0.4), toy.between(0, 1.3), toy.between(0.2, 1.5)]),
            )
        flip = np.array([side, 1, 1])
        elbow = shoulder + pose[0] * length / 2
        wrist = elbow + pose[1] / np.linalg.norm(pose[1]) * length / 2
        toy.limb(shoulder * flip, elbow * flip, 1.1 * radius, 0.9 * radius, sleeve)
        toy.limb(elbow * flip, wrist * flip, 0.95 * radius, 0.85 * radius, sleeve)
        toy.ball(wrist * flip, radius * toy.between(1, 1.45), hand)
        if toy.chance(0.12 * lively):
            toy.limb(
                wrist * flip,
                wrist * flip + length * heading(toy.between(0, 1.5), toy.rng.normal(0, 0.5)),
                0.4 * radius,
                0.3 * radius,
                toy.colour(),
            )


def _hat(toy: Sculpture, head: np.ndarray, radius: float) -> None:
    colour, kind, top = toy.colour(), toy.rng.integers(3), head + [0, 0.55 * radius, 0]
    if kind == 0:
        toy.ball(top, radius * np.array([1.05, 0.7, 1.05]), colour)
        toy.ball(top + [0, -0.1 * radius, 0.8 * radius], radius * np.array([0.7, 0.12, 0.65]), colour)
        return
    toy.rod(
        top, top + [0, radius * toy.between(0.6, 1.5), 0], 0.85 * radius, radius * (0.15 if kind == 1 else 0.8), colour
    )
    if toy.chance(0.6):
        toy.ball(top, radius * np.array([1.45, 0.12, 1.45]), colour)


def figure(toy: Sculpture) -> None:
    """From a lifelike action figure to one that is mostly head."""
    stubby, robot, toy.blend = toy.between(0, 1), toy.chance(0.22), toy.between(0.01, 0.05)
    shirt, trousers, shoes = toy.colour(), toy.colour(), toy.colour(True)
    skin = toy.colour() if robot or toy.chance(0.3) else np.array([0.95, 0.75, 0.6]) * toy.between(0.45, 1)
    width = toy.between(0.17, 0.26) + stubby * toy.between(0, 0.2)
    depth, legs = (
        width * toy.between(0.55 + 0.2 * stubby, 0.75 + 0.25 * stubby),
        toy.between(0.8, 1.05) * (1 - 0.65 * stubby),
    )
    trunk, radius, limb = (
        toy.between(0.5, 0.65),
        toy.between(0.12, 0.15) + stubby * toy.between(0.1, 0.35),
        toy.between(0.055, 0.085) + 0.035 * stubby,
    )
    head, yaw = np.array([0, trunk + 0.9 * radius, 0.02]), toy.rng.normal(0, 0.2)
    if robot and toy.chance(0.6):
        toy.block((0, trunk / 2, 0), (width, trunk / 2, depth), shirt, toy.between(0.1, 0.7), toy.between(0.9, 1.3))
    elif robot or toy.chance(0.12):
        toy.rod((0, -0.05, 0), (0, trunk, 0), width * toy.between(1, 1.2), width, shirt, toy.between(0.1, 0.6))
    else:
        toy.ball((0, 0.65 * trunk, 0), (width, 0.42 * trunk, depth), shirt)
        toy.ball(
            (0, 0.2 * trunk, 0),
            (width * toy.between(0.8, 1.05), 0.42 * trunk, depth * toy.between(0.85, 1.1)),
            trousers,
        )
    toy.ball((0, 0.55 * trunk, depth), width * toy.between(0.2, 0.7), toy.colour(), action=PAINT)
    toy.limb((0, 0.8 * trunk, 0), head, limb, limb, skin)
    if toy.chance(0.5 if robot else 0.1):
        toy.block(head, radius * np.array([1, 0.85, 0.9]), skin, toy.between(0.2, 0.8), turn=(0, yaw, 0))
    else:
        toy.ball(head, radius * np.array([toy.between(0.85, 1.1), 1, 0.95]), skin)
        toy.ball(head + radius * heading(-0.1, yaw), radius * toy.between(0.1, 0.28), skin)
    if not robot and toy.chance(0.7):
        hair = toy.colour(True)
        toy.ball(head + radius * 0.25 * heading(0.7, yaw + np.pi), radius * toy.between(0.95, 1.1), hair)
        if toy.chance(0.25):
            toy.limb(
                head - [0, 0, 0.5 * radius],
                head - [0, 1.6 * radius, radius],
                0.8 * radius,
                0.6 * radius,
                hair,
                0.6,
                (0, 0, 1),
            )
    eyes(toy, head, 0.95 * radius, yaw, 0.4)
    toy.ball(head + radius * heading(-0.5, yaw), radius * np.array([0.3, 0.08, 0.3]), (0.4, 0.1, 0.1), action=PAINT)
    if toy.chance(0.35):
        _hat(toy, head, radius)
    elif toy.chance(0.25):
        ears(toy, head, radius, skin, yaw)
    _arms(
        toy,
        np.array([width + limb * (0.9 if robot else 0.1), 0.82 * trunk, 0]),
        toy.between(0.6, 0.75) * (1 - 0.35 * stubby),
        limb,
        shirt,
        skin,
        toy.between(0, 1) * toy.chance(0.7),
    )
    spread, stride = toy.between(0, 0.25), toy.rng.normal(0, 0.2) * toy.chance(0.4)
    for side in (-1, 1):
        hip = np.array([side * 0.5 * width, 0.05, 0])
        ankle = hip + legs * np.array([side * spread, -1, side * stride])
        knee = (hip + ankle) / 2 + [0, 0, abs(stride) * 0.4 * legs]
        toy.limb(hip, knee, 1.45 * limb, 1.1 * limb, trousers)
        toy.limb(knee, ankle, 1.15 * limb, 0.95 * limb, trousers)
        toy.limb(
            ankle, ankle + 1.8 * limb * heading(0, side * spread * 2), 1.2 * limb, 1.2 * limb, shoes, 0.7, (0, 1, 0)
        )
    extra = toy.between(0, 1)
    if extra < 0.13:
        toy.rod((0, -legs * toy.between(0.4, 1), 0), (0, 0.2, 0), width * toy.between(1.4, 2.1), 0.7 * width, trousers)
    elif extra < 0.23:
        toy.limb(
            (0, 0.7 * trunk, -depth), (0, -0.5 * legs, -depth - 0.2), width, 1.5 * width, toy.colour(), 0.13, (0, 0, 1)
        )
    elif extra < 0.35:
        toy.block((0, 0.55 * trunk, -1.3 * depth), (0.7 * width, 0.3 * trunk, 0.5 * depth), toy.colour(), 0.6)
    if toy.chance(0.1):
        stand(toy, 0.05 - legs - 0.7 * limb, toy.between(0.35, 0.55))


def plush(toy: Sculpture) -> None:
    """Sitting or standing, with a head or with its face on its body."""
    fur, patch, toy.blend = toy.colour(toy.chance(0.55)), toy.colour(toy.chance(0.7)), toy.between(0.03, 0.1)
    width, height = toy.between(0.3, 0.48), toy.between(0.4, 0.55)
    depth, sitting, headless = width * toy.between(0.6, 1), toy.chance(0.65), toy.chance(0.2)
    if headless and toy.chance(0.5):
        toy.block((0, 0, 0), (width, height, 0.8 * depth), fur, toy.between(0.6, 0.95))
    else:
        toy.ball((0, 0, 0), (width, height, depth), fur)
    if toy.chance(0.6):
        toy.ball((0, -0.2 * height, depth), width * toy.between(0.4, 0.8), patch, action=PAINT)
    radius, yaw = toy.between(0.28, 0.48), toy.rng.normal(0, 0.2)
    head = (
        np.array([0, height - radius, 0])
        if headless
        else np.array([toy.rng.normal(0, 0.03), height + 0.55 * radius, toy.between(0, 0.12)])
    )
    radii = (
        np.array([width, radius, depth])
        if headless
        else radius * np.array([toy.between(1, 1.2), toy.between(0.85, 1), 0.92])
    )
    toy.ball(head, radii, fur)
    if not headless and toy.chance(0.8):
        muzzle, size = head + radii * 0.8 * heading(-0.25, yaw), radius * toy.between(0.35, 0.55)
        toy.ball(muzzle, size * np.array([1.1, 0.85, 1]), patch if toy.chance(0.7) else fur)
        toy.ball(muzzle + size * heading(0.3, yaw), 0.3 * size, BLACK)
    else:
        toy.ball(head + radii * heading(-0.3, yaw), radius * np.array([0.45, 0.14, 0.4]), BLACK, action=PAINT)
    if toy.chance(0.85):
        ears(toy, head, float(radii[:2].mean()), fur, yaw)
    if toy.chance(0.12):
        _hat(toy, head, 0.8 * radius)
    eyes(toy, head, radii, yaw)
    lanky = toy.chance(0.22)
    limb, length = (
        (toy.between(0.06, 0.1), toy.between(0.6, 1.1)) if lanky else (toy.between(0.11, 0.18), toy.between(0.3, 0.55))
    )
    _arms(
        toy,
        np.array([0.8 * width, 0.5 * height, 0.03]),
        length,
        limb,
        fur,
        patch if toy.chance(0.4) else fur,
        toy.between(0.1, 0.7),
    )
    apart, droop = toy.between(0.15, 0.7), -toy.between(0, 1.2) * lanky
    for side in (-1, 1):
        hip = np.array([side * 0.5 * width, -0.72 * height, 0.05])
        ankle = hip + length * (
            heading(droop, side * apart + toy.rng.normal(0, 0.1)) if sitting else heading(-1.57 + apart / 2, side * 1.4)
        )
        toy.limb(hip, ankle, 1.2 * limb, 1.1 * limb, fur)
        toy.limb(
            ankle,
            ankle + 0.7 * limb * (np.array([0, 1, 0.3]) if sitting else np.array([0, 0, 1])),
            1.2 * limb,
            1.15 * limb,
            fur,
        )
        if sitting:
            toy.ball(ankle + limb * (1.4 * heading(0.3, side * apart)), limb, patch, action=PAINT)
    if toy.chance(0.5):
        toy.chain(
            (0, -0.6 * height, -0.7 * depth),
            (0, -0.2, -1),
            toy.rng.normal(0, 0.6, 3),
            toy.between(0.1, 0.5),
            0.1,
            0.07,
            fur,
        )
