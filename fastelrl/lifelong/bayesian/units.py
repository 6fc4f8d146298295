"""Rewards in standard units, with the extreme ones counted apart."""

from typing import NamedTuple

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import EXTREME, GAP, HUGE, LARGE_SCALE, LEAST_NOISE
from fastelrl.lifelong.bayesian.extremes import Lottery, beyond_gaps
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.steps import Steps
from fastelrl.mdp.counts import sum_by


class Standardised(NamedTuple):
    """Cells without their extremes; and for each lottery, what they won in it."""

    cells: Floats  # count, mean and scatter
    scales: Floats  # of each task's variances
    winnings: list[Floats]


class Units:
    """Learned from some cells, each of which is the slot `slot` of `steps`.

    Attributes:
        centre, unit: The median reward, and the median distance from it of those that differ.
        scale: The root mean square of that distance without extremes; 0 if all rewards are equal.
    """

    def __init__(self, cells: Stack, steps: Steps, slot: Places) -> None:
        self.centre, self.bounds = _median(cells.mean, cells.n_rows), reward_bounds(cells)
        distances = np.hypot(cells.mean - self.centre, np.sqrt(cells.scatter / cells.n_rows))
        differ = distances > 1e-12 * abs(self.centre)
        self.unit = _median(distances[differ], cells.n_rows[differ]) if differ.any() else 1.0
        spreads = (each[each > 0] for each in self._task_spreads(cells))
        middle, deviation = (np.median(each) if len(each) else 0 for each in spreads)
        self._usual = max(middle, 1 / LARGE_SCALE), min(deviation, 2 * LARGE_SCALE) or 1
        gap, sizes, _ = self._measure(cells)
        self._limit, self._rms = GAP * max(abs(sizes).max(), EXTREME), 1.0
        self._extremes: dict[tuple[float, float], Lottery | None] = {}
        for low, high in beyond_gaps(sizes):
            scatter = cells.scatter / self.unit / self.unit
            lottery = Lottery.of(cells, gap, scatter, (low <= sizes) & (sizes <= high), steps, slot)
            # What its key always pays is no lottery, and effects learn its size better.
            if not lottery or lottery.rates.numbers.min() < 0.9 or abs(lottery.size) > HUGE:
                self._extremes[low, high] = lottery
        self.lotteries = [lottery for lottery in self._extremes.values() if lottery]
        (count, mean, scatter), scales, _ = self.standardise(cells, steps, slot)
        squares = (count * mean**2 + scatter) @ (1 / np.maximum(scales, 1)[cells.task])
        self._rms = np.sqrt(squares / count.sum()) or 1
        self.scale = self.unit * self._rms * differ.any()
        self.least_noise = LEAST_NOISE * min(1, 10 / self._rms**2)

    def standardise(self, cells: Stack, steps: Steps, slot: Places) -> Standardised:
        gap, sizes, scales = self._measure(cells)
        count, scatter, winnings = cells.n_rows, cells.scatter / self.unit / self.unit, []
        if (extreme := abs(sizes) > self._limit).any() or self._extremes:
            # A cell with an extreme says little of the rest, unless its lottery explains it.
            rest, variance = np.zeros(len(gap)), sizes**2 / count
            for (low, high), lottery in self._extremes.items():
                extreme |= (at := (low <= sizes) & (sizes <= high))
                if lottery:
                    n, size = count[at], lottery.size
                    k = np.clip(np.rint(n * gap[at] / size), 1, n)
                    rest[at] = np.clip(gap[at] - k * size / n, -EXTREME, EXTREME)
                    winnings.append(at * count * (gap - rest))
                    luck = 1 - lottery.rates.at(lottery.rates.codes(steps)[slot[at]])
                    variance[at] = ((k < n) * size**2 / 4 + luck * k * lottery.size_variance) / n**2
            gap, scatter = np.where(extreme, rest, gap), np.where(extreme, 0, scatter)
            count = np.where(extreme, 1 / (1 / count + variance), count)
        moments = np.array([count, gap / self._rms, scatter / self._rms**2])
        return Standardised(moments, scales, winnings)

    def _task_spreads(self, cells: Stack) -> tuple[Floats, Floats]:
        """Of each task's rewards, or 0 if they are few: half the range of its middle cells, which
        no outlier can raise, and their standard deviation, which no run of equal ones can lower."""
        starts = cells.task.searchsorted(np.arange(cells.task.max(initial=0) + 2))
        gap, quarter = (cells.mean - self.centre) / self.unit, np.diff(starts) // 4
        means = np.append(gap[np.lexsort((gap, cells.task))], 0)
        middle = (means[starts[1:] - 1 - quarter] - means[starts[:-1] + quarter]) / 2
        terms = (
            cells.n_rows,
            cells.n_rows * gap,
            cells.n_rows * gap**2 + cells.scatter / self.unit / self.unit,
        )
        n, total, squares = (sum_by(cells.task, each, len(middle)) for each in terms)
        variance = np.maximum(squares - total**2 / np.maximum(n, 1), 0) / np.maximum(n, 1)
        return middle * (quarter > 1), np.sqrt(variance) * (quarter > 1)

    def _measure(self, cells: Stack) -> tuple[Floats, Floats, Floats]:
        """Each cell's mean, in units from the centre; about how far off its farthest reward is for
        its task, or 0 if not far; and the scale of each task's variances, which is mostly 1."""
        middle, deviation = self._task_spreads(cells)
        large = np.maximum(middle / (LARGE_SCALE * self._usual[0]), 1)
        small = np.where(deviation > 1e-6, deviation * LARGE_SCALE**2 / self._usual[1], 1)
        gap, spread = (cells.mean - self.centre) / self.unit, large[cells.task]
        excess = cells.scatter / self.unit / self.unit / spread**2 - GAP * cells.n_rows
        sizes = np.maximum(abs(gap) / spread, np.sqrt(np.maximum(excess, 0)))
        return (
            gap,
            np.copysign(sizes * (sizes > EXTREME / GAP), gap),
            (large * np.minimum(small, 1)) ** 2,
        )


def reward_bounds(cells: Stack) -> tuple[float, float]:
    """The least and greatest mean of a cell, each widened by three of its standard errors."""
    if not len(cells.mean):
        return np.inf, -np.inf
    ends = [cells.mean.argmin(), cells.mean.argmax()]
    low, high = cells.mean[ends] + [-3, 3] * np.sqrt(cells.scatter[ends]) / cells.n_rows[ends]
    return low, high


def _median(values: Floats, weights: Floats) -> float:
    order = values.argsort()
    total = weights[order].cumsum()
    return float(values[order[total.searchsorted(total[-1] / 2)]])
