"""The strongly connected components of a sparse model, and one pass over an acyclic one."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.buffers cimport listen
from fastelrl._kernels.model cimport (
    Arrays, Extent, Model, can_end, doubles, first_pair, ints, row_of, scalar, vector,
)
from fastelrl._kernels.planning.bellman cimport magnitude, row_times, tie

cnp.import_array()

cdef enum:
    UNSEEN = -1
    DONE = 0x7FFFFFFF


cdef struct Frame:  # a state on the search's path, and how far its rows have been read
    int32_t state, pair, entry


def components(Model model, Py_ssize_t largest):
    """The states by component, successors first as far as can be, and where each component ends.

    Returns None once one has more than `largest` states, which Gabow's (2000) search knows early.
    """
    cdef Arrays m = model.m
    cdef Py_ssize_t n = m.n_states, root, s, i, pair, row, depth, onward = 0, work = 0
    cdef Py_ssize_t n_open = 0, n_bounds = 0, n_waiting = 0, n_done = 0, n_found = 0
    places, room = np.full(n, UNSEEN, np.int32), vector(4 * n, cnp.NPY_INT32)
    result, ends = vector(n, cnp.NPY_INT32), vector(n, cnp.NPY_INT32)
    cdef cnp.ndarray is_read = np.zeros(m.n_rows if m.shares_rows else 0, bool)
    cdef int32_t* order = ints(result)  # states wait at its end until their component is complete
    cdef int32_t* place = ints(places)  # among the open states, in the order of discovery
    cdef int32_t* bounds = ints(room)  # the places where components may begin
    cdef Frame* path = <Frame*>(bounds + n)
    for i in range(1, 16):  # most models are numbered along their steps, or against them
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
                for i in range(i, i if m.shares_rows and is_read.data[row] else m.indptr[row + 1]):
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
                ints(ends)[n_found - 1] = n_done
                for pair in range(first_pair(&m, s), first_pair(&m, s + 1) * m.shares_rows):
                    is_read.data[m.row[pair]] = True
            listen(&work, m.most_pairs * (4 + <Py_ssize_t>m.mean_row))
            s = -1 if depth >= 0 else s
    return result, ends[:n_found]


cdef inline void reverse_into(int32_t* out, int32_t* states, Py_ssize_t n, int32_t* place) noexcept:
    """`out` may overlap the start of `states`."""
    cdef Py_ssize_t i
    for i in range(n // 2):
        states[i], states[n - 1 - i] = states[n - 1 - i], states[i]
    for i in range(n):
        out[i] = states[i]
        place[out[i]] = DONE


def solve_acyclic(Model model, order):
    """Values, policy and error bound, in an order that has successors first; or None if infinite.

    Self-loops are solved exactly. With no discount, ties go to the action that ends soonest.
    """
    cdef Arrays m = model.m
    values, policy = np.full(m.n_states, np.nan), vector(m.n_states, cnp.NPY_INT32)
    sums, room = np.zeros((m.n_states, 2)), np.full(m.most_pairs + m.n_rows * m.shares_rows, np.nan)
    cdef double* v = doubles(values)
    cdef double* error = doubles(sums)  # of state s at 2 s, and then its steps to the end
    cdef double* q = doubles(room)
    cdef double* ahead = q + m.most_pairs  # of each shared row, once it is known
    cdef Py_ssize_t i, j, k, s, first, n, row, last, work = 0
    cdef double total, leaves, best, noise, steps, fewest, worst, bound = 0
    cdef bint loops, soonest = not model.is_discounted
    cdef Extent so_far = Extent(0, 0)
    for i in range(m.n_states):
        s, best, loops = ints(order)[i], -INFINITY, False
        first, n = first_pair(&m, s), first_pair(&m, s + 1) - first_pair(&m, s)
        for k in range(n):
            row = row_of(&m, first + k)
            if m.shares_rows and ahead[row] != ahead[row]:
                ahead[row] = row_times(&m, row, v, 0)
            total = ahead[row] if m.shares_rows else row_times(&m, row, v, 0)
            q[k] = m.rewards[first + k] + m.gamma * total
            if total != total:  # so the row leads back to s
                v[s], loops = 0, True
                total, v[s] = m.rewards[first + k] + m.gamma * row_times(&m, row, v, 0), total
                q[k] = total / leaving(&m, row, s) if total else 0  # to stay unpaid is worth 0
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
            if q[k] >= best - tie(&m, best, so_far):
                if fewest == INFINITY or soonest and steps < fewest * (1 - 1e-9):
                    ints(policy)[s], fewest = first + k, steps
        error[2 * s], error[2 * s + 1], bound = worst, fewest * (fewest < 1e300), max(bound, worst)
        listen(&work, n * (4 + <Py_ssize_t>m.mean_row))
    return values, policy, bound


cdef inline double leaving(const Arrays* m, Py_ssize_t row, Py_ssize_t s) noexcept nogil:
    """1 - gamma P[row, s], summed from its parts so that nothing cancels."""
    cdef Py_ssize_t i
    cdef double chance = m.ending[row] if can_end(m, row) else 0
    for i in range(m.indptr[row], m.indptr[row + 1]):
        chance += m.data[i] * (m.indices[i] != s)
    return 1 - m.gamma + m.gamma * chance


def prune(cnp.ndarray kept, n_pairs, starts, sources):
    """Drops each state that has no pair left, and each other node that leads to a dropped one.

    The first nodes are the states, and sources[starts[i]:starts[i + 1]] have an edge to node i.
    """
    cdef Py_ssize_t n_states = len(n_pairs), size = np.count_nonzero(~kept), node, i, source
    stack = np.argsort(kept, kind="stable").astype(np.int32)
    while size:
        node, size = ints(stack)[size - 1], size - 1
        for i in range(ints(starts)[node], ints(starts)[node + 1]):
            source = ints(sources)[i]
            if source < n_states:
                ints(n_pairs)[source] -= 1
            if kept.data[source] and (source >= n_states or ints(n_pairs)[source] == 0):
                kept.data[source], ints(stack)[size], size = False, source, size + 1
