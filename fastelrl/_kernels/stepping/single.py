"""One step at a time, for loops in Python."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import kernel
from fastelrl._kernels.stepping.layouts import VERDICT
from fastelrl._kernels.stepping.values import choose, epsilon_greedy, flatten, learn, learn_all

_LARGEST_REWARD = 1e100


def _choose_one(
    policy: NDArray, random_state: NDArray, greedy: bool, stage: int, state: int
) -> int:
    flat, n_actions, stride = flatten(policy)
    row = stage * stride + state * n_actions
    random_state[0], action = choose(flat, row, n_actions, greedy, random_state[0])
    return action


def _act(
    q: NDArray, random_state: NDArray, epsilon: float, n_stages: int, stage: int, state: int
) -> int:
    """-1 if an argument is out of range, which Python would be slow to find."""
    if not (0 <= stage < n_stages and 0 <= state < q.shape[1]):
        return -1
    flat, n_actions, stride = flatten(q)
    row, cut = stage * stride + state * n_actions, int(epsilon * 2.0**32)
    random_state[0], action = epsilon_greedy(flat, row, n_actions, cut, random_state[0])
    return action


def _update(
    q: NDArray,
    alpha: float,
    gamma: float,
    handover: float,
    n_stages: int,
    stage: int,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_stage: int,
    done: bool,
) -> bool:
    """False, with nothing changed, if an argument is out of range or the action unavailable."""
    flat, n_actions, stride = flatten(q)
    pair = state * n_actions + action
    if not (
        0 <= stage < n_stages
        and 0 <= next_stage <= n_stages
        and 0 <= state < q.shape[1]
        and 0 <= next_state < q.shape[1]
        and 0 <= action < n_actions
        and abs(reward) <= _LARGEST_REWARD
        and flat[stage * stride + pair] != -np.inf
    ):
        return False
    tables = flat, n_actions, stride, alpha, gamma, handover
    learn(tables, stage, pair, reward, next_state, next_stage, done or next_stage == n_stages)
    return True


def _update_all(
    q: NDArray,
    alpha: float,
    gamma: float,
    handover: float,
    row: NDArray,
    pair: int,
    paid: float,
    to: int,
    ends: bool,
) -> None:
    flat, n_actions, stride = flatten(q)
    learn_all((flat, n_actions, stride, alpha, gamma, handover), row, pair, paid, to, ends)


@cache
def single_step(name: str) -> Callable[..., Any]:
    """Machine code for one step from Python. It skips Numba's dispatch, and so checks no types."""
    q, seed, verdicts = np.zeros((0, 0, 0)), np.zeros(0, np.uint64), np.zeros(0, VERDICT)
    function, example = {
        "choose": (_choose_one, (q, seed, False, 0, 0)),
        "act": (_act, (q, seed, 0.0, 0, 0, 0)),
        "update": (_update, (q, 0.0, 0.0, 0.0, 0, 0, 0, 0, 0.0, 0, 0, False)),
        "update_all": (_update_all, (q, 0.0, 0.0, 0.0, verdicts, 0, 0.0, 0, False)),
    }[name]
    return kernel(function, nogil=False).compile(tuple(map(typeof, example)))
