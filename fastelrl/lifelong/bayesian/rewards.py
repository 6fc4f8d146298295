"""Rewards as a level for each task and pair, plus an offset for each outcome that tasks share."""

from dataclasses import dataclass

import numpy as np

from fastelrl._kernels.variances import median, shrink_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.lifelong.bayesian.part import Part, flat_prior

# Variances below this share of the rewards' own count as zero.
_LEAST = 1e-14


@dataclass(frozen=True, eq=False)
class RewardTable:
    """What all tasks' rewards share. The rest is in units of `(reward - origin) / unit`.

    Attributes:
        offset, offset_doubt: Each slot's offset, and the variance of that estimate.
        pooled_level: Each block's mean over all rows, less their offsets.
        centre, centre_doubt: The level of a usual pair, and the variance of others about it.
        jump: The size of rare, large rewards; 0 for normal noise.
    """

    origin: float
    unit: float
    offset: Floats
    offset_doubt: Floats
    pooled_level: Floats
    centre: float
    centre_doubt: float
    jump: float


def reward_part(panel: Panel, n_tasks: int) -> tuple[Part, RewardTable]:
    """y is a visit's level, less the block's pooled one."""
    origin, unit, least = _units(panel)
    mean, scatter = (panel.mean - origin) / unit, panel.scatter / unit / unit
    offset, offset_doubt = _offsets(panel, mean, scatter, least)
    mean -= offset[panel.slot]
    level = panel.sum_cells(panel.frequency * mean)
    scatter = panel.sum_cells(scatter + panel.count * (mean - level[panel.visit_of_cell]) ** 2)
    pooled_level = panel.sum_visits(panel.rows * level) / panel.block_rows
    level -= pooled_level.repeat(panel.n_visits)
    noise, jump, kurtosis = _noise(panel, level, scatter, least)

    n_blocks = len(noise)
    blocks, shared = np.arange(n_blocks + 1), (panel.n_visits > 1).astype(float)
    entries = np.arange(len(level) + 1), blocks[:-1].repeat(panel.n_visits), level
    credence = (1 + kurtosis / panel.rows.mean()) ** (-1 / 3)
    part = Part(panel, blocks, *entries, np.ones(n_blocks), shared, noise, 0.3 * noise, credence)
    no_codes, prior = np.empty((n_tasks, 1, 0)), flat_prior(panel, 0)
    for _ in range(2):
        misfit = np.zeros((n_blocks, 3))
        part.solver.sweep(no_codes, prior, no_codes, np.empty(0), misfit)
        mean_square, error, dof = part.residuals(misfit)
        part.variety[:] = part.departure[:] = shrink_variances(
            mean_square, error, dof / (1 + kurtosis), least=least, default=0.25, sceptical=True
        )

    means, _, errors, _ = part.solve(no_codes, prior)
    means += pooled_level
    # The median, since where most pairs pay nothing a mean would pay for merely carrying on.
    centre = median(means)
    doubt = shrink_variances(
        (means - centre) ** 2, errors, np.ones(n_blocks), least=least, default=1
    )
    part.prior_precision[:], part.prior_mean[:] = 1 / doubt, centre - pooled_level
    return part, RewardTable(
        origin, unit, offset, offset_doubt, pooled_level, centre, median(doubt), jump
    )


def _units(panel: Panel) -> tuple[float, float, float]:
    """The rewards' mean and deviation, and in those units the least variance above rounding."""
    n_rows = panel.block_rows.sum()
    origin = float(panel.count @ panel.mean / n_rows)
    deviation = np.sqrt((panel.count @ (panel.mean - origin) ** 2 + panel.scatter.sum()) / n_rows)
    rounding = 1e-14 * abs(origin)
    unit = float(deviation) if deviation > rounding else abs(origin) or 1.0
    return origin, unit, max(_LEAST, (rounding / unit) ** 2)


def _offsets(panel: Panel, mean: Floats, scatter: Floats, least: float) -> tuple[Floats, Floats]:
    """Each slot's mean reward less its block's, shrunk as far as the data ask, and its doubt."""
    rows, block_rows, n_slots = panel.slot_rows, panel.block_rows, panel.n_slots
    slot_mean = panel.sum_to_slots(panel.count * mean) / rows
    block_mean = (panel.sum_slots(rows * slot_mean) / block_rows).repeat(n_slots)
    gap = slot_mean - block_mean
    inside = panel.sum_to_slots(scatter + panel.count * (mean - slot_mean[panel.slot]) ** 2)
    dof = block_rows - n_slots
    noise = shrink_variances(
        panel.sum_slots(inside) / np.maximum(dof, 1), None, dof, least=least, default=1
    )
    contrast = np.maximum(block_rows - panel.sum_slots(rows**2) / block_rows, 1e-9)
    mean_square, dof = panel.sum_slots(rows * gap**2) / contrast, n_slots.astype(float) - 1
    variance = shrink_variances(
        mean_square, noise * dof / contrast, dof, least=least, default=0, sceptical=True
    )
    prior_rows = (noise / variance).repeat(n_slots)

    # An outcome may merely mark the tasks that are paid more. Then other tasks' offsets fail to
    # predict the differences between outcomes within a task.
    own = panel.count * (mean - block_mean[panel.slot])
    others = rows.take(panel.slot) - panel.count
    predicted = np.where(others > 0, (rows * gap).take(panel.slot) - own, 0)
    predicted /= others + prior_rows.take(panel.slot)
    predicted -= panel.sum_cells(panel.frequency * predicted)[panel.visit_of_cell]
    benefit = median(noise) + 1e-6  # of the doubt, worth one row
    slope = (predicted @ own + benefit) / (panel.count @ predicted**2 + benefit)

    weight = rows / (rows + prior_rows)
    gap -= (panel.sum_slots(weight * gap) / panel.sum_slots(weight)).repeat(n_slots)
    gap *= weight
    gap -= (panel.sum_slots(rows * gap) / block_rows).repeat(n_slots)
    trust = min(max(3 * float(slope) - 1, 0), 1)
    return trust * gap, trust**2 * noise.repeat(n_slots) / (rows + prior_rows)


def _noise(
    panel: Panel, level: Floats, scatter: Floats, least: float
) -> tuple[Floats, float, float]:
    """Each block's noise, the `jump`, and the excess kurtosis, which makes rows worth less."""
    dof, inside = panel.block_rows - panel.n_visits, panel.sum_visits(scatter)
    between = panel.sum_visits(panel.rows * level**2)
    repeats = len(level) - len(between)
    half = between.sum() / repeats / 2 if repeats else 0.5
    jump_squared = _jump_squared(panel, scatter, least)
    kurtosis = jump_squared * dof.sum() / (inside.sum() + least)
    noise = shrink_variances(
        inside / np.maximum(dof, 1), None, dof / (1 + kurtosis), least=least, default=half
    )
    # One jump in a visit of one row leaves no scatter, yet is noise.
    noise = np.maximum(noise, np.minimum(jump_squared, between) / panel.block_rows)
    return noise, float(np.sqrt(jump_squared)), kurtosis


def _jump_squared(panel: Panel, scatter: Floats, least: float) -> float:
    """The noise's fourth cumulant over its variance, which for rare jumps is their square."""
    dof = panel.rows - 1
    total, squares, total_dof, square_dof, weight = (
        panel.sum_visits(terms) for terms in (scatter, scatter**2, dof, dof**2, dof**2 / panel.rows)
    )
    pairings = total_dof**2 - square_dof
    # Products of two visits' scatters estimate the square of the variance, whatever the tails.
    normal = (total**2 - squares) / np.maximum(pairings, 1) * (square_dof + 2 * total_dof)
    excess = (squares - normal) @ (pairings > 0)
    return max(float(excess / ((total / np.maximum(total_dof, 1)) @ weight + least)), 0)
