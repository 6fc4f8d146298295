"""The evidence that a task's later rows differ from its earlier ones.

For a statistic y of a row, the contrast D of a stratum of rows is the sum of (y - its mean) over
the later ones. Let V be a third of D's empirical variance and two thirds of its variance under
permutation. Since exp(x - x^2 / 6) <= 1 + x + x^2 / 3, exp(bD - b^2 V / 2) has a mean of about 1 or
less if nothing changed, whatever the tails of y. Its mean over a normal prior on b is the Bayes
factor used here.

The strongest statistics are the rows' scores by the task's latents. Their mean is 0 in every pair,
so all rows are one stratum. Plain statistics, such as the reward, are compared within each pair.
They catch the ways in which tasks have not differed before, and need no basis. To neither kind is
a change of practice any evidence.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    CHANGE_EVIDENCE,
    CHANGE_VARIANCES,
    LEAST_SPREAD,
    N_SCORES,
    SHOCK_LENGTH,
)
from fastelrl.lifelong.bayesian.indexing import Places, run_starts
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import ENDING, Cells, sum_by

# From some periods and their stack to `Posterior.scores`, for a task that has just those rows.
Scorer: TypeAlias = Callable[[Sequence[Cells], Stack], tuple[Floats, Floats]]


def find_changes(periods: Sequence[Cells], coding: Coding, scorer: Scorer | None) -> list[int]:
    """The places of the periods that come first after a change, by binary segmentation."""
    if len(periods) < 2:
        return []
    cells = Stack.of(list(periods))
    evidence = _plain_evidence(cells, coding)
    if scorer and (scores := scorer(periods, cells))[0].size:
        evidence = _log_mean(np.array([evidence, _score_evidence(cells, *scores)]))
    # The threshold grows with the rows, or repeated tests would split every task in the end.
    if _log_mean(evidence) < CHANGE_EVIDENCE + np.log1p(cells.n_rows.sum() / 1000):
        return []
    first = 1 + int(evidence.round(6).argmax())
    later = (first + each for each in find_changes(periods[first:], coding, scorer))
    return [*find_changes(periods[:first], coding, scorer), first, *later]


class _Contrasts:
    """D and V in units of a row's standard deviation, by statistic and entry.

    An entry is a stratum in a period that has rows of it, and holds for the boundaries from the end
    of that period to the stratum's next entry.
    """

    def __init__(self, cells: Stack, strata: Places, values: Floats, slopes: Floats) -> None:
        """`values` are each statistic's mean in each cell, and `slopes` those by the reward."""
        self._n_periods = n_periods = int(cells.task[-1]) + 1
        keys, first, entry = np.unique(strata * n_periods + cells.task, True, True)
        self._period, self.pairs = cells.task[first], cells.pair[first]
        starts = run_starts(keys // n_periods)
        self._firsts, lengths = starts[:-1], np.diff(starts)
        self.n_strata, stratum = len(lengths), np.arange(len(lengths)).repeat(lengths)

        def totals(by_cell: Floats) -> tuple[Floats, Floats]:
            """By entry, and by stratum."""
            sums = np.array([sum_by(entry, each, 0) for each in by_cell])
            return sums, np.add.reduceat(sums, self._firsts, axis=1)

        def so_far(by_entry: Floats) -> Floats:
            sums = by_entry.cumsum(axis=1)
            return sums - (sums - by_entry)[:, self._firsts].repeat(lengths, axis=1)

        n, n_rows = totals(cells.n_rows[None])
        means = totals(cells.n_rows * values)[1] / n_rows
        gaps = values - means[:, stratum[entry]]
        squares, scatter = totals(cells.n_rows * gaps**2 + (np.sqrt(cells.scatter) * slopes) ** 2)
        spread, floor = _row_variances(n_rows[0], means, scatter)
        scatter, floor, spread = (
            x.repeat(lengths, 1) for x in (scatter / spread, floor / spread, spread)
        )
        n_rows = n_rows[0, stratum]
        share, freedom = so_far(n) / n_rows, np.maximum(n_rows - 1, 1)
        balance = share * (1 - share)
        variances = (1 - 2 * share) * so_far(squares / spread) + (share**2 + 2 * balance) * scatter
        variances = np.maximum(variances / (3 * freedom) + floor * balance, 0) * n_rows
        sums = totals(cells.n_rows * gaps)[0] / np.sqrt(spread)
        self.dispersion = _dispersion(self._summed(sums), self._summed(n * scatter / n_rows))
        self.sums, self.variances = -so_far(sums), variances

    def by_boundary(self, terms: Floats, groups: Places | int = 0) -> Floats:
        """(statistic, group, boundary): the sum of the strata's terms, each 0 before any row."""
        steps = np.diff(terms, prepend=0)
        steps[:, self._firsts] = terms[:, self._firsts]
        return self._summed(steps, groups).cumsum(axis=2)[..., :-1]

    def _summed(self, terms: Floats, groups: Places | int = 0) -> Floats:
        places, n_groups = groups * self._n_periods + self._period, np.max(groups) + 1
        sums = [np.bincount(places, each, n_groups * self._n_periods) for each in terms]
        return np.reshape(sums, (len(terms), n_groups, -1))


def _row_variances(n_rows: Floats, means: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    """By statistic and stratum, shrunk towards the other strata's; and the floor within that, which
    keeps rounding, or a very small change in what has no noise, from being evidence."""
    between = np.median(abs(means - np.median(means, axis=1)[:, None]), axis=1)[:, None]
    floor = (LEAST_SPREAD * between) ** 2 + 1e-12 * means**2 + 1e-300
    deviations = np.sqrt(scatter / np.maximum(n_rows - 1, 1))
    usual = (deviations.sum(axis=1, keepdims=True) / max((n_rows > 1).sum(), 1)) ** 2
    return (scatter + 2 * usual) / (n_rows + 1) + floor, floor


def _dispersion(sums: Floats, variances: Floats) -> Floats:
    """How many times more a statistic varies over time than it would if rows were independent, from
    its sum and that sum's variance in each period. Passing shocks, such as weather, are no change.
    """
    early, late = variances[..., :-1], variances[..., 1:]
    jumps = (sums[..., :-1] * late - sums[..., 1:] * early) ** 2
    jumps = np.sort(jumps / (early * late * (early + late) + 1e-9))
    n_kept = max(min(jumps.shape[2] * 9 // 10, jumps.shape[2] - 2), 0)  # the largest may be changes
    return np.maximum(1 + SHOCK_LENGTH * (jumps[..., :n_kept].sum(axis=2) / max(n_kept, 1) - 1), 1)


def _score_evidence(cells: Stack, scores: Floats, slopes: Floats) -> Floats:
    """By boundary, that the latents have changed along the scores' principal components."""
    n_rows = cells.n_rows.sum()
    scores = scores - cells.n_rows @ scores / n_rows
    scatter = scores.T * cells.n_rows @ scores + slopes.T * cells.scatter @ slopes
    information, directions = (each[..., -N_SCORES:] for each in np.linalg.eigh(scatter / n_rows))
    found = _Contrasts(cells, 0 * cells.pair, (scores @ directions).T, (slopes @ directions).T)
    # Two tasks' latents differ with variance 2.
    priors = (2 * information).clip(0, max(CHANGE_VARIANCES))[:, None]
    factors = _log_factors(found.sums, found.variances * found.dispersion, priors)
    return _in_share(factors, 0.5).sum(axis=0)[:-1]


def _plain_evidence(cells: Stack, coding: Coding) -> Floats:
    """By boundary, of a change in all pairs alike, in some actions, in many pairs or in one."""
    steps = cells.pair * (coding.n_states + 1) + cells.outcome + 1
    _, first, step = np.unique(steps, True, True)
    by_pair = np.vstack([cells.mean, _outcome_statistics(cells, first, step, coding)])
    priors, tests = np.reshape(CHANGE_VARIANCES, (-1, 1, 1, 1)), []
    for strata, values in ((cells.pair, by_pair), (step, cells.mean[None])):
        found = _Contrasts(cells, strata, values, np.eye(len(values), 1))
        action = found.pairs % coding.n_actions
        sums, variances = (found.by_boundary(x, action) for x in (found.sums, found.variances))
        variances *= found.dispersion[:, None]
        tests += [*_log_factors(sums.sum(axis=1), variances.sum(axis=1), priors[..., 0])]
        tests += [*_in_share(_log_factors(sums, variances, priors), 0.5).sum(axis=2)]
        own = _log_factors(found.sums, found.variances, max(CHANGE_VARIANCES))
        for share in (0.5, 1 / (1 + found.n_strata)):
            tests.append(found.by_boundary(_in_share(own, share))[:, 0] / found.dispersion)
    return _log_mean(np.vstack(tests))


def _outcome_statistics(cells: Stack, first: Places, step: Places, coding: Coding) -> Floats:
    """For each cell: each column's step; whether it ends; and whether it is its pair's commonest
    outcome or the next commonest, which needs no order among the states. `step` numbers the
    cells' pairs and outcomes in order, and `first` is a cell of each."""
    ends, state = cells.outcome == ENDING, cells.pair // coding.n_actions
    steps = coding.levels[:, np.where(ends, state, cells.outcome)] - coding.levels[:, state]
    order = np.lexsort((-np.bincount(step, cells.n_rows), cells.pair[first]))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - cells.pair[first].searchsorted(cells.pair[first])
    return np.array([*steps, *[ends] * int(ends.any()), *(rank[step] == [[0], [1]])])


def _log_factors(sums: Floats, variances: Floats, prior: Floats | float) -> Floats:
    widened = 1 + prior * np.maximum(variances, 0)
    return (prior * sums**2 / widened - np.log(widened)) / 2


def _in_share(log_factors: Floats, share: float) -> Floats:
    """For a change that is there only with this chance."""
    return np.logaddexp(log_factors + np.log(share), np.log1p(-share))


def _log_mean(logs: Floats) -> Floats:
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).mean(axis=0))
