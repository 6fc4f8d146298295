"""Lists the feasible state-action pairs of a user's model."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.arrays cimport data_of, doubles, empty, empty_ints, ints
from fastelrl._kernels.simd cimport wide_int


def feasible_pairs(rewards, available, terminal, double limit):
    """The first pair of each state, and the action, reward and row s*A + a of each pair.

    They are the available entries of (S, A) rewards that are not -inf, and all of a terminal
    state's, with row -1. Returns None if a reward is beyond the limit or a state has no pair.
    """
    cdef Py_ssize_t n_states, n_actions, s, a, n = 0
    n_states, n_actions = rewards.shape
    cdef const double* given = doubles(rewards)
    cdef const char* allowed = <const char*>data_of(available)
    cdef const char* is_terminal = <const char*>data_of(terminal)
    cdef bint ends, valid = True
    starts = empty_ints(n_states + 1)
    cdef int32_t* first = ints(starts)
    for s in range(n_states):
        first[s], ends = n, is_terminal != NULL and is_terminal[s]
        n += n_actions if ends else count_feasible(given, allowed, s * n_actions, n_actions)
        valid &= n > first[s]
    first[n_states] = n
    actions, kept_rewards, rows = empty_ints(n), empty(n), empty_ints(n)
    cdef int32_t* action = ints(actions)
    cdef int32_t* row = ints(rows)
    cdef double* reward = doubles(kept_rewards)
    for s in range(n_states):
        n, a, ends = first[s], 0, is_terminal != NULL and is_terminal[s]
        while n < first[s + 1] and a < n_actions:
            action[n], row[n] = a, -1 if ends else s * n_actions + a
            reward[n] = 0 if ends else reward_of(given, allowed, s * n_actions + a)
            valid &= (fabs(reward[n]) <= limit) | (reward[n] == -INFINITY)
            n, a = n + (reward[n] != -INFINITY), a + 1
    return (starts, actions, kept_rewards, rows) if valid else None


cdef inline double reward_of(const double* rewards, const char* allowed, Py_ssize_t i) noexcept:
    return rewards[i] if allowed == NULL or allowed[i] else -INFINITY


cdef wide_int count_feasible(
    const double* rewards, const char* allowed, Py_ssize_t first, Py_ssize_t n
) noexcept:
    cdef Py_ssize_t i, count = 0
    for i in range(first, first + n):
        count += reward_of(rewards, allowed, i) != -INFINITY
    return count


def first_pairs(const int32_t[::1] states, const int32_t[::1] actions, Py_ssize_t n_states):
    """Where each state's pairs start, or None unless they are in order and distinct."""
    cdef int32_t[::1] starts = empty_ints(n_states + 1)
    cdef Py_ssize_t i, s = 0, n = len(states)
    for i in range(n):
        if i and states[i] - (actions[i] <= actions[i - 1]) < states[i - 1]:
            return None
        while s <= states[i]:
            starts[s], s = i, s + 1
    for s in range(s, n_states + 1):
        starts[s] = n
    return starts.base
