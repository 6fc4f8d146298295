"""Regret experiments."""

from bisect import bisect

import numpy as np

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race

LENGTH, EPISODES = 50, 200


def numpy_psrl(task, rng):
    """The same priors, dense tables, and a Python loop over the steps. It returns its regret."""
    transitions, rewards = task.to_dense()
    ahead, states = transitions.cumsum(axis=2).tolist(), range(len(rewards))
    low, high = rewards.min(), rewards.max()
    counts = np.full(transitions.shape, 1 / len(states))
    visits, sums, squares = np.zeros((3, *rewards.shape))

    def action_values(transitions, rewards):
        tables = [rewards]
        for _ in range(LENGTH - 1):
            tables.append(rewards + transitions @ tables[-1].max(axis=1))
        return np.array(tables[::-1])

    true, lost = action_values(transitions, rewards), 0
    gaps = true.max(axis=2, keepdims=True) - true
    for _ in range(EPISODES):
        drawn, weight, shape = rng.standard_gamma(counts), visits + 0.04, 1 + visits / 2
        rate = 0.01 + (squares - sums**2 / weight) / 2
        means = sums / weight + np.sqrt(rate / shape / weight) * rng.standard_t(2 * shape)
        policy = action_values(drawn / drawn.sum(axis=2, keepdims=True), means).argmax(axis=2)
        state, steps = int(task.initial.argmax()), []
        for step, chance in enumerate(rng.random(LENGTH).tolist()):
            action = policy.item(step, state)
            following = bisect(ahead[state][action], chance, hi=len(states) - 1)
            steps.append((state, action, following))
            state = following
        *pair, following = np.transpose(steps)
        scaled = (rewards[*pair] - (low + high) / 2) / (high - low)
        np.add.at(counts, (*pair, following), 1)
        for table, values in ((visits, 1), (sums, scaled), (squares, scaled**2)):
            np.add.at(table, tuple(pair), values)
        lost += gaps[np.arange(LENGTH), *pair].sum()
    return lost


def comparisons():
    river, settings = fe.domains.river_swim(), {"max_steps": LENGTH, "repeats": 1, "rng": 0}

    def ours():
        found = fe.experiments.regret([fe.experiments.PSRL], river, LENGTH * EPISODES, **settings)
        return found.mean[0, -1]

    def check(lost):
        assert 30 < lost < 300  # Staying at the bank loses over 3,000.

    peer = Entrant(lambda: numpy_psrl(river, np.random.default_rng(0)))
    yield race("`regret` of `PSRL`, RiverSwim, 10,000 steps", Entrant(ours), {"NumPy": peer}, check)
