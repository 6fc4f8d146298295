"""Choosing an action from a table, and EQ-Learning's update of it."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import inline, unsigned
from fastelrl._kernels.stepping.drawing import LOW_BITS, Seed, random_bits

_LOWEST = np.finfo(np.float64).min


@njit(inline="always")  # `flat` points into the frame that made it.
def flatten(tables: NDArray) -> tuple[Any, int, int]:
    """`flat`, A and `stride`, so that an entry is `flat[stage * stride + state * A + action]`."""
    n_tables, n_states, n_actions = tables.shape
    return tables.flat, n_actions, n_states * n_actions * (n_tables > 1)


@inline
def best_of(q: NDArray, row: int, n_actions: int) -> float:
    best = q[unsigned(row)]
    for action in range(1, n_actions):
        value = q[unsigned(row + action)]
        best = value if value > best else best
    return best


@inline
def epsilon_greedy(q: NDArray, row: int, n_actions: int, cut: int, seed: Seed) -> tuple[Seed, int]:
    """Uniform over the best actions, or with chance `cut / 2**32` over all that are above -inf."""
    seed, high, low = random_bits(seed)
    if low < cut:
        chosen = high * n_actions >> 32
        while q[unsigned(row + chosen)] < _LOWEST <= best_of(q, row, n_actions):
            seed, high, _ = random_bits(seed)
            chosen = high * n_actions >> 32
        return seed, chosen
    best, chosen, n_tied = q[unsigned(row)], 0, 1
    for action in range(1, n_actions):
        value = q[unsigned(row + action)]
        if value > best:
            best, chosen, n_tied = value, action, 1
        elif value >= best:
            n_tied += 1
            if n_actions > 8:  # For fewer, what is left of the first draw is random enough.
                seed, high, _ = random_bits(seed)
            high = (high & LOW_BITS) * n_tied
            chosen = action if high <= LOW_BITS else chosen
    return seed, chosen


@inline
def choose(policy: NDArray, row: int, n_actions: int, greedy: bool, seed: Seed) -> tuple[Seed, int]:
    """`policy` holds action values if `greedy`, and otherwise running totals of chances."""
    if greedy:
        return epsilon_greedy(policy, row, n_actions, 0, seed)
    seed, high, _ = random_bits(seed)
    point = (high + 0.5) * 2.0**-32 * policy[unsigned(row + n_actions - 1)]
    chosen = 0
    for action in range(n_actions - 1):
        chosen += policy[unsigned(row + action)] <= point
    return seed, chosen


@inline
def learn(
    tables: tuple, stage: int, pair: int, reward: float, state: int, next_stage: int, done: bool
) -> None:
    """Equations 1 to 3, for a step that took `pair` to `state`."""
    q, n_actions, stride, alpha, gamma, handover = tables
    target = reward
    if not done:
        discount = gamma if next_stage * stride == stage * stride else handover
        target += discount * best_of(q, next_stage * stride + state * n_actions, n_actions)
    entry = unsigned(stage * stride + pair)
    q[entry] += alpha * (target - q[entry])


@inline
def learn_all(
    tables: tuple, verdicts: NDArray, pair: int, reward: float, state: int, ends: bool
) -> None:
    """One step of the world teaches every stage; later ones first, so values pass straight back."""
    for stage in range(len(verdicts) - 1, -1, -1):
        verdict = verdicts[stage]
        paid = reward + verdict.reward
        learn(tables, stage, pair, paid, state, verdict.next_stage, ends | verdict.done)
