"""The five learners, and small logs for them."""

from functools import partial

import numpy as np

import fastelrl as fe

LEARNERS = {
    "independent": fe.IndependentMLE,
    "pooled": fe.PooledMLE,
    "empirical": fe.EmpiricalBayes,
    "bayesian": fe.BayesianMBELRL,
    "mbelrl": partial(fe.MBELRL, transition_rank=3, reward_rank=3),
}


def random_log(rng, n_rows, n_states, n_actions, *, reach=None, ending=0.0, visit=None):
    """Rows from the first `visit` states, each to one of the `reach` states that follow it."""
    state = rng.integers(visit or n_states, size=n_rows)
    action = rng.integers(n_actions, size=n_rows)
    next_state = (state + action + rng.integers(reach or n_states, size=n_rows)) % n_states
    reward = rng.normal(size=(n_states, n_actions))[state, action] + rng.normal(0, 0.1, n_rows)
    return fe.Transitions(state, action, reward, next_state, rng.random(n_rows) < ending)


def labelled(rows):
    """Transitions from (state, action, reward, next state) labels, coded in order of appearance."""
    states = list(dict.fromkeys(label for row in rows for label in (row[0], row[3])))
    actions = list(dict.fromkeys(row[1] for row in rows))
    return fe.Transitions(
        [states.index(row[0]) for row in rows],
        [actions.index(row[1]) for row in rows],
        [row[2] for row in rows],
        [states.index(row[3]) for row in rows],
        states=states,
        actions=actions,
    )


def assert_same_model(first, second, atol=0.0):
    for ours, theirs in zip(first.to_dense(), second.to_dense(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)
