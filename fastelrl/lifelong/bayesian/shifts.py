"""What a draw adds to the basis's prediction, besides each pair's independent error."""

from dataclasses import dataclass

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Places
from fastelrl.lifelong.bayesian.part import Loadings, Part


@dataclass(frozen=True, eq=False)
class Shifts:
    """Makes the (slots, 3) `shifts` that `Reader.posterior` takes.

    Attributes:
        mean: Those of the posterior mean.
        offset_error: The deviation of each slot's reward offset.
        transition_error, reward_error: See `coherent_error`.
        first_slot, n_slots: Of each block.
        pooled: Each slot's share of its block's rows.
    """

    mean: Floats
    offset_error: Floats
    transition_error: Floats
    reward_error: Floats
    first_slot: Places
    n_slots: Places
    pooled: Floats

    def draw(self, rng: np.random.Generator) -> Floats:
        shifts = self.mean.copy()
        if self.offset_error.any():
            error = self.offset_error * rng.standard_normal(len(shifts))
            # The pooled rows fix the mean of a block's rewards, whatever its offsets are.
            drift = np.add.reduceat(self.pooled * error, self.first_slot)
            shifts[:, 0] += error - drift.repeat(self.n_slots)
        sizes = rng.standard_normal((2, 2))
        shifts[:, 1] = self.transition_error @ sizes[0]
        shifts[self.first_slot, 2] = self.reward_error @ sizes[1]
        return shifts


def coherent_error(part: Part, prior: Floats, solution: Loadings) -> Floats:
    """The part's two patterns, each scaled to the deviation of the error that follows it.

    Errors that agree across pairs add up in a value, where independent ones would cancel. What the
    factors miss is taken to follow the patterns as closely as what they catch.
    """
    if not prior[1:].any():
        return np.zeros(part.patterns.shape)
    along = (prior[1:] ** 2).reshape(part.panel.n_actions, 2, -1).sum(axis=2).mean(axis=0)
    across = prior[0].sum() * part.dof.sum() / np.count_nonzero(part.dof)
    doubt = solution.level_variance + np.trace(solution.covariance, -1, 1, 2)
    variance = (part.departure + doubt) * np.maximum(part.dof, 1)
    variance = variance.repeat(np.diff(part.slot_start))
    return part.patterns * np.sqrt(np.outer(variance, along / (along.sum() + across)))
