"""Counting 10 million rows."""

import numpy as np
import scipy.sparse

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.problems import random_columns

N_ACTIONS = 4


def comparisons():
    for n_states, successors in ((5, 5), (1000, 5), (1000, 1000), (100_000, 5)):
        yield counting_race(n_states, successors)


def counting_race(n_states, successors):
    state, action, reward, next_state = random_columns(10**7, n_states, N_ACTIONS, successors)
    rows, shape = (
        fe.Transitions(state, action, reward, next_state),
        (n_states * N_ACTIONS, n_states),
    )

    def by_bincount():
        flat = (state * N_ACTIONS + action) * n_states + next_state
        return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)

    def by_scipy():
        entries = np.ones(len(state), np.int64), (state * N_ACTIONS + action, next_state)
        return scipy.sparse.coo_array(entries, shape=shape).tocsr()

    expected = by_scipy()

    def check(counts):
        assert (scipy.sparse.csr_array(counts) != expected).nnz == 0

    name, peer = (
        ("`np.bincount`", by_bincount) if n_states <= 1000 else ("`coo_array.tocsr`", by_scipy)
    )

    def with_rewards():
        np.bincount(state * N_ACTIONS + action, reward)
        return peer()

    small = n_states < 1000
    return race(
        f"`count`, S={n_states:,}, {successors:,} successors",
        Entrant(lambda: fe.count(rows, n_states, N_ACTIONS).successors),
        {name: Entrant(peer if small else with_rewards)},
        check,
        note="the peer skips the rewards" if small else "we keep reward moments for each successor",
    )
