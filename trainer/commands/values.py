"""Argument types."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable


def between(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := float(text)) <= high:
            raise ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return value

    return number


def whole(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        between(low, high)(text)
        return int(text)

    return integer


def numbers(least: int, most: int, separator: str = ",") -> Callable[[str], list[float]]:
    def list_of_numbers(text: str) -> list[float]:
        values = [float(part) for part in text.split(separator)]
        if not least <= len(values) <= most or not all(map(math.isfinite, values)):
            count = least if least == most else f"{least} to {most}"
            raise ArgumentTypeError(f"'{text}' is not {count} numbers separated by '{separator}'")
        return values

    return list_of_numbers


SEED = whole(0, 2**31 - 1)
