"""The transitions or the rewards of all tasks, in the one form that the factor model takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.factors import Solver
from fastelrl._kernels.posterior import Side
from fastelrl._kernels.variances import median
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel, Places


class Loadings(NamedTuple):
    """Each slot's level and loadings, and each block's covariance of them, in padded rows.

    The covariance has a row between the level and the loadings, then those among the loadings.
    """

    levels: Floats
    loadings: Floats
    level_variance: Floats
    covariance: Floats

    def columns(self) -> Floats:
        """(slots, 1 + rank)"""
        return np.column_stack([self.levels, self.loadings[:, : self.covariance.shape[1] - 1]])


@dataclass(eq=False)
class Part:
    """A visit's y is a vector over its block's slots: `value` at each entry's `slot`, 0 elsewhere.

    Variances are in units of `1 / metric`. `solver` reads these very arrays, so change them only
    in place.

    Attributes:
        dof: Each block's free entries of y; 0 if it cannot tell tasks apart.
        noise: The variance v of one row about its task's truth.
        variety: The variance of that truth over tasks.
        credence: The weight of its evidence for a factor. Under heavy tails a normal likelihood
            finds factors in a few large values.
        departure: The part t2 of `variety` that the factors leave unexplained.
        prior_precision, prior_mean: Of the mean over tasks; flat where the precision is 0.
        patterns: Two for each slot, which loadings tend to follow.
    """

    panel: Panel
    slot_start: Places
    entry_start: Places
    slot: Places
    value: Floats
    metric: Floats
    dof: Floats
    noise: Floats
    variety: Floats
    credence: float = 1.0
    departure: Floats = field(init=False)
    prior_precision: Floats = field(init=False)
    prior_mean: Floats = field(init=False)
    patterns: Floats = field(init=False)
    solver: Solver = field(init=False)

    def __post_init__(self) -> None:
        self.departure = self.variety.copy()
        self.prior_precision, self.prior_mean = np.zeros((2, len(self.dof)))
        self.patterns = np.zeros((len(self.metric), 2))
        self.solver = Solver(self)

    def residuals(self, misfit: Floats) -> tuple[Floats, Floats, Floats]:
        """From a sweep's `misfit`: each block's mean square, the noise in it, and its dof.

        The mean square estimates the departure plus that noise.
        """
        squares, kept, kept_per_row = misfit.T
        total = np.where(self.dof > 0, kept * self.dof, 1)
        noise = self.noise * np.where(self.dof > 0, kept_per_row * self.dof / total, 1)
        return squares / total, noise, kept * self.dof * (self.departure + noise) ** 2

    def solve(self, moments: Floats, prior: Floats) -> Loadings:
        return Loadings(*self.solver.solve(moments, prior))

    def side(self, solution: Loadings) -> Side:
        variances = self.noise, self.variety, self.departure
        with_usual = (np.append(variance, median(variance)) for variance in variances)
        return Side(solution, self.metric, self.dof, *with_usual)


def padded(rank: int) -> int:
    """The width at which the kernels keep a code; see `_kernels/codes.pxd`."""
    return -(-rank // 4) * 4


def flat_prior(panel: Panel, rank: int) -> Floats:
    """A part's prior on loadings, with a padded column for each factor, before any is learned.

    In units of the block's variety, the first row is each column's variance, its *relevance*. Then
    come two rows for each action, which weigh the patterns to give its mean.
    """
    prior = np.zeros((1 + 2 * panel.n_actions, padded(rank)))
    prior[0, :rank] = 1 / max(rank, 1)
    return prior
