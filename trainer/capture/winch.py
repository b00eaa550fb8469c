"""The winch log: depth against seconds, the time of day or frame numbers."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from trainer.capture.footage import Stream
from trainer.capture.log_columns import Columns, find_columns
from trainer.errors import InputError, reading
from trainer.io.tables import number, split
from trainer.sfm.clock import Clock

CLOCK = re.compile(r"(?<![\d:+-])(\d{1,2}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)\s*([ap]m)?")
DAY_S = 86_400


@dataclass(frozen=True)
class WinchLog:
    """`start` is the log's reading at the first frame, where the two clocks differ. `by_frame`, times are numbers."""

    times_s: Float[np.ndarray, " row"]
    depths_mm: Float[np.ndarray, " row"]
    start: float | None = None
    by_frame: bool = False

    def depth_at(self, times_s: Float[np.ndarray, " frame"]) -> Float[np.ndarray, " frame"]:
        """NaN outside the log."""
        depths: np.ndarray = np.interp(times_s, self.times_s, self.depths_mm)
        return np.where((times_s > self.times_s[0] - 0.005) & (times_s < self.times_s[-1] + 0.005), depths, np.nan)

    def extrapolate_depths(self, times_s: Float[np.ndarray, " frame"]) -> Float[np.ndarray, " frame"]:
        """Return `depth_at`, continued beyond each end at the mean speed of the log's nearest second."""
        first_s, last_s = self.times_s[[0, -1]]
        depths_mm = np.interp([first_s, first_s + 1, last_s - 1, last_s], self.times_s, self.depths_mm)
        before_mm = (depths_mm[1] - depths_mm[0]) * np.minimum(times_s - first_s, 0)
        after_mm = (depths_mm[3] - depths_mm[2]) * np.maximum(times_s - last_s, 0)
        return np.asarray(np.interp(times_s, self.times_s, self.depths_mm) + before_mm + after_mm)

    def apply_clock(self, clock: Clock) -> "WinchLog":
        return WinchLog(clock.to_footage_time(self.times_s), self.depths_mm)

    def crop(self, start_s: float, end_s: float) -> "WinchLog":
        """Return the fewest rows that span these times."""
        first, last = np.searchsorted(self.times_s, [start_s, end_s])
        rows = slice(max(first - 1, 0), last + 1)
        return WinchLog(self.times_s[rows], self.depths_mm[rows])

    def on_clock_of(self, stream: Stream, times_s: Float[np.ndarray, " frame"]) -> "WinchLog":
        """The same log against the times of a camera's frames."""
        if not self.by_frame:
            if stream.stamps is None:
                raise InputError(
                    f"The frames of '{stream.name}' are not named by their time in seconds, so the log cannot "
                    "place them. If their names end in frame numbers, give --frame-rate."
                )
            if stream.has_counter_names and stream.frame_rate is None:
                raise InputError(
                    f"The number in '{stream.frames[0].name}' may count frames or seconds, and the winch log is in "
                    "seconds. Give --frame-rate in frames per second, or 1 if the numbers are seconds."
                )
            return self if self.start is None else WinchLog(self.times_s - self.start + times_s.min(), self.depths_mm)
        numbers = np.array(stream.numbers or range(len(times_s)), float)
        if self.start is not None or not stream.numbers:
            if self.start is None and self.times_s[0] > 1:
                raise InputError(
                    f"The winch log begins at frame {self.times_s[0]:g}. Give the first frame's number with "
                    "--log-start."
                )
            numbers += (self.times_s[0] if self.start is None else self.start) - numbers.min()
        depths, order = self.depth_at(numbers), np.argsort(times_s)
        if len(order := order[np.isfinite(depths[order])]) < 2:
            raise InputError(
                f"The winch log has frames {self.times_s[0]:g} to {self.times_s[-1]:g}, and the footage "
                f"{numbers.min():g} to {numbers.max():g}: they do not overlap enough."
            )
        return WinchLog(times_s[order], depths[order])


def _time_of_day(cell: str) -> float:
    if not (found := CLOCK.search(cell)):
        return math.nan
    hours = int(found[1]) % 12 + 12 * (found[4] == "pm") if found[4] else int(found[1])
    return 3600 * hours + 60 * int(found[2]) + number(found[3])


def _rows(path: Path, lines: list[str], columns: Columns) -> list[tuple[float, float, str | None]]:
    """Time, depth, and for a time of day whatever stands around it: its date and zone."""
    rows = []
    for place, line in enumerate(lines[columns.line + 1 :], columns.line + 2):
        cells = split(line, columns.separator) + [""] * columns.count
        time, depth = cells[columns.time], cells[columns.depth]
        if any(cells[columns.count :]) and cells[0][:1].isdigit():
            raise InputError(
                f"{path}, line {place}: more cells than the header has. With decimal commas, separate by semicolons."
            )
        clock = _time_of_day(time)
        row = number(time) * columns.second if math.isnan(clock) else clock, number(depth) * columns.millimetre
        if all(map(math.isfinite, row)):
            rows.append((*row, None if math.isnan(clock) else CLOCK.sub("", time)))
        elif any(map(math.isfinite, row)) and all(re.search(r"\d", cell) for cell in (time, depth)):
            raise InputError(f"{path}, line {place}: '{time}' and '{depth}' are not both plain numbers.")
    if len({row[0] for row in rows}) < 2:
        raise InputError(f"{path} has fewer than two rows with a time and a depth.")
    return rows


def _by_clock(path: Path, log: WinchLog, dates: list[str | None], start: str | None) -> WinchLog:
    """Dates are only compared, never read, so the order of their day and month does not matter."""
    times = np.unwrap(log.times_s, period=DAY_S)
    midnights = np.diff(times // DAY_S) != 0
    if None in dates or np.ptp(times) >= DAY_S or ((np.array(dates[1:]) != dates[:-1]) & ~midnights).any():
        raise InputError(f"{path} mixes days, time zones or kinds of time. Keep only the rows of this descent.")
    if start is None and times.min() < 1 and not dates[0]:
        return replace(log, times_s=times)  # A stopwatch.
    if start is None or not CLOCK.fullmatch(start.strip().lower()):
        raise InputError(
            f"{path} gives the time of day. Give what its clock showed at the first frame, "
            "such as --log-start 14:05:32.5."
        )
    middle = (times.min() + times.max()) / 2
    return WinchLog(times, log.depths_mm, middle + math.remainder(_time_of_day(start.lower()) - middle, DAY_S))


def read_winch_log(path: Path, depth_unit: str | None = None, start: str | None = None) -> WinchLog:
    """`start` is what the log's time or frame column read at the first frame."""
    with reading(path, "a winch log in UTF-8"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    columns = find_columns(path, lines, depth_unit)
    times, depths, dates = zip(*_rows(path, lines, columns), strict=True)
    log = WinchLog(
        np.array(times), np.array(depths), None if start is None else number(start) * columns.second, columns.by_frame
    )
    if set(dates) != {None}:
        log = _by_clock(path, log, list(dates), start)
    elif not math.isfinite(log.start or 0):
        raise InputError(f"--log-start is '{start}', but {path} counts in plain numbers.")
    order = np.lexsort([log.depths_mm, log.times_s])
    return replace(log, times_s=log.times_s[order], depths_mm=log.depths_mm[order])
