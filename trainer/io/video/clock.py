"""Turns a video stream's timestamps into strictly increasing times."""

from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

MIN_RESTART_PERIODS = 5  # A smaller step backwards is jitter or reordering, not a new clip.


def count_reversals(timestamps: list[int | None]) -> int:
    known = [timestamp for timestamp in timestamps if timestamp is not None]
    return sum(later <= earlier for earlier, later in pairwise(known))


@dataclass
class FrameClock:
    """`origin` is the timestamp of time 0, in units of `time_base` seconds; by default the first frame's.

    `period_s` is the nominal frame period. `allows_restart` is for formats such as MPEG-TS, whose clips can be joined
    byte by byte, each with its own timestamps.
    """

    time_base: Fraction
    period_s: float
    allows_restart: bool
    origin: float | None = None
    frame_count: int = 0
    out_of_order_count: int = 0
    restart_times_s: list[float] = field(default_factory=list)
    time_s: float = 0.0
    end_s: float = 0.0

    def advance(self, timestamp: int | None, duration: int | None) -> float | None:
        """Return the next frame's time in seconds, or None if it is not later than the previous frame's."""
        time_s = self.end_s
        if timestamp is not None:
            if self.origin is None:
                self.origin = timestamp - time_s / self.time_base
            time_s = float(Fraction(timestamp - self.origin) * self.time_base)
        if self.frame_count and time_s <= self.time_s:
            if not self.allows_restart or self.time_s - time_s < MIN_RESTART_PERIODS * self.period_s:
                self.out_of_order_count += 1
                return None
            time_s = self.end_s
            self.origin = None if timestamp is None else timestamp - time_s / self.time_base
            self.restart_times_s.append(time_s)
        self.frame_count += 1
        self.time_s = time_s
        self.end_s = time_s + (float(duration * self.time_base) if duration else self.period_s)
        return time_s
