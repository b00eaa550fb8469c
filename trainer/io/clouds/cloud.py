"""A point cloud, and the record of what a file stated about it."""

import math
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from trainer.errors import InputError
from trainer.io.images import to_bytes
from trainer.io.tables import MILLIMETRES

MAX_POINT_COUNT = 200_000_000
UNIT_TOLERANCE = 1e-4  # Relative. The international and US survey feet differ by 2e-6.


@dataclass(frozen=True)
class Cloud:
    points: Float[np.ndarray, "point 3"]
    colours: UInt8[np.ndarray, "point 3"] | None = None

    @classmethod
    def of(cls, parts: list["Cloud"]) -> "Cloud":
        """Concatenate `parts`. The result has colors if every part has."""
        colors = [part.colours for part in parts if part.colours is not None]
        points = np.concatenate([part.points for part in parts])
        return cls(points, np.concatenate(colors) if len(colors) == len(parts) else None)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: np.ndarray | slice) -> "Cloud":
        return Cloud(self.points[index], None if self.colours is None else self.colours[index])


@dataclass(frozen=True)
class DroppedPoints:
    """Counts of the records in a file that are not measurements."""

    non_finite: int = 0
    no_return: int = 0
    withheld: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def describe(self) -> str:
        """Return a phrase such as "12 withheld points, 3 no-return points"; empty if nothing was dropped."""
        labels = ("points with a missing or non-finite coordinate", "no-return points", "withheld points")
        return ", ".join(f"{count:,} {label}" for count, label in zip(astuple(self), labels, strict=True) if count)


@dataclass(frozen=True)
class CloudUnits:
    """The length of one coordinate unit. `description` names the unit and its source, for messages and reports."""

    horizontal_mm: float
    vertical_mm: float
    description: str

    @property
    def scale_mm(self) -> Float[np.ndarray, " 3"]:
        """The factors that convert x, y and z to mm."""
        return np.array([self.horizontal_mm, self.horizontal_mm, self.vertical_mm])


@dataclass(frozen=True)
class CloudFile:
    """`len(cloud) + dropped.total` is the number of point records in the file."""

    path: Path
    cloud: Cloud
    dropped: DroppedPoints = DroppedPoints()
    stated_units: CloudUnits | None = None
    comments: tuple[str, ...] = ()
    face_count: int = 0

    def resolve_units(self, units: str | None) -> CloudUnits:
        """Return the file's stated units, else `units` (a key of `MILLIMETRES`), else mm. Refuse a contradiction."""
        if units is not None and units not in MILLIMETRES:
            raise InputError(f"--units must be one of {', '.join(MILLIMETRES)}, not {units!r}.")
        if self.stated_units is None:
            name = units or "mm"
            return CloudUnits(MILLIMETRES[name], MILLIMETRES[name], name)
        if units and not is_same_unit(MILLIMETRES[units], self.stated_units.horizontal_mm):
            raise InputError(
                f"--units {units} contradicts {self.path}, which is in {self.stated_units.description}. "
                "Omit --units, or correct the file."
            )
        return self.stated_units

    def drop_non_finite(self) -> "CloudFile":
        drop_mask = ~np.isfinite(self.cloud.points).all(1)
        if not drop_mask.any():
            return self
        dropped = replace(self.dropped, non_finite=self.dropped.non_finite + int(drop_mask.sum()))
        return replace(self, cloud=self.cloud[~drop_mask], dropped=dropped)

    def drop_no_returns(self) -> "CloudFile":
        drop_mask = find_no_returns(self.cloud.points)
        if not drop_mask.any():
            return self
        dropped = replace(self.dropped, no_return=self.dropped.no_return + int(drop_mask.sum()))
        return replace(self, cloud=self.cloud[~drop_mask], dropped=dropped)


def is_same_unit(first_mm: float, second_mm: float) -> bool:
    return math.isclose(first_mm, second_mm, rel_tol=UNIT_TOLERANCE)


def find_no_returns(points: Float[np.ndarray, "point 3"]) -> Bool[np.ndarray, " point"]:
    """Mark the repeated 0 0 0 that scanners write for a ray without a return. A single one may be a measurement."""
    zero_mask = ~points.any(1)
    return np.asarray(zero_mask & (zero_mask.sum() > 1))


def require_point_count(path: Path, actual_count: int, header_count: int) -> None:
    """Refuse a file that holds fewer or more points than its header states."""
    if actual_count < header_count:
        raise InputError(f"{path} is cut short: it holds {actual_count:,} of {header_count:,} points.")
    if actual_count > header_count:
        raise InputError(f"{path} holds {actual_count:,} points, but its header states {header_count:,}.")


def require_point_limit(path: Path, header_count: int) -> None:
    if header_count > MAX_POINT_COUNT:
        raise InputError(
            f"The header of {path} states {header_count:,} points, above the limit of {MAX_POINT_COUNT:,}. "
            "If that count is correct, thin the cloud or split it by depth."
        )


def convert_colors(colors: np.ndarray) -> UInt8[np.ndarray, "point 3"]:
    """Convert 8-bit, 16-bit or unit-interval `colors` to bytes."""
    if colors.dtype.kind == "f":
        return to_bytes(np.nan_to_num(colors))
    return (colors >> 8 if colors.max(initial=0) > 255 else colors).astype(np.uint8)
