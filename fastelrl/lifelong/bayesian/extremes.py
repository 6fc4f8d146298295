"""Extreme rewards: a data-entry error, a rare prize or a huge fine.

A reward is extreme if a gap parts it from the bulk. Those of one sign and size form a lottery,
whose chance depends on the one key that explains it best. So it is exactly 0 elsewhere, which no
sum of effects could manage next to a fine of 1e9. Sizes are in the unit of `Units`.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaln, xlogy

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.constants import ACTION_EVIDENCE, EXTREME, GAP, KEY_EVIDENCE
from fastelrl.lifelong.bayesian.effects import ACTION, Variables, of_extremes
from fastelrl.lifelong.bayesian.indexing import Places, find, run_starts
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.steps import Steps
from fastelrl.mdp.counts import sum_by


class Table(NamedTuple):
    """A number for some values of a key, and 0 for the others."""

    key: Variables
    known: Places
    numbers: Floats

    def codes(self, steps: Steps) -> Places:
        return find(self.known, steps.key(self.key))

    def at(self, codes: Places) -> Floats:
        return np.append(self.numbers, 0)[codes]


class Lottery(NamedTuple):
    size: float
    size_variance: float
    rates: Table
    amounts: Table  # for each row
    errors: Table  # the standard errors of those
    strength: float  # the rows that the other tasks count as, beside a task's own

    @classmethod
    def of(
        cls, cells: Stack, gap: Floats, scatter: Floats, won: Flags, steps: Steps, slot: Places
    ) -> Self | None:
        """From cells with this mean and scatter of sizes, of which some have `won`."""
        n, pair = cells.n_rows, np.unique(cells.pair, return_inverse=True)[1]
        others = np.where(won | (abs(gap) > EXTREME), 0, n)
        gap = gap - (sum_by(pair, others * gap, 0) / np.maximum(sum_by(pair, others, 0), 1))[pair]
        total, squares = n * gap * won, n * gap**2 + scatter
        k = won * np.clip(np.rint((total / np.sqrt(np.maximum(squares, 1))) ** 2), 1, n)
        size, keys = total.sum() / k.sum(), list(of_extremes(len(steps.space.sizes)))
        if k.sum() == 1:
            # One alone is taken for an error, unless it is a loss and its pair has no other row.
            if size > 0 or n[cells.pair == cells.pair[won]].sum() > 1:
                return None
            keys = keys[-1:]
        needed = {(): 0.0, (ACTION,): ACTION_EVIDENCE[bool(size > 0)]}
        key = max(
            keys,
            key=lambda key: _evidence(steps.key(key)[slot], k, n) - needed.get(key, KEY_EVIDENCE),
        )

        def tabled(key: Variables) -> tuple[Table, Table, Table]:
            known, code = np.unique(steps.key(key)[slot], return_inverse=True)
            wins, rows, amounts = (sum_by(code, each, 0) for each in (k, n, total))
            live, errors = wins > 0, abs(size) * np.sqrt(wins * (1 - wins / rows)) / rows
            rate, amount, error = (
                Table(key, known[live], each[live])
                for each in (wins / rows, amounts / rows, errors)
            )
            return rate, amount, error

        rates, amounts, errors = tabled(key)
        code = rates.codes(steps)[slot]
        owned, visit = np.unique((cells.task * len(rates.known) + code)[code >= 0], False, True)
        own_wins, own_rows = (sum_by(visit, each[code >= 0], 0) for each in (k, n))
        strength = _strength(own_wins, own_rows, rates.numbers[owned % len(rates.known)])
        variance = float(np.average((total[won] / k[won] - size) ** 2, weights=k[won]))
        # Where no key stands out, the actions may still differ by what their own wins allow.
        return cls(
            size, variance, rates, amounts, errors if key else tabled((ACTION,))[2], strength
        )

    def expected(
        self, steps: Steps, slot: Places, n_rows: Floats, scatter: Floats, won: Floats
    ) -> Floats:
        """What a step pays in each slot, in a task whose cells have `won` this much."""
        code, n_known = self.rates.codes(steps), len(self.rates.known)
        rate = self.rates.at(code[slot])
        # A cell whose rows all win, where chance could hardly do that, pays for sure.
        all_win = 10 * n_rows * scatter < won**2
        is_sure = all_win & (xlogy(n_rows - 1, rate) < -KEY_EVIDENCE)
        own, n = (sum_by(code[slot] + 1, x * ~is_sure, n_known + 1)[1:] for x in (won, n_rows))
        amounts = (own + self.strength * self.amounts.numbers) / (n + self.strength)
        amounts = np.append(amounts, 0)[code]
        # Where a win is the rule, a cell's own winnings are better evidence of their size.
        weight = np.maximum(n_rows / (n_rows + 100 * (1 - rate)) * (rate > 0.5), is_sure)
        amounts[slot] += weight * (won / n_rows - amounts[slot])
        return amounts


def _evidence(values: Places, k: Floats, n: Floats) -> float:
    """That `k` wins in `n` rows come at a rate for each of a key's values, of which most are 0."""
    code = np.unique(values, return_inverse=True)[1]
    wins, rows = np.bincount(code, k), np.bincount(code, n)
    n_values, (wins, rows) = len(wins), (wins[wins > 0], rows[wins > 0])
    fit = xlogy(wins, wins / rows) + xlogy(rows - wins, 1 - wins / rows)
    return round((fit - np.log(n_values / len(wins)) - 1 - np.log(wins) / 2).sum(), 6)


def _strength(wins: Floats, rows: Floats, rates: Floats) -> float:
    """The strongest beta prior about these rates whose evidence is near the best."""
    strengths, rates = np.geomspace(1e4, 0.01, 7), rates.clip(1e-9, 1 - 1e-9)
    a, b = np.outer(strengths, rates), np.outer(strengths, 1 - rates)
    fits = (betaln(a + wins, b + rows - wins) - betaln(a, b)).sum(axis=1)
    return strengths[(fits >= fits.max() - KEY_EVIDENCE / 2).argmax()]


def beyond_gaps(sizes: Floats) -> list[tuple[float, float]]:
    """The ranges of the clusters of sizes that lie past a gap, for gains and for losses."""
    ranges = []
    for sign in (1, -1):
        ordered = np.append(EXTREME / GAP, np.sort(sign * sizes[sign * sizes > 0]))
        starts = run_starts(np.append(0, (ordered[1:] > GAP * ordered[:-1]).cumsum()))
        for first, stop in pairwise(starts[1:]):
            ends = sign * ordered[first] / GAP**0.5, sign * ordered[stop - 1] * GAP**0.5
            ranges.append((min(ends), max(ends)))
    return ranges
