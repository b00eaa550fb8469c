"""The multiresolution hash encoding (Mueller et al. 2022), one sample and one level at a time.

`points` is (3, sample) in the unit cube, `table` is (entry, 2), `features` is (2 level, sample).
A row of `levels` holds the first entry, the index mask and the three index multipliers; a level
small enough to be stored densely has strides there, which are powers of two, so XOR adds them.
"""

from typing import Any

from numba import float32, uint32

from trainer.kernels import Kernel, accumulate, inlined


@inlined
def _axis(coordinate: Any, cells: Any, multiplier: Any) -> tuple[Any, Any, Any]:
    scaled = min(max(coordinate, float32(0)), float32(1)) * cells
    cell = uint32(scaled)
    low = uint32(cell * multiplier)
    return low, uint32(low + multiplier), scaled - float32(cell)


@inlined
def _corners(level: int, sample: int, points: Any, levels: Any, cells: Any) -> tuple[Any, Any, Any, Any]:
    """The eight entries around a point, x fastest, and the point's place among them."""
    first, mask = levels[level, 0], levels[level, 1]
    x0, x1, x = _axis(points[0, sample], cells[level, 0], levels[level, 2])
    y0, y1, y = _axis(points[1, sample], cells[level, 1], levels[level, 3])
    z0, z1, z = _axis(points[2, sample], cells[level, 2], levels[level, 4])
    a, b, c, d = y0 ^ z0, y1 ^ z0, y0 ^ z1, y1 ^ z1
    entries = (
        first + ((x0 ^ a) & mask),
        first + ((x1 ^ a) & mask),
        first + ((x0 ^ b) & mask),
        first + ((x1 ^ b) & mask),
        first + ((x0 ^ c) & mask),
        first + ((x1 ^ c) & mask),
        first + ((x0 ^ d) & mask),
        first + ((x1 ^ d) & mask),
    )
    return entries, x, y, z


@inlined
def _mix(low: Any, high: Any, share: Any) -> Any:
    return low + (high - low) * share


@inlined
def _blend(table: Any, at: Any, feature: int, x: Any, y: Any, z: Any) -> Any:
    a, b = _mix(table[at[0], feature], table[at[1], feature], x), _mix(table[at[2], feature], table[at[3], feature], x)
    c, d = _mix(table[at[4], feature], table[at[5], feature], x), _mix(table[at[6], feature], table[at[7], feature], x)
    return _mix(_mix(a, b, y), _mix(c, d, y), z)


@Kernel
def encode(level: int, sample: int, points: Any, levels: Any, cells: Any, table: Any, features: Any) -> None:
    at, x, y, z = _corners(level, sample, points, levels, cells)
    first, second = _blend(table, at, 0, x, y, z), _blend(table, at, 1, x, y, z)
    features[level, 0, sample], features[level, 1, sample] = first, second


@inlined
def _share(gradient: Any, low: Any, high: Any, x: Any, first: Any, second: Any) -> None:
    accumulate(gradient, (low, 0), first - first * x)
    accumulate(gradient, (low, 1), second - second * x)
    accumulate(gradient, (high, 0), first * x)
    accumulate(gradient, (high, 1), second * x)


@Kernel
def table_gradient(level: int, sample: int, points: Any, levels: Any, cells: Any, upstream: Any, gradient: Any) -> None:
    first, second = upstream[level, 0, sample], upstream[level, 1, sample]
    if first != 0 or second != 0:
        at, x, y, z = _corners(level, sample, points, levels, cells)
        d = y * z
        b, c = y - d, z - d
        a = float32(1) - y - c
        _share(gradient, at[0], at[1], x, first * a, second * a)
        _share(gradient, at[2], at[3], x, first * b, second * b)
        _share(gradient, at[4], at[5], x, first * c, second * c)
        _share(gradient, at[6], at[7], x, first * d, second * d)


@inlined
def _along(table: Any, entry: Any, first: Any, second: Any) -> Any:
    return table[entry, 0] * first + table[entry, 1] * second


@Kernel
def point_gradient(
    level: int, sample: int, points: Any, levels: Any, cells: Any, table: Any, upstream: Any, gradient: Any
) -> None:
    """Writes each level's part to `gradient`, which is (level, 3, sample)."""
    at, x, y, z = _corners(level, sample, points, levels, cells)
    first, second = upstream[level, 0, sample], upstream[level, 1, sample]
    v0, v1 = _along(table, at[0], first, second), _along(table, at[1], first, second)
    v2, v3 = _along(table, at[2], first, second), _along(table, at[3], first, second)
    v4, v5 = _along(table, at[4], first, second), _along(table, at[5], first, second)
    v6, v7 = _along(table, at[6], first, second), _along(table, at[7], first, second)
    a, b, c, d = _mix(v0, v1, x), _mix(v2, v3, x), _mix(v4, v5, x), _mix(v6, v7, x)
    gradient[level, 0, sample] = cells[level, 0] * _mix(_mix(v1 - v0, v3 - v2, y), _mix(v5 - v4, v7 - v6, y), z)
    gradient[level, 1, sample] = cells[level, 1] * _mix(b - a, d - c, z)
    gradient[level, 2, sample] = cells[level, 2] * (_mix(c, d, y) - _mix(a, b, y))
