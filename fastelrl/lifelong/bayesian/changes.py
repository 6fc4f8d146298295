"""The evidence that a task's later rows differ from its earlier ones.

For a statistic y of a row, the contrast D of a stratum of rows is the sum of (y - its mean) over
the later ones. Let V be a third of D's empirical variance and two thirds of its variance under
permutation. If nothing changed, exp(bD - b^2 V / 2) has a mean of at most 1 whatever the tails of y
(Delyon, 2009). Its mean over a normal prior on b is the Bayes factor used here.

The strongest statistics are the rows' scores by the task's latents. Their mean is 0 in every pair,
so all rows are one stratum. Plain statistics, such as the reward, are compared within each pair.
They catch the ways in which tasks have not differed before, and need no basis. To neither kind is
a change of practice any evidence.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    CHANGE_EVIDENCE,
    CHANGE_VARIANCES,
    LEAST_SPREAD,
    MOST_CONTRASTS,
    N_SCORES,
)
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import ENDING, Cells

# From some periods and their stack to `Posterior.scores`, for a task that has just those rows.
Scorer: TypeAlias = Callable[[Sequence[Cells], Stack], tuple[Floats, Floats]]


def find_changes(periods: Sequence[Cells], coding: Coding, scorer: Scorer | None) -> list[int]:
    """The places of the periods that come first after a change, by binary segmentation."""
    if len(periods) < 2:
        return []
    cells = Stack.of(list(periods))
    evidence = _plain_evidence(cells, coding)
    if scorer:
        evidence = _log_mean(np.array([evidence, _score_evidence(cells, *scorer(periods, cells))]))
    # The bar rises with the rows, or a task that is watched for ever would be split in the end.
    if _log_mean(evidence) < CHANGE_EVIDENCE + np.log1p(cells.n_rows.sum() / 1000):
        return []
    first = 1 + int(evidence.round(6).argmax())
    later = (first + each for each in find_changes(periods[first:], coding, scorer))
    return [*find_changes(periods[:first], coding, scorer), first, *later]


class _Contrasts(NamedTuple):
    """D and V by (statistic, boundary, stratum), in units of a row's standard deviation."""

    sums: Floats
    variances: Floats
    pairs: Places  # of each stratum

    @classmethod
    def of(cls, cells: Stack, strata: Places, values: Floats, slopes: Floats) -> Self:
        """`values` are each statistic's mean in each cell, and `slopes` those by the reward."""
        if not len(values):
            return cls(empty := np.empty((0, cells.task[-1], 1)), empty, cells.pair[:1])
        _, first, stratum = np.unique(strata, True, True)
        n_periods, n_rows = cells.task[-1] + 1, np.bincount(stratum, cells.n_rows)
        means = np.array([np.bincount(stratum, cells.n_rows * each) for each in values]) / n_rows
        recurs = np.bincount(stratum, cells.task != cells.task[first][stratum]) > 0
        kept = np.argsort(-n_rows * recurs, kind="stable")[: recurs.sum().clip(1, MOST_CONTRASTS)]
        column = np.full(len(first), len(kept))
        column[kept] = np.arange(len(kept))
        places, size = column[stratum] * n_periods + cells.task, n_periods * len(kept)

        def so_far(weights: Floats) -> Floats:
            sums = np.array([np.bincount(places, each, size)[:size] for each in weights])
            return sums.reshape(len(weights), -1, n_periods).cumsum(axis=2).mT

        gaps = values - means[:, stratum]
        n, sums = so_far(cells.n_rows[None]), so_far(cells.n_rows * gaps)
        squares = so_far(cells.n_rows * gaps**2 + cells.scatter * slopes**2)
        total, scatter = n[:, -1:], squares[:, -1:]
        share, squares = n[:, :-1] / total, squares[:, :-1]
        balance, freedom = share * (1 - share), np.maximum(total - 1, 1)
        variances = (1 - 2 * share) * squares + (share**2 + 2 * balance) * scatter
        # A stratum with few rows borrows the others' spread. Rounding, or a very small change in
        # what has no noise, is no evidence.
        means = means[:, None, kept]
        between = np.median(abs(means - np.median(means, axis=2, keepdims=True)), 2, keepdims=True)
        floor = (LEAST_SPREAD * between) ** 2 + 1e-12 * means**2 + 1e-300
        usual = np.sqrt(scatter / freedom).mean(axis=2, keepdims=True) ** 2
        spread = (scatter + 2 * usual) / (total + 1) + floor
        variances = (variances / (3 * freedom) + floor * balance) * (total / spread)
        return cls(-sums[:, :-1] / np.sqrt(spread), variances, cells.pair[first[kept]])


def _score_evidence(cells: Stack, scores: Floats, slopes: Floats) -> Floats:
    """By boundary, that the latents have changed along the scores' principal components."""
    n_rows = cells.n_rows.sum()
    scores = scores - cells.n_rows @ scores / n_rows
    scatter = scores.T * cells.n_rows @ scores + slopes.T * cells.scatter @ slopes
    information, directions = (each[..., -N_SCORES:] for each in np.linalg.eigh(scatter / n_rows))
    found = _Contrasts.of(cells, 0 * cells.pair, (scores @ directions).T, (slopes @ directions).T)
    # Two tasks' latents differ with variance 2.
    priors = (2 * information).clip(0, max(CHANGE_VARIANCES))[:, None, None]
    return _in_half(_log_factors(found.sums, found.variances, priors)).sum(axis=(0, 2))


def _plain_evidence(cells: Stack, coding: Coding) -> Floats:
    """By boundary, of a change in all pairs alike, in some actions, in many pairs or in one."""
    steps = cells.pair * (coding.n_states + 1) + cells.outcome + 1
    by_pair = np.vstack([cells.mean, _outcome_statistics(cells, steps, coding)])
    tests = []
    for strata, values in ((cells.pair, by_pair), (steps, cells.mean[None])):
        sums, variances, pairs = _Contrasts.of(cells, strata, values, np.eye(len(values), 1))
        action = pairs % coding.n_actions
        by_action = np.equal.outer(action, np.unique(action)).astype(float)
        for prior in CHANGE_VARIANCES:
            each = _log_factors(sums @ by_action, variances @ by_action, prior)
            tests += [_log_factors(sums.sum(2), variances.sum(2), prior), _in_half(each).sum(2)]
        own = _log_factors(sums, variances, 1.0)
        tests += [_in_half(own).sum(axis=2), _log_mean(own, 2)]
    return _log_mean(np.vstack(tests))


def _outcome_statistics(cells: Stack, steps: Places, coding: Coding) -> Floats:
    """For each cell: each column's step; whether it ends; and whether it is its pair's commonest
    outcome or the next commonest, which needs no order among the states."""
    ends, state = cells.outcome == ENDING, cells.pair // coding.n_actions
    moves = coding.levels[:, np.where(ends, state, cells.outcome)] - coding.levels[:, state]
    _, first, step = np.unique(steps, True, True)
    order = np.lexsort((-np.bincount(step, cells.n_rows), cells.pair[first]))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - cells.pair[first].searchsorted(cells.pair[first])
    return np.array([*moves, *[ends] * int(ends.any()), *(rank[step] == [[0], [1]])])


def _log_factors(sums: Floats, variances: Floats, prior: Floats | float) -> Floats:
    widened = 1 + prior * variances
    return (prior * sums**2 / widened - np.log(widened)) / 2


def _in_half(log_factors: Floats) -> Floats:
    """For a change that is there with a chance of a half."""
    return np.logaddexp(log_factors, 0) - np.log(2)


def _log_mean(logs: Floats, axis: int = 0) -> Floats:
    top = logs.max(axis=axis, keepdims=True)
    return top.squeeze(axis) + np.log(np.exp(logs - top).mean(axis=axis))
