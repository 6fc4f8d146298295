"""Cutting a task's rows into periods of time, which are finer towards the latest row."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl.checks import Floats

PERIOD_ROWS = 20
MAX_PERIODS = 64
# The latest rows are cut evenly. Before them, periods grow geometrically.
EVEN_PERIODS = 12
EVEN_ROWS = EVEN_PERIODS * PERIOD_ROWS


def periods_back(n_later: ArrayLike, n_rows: ArrayLike) -> NDArray[np.intp]:
    """The period, from 0 for the latest, of a row that `n_later` of its task's `n_rows` follow."""
    n_later = np.minimum(n_later, np.maximum(np.subtract(n_rows, PERIOD_ROWS), 0))
    depth = np.log(np.maximum(n_later / EVEN_ROWS, 1))
    full_depth = np.log(np.maximum(np.divide(n_rows, EVEN_ROWS), 2))
    geometric = EVEN_PERIODS + (MAX_PERIODS - EVEN_PERIODS) * depth / full_depth
    return np.minimum(n_later / PERIOD_ROWS, geometric).astype(np.intp)


def period_ends(sorted_times: Floats) -> list[int]:
    """The position after each period's last row. Rows of equal time are in one period."""
    n_rows = len(sorted_times)
    ends = np.append(np.flatnonzero(sorted_times[1:] != sorted_times[:-1]) + 1, n_rows)
    period = periods_back(n_rows - ends, n_rows)
    return [*ends[:-1][period[1:] != period[:-1]].tolist(), n_rows]
