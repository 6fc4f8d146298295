"""Standard units for rewards, so that nothing depends on the user's."""

from math import inf, sqrt
from typing import NamedTuple

from fastelrl.lifelong.bayesian.panel import Panel

# Variances below this share of the rewards' own count as zero.
LEAST = 1e-14
# A lowest or highest reward that this share of the rows has is a bound, and no accident.
SHARE_AT_A_BOUND = 0.25
TINIEST = 1e-300  # a unit whose reciprocal is finite


class Units(NamedTuple):
    """A reward is `zero + unit * standard`. The other fields are in standard units.

    Attributes:
        least: The least variance above rounding.
        floor, ceiling: The rewards' bounds, infinite if the rows show none.
    """

    zero: float
    unit: float
    least: float
    floor: float
    ceiling: float


def standardise(panel: Panel) -> Units:
    """Gives the panel's rewards mean 0 and deviation 1, in place."""
    n_rows, count, mean = float(panel.block_rows.sum()), panel.count, panel.mean
    zero = float(count @ mean) / n_rows
    mean -= zero
    deviation, rounding = sqrt((count @ mean**2 + panel.scatter.sum()) / n_rows), 1e-14 * abs(zero)
    unit = deviation if deviation > rounding else max(abs(zero), TINIEST) if zero else 1.0
    mean /= unit
    panel.scatter /= unit
    panel.scatter /= unit  # the square may overflow
    low, high, enough = float(mean.min()), float(mean.max()), SHARE_AT_A_BOUND * n_rows
    floor = low if count @ (mean == low) > enough else -inf
    ceiling = high if count @ (mean == high) > enough else inf
    return Units(zero, unit, max(LEAST, (rounding / unit) ** 2), floor, ceiling)
