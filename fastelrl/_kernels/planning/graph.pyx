"""Searches over the states that sparse rows link, whatever their probabilities."""

import numpy as np

from libc.stdint cimport int32_t

from fastelrl._kernels.planning.bellman cimport Model, Rows


def reach(Model model, Py_ssize_t start, Py_ssize_t n_steps, Py_ssize_t limit):
    """How many states lie within `n_steps` of `start`. It stops counting at about `limit`."""
    cdef const Rows* m = &model.rows
    cdef int32_t[::1] queue = np.empty(m.n_states + 1, np.int32)
    cdef unsigned char[::1] seen = np.zeros(m.n_states, np.uint8)
    cdef Py_ssize_t head = 0, tail = 1, place, level_end, i, s
    queue[0], seen[start] = start, True
    for _ in range(n_steps):
        level_end = tail
        for place in range(head, level_end):
            s = queue[place]
            for i in range(m.indptr[s * m.n_actions], m.indptr[(s + 1) * m.n_actions]):
                queue[tail] = m.indices[i]
                tail += not seen[m.indices[i]]
                seen[m.indices[i]] = True
            if tail >= limit:
                return tail
        head = level_end
    return tail


def order_by_distance(Model model, const Py_ssize_t[::1] goals):
    """The states by their fewest steps to a goal, and the greatest such distance.

    Those that reach no goal follow, ordered in the same way from the lowest of them.
    """
    cdef const Rows* m = &model.rows
    cdef Py_ssize_t n = m.n_states, s, i, link, head = 0, tail = 0, level_end
    cdef Py_ssize_t depth = 0, deepest = 0, n_links = 0, unseen = 0
    # The predecessors of each state, as linked lists of (state, next link).
    cdef int32_t[::1] first = np.full(n, -1, np.int32), latest = np.full(n, -1, np.int32)
    cdef int32_t[:, ::1] links = np.empty((m.n_entries, 2), np.int32)
    cdef unsigned char[::1] seen = np.zeros(n, np.uint8)
    result = np.empty(n, np.int32)
    cdef int32_t[::1] order = result
    with nogil:
        for s in range(n):
            latest[s] = s
            for i in range(m.indptr[s * m.n_actions], m.indptr[(s + 1) * m.n_actions]):
                if latest[m.indices[i]] != s:
                    latest[m.indices[i]] = s
                    links[n_links, 0], links[n_links, 1] = s, first[m.indices[i]]
                    first[m.indices[i]] = n_links
                    n_links += 1
        for i in range(goals.shape[0]):
            order[tail], seen[goals[i]] = goals[i], True
            tail += 1
        level_end = tail
        for head in range(n):
            if head == tail:
                while seen[unseen]:
                    unseen += 1
                order[tail], seen[unseen], depth = unseen, True, -1
                tail += 1
            if head == level_end:
                level_end, depth = tail, depth + 1
                deepest = max(deepest, depth)
            link = first[order[head]]
            while link >= 0:
                s, link = links[link, 0], links[link, 1]
                if not seen[s]:
                    order[tail], seen[s] = s, True
                    tail += 1
    return result, deepest


def prune(
    unsigned char[::1] kept,
    Py_ssize_t n_actions,
    const Py_ssize_t[::1] starts,
    const Py_ssize_t[::1] entering,
):
    """Drops the pairs that can enter a state which no kept pair leaves, until there are none.

    entering[starts[s]:starts[s + 1]] are the pairs of other states that can lead to s.
    """
    cdef Py_ssize_t n = starts.shape[0] - 1, s, i, pair, size = 0
    cdef unsigned char[::1] leaves = np.zeros(kept.shape[0], np.uint8)
    cdef Py_ssize_t[::1] n_leaving = np.zeros(n, np.intp), stack = np.empty(n, np.intp)
    with nogil:
        for i in range(entering.shape[0]):
            pair = entering[i]
            n_leaving[pair // n_actions] += kept[pair] and not leaves[pair]
            leaves[pair] = True
        for s in range(n):
            if n_leaving[s] == 0:
                stack[size] = s
                size += 1
        while size:
            size -= 1
            s = stack[size]
            for i in range(starts[s], starts[s + 1]):
                pair = entering[i]
                if kept[pair]:
                    kept[pair] = False
                    n_leaving[pair // n_actions] -= 1
                    if n_leaving[pair // n_actions] == 0:
                        stack[size] = pair // n_actions
                        size += 1
