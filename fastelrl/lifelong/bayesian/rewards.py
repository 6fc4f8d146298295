"""Rewards as a level for each task and cause, plus an offset for each outcome that tasks share."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from fastelrl._kernels.bayesian.rewards import visit_levels
from fastelrl._kernels.bayesian.variances import median, shrink_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.causes import PAIR, Cause, find_cause
from fastelrl.lifelong.bayesian.factors import Factors
from fastelrl.lifelong.bayesian.offsets import Offsets
from fastelrl.lifelong.bayesian.panel import Panel, Places, Visits
from fastelrl.lifelong.bayesian.part import Entries, Part
from fastelrl.lifelong.bayesian.units import Units, standardise


@dataclass(eq=False)
class RewardTable:
    """What all tasks' rewards share, in standard units.

    Attributes:
        key: The cause's key for each block of rewards.
        block: The block of each of the panel's slots.
        pooled_level: Each block's mean over all rows, less their offsets.
        centre, centre_doubt: The level of a usual block, and the variance of others about it.
        jump: The size of rare, large rewards; 0 for normal noise.
    """

    units: Units
    offsets: Offsets
    cause: Cause
    n_actions: int
    key: Places
    block: Places
    pooled_level: Floats
    centre: float
    centre_doubt: float
    jump: float


def reward_part(panel: Panel, factored: bool) -> tuple[Part, RewardTable]:
    """y is a visit's level, less the block's pooled one. The panel's rewards are standardised."""
    units = standardise(panel)
    offsets = Offsets.of(panel, units.least)
    cause, visits = find_cause(panel, offsets.mean, units.least, factored)
    if cause != PAIR:
        offsets = Offsets.none(panel)
    level, pooled_level, inside, between, excess, size = visit_levels(visits, offsets.mean)
    jump = sqrt(max(excess / (size + units.least), 0))
    noise, kurtosis = _noise(visits, inside, between, jump, units.least)

    n_blocks = len(noise)
    blocks, shared = np.arange(n_blocks + 1), (visits.n_visits > 1).astype(float)
    slot = blocks[:-1].repeat(visits.n_visits)
    entries = Entries(visits.visit_start, visits.task, visits.rows, slot, level)
    credence = (1 + kurtosis * len(level) / visits.block_rows.sum()) ** (-1 / 3)
    part = Part(visits, entries, blocks, np.ones(n_blocks), shared, noise, 0.3 * noise, credence)
    centre, centre_doubt = _learn_spreads(part, pooled_level, kurtosis, units.least)
    keys = visits.key, visits.key.searchsorted(cause.keys(panel))
    return part, RewardTable(
        units, offsets, cause, panel.n_actions, *keys, pooled_level, centre, centre_doubt, jump
    )


def _noise(
    visits: Visits, inside: Floats, between: Floats, jump: float, least: float
) -> tuple[Floats, float]:
    """Each block's noise, and the excess kurtosis, which makes rows worth less."""
    dof, repeats = visits.block_rows - visits.n_visits, len(visits.rows) - len(between)
    half = between.sum() / repeats / 2 if repeats else 0.5
    kurtosis = jump**2 * dof.sum() / (inside.sum() + least)
    noise = shrink_variances(
        inside / np.maximum(dof, 1), None, dof / (1 + kurtosis), least=least, default=half
    )
    # One jump in a visit of one row leaves no scatter, yet is noise.
    return np.maximum(noise, np.minimum(jump**2, between) / visits.block_rows), kurtosis


def _learn_spreads(
    part: Part, pooled_level: Floats, kurtosis: float, least: float
) -> tuple[float, float]:
    """Sets the part's variety and its prior on levels. Returns that prior for a new block."""
    plain = Factors([part], rank=0)
    for _ in range(2):
        plain.measure()
        mean_square, error, dof = part.solver.residuals()
        part.variety[:] = part.departure[:] = shrink_variances(
            mean_square, error, dof / (1 + kurtosis), least=least, default=0.25, sceptical=True
        )
    means, _, errors, _ = part.solver.solve(plain.moments, plain.priors[0])
    means += pooled_level
    # The median, since where most pairs pay nothing a mean would pay for merely carrying on.
    centre = median(means)
    doubt = shrink_variances((means - centre) ** 2, errors, part.metric, least=least, default=1)
    part.prior_precision[:], part.prior_mean[:] = 1 / doubt, centre - pooled_level
    return centre, median(doubt)
