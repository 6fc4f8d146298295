"""The strongly connected components of a sparse model, and one pass over an acyclic one."""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t

from fastelrl._kernels.arrays cimport doubles, empty_ints, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport scalar
from fastelrl._kernels.model cimport Arrays, Extent, Model, can_end, first_pair, row_of
from fastelrl._kernels.planning.bellman cimport magnitude, row_times, tie_margin

cdef enum:
    UNSEEN = -1
    DONE = 0x7FFFFFFF


cdef struct Frame:  # a state on the search's path, and how far its rows have been read
    int32_t state, pair, entry


def components(Model model, Py_ssize_t largest):
    """The states by component, successors first as far as can be, and where each component ends.

    Returns None once one has more than `largest` states, which Gabow's (2000) search detects early.
    With SciPy's csgraph, which cannot stop early, solves take 1.5 to 3.4 times as long.
    """
    cdef Arrays m = model.m
    cdef Py_ssize_t n = m.n_states, root, s, i, pair, row, depth, onward = 0, work = 0
    cdef Py_ssize_t n_open = 0, n_bounds = 0, n_waiting = 0, n_done = 0, n_found = 0
    places, storage = np.full(n, UNSEEN, np.int32), empty_ints(4 * n)
    result = empty_ints(n)
    cdef int32_t[::1] ends = empty_ints(n)
    cdef uint8_t[::1] is_read = np.zeros(m.n_rows if m.shares_rows else 0, np.uint8)
    cdef int32_t* order = ints(result)  # its end holds the states of incomplete components
    cdef int32_t* place = ints(places)  # among the open states, in the order of discovery
    cdef int32_t* bounds = ints(storage)  # the places where components may begin
    cdef Frame* path = <Frame*>(bounds + n)
    for i in range(1, 16):  # samples whether transitions lead to higher states or to lower
        row = row_of(&m, first_pair(&m, n * i // 16))
        onward += m.indptr[row] < m.indptr[row + 1] and m.indices[m.indptr[row]] >= n * i // 16
    for root in range(n):
        s, depth = n - 1 - root if onward > 7 else root, -1
        while depth >= 0 or place[s] == UNSEEN:
            if s >= 0:
                place[s] = bounds[n_bounds] = n_open
                n_open, n_bounds, depth = n_open + 1, n_bounds + 1, depth + 1
                path[depth] = Frame(s, first_pair(&m, s), -1)
            s, pair = -1, path[depth].pair
            while s < 0 and pair < first_pair(&m, path[depth].state + 1):
                row = row_of(&m, pair)
                i = m.indptr[row] if path[depth].entry < 0 else path[depth].entry
                for i in range(i, i if m.shares_rows and is_read[row] else m.indptr[row + 1]):
                    if place[m.indices[i]] == UNSEEN:
                        s, path[depth].pair, path[depth].entry = m.indices[i], pair, i + 1
                        break
                    while bounds[n_bounds - 1] > place[m.indices[i]]:
                        n_bounds -= 1
                else:
                    pair, path[depth].entry = pair + 1, -1
            if n_open - bounds[n_bounds - 1] > largest:
                return None
            if s >= 0:
                continue
            s, depth, n_waiting = path[depth].state, depth - 1, n_waiting + 1
            order[n - n_waiting], i = s, n_open - place[s]
            if bounds[n_bounds - 1] == place[s]:
                n_waiting, n_open, n_bounds = n_waiting - i, n_open - i, n_bounds - 1
                reverse_into(order + n_done, order + n - n_waiting - i, i, place)
                n_done, n_found = n_done + i, n_found + 1
                ends[n_found - 1] = n_done
                for pair in range(first_pair(&m, s), first_pair(&m, s + 1) * m.shares_rows):
                    is_read[m.row[pair]] = True
            check_interrupt(&work, m.most_pairs * (4 + <Py_ssize_t>m.mean_row))
            s = -1 if depth >= 0 else s
    return result, ends.base[:n_found]


cdef inline void reverse_into(int32_t* out, int32_t* states, Py_ssize_t n, int32_t* place) noexcept:
    """`out` may overlap the start of `states`."""
    cdef Py_ssize_t i
    for i in range(n // 2):
        states[i], states[n - 1 - i] = states[n - 1 - i], states[i]
    for i in range(n):
        out[i] = states[i]
        place[out[i]] = DONE


def solve_acyclic(Model model, const int32_t[::1] order):
    """Values, policy and error bound, in an order that has successors first; or None if infinite.

    Self-loops are solved exactly. With no discount, ties go to the action that ends soonest.
    """
    cdef Arrays m = model.m
    values = np.full(m.n_states, np.nan)
    cdef int32_t[::1] policy = empty_ints(m.n_states)
    sums = np.zeros((m.n_states, 2))
    storage = np.full(m.most_pairs + m.n_rows * m.shares_rows, np.nan)
    cdef double* v = doubles(values)
    cdef double* error = doubles(sums)  # of state s at 2 s, and then its steps to the end
    cdef double* q = doubles(storage)
    cdef double* products = q + m.most_pairs  # of each shared row, once it is known
    cdef Py_ssize_t i, j, k, s, first, n, row, last, work = 0
    cdef double total, leaves, best, noise, steps = 0, fewest, worst, bound = 0
    cdef bint loops, soonest = not model.is_discounted
    cdef Extent so_far = Extent(0, 0)
    for i in range(m.n_states):
        s, best, loops = order[i], -INFINITY, False
        first, n = first_pair(&m, s), first_pair(&m, s + 1) - first_pair(&m, s)
        for k in range(n):
            row = row_of(&m, first + k)
            if m.shares_rows and products[row] != products[row]:
                products[row] = row_times(&m, row, v, 0)
            total = products[row] if m.shares_rows else row_times(&m, row, v, 0)
            q[k] = m.rewards[first + k] + m.gamma * total
            if total != total:  # so the row leads back to s
                v[s], loops = 0, True
                total, v[s] = m.rewards[first + k] + m.gamma * row_times(&m, row, v, 0), total
                q[k] = total / leaving(&m, row, s) if total else 0  # no reward for ever is worth 0
            best = max(best, q[k])
        if not fabs(best) < INFINITY:
            return None
        so_far = Extent(min(so_far.low, best), max(so_far.high, best))
        noise = 1.5 * (m.rounding + 2 * DBL_EPSILON) * magnitude(so_far)
        v[s], worst, fewest, last = best, 0, INFINITY, -1
        for k in range(n):
            if q[k] < best - 2 * (bound + noise):  # or else it may be best, and its error counts
                continue
            row = row_of(&m, first + k)
            if row != last:
                total, steps, last = noise, 1, row
                for j in range(m.indptr[row], m.indptr[row + 1]):
                    total += m.gamma * m.data[j] * error[2 * <Py_ssize_t>m.indices[j]]
                    steps += m.data[j] * error[2 * <Py_ssize_t>m.indices[j] + 1]
                    scalar()
                leaves = leaving(&m, last, s) if loops else 1
                worst = max(worst, total / leaves if leaves else 0)
                steps = min(steps / leaves, 1e300)
            if q[k] >= best - tie_margin(&m, best, so_far):
                if fewest == INFINITY or soonest and steps < fewest * (1 - 1e-9):
                    policy[s], fewest = first + k, steps
        error[2 * s], error[2 * s + 1], bound = worst, fewest * (fewest < 1e300), max(bound, worst)
        check_interrupt(&work, n * (4 + <Py_ssize_t>m.mean_row))
    return values, policy.base, bound


cdef inline double leaving(const Arrays* m, Py_ssize_t row, Py_ssize_t s) noexcept nogil:
    """1 - gamma P[row, s], summed from its parts so that nothing cancels."""
    cdef Py_ssize_t i
    cdef double chance = m.ending[row] if can_end(m, row) else 0
    for i in range(m.indptr[row], m.indptr[row + 1]):
        chance += m.data[i] * (m.indices[i] != s)
    return 1 - m.gamma + m.gamma * chance


def prune(
    uint8_t[::1] kept, int32_t[::1] n_pairs, const int32_t[::1] starts, const int32_t[::1] sources
):
    """Drops each state that has no pair left, and each other node that leads to a dropped one.

    The first nodes are the states, and sources[starts[i]:starts[i + 1]] have an edge to node i.
    """
    cdef Py_ssize_t n_states = len(n_pairs), size = 0, node, i, source
    cdef int32_t[::1] stack = empty_ints(len(kept))
    for node in range(len(kept)):
        if not kept[node]:
            stack[size], size = node, size + 1
    while size:
        node, size = stack[size - 1], size - 1
        for i in range(starts[node], starts[node + 1]):
            source = sources[i]
            if source < n_states:
                n_pairs[source] -= 1
            if kept[source] and (source >= n_states or n_pairs[source] == 0):
                kept[source], stack[size], size = False, source, size + 1
