"""Counting rows."""

from collections import deque

import numpy as np
import scipy.sparse

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.problems import random_columns

N_ACTIONS = 4


def comparisons():
    for n_rows in (20, 2000):
        yield dense_race(n_rows, 25)
    for n_states, successors in ((5, 5), (1000, 5), (1000, 1000), (100_000, 5)):
        yield counting_race(n_states, successors)


def dense_race(n_rows, n_states, calls=200):
    state, action, reward, next_state = random_columns(n_rows, n_states, N_ACTIONS, n_states)
    rows, shape = fe.Transitions(state, action, reward, next_state), (n_states, N_ACTIONS, n_states)

    def ours():
        counts = fe.count(rows, n_states, N_ACTIONS)
        return counts.to_dense(), counts.reward_sums

    def by_add_at():
        successors, reward_sums = np.zeros(shape, np.int64), np.zeros(shape[:2])
        np.add.at(successors, (state, action, next_state), 1)
        np.add.at(reward_sums, (state, action), reward)
        return successors, reward_sums

    def by_bincount():
        pair = state * N_ACTIONS + action
        successors = np.bincount(pair * n_states + next_state, minlength=n_states**2 * N_ACTIONS)
        reward_sums = np.bincount(pair, reward, n_states * N_ACTIONS)
        return successors.reshape(shape), reward_sums.reshape(shape[:2])

    def check(tables):
        for table, expected in zip(tables, by_add_at(), strict=True):
            np.testing.assert_allclose(table, expected, atol=1e-12)

    def repeated(function):
        return Entrant(lambda: deque((function() for _ in range(calls)), 1)[0])

    peers = {"`np.add.at`": repeated(by_add_at), "`np.bincount`": repeated(by_bincount)}
    job = f"`count` and its dense tables, {n_rows:,} rows, S={n_states}, {calls} times"
    return race(job, repeated(ours), peers, check)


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

    return race(
        f"`count`, 10 million rows, S={n_states:,}, {successors:,} successors",
        Entrant(lambda: fe.count(rows, n_states, N_ACTIONS).successors),
        {name: Entrant(with_rewards)},
        check,
        note="the peer sums each pair's rewards; we keep two moments for each successor",
    )
