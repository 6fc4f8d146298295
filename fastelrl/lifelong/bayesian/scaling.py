"""Brings a task whose rewards are far larger or smaller than the others' within their reach.

Otherwise one large task would drown what the small ones' own rows say.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastelrl._kernels.bayesian.panel import all_reward_moments, reward_moments
from fastelrl._kernels.bayesian.variances import median
from fastelrl.mdp.counts import Cells

REACH = 3.0
FEWEST_CELLS = 8


class Scaled(NamedTuple):
    """A task's true reward is `scale * reward + shift`, for a reward in `cells`."""

    cells: Cells
    scale: float = 1.0
    shift: float = 0.0


class UsualRewards:
    """The medians, over tasks, of their rewards' mean, deviation and `_middle_spread`.

    Attributes:
        admitted: Each task's cells, after `admit`.
        fits_all: Whether that scaled none.
    """

    def __init__(self, tasks: list[Cells]) -> None:
        means, deviations = all_reward_moments(tasks)
        self.mean, self.deviation, self._tasks = median(means), median(deviations), tasks
        self.admitted, self.fits_all = list(tasks), True
        for place in (~self._is_near(deviations)).nonzero()[0]:
            self.admitted[place], scale, _ = self.admit(tasks[place])
            self.fits_all &= scale == 1

    @cached_property
    def spread(self) -> float:
        sample = self._tasks[:: 1 + len(self._tasks) // 16]
        return median(np.array([_middle_spread(cells) for cells in sample]))

    def _is_near(self, deviation: Any) -> Any:
        return (self.deviation / REACH < deviation) & (deviation < self.deviation * REACH)

    def admit(self, cells: Cells) -> Scaled:
        """Scales only as far as both measures agree, since a rare prize moves just the first."""
        mean, deviation = reward_moments(cells)
        if self._is_near(deviation) or not (self.deviation and self.spread):
            return Scaled(cells)
        low, high = sorted([deviation / self.deviation, _middle_spread(cells) / self.spread])
        if not low or (low < REACH and high > 1 / REACH):
            return Scaled(cells)
        scale = low / REACH if low >= REACH else high * REACH
        new_mean = self.mean + (mean - self.mean) * min(scale, 1 / scale)
        scaled = cells.copy()
        scaled["mean"] = new_mean + (cells["mean"] - mean) / scale
        scaled["scatter"] = cells["scatter"] / scale / scale
        return Scaled(scaled, scale, mean - scale * new_mean)


def _middle_spread(cells: Cells) -> float:
    """The width of the middle third of the cells' rewards; 0 if they are too few or too alike."""
    if len(cells) < FEWEST_CELLS:
        return 0.0
    third = len(cells) // 3
    ordered = np.sort(cells["mean"])
    spread = float(ordered[-1 - third] - ordered[third])
    rounding = 1e-13 * abs(ordered[third]) + 1e-7 * reward_moments(cells)[1]
    return spread if spread > rounding else 0.0
