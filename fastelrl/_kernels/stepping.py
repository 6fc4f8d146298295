"""Numba kernels that step a world. They share one file because Numba's cache tracks no other."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, inline="always")
def _uniform(random_state: NDArray) -> float:
    """SplitMix64, to a float in [0, 1)."""
    random_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random_state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@njit(cache=True, inline="always")
def _draw(cumulative: NDArray, low: int, high: int, random_state: NDArray) -> int:
    """An index from low to high - 1, whose chances are given as running totals."""
    chance = _uniform(random_state) * cumulative[high - 1]
    high -= 1
    while low < high:
        middle = (low + high) >> 1
        if cumulative[middle] > chance:
            high = middle
        else:
            low = middle + 1
    return low


@njit(cache=True)
def running_totals(starts: NDArray, probability: NDArray) -> NDArray:
    totals = probability.copy()
    for pair in range(len(starts) - 1):
        for outcome in range(starts[pair] + 1, starts[pair + 1]):
            totals[outcome] += totals[outcome - 1]
    return totals


@njit(cache=True, nogil=True)
def walk(
    starts: NDArray,
    cumulative: NDArray,
    next_state: NDArray,
    ends: NDArray,
    initial: NDArray,
    policy: NDArray,
    horizon: int,
    random_state: NDArray,
    pairs: NDArray,
    outcomes: NDArray,
) -> None:
    """Fills in each step's pair and outcome. initial and the flat policy are running totals."""
    n_actions = len(policy) // len(initial)
    state, steps_left = 0, 0
    for step in range(len(pairs)):
        if steps_left == 0:
            state, steps_left = _draw(initial, 0, len(initial), random_state), horizon
        pair = _draw(policy, state * n_actions, (state + 1) * n_actions, random_state)
        outcome = _draw(cumulative, starts[pair], starts[pair + 1], random_state)
        pairs[step], outcomes[step] = pair, outcome
        state, steps_left = next_state[outcome], 0 if ends[outcome] else steps_left - 1
