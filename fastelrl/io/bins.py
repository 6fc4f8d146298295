"""Bins for a continuous column."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fastelrl.checks import Floats

MOST_VALUES = 2**17
SIGN = np.int64(2**63 - 1)


class Histogram:
    """Counts of a column's values, in bounded memory and whatever their order.

    Past `MOST_VALUES` distinct ones, they lose as many of their last bits as it takes.
    """

    def __init__(self) -> None:
        self._keys, self._lost_bits = np.zeros(0, np.int64), 0
        self._counts: np.ndarray = np.zeros(0)

    def add(self, values: Floats) -> None:
        keys = _flip((values[~np.isnan(values)] + 0.0).view(np.int64))
        keys, counts = np.unique(keys >> self._lost_bits, return_counts=True)
        keys, weights = np.append(self._keys, keys), np.append(self._counts, counts)
        keys, group = np.unique(keys, return_inverse=True)
        bits = 0
        while np.count_nonzero(np.diff(keys >> bits)) >= MOST_VALUES:
            bits += 1
        self._keys, merged = np.unique(keys >> bits, return_inverse=True)
        self._counts = np.bincount(merged[group], weights)
        self._lost_bits += bits

    def edges(self, n_bins: int) -> tuple[float, ...]:
        """Round numbers that cut the values into bins as equal as their ties allow."""
        if len(self._keys) < 2:
            return ()
        values = _flip(self._keys << self._lost_bits).view(np.float64)
        below = np.cumsum(self._counts)[:-1]
        wanted = self._counts.sum() * np.arange(1, n_bins) / n_bins
        cuts = np.unique(np.searchsorted((below[1:] + below[:-1]) / 2, wanted))
        return tuple(_roundest(float(values[cut]), float(values[cut + 1])) for cut in cuts)


def _flip(bits: np.ndarray) -> np.ndarray:
    """The bits of floats to integers in the same order, and back."""
    return np.where(bits < 0, bits ^ SIGN, bits)


def _roundest(low: float, high: float) -> float:
    """A number above `low` and at most `high`, with few digits."""
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    guesses = (
        round(near, n) for n in range(first, first + 17) for near in (low / 2 + high / 2, high)
    )
    return next((guess + 0.0 for guess in guesses if low < guess <= high), high)


def bin_labels(edges: Sequence[float]) -> tuple[str, ...]:
    """A bin holds its lower edge. The outer ones are open, so that any later value has a bin."""
    texts = [repr(edge).removesuffix(".0") for edge in (-math.inf, *edges, math.inf)]
    return tuple(f"[{low}, {high})" for low, high in pairwise(texts))
