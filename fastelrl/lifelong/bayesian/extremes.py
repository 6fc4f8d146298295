"""Rewards in standard units, with the extreme ones counted apart.

A reward is extreme if a gap parts it from the bulk: a slip of the pen, a rare prize or a huge fine.
Those of one sign and size form a lottery, whose chance depends on the one key that explains it
best. So it is exactly 0 elsewhere, which no sum of effects could manage next to a fine of 1e9.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlogy

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import EXTREME, GAP, KEY_EVIDENCE, LARGE_SCALE
from fastelrl.lifelong.bayesian.effects import Variables, of_extremes
from fastelrl.lifelong.bayesian.indexing import Places, find, run_starts
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.steps import Steps
from fastelrl.mdp.counts import sum_by


class Lottery(NamedTuple):
    """Extremes from `low` to `high`. The arrays are for the key's values that have any."""

    low: float
    high: float
    size: float
    size_variance: float
    key: Variables
    known: Places
    rate: Floats
    amount: Floats  # for each row
    strength: float  # the rows that the other tasks count as, beside a task's own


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
        ranges, self._rms = _beyond_gaps(sizes), 1.0
        nearest = min((min(map(abs, ends)) for ends in ranges), default=np.inf)
        self._limit = min(nearest, GAP * max(abs(sizes).max(), EXTREME))
        lotteries = (self._lottery(cells, gap, sizes, ends, steps, slot) for ends in ranges)
        self.lotteries = [lottery for lottery in lotteries if lottery]
        (count, mean, scatter), scales, _ = self.standardise(cells, steps, slot)
        squares = (count * mean**2 + scatter) @ (1 / np.maximum(scales, 1)[cells.task])
        self._rms = np.sqrt(squares / count.sum()) or 1
        self.scale = self.unit * self._rms * differ.any()

    def standardise(self, cells: Stack, steps: Steps, slot: Places) -> Standardised:
        gap, sizes, scales = self._measure(cells)
        count, scatter = cells.n_rows, cells.scatter / self.unit / self.unit
        winnings = [np.zeros(len(gap)) for _ in self.lotteries]
        if (extreme := abs(sizes) >= self._limit).any():
            # A cell with an extreme says little of the rest, unless its lottery explains it.
            rest, variance = np.zeros(len(gap)), sizes**2 / count
            for lottery, won in zip(self.lotteries, winnings, strict=True):
                at = ((lottery.low <= sizes) & (sizes <= lottery.high)).nonzero()[0]
                n, size = count[at], lottery.size
                k = np.clip(np.rint(n * gap[at] / size), 1, n)
                rest[at] = np.clip(gap[at] - k * size / n, -EXTREME, EXTREME)
                won[at] = n * (gap[at] - rest[at])
                rate = np.append(lottery.rate, 0)[
                    find(lottery.known, steps.key(lottery.key)[slot[at]])
                ]
                variance[at] = (
                    (k < n) * size**2 / 4 + (1 - rate) * k * lottery.size_variance
                ) / n**2
            gap, scatter = np.where(extreme, rest, gap), np.where(extreme, 0, scatter)
            count = np.where(extreme, 1 / (1 / count + variance), count)
        return Standardised(
            np.array([count, gap / self._rms, scatter / self._rms**2]), scales, winnings
        )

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

    def _lottery(
        self,
        cells: Stack,
        gap: Floats,
        sizes: Floats,
        ends: tuple[float, float],
        steps: Steps,
        slot: Places,
    ) -> Lottery | None:
        won, n = (ends[0] <= sizes) & (sizes <= ends[1]), cells.n_rows
        total, squares = n * gap * won, n * gap**2 + cells.scatter / self.unit / self.unit
        k = won * np.clip(np.rint((total / np.sqrt(np.maximum(squares, 1))) ** 2), 1, n)
        size, keys = total.sum() / k.sum(), list(of_extremes(len(steps.space.sizes)))
        if k.sum() == 1:
            # One alone is taken for a slip, unless it is a loss and its pair has no other row.
            if size > 0 or n[cells.pair == cells.pair[won]].sum() > 1:
                return None
            keys = keys[-1:]
        key = max(
            keys, key=lambda key: _evidence(steps.key(key)[slot], k, n) - KEY_EVIDENCE * bool(key)
        )
        known, code = np.unique(steps.key(key)[slot], return_inverse=True)
        wins, rows, amounts = (np.bincount(code, each) for each in (k, n, total))
        live, rates = wins > 0, wins / rows
        owned, visit = np.unique((cells.task * len(known) + code)[live[code]], return_inverse=True)
        own_wins, own_rows = (sum_by(visit, each[live[code]], 0) for each in (k, n))
        strength = _strength(own_wins, own_rows, rates[owned % len(known)])
        variance = float(np.average((total[won] / k[won] - size) ** 2, weights=k[won]))
        return Lottery(
            *ends, size, variance, key, known[live], rates[live], (amounts / rows)[live], strength
        )


def _evidence(values: Places, k: Floats, n: Floats) -> float:
    """That `k` wins in `n` rows come at a rate for each of a key's values, of which most are 0."""
    code = np.unique(values, return_inverse=True)[1]
    wins, rows = np.bincount(code, k), np.bincount(code, n)
    n_values, (wins, rows) = len(wins), (wins[wins > 0], rows[wins > 0])
    fit = xlogy(wins, wins / rows) + xlogy(rows - wins, 1 - wins / rows)
    return round((fit - np.log(n_values / len(wins)) - 1 - np.log(wins) / 2).sum(), 6)


def _strength(wins: Floats, rows: Floats, rates: Floats) -> float:
    """The strongest beta prior about these rates that the tasks' own wins do not speak against."""
    strengths, rates = np.geomspace(1e4, 0.01, 7), rates.clip(1e-9, 1 - 1e-9)
    a, b = np.outer(strengths, rates), np.outer(strengths, 1 - rates)
    fits = (betaln(a + wins, b + rows - wins) - betaln(a, b)).sum(axis=1)
    return strengths[(fits >= fits.max() - KEY_EVIDENCE / 2).argmax()]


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


def _beyond_gaps(sizes: Floats) -> list[tuple[float, float]]:
    """The ranges of the clusters of sizes that lie past a gap, for gains and for losses."""
    ranges = []
    for sign in (1, -1):
        ordered = np.append(EXTREME / GAP, np.sort(sign * sizes[sign * sizes > 0]))
        starts = run_starts(np.append(0, (ordered[1:] > GAP * ordered[:-1]).cumsum()))
        for first, stop in pairwise(starts[1:]):
            ends = sign * ordered[first] / GAP**0.5, sign * ordered[stop - 1] * GAP**0.5
            ranges.append((min(ends), max(ends)))
    return ranges
