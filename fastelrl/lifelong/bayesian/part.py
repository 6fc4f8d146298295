"""The transitions or the rewards of all tasks, in the one form that the factor model takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.bayesian import loadings, loadings_avx512
from fastelrl._kernels.bayesian.variances import with_median
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Places, Visits

SOLVER = (loadings_avx512 if loadings.has_avx512 else loadings).Solver


@dataclass(eq=False)
class Fitted:
    """A part's share of a basis: each slot's level and padded loadings, and their covariance.

    That is one for each block, in units of `1 / metric`, and kept as `_kernels/bayesian/codes.pxd`
    says. The three variances end with those of a new block. The rest is as in `Part`.
    """

    levels: Floats
    loadings: Floats
    level_variance: Floats
    covariance: Floats
    metric: Floats
    rows: Floats
    dof: Floats
    noise: Floats
    variety: Floats
    departure: Floats

    def columns(self, rank: int) -> Floats:
        """(slots, 1 + rank)"""
        return np.column_stack([self.levels, self.loadings[:, :rank]])


class Entries(NamedTuple):
    """The non-zeros of the visits' y, each with its visit's task and rows."""

    start: Places  # of each block's
    task: Places
    rows: Floats
    slot: Places
    value: Floats


@dataclass(eq=False)
class Part:
    """A visit's y is a vector over its block's slots.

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

    visits: Visits
    entries: Entries
    slot_start: Places
    metric: Floats
    dof: Floats
    noise: Floats
    variety: Floats
    credence: float = 1.0
    departure: Floats = field(init=False)
    prior_precision: Floats = field(init=False)
    prior_mean: Floats = field(init=False)
    patterns: Floats = field(init=False)
    solver: loadings.Solver = field(init=False)

    def __post_init__(self) -> None:
        self.departure = self.variety.copy()
        self.prior_precision, self.prior_mean = np.zeros(len(self.dof)), np.zeros(len(self.dof))
        self.patterns = np.zeros((len(self.metric), 2))
        self.solver = SOLVER(self)

    def solve(self, moments: Floats, prior: Floats) -> Fitted:
        variances = map(with_median, (self.noise, self.variety, self.departure))
        solution = self.solver.solve(moments, prior)
        return Fitted(*solution, self.metric, self.visits.block_rows, self.dof, *variances)
