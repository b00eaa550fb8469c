"""When the shaft model searches for obstructions, and whether its training around that search supports a pass.

Effort is counted in default steps: a step with fewer than `DEFAULT_RAY_COUNT` rays counts in proportion.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from trainer.errors import reading
from trainer.shaft.blockers import BlockerCode, PassBlocker

DEFAULT_STEPS_PER_DIAMETER = 300
DEFAULT_RAY_COUNT = 8192
SEARCH_PROGRESS = 0.4  # The fraction of training in which only the wall is fitted.
LATEST_SEARCH_PROGRESS = 0.52  # After a later search, the free density would have too few steps to learn its colors.
MIN_EFFORT_FRACTION = 0.8  # Of the default effort, both before and after the search.
ROUNDING_STEPS = 2


class SearchSchedule(nn.Module):
    """Counts the training effort in all, and at the latest search. Both are NaN in a checkpoint without them."""

    def __init__(self, length_diameters: float) -> None:
        super().__init__()
        self.default_effort = DEFAULT_STEPS_PER_DIAMETER * length_diameters
        self.effort = 0.0
        self.effort_at_search = 0.0
        self._is_search_restored = False
        self.register_load_state_dict_pre_hook(self._add_missing_state)

    @staticmethod
    def _add_missing_state(_module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        state.setdefault(prefix + "_extra_state", {"effort": math.nan, "effort_at_search": math.nan})

    def get_extra_state(self) -> dict[str, float]:
        return {"effort": self.effort, "effort_at_search": self.effort_at_search}

    def set_extra_state(self, state: dict[str, float]) -> None:
        self.effort = state["effort"]
        self.effort_at_search = state["effort_at_search"]
        self._is_search_restored = True

    def restore_missing_effort(self, history_path: Path, step_count: int, learning_rates: tuple[float, float]) -> None:
        """If the checkpoint held no effort, derive that of its `step_count` steps from history.csv.

        The logged rate falls exponentially between the two `learning_rates`, so it gives each row's progress, also
        where training was extended. Without a history the effort is 0.
        """
        if not math.isnan(self.effort):
            return
        self.effort = self.effort_at_search = 0.0
        with reading(history_path, "a training history"):
            lines = history_path.read_text().splitlines()[1:] if history_path.exists() else []
            if not lines:
                return
            steps, seconds, _, _, rates, rays_per_s = np.loadtxt(lines, delimiter=",", ndmin=2).T
        step_counts = np.diff(steps, prepend=0)
        ray_counts = rays_per_s * np.diff(seconds, prepend=0) / step_counts.clip(1)
        step_efforts = np.minimum(1.01 * ray_counts / DEFAULT_RAY_COUNT, 1)  # The logged seconds are rounded.
        steps = np.append(0, steps)
        efforts = np.append(0, np.cumsum(step_counts * step_efforts))
        progress = np.append(0, np.log(rates / learning_rates[0]) / math.log(learning_rates[1] / learning_rates[0]))
        self.effort = float(np.interp(step_count, steps, efforts))
        if row := int(np.argmax(progress >= SEARCH_PROGRESS)):
            rows = slice(row - 1, row + 1)
            self.effort_at_search = min(float(np.interp(SEARCH_PROGRESS, progress[rows], efforts[rows])), self.effort)

    def count_step(self, ray_count: int) -> None:
        self.effort += min(ray_count / DEFAULT_RAY_COUNT, 1)

    def record_search(self) -> None:
        self.effort_at_search = self.effort
        self._is_search_restored = False

    def _is_sufficient(self, effort: float, fraction_of_training: float) -> bool:
        return effort + ROUNDING_STEPS >= MIN_EFFORT_FRACTION * fraction_of_training * self.default_effort

    def is_search_due(self, progress: float, searched: Tensor) -> bool:
        """Return whether to search now: for the first time, or on resuming if that was on an untrained wall."""
        if progress < SEARCH_PROGRESS:
            return False
        return not searched or (
            self._is_search_restored
            and progress <= LATEST_SEARCH_PROGRESS
            and not self._is_sufficient(self.effort_at_search, SEARCH_PROGRESS)
            and self._is_sufficient(self.effort, SEARCH_PROGRESS)
        )

    def get_pass_blockers(self, step_count: int) -> tuple[PassBlocker, ...]:
        """Return a blocker unless the training was long enough both before and after the latest search."""
        if self._is_sufficient(self.effort_at_search, SEARCH_PROGRESS) and self._is_sufficient(
            self.effort - self.effort_at_search, 1 - SEARCH_PROGRESS
        ):
            return ()
        search_step = step_count + max(SEARCH_PROGRESS * self.default_effort - self.effort, 0)
        required_steps = math.ceil(search_step / SEARCH_PROGRESS)
        message = (
            "Training was shorter than the default before or after the search for obstructions, so some may have been "
            f"missed and no pass can be given. Extend it with `fit --resume --trainer.max_steps {required_steps} "
            f"--data.rays {DEFAULT_RAY_COUNT}`."
        )
        return (PassBlocker(BlockerCode.SHORT_TRAINING, message),)
