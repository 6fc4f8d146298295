"""Finding and grouping whole numbers."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Places: TypeAlias = NDArray[np.intp]


def run_starts(values: Places) -> Places:
    """Where each run of equal values starts, and then their number."""
    changes = np.ones(len(values) + 1, bool)
    changes[1:-1] = values[1:] != values[:-1]
    return changes.nonzero()[0]


def spans(starts: Places, groups: Places) -> tuple[Places, Places]:
    """The places of these groups end to end, and where each group starts among them."""
    lengths = starts[groups + 1] - starts[groups]
    new_starts = np.zeros(len(groups) + 1, np.intp)
    lengths.cumsum(out=new_starts[1:])
    return np.arange(new_starts[-1]) + (starts[groups] - new_starts[:-1]).repeat(
        lengths
    ), new_starts


def find(known: Places, wanted: Places) -> Places:
    """Each wanted value's place among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    place = np.minimum(known.searchsorted(wanted), len(known) - 1)
    return np.where(known[place] == wanted, place, -1)
