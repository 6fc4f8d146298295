"""The backup of extended value iteration (Jaksch, Ortner and Auer, 2010), for interval bounds."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t


cdef class Intervals:
    """All the models whose chances lie within bounds. Outcome S, if there is one, is the ending.

    Pair `p` lists the outcomes `outcomes[starts[p]:starts[p + 1]]`, each with a chance from `low`
    to `high`. Any other outcome has a chance from 0 to `unlisted[p]`. Rewards are (S, A), and -inf
    where an action is unavailable.
    """

    cdef const int32_t[::1] starts, outcomes
    cdef const double[::1] low, high, unlisted
    cdef const double[:, ::1] rewards

    def __init__(self, starts, outcomes, low, high, unlisted, rewards):
        self.starts, self.outcomes, self.rewards = starts, outcomes, rewards
        self.low, self.high, self.unlisted = low, high, unlisted

    def backup(self, outcome_values, const Py_ssize_t[::1] first_action):
        """Each state's best value in any of the models, and its action.

        Of tied actions, the first from the state's `first_action` onwards wins.
        """
        cdef Py_ssize_t n_states = self.rewards.shape[0], n_actions = self.rewards.shape[1]
        cdef const double[::1] values = outcome_values
        cdef const Py_ssize_t[::1] order = outcome_values.argsort()
        cdef double[::1] best = np.empty(n_states), room = np.full(len(values), -1.0)
        cdef Py_ssize_t[::1] policy = np.zeros(n_states, np.intp)
        cdef Py_ssize_t state, action, turn
        cdef double value
        for state in range(n_states):
            best[state], action = -INFINITY, first_action[state]
            for turn in range(n_actions):
                value = self.rewards[state, action]
                if value > -INFINITY:
                    value += self._expectation(state * n_actions + action, values, order, room)
                if value > best[state]:
                    best[state], policy[state] = value, action
                action = action + 1 if action + 1 < n_actions else 0
        return best.base, policy.base

    cdef inline double _expectation(
        self, Py_ssize_t pair, const double[::1] values, const Py_ssize_t[::1] order, double[::1] room
    ) noexcept:
        """Starts from the lowest chances, and gives the rest to the best outcomes that have room.

        `room` is -1 for every outcome, before and after.
        """
        cdef Py_ssize_t i, outcome, rank = order.shape[0]
        cdef double total = 0, rest = 1, share
        for i in range(self.starts[pair], self.starts[pair + 1]):
            total += self.low[i] * values[self.outcomes[i]]
            rest -= self.low[i]
            room[self.outcomes[i]] = self.high[i] - self.low[i]
        while rest > 1e-15 and rank > 0:
            rank -= 1
            outcome = order[rank]
            share = min(rest, self.unlisted[pair] if room[outcome] < 0 else room[outcome])
            total += share * values[outcome]
            rest -= share
        for i in range(self.starts[pair], self.starts[pair + 1]):
            room[self.outcomes[i]] = -1
        return total
