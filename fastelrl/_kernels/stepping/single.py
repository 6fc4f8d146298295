"""One step at a time, for loops in Python.

A call through Numba's dispatcher takes 300 ns with these arguments. So the busiest steps are
generators, which hold an agent's arrays and read the rest from a buffer: that takes 100 ns.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from struct import Struct
from typing import Any

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import borrow, kernel
from fastelrl._kernels.stepping.layouts import REQUEST, STAGE_LIMIT, STEPS, VERDICT
from fastelrl._kernels.stepping.values import act, choose, layout_of, learn, learn_all, unpack

_LARGEST_REWARD = 1e100


def _choose(policy: NDArray, random_state: NDArray, greedy: bool, stage: int, state: int) -> int:
    n_actions, stride = layout_of(policy.shape)
    row = stage * stride + state * n_actions
    random_state[0], action = choose(borrow(policy), row, n_actions, greedy, random_state[0])
    return action


def _update_all(
    tables: NDArray,
    settings: NDArray,
    verdicts: NDArray,
    pair: int,
    reward: float,
    next_state: int,
    ends: bool,
) -> None:
    learn_all(unpack(tables, settings), borrow(verdicts), 0, pair, reward, next_state, ends)
    settings[STEPS] += 1


def _act(tables: NDArray, settings: NDArray, seed: NDArray, request: NDArray) -> Iterator[int]:
    """Epsilon-greedy. -1 if an argument is out of range, which Python would be slow to find."""
    while True:
        stage, state, action = request[0].stage, request[0].state, -1
        if 0 <= stage < settings[STAGE_LIMIT] and 0 <= state < tables.shape[2]:
            seed[0], action = act(unpack(tables, settings), stage, state, seed[0])
        yield action


def _update(tables: NDArray, settings: NDArray, seed: NDArray, request: NDArray) -> Iterator[bool]:
    """False, with nothing changed, if an argument is out of range or the action unavailable."""
    while True:
        agent, step, n_stages = unpack(tables, settings), request[0], settings[STAGE_LIMIT]
        is_valid = (
            0 <= step.stage < n_stages
            and 0 <= step.next_stage <= n_stages
            and 0 <= step.state < tables.shape[2]
            and 0 <= step.next_state < tables.shape[2]
            and 0 <= step.action < agent.n_actions
            and abs(step.reward) <= _LARGEST_REWARD
            and agent.q[step.stage * agent.stride + step.state * agent.n_actions + step.action]
            != -np.inf
        )
        if is_valid:
            pair, done = step.state * agent.n_actions + step.action, step.done
            done |= step.next_stage == n_stages
            learn(agent, step.stage, pair, step.reward, step.next_state, step.next_stage, done)
            settings[STEPS] += 1
        yield is_valid


def _update_and_act(
    tables: NDArray, settings: NDArray, seed: NDArray, request: NDArray
) -> Iterator[int]:
    """Both at once, for a step within an episode that has one stage. It checks nothing."""
    while True:
        agent, step = unpack(tables, settings), request[0]
        pair = step.state * agent.n_actions + step.action
        learn(agent, 0, pair, step.reward, step.next_state, 0, False)
        settings[STEPS] += 1
        seed[0], action = act(agent, 0, step.next_state, seed[0])
        yield action


@cache
def single_step(name: str) -> Callable[..., Any]:
    """The kernel of that name, compiled for the types of an example."""
    agent, seed = (np.zeros((0, 0, 0, 0)), np.zeros(0)), np.zeros(0, np.uint64)
    held, read_only = (*agent, seed, np.zeros(0, REQUEST)), np.zeros((0, 0, 0))
    read_only.flags.writeable = False
    function, example = {
        "choose": (_choose, (read_only, seed, False, 0, 0)),
        "update_all": (_update_all, (*agent, np.zeros(0, VERDICT), 0, 0.0, 0, False)),
        "act": (_act, held),
        "update": (_update, held),
        "update_and_act": (_update_and_act, held),
    }[name]
    return kernel(function, tuple(map(typeof, example)))


def stepper(name: str, *arrays: NDArray) -> tuple[Callable[..., None], Iterator[Any]]:
    """`ask` and `answers`, for an agent's tables, settings and random state.

    `ask` takes the fields of REQUEST that this generator reads, and raises `struct.error` if they
    are not numbers of the right kinds. Then `next(answers)` takes the step.
    """
    fields = {"act": "qq", "update": "qqqdqq?", "update_and_act": "8xqqdq"}[name]
    request = np.zeros(1, REQUEST)
    ask = partial(Struct(fields).pack_into, request.view(np.uint8).data, 0)
    return ask, single_step(name)(*arrays, request)
