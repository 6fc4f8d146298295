"""Walks over the graph of the outcomes that pairs have reached."""

import numpy as np

cimport numpy as cnp

from fastelrl._kernels.buffers cimport floats, indices, listen, new_array

cnp.import_array()


cdef struct Graph:
    Py_ssize_t n_states, n_actions, n_blocks
    const Py_ssize_t* pair
    const Py_ssize_t* slot_start
    const Py_ssize_t* outcome
    const double* block_rows
    const double* slot_rows


cdef Graph _read(panel) except *:
    return Graph(
        panel.n_states, panel.n_actions, len(panel.key), indices(panel.key),
        indices(panel.slot_start), indices(panel.outcome), floats(panel.block_rows),
        floats(panel.slot_rows),
    )


def logged_returns(panel, rewards, double gamma, Py_ssize_t horizon):
    """Each slot's reward, and what the logged behaviour earns in `horizon` steps after it."""
    cdef Graph g = _read(panel)
    cdef Py_ssize_t size = 1 + g.n_states, block, state, j, step, work = 0
    cdef cnp.ndarray room = new_array(3 * size), result = rewards.copy()
    cdef double* rows = floats(room) + 1  # these three have the ending at -1
    cdef double* value = rows + size
    cdef double* total = value + size
    cdef double* returns = floats(result)
    cdef const double* reward = floats(rewards)
    for block in range(g.n_blocks):
        rows[g.pair[block] // g.n_actions] += g.block_rows[block]
    for step in range(horizon):
        for block in range(g.n_blocks):
            state = g.pair[block] // g.n_actions
            for j in range(g.slot_start[block], g.slot_start[block + 1]):
                total[state] += g.slot_rows[j] * returns[j]
        for state in range(g.n_states):
            value[state], total[state] = total[state] / max(rows[state], 1.0), 0
        for j in range(g.slot_start[g.n_blocks]):
            returns[j] = reward[j] + gamma * value[g.outcome[j]]
        listen(&work, 10 * g.slot_start[g.n_blocks])
    return result


def is_wide(panel, Py_ssize_t start, Py_ssize_t most_hops):
    """Whether some state is over `most_hops` steps from `start`, there or back."""
    cdef Graph g = _read(panel)
    cdef Py_ssize_t[:, ::1] met = np.zeros((2, g.n_states), np.intp)  # 1 + the hops, or 0
    cdef Py_ssize_t hops, block, j, way, work = 0
    cdef Py_ssize_t[2] ends
    cdef bint grown
    met[0, start] = met[1, start] = 1
    for hops in range(1, most_hops + 2):
        grown = False
        for block in range(g.n_blocks):
            ends[0] = g.pair[block] // g.n_actions
            for j in range(g.slot_start[block], g.slot_start[block + 1]):
                ends[1] = g.outcome[j]
                for way in range(2 if ends[1] >= 0 else 0):
                    if met[way, ends[way]] == hops and not met[way, ends[1 - way]]:
                        met[way, ends[1 - way]], grown = hops + 1, True
        if not grown:
            return False
        listen(&work, 20 * g.slot_start[g.n_blocks])
    return True


def lone_outcomes(panel, Py_ssize_t n_outcomes):
    """Of the outcomes that a pair reached once, among others: how many no other action in its state
    has reached, and how many would be so if they fell at random."""
    cdef Graph g = _read(panel)
    counts = new_array(1 + g.n_states, cnp.NPY_INTP)
    cdef Py_ssize_t* n_reaching = indices(counts) + 1
    cdef Py_ssize_t first, end = 0, block, j, n_reached, n_slots, shared
    cdef double lone = 0, by_chance = 0
    while end < g.n_blocks:
        first, n_reached = end, 0
        while end < g.n_blocks and g.pair[end] // g.n_actions == g.pair[first] // g.n_actions:
            end += 1
        for j in range(g.slot_start[first], g.slot_start[end]):
            n_reached += n_reaching[g.outcome[j]] == 0
            n_reaching[g.outcome[j]] += 1
        for block in range(first, end):
            n_slots = g.slot_start[block + 1] - g.slot_start[block]
            for j in range(g.slot_start[block], g.slot_start[block + 1]):
                if g.slot_rows[j] == 1 and n_slots > 1:
                    shared = n_reaching[g.outcome[j]] > 1
                    lone += 1 - shared
                    by_chance += 1 - (n_reached - n_slots + shared) / (n_outcomes - n_slots + 1.0)
        for j in range(g.slot_start[first], g.slot_start[end]):
            n_reaching[g.outcome[j]] = 0
    return lone, by_chance
