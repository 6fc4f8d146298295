"""How a task's own rows scatter about what its latents predict."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from fastelrl._kernels.choices import dirichlet_multinomial, softmax
from fastelrl._kernels.effects import Precision
from fastelrl._kernels.visits import Visits
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    FIRST_STRENGTH,
    LEAST_ODD_SHARE,
    LEAST_STRENGTH,
    MOST_ENTRIES,
    ODD_STRENGTH,
    POOLED_NOISE,
)
from fastelrl.lifelong.bayesian.indexing import Places, run_starts, spans
from fastelrl.mdp.counts import sum_by


class Local(NamedTuple):
    """A log-likelihood near some prediction, and what else `learn` or a posterior needs of it."""

    fit: float
    gradient: Floats
    precision: Precision
    n_odd: float
    details: tuple[Floats, ...]


class Choices(NamedTuple):
    """Counts of every option, in each context that a task has visited."""

    visits: Visits
    n_rows: Floats

    @classmethod
    def of(cls, starts: Places, context_of: Places, task: Places, slot: Places, n: Floats) -> Self:
        """From `n` rows of each task in each slot, in any order."""
        n_contexts = len(starts) - 1
        keys, visit = np.unique(task * n_contexts + context_of[slot], return_inverse=True)
        owner, context = np.divmod(keys, n_contexts)
        stride = 1 + int((starts[context + 1] - starts[context]).sum()) // MOST_ENTRIES
        if stride > 1:
            kept = visit % stride == 0
            return cls.of(starts, context_of, task[kept], slot[kept], n[kept])
        slots, firsts = spans(starts, context)
        count = np.bincount((firsts[:-1] - starts[context])[visit] + slot, n, len(slots))
        return cls(Visits(firsts, slots, owner, context), count.astype(float, copy=False))


class Payments(NamedTuple):
    """The rewards of each task in each slot. `scale` multiplies a visit's variances."""

    visits: Visits
    n_rows: Floats
    mean: Floats
    scatter: Floats
    action: Places
    scale: Floats

    @classmethod
    def of(
        cls,
        context_of: Places,
        action_of: Places,
        task: Places,
        slot: Places,
        cells: Floats,
        scale: Floats,
    ) -> Self:
        """From slots' contexts and actions, cells in order of task and slot, and tasks' scales."""
        context = context_of[slot]
        starts = run_starts(task * len(context_of) + context)
        visits = Visits(starts, slot, task[starts[:-1]], context[starts[:-1]])
        return cls(visits, cells[0], cells[1], cells[2], action_of[slot], scale[visits.task])


@dataclass
class Dirichlet:
    """A task's chances in a context are Dirichlet about the softmax of its logits."""

    strength: float = FIRST_STRENGTH
    odd_share: float = LEAST_ODD_SHARE
    has_logits, first_deviation = True, 0.2

    def near(self, rows: Choices, logits: Floats, is_early: bool = False) -> Local:
        starts = rows.visits.starts
        fit, gradient, weights, odd, scores = dirichlet_multinomial(
            starts, softmax(starts, logits), rows.n_rows, self.strengths, self.odd_share
        )
        precision = Precision(starts, weights, np.zeros(len(starts) - 1))
        return Local(fit, gradient, precision, odd.sum(), (odd, scores))

    @property
    def strengths(self) -> tuple[float, float]:
        return self.strength, min(ODD_STRENGTH, self.strength)

    def own_share(self, rows: Choices) -> float:
        """The weight of a task's own rows in a typical visit."""
        n = rows.n_rows.sum() / len(rows.visits.task)
        return n / (n + self.strength) + self.odd_share

    def narrow(self, factor: float) -> None:
        self.strength *= factor

    def learn(self, rows: Choices, local: Local, spent: Floats, of_mean: Floats) -> None:
        """`spent` is the effective number of other parameters that are fitted to each visit."""
        odd, scores = local.details
        n, usual = np.add.reduceat(rows.n_rows, rows.visits.starts[:-1]), self.strength
        scores = scores - spent * (1 - odd) * usual * (n - 1) / (2 * (usual + 1) * (usual + n))
        # The prior is flat in small departures' deviation, so that few rows do not rule them out.
        score = scores.sum() - 0.5 * (usual - 1) / (usual + 1)
        step = np.clip(score / (scores @ scores + 0.5), -1, 1)
        self.strength = max(usual * float(np.exp(step)), LEAST_STRENGTH)
        self.odd_share = float(np.clip(odd.mean(), LEAST_ODD_SHARE, 0.5))


@dataclass
class Normal:
    """A task's mean rewards depart from the prediction by step and by pair; rows add noise."""

    noise: Floats  # for each action
    least: float
    by_step: float = 0.03
    by_pair: float = 0.1
    odd_share: float = LEAST_ODD_SHARE
    has_logits, first_deviation = False, 0.06

    def near(self, rows: Payments, prediction: Floats, is_early: bool = False) -> Local:
        """No pair is odd while it `is_early`, or the latents would never move to explain it."""
        starts, gap = rows.visits.starts, rows.mean - prediction
        scale = rows.scale.repeat(np.diff(starts))
        weights = 1 / (scale * (self.noise[rows.action] / rows.n_rows + self.by_step))
        moments = weights, rows.n_rows, rows.n_rows * gap, rows.n_rows * gap**2 + rows.scatter
        total, n, gaps, squares = np.add.reduceat(moments, starts[:-1], axis=1)
        # A pair is odd only if many rows agree, so a skewed reward is not mistaken for one.
        usual = rows.scale * self.by_pair
        surprise = (
            np.minimum(gaps**2 / (squares + 1e-300), (gaps / n) ** 2 / (usual + 1 / total)) / 2
        )
        odd = (not is_early) / (1 + np.exp(-np.minimum(surprise, 50)) / self.odd_share)
        by_pair = usual + odd * (gaps / n) ** 2
        precision = Precision(starts, weights, 1 / (1 / total + by_pair))
        gradient = precision.times(gap)
        noise = self.noise[rows.action] * scale
        fit = gap @ gradient - np.log(weights).sum() + np.log1p(by_pair * total).sum()
        fit += (rows.scatter / noise).sum() + np.maximum(rows.n_rows - 1, 0) @ np.log(noise)
        return Local(-fit / 2, gradient, precision, odd.sum(), (by_pair, scale))

    def own_share(self, rows: Payments) -> float:
        """The weight of a task's own rows in a typical visit."""
        varied = (self.by_pair + self.by_step - self.least) * rows.n_rows.sum() / len(rows.scale)
        return varied / (varied + self.noise[rows.action].mean())

    def narrow(self, factor: float) -> None:
        self.by_pair /= factor

    def learn(self, rows: Payments, local: Local, spent: Floats, of_mean: Floats) -> None:
        """`of_mean` is the share of each visit's mean that the basis and the latents fit."""
        gradient, scale, starts = local.gradient, local.details[1], rows.visits.starts
        of_means = local.precision.of_means
        # What the basis and the latents have fitted is no evidence of a small variance.
        free = np.maximum(1 - of_mean, 0.02)
        squares, diagonal = scale * gradient**2, scale * local.precision.diagonal()
        diagonal *= np.maximum(1 - spent / np.diff(starts), 0.02).repeat(np.diff(starts))
        noise = self.noise[rows.action]
        squared = rows.scatter / scale + noise**2 * squares / rows.n_rows
        freedom = np.maximum(rows.n_rows - 1, 0) + noise * diagonal / rows.n_rows
        squared, freedom = (
            sum_by(rows.action, each, len(self.noise)) for each in (squared, freedom)
        )
        pooled = POOLED_NOISE * squared.sum() / freedom.sum()
        self.noise = np.maximum((squared + pooled) / (freedom + POOLED_NOISE), self.least)
        self.by_step = max(self.by_step * squares.sum() / diagonal.sum(), self.least)
        sums = np.add.reduceat(gradient, starts[:-1])
        found = self.by_pair * rows.scale @ sums**2 + 1  # under the same prior as the strength
        self.by_pair = min(found / (rows.scale @ (free * of_means)), 1.0)


# A part has `Choices` and a `Dirichlet`, or `Payments` and a `Normal`.
Observations: TypeAlias = Any
Likelihood: TypeAlias = Any
