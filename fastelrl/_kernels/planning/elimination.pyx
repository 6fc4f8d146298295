"""Sparse Gaussian elimination of (I - gamma P) x = d, within a budget of work.

States are eliminated after their successors, as far as cycles allow. So chains, rings, bands,
trees and deterministic policies fill in very little. Each pivot is summed from the chances of
leaving (Grassmann, Taksar and Heyman, 1985), so it stays accurate however rarely episodes end.
SuperLU lacks that and the budget, and makes solves of banded models four times as slow.
"""

import numpy as np

from libc.stdint cimport int32_t

from fastelrl._kernels.arrays cimport data_of, doubles, empty, empty_ints, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.model cimport Arrays, Model, can_end, row_of

cdef Py_ssize_t MAX_FILL = 50_000_000  # entries of 12 bytes each


# x[i] = own + shared mean(x) + the sum of weights x[columns], where all columns are above i.
cdef struct Equation:
    double own, shared
    double stopping  # the chance of ending first, the discount included
    Py_ssize_t start  # of its entries


cdef struct Pending:  # the row that is being eliminated
    double* weights  # by column
    int32_t* seen  # the last row that had each column
    int32_t* earlier  # a heap of its columns below the diagonal
    int32_t* later
    Py_ssize_t number, n_earlier, n_later


def eliminate(Model chain, const int32_t[::1] order, const double[::1] d, double budget):
    """x and the multiplications made; x is None once they are on course to exceed the budget."""
    cdef Arrays m = chain.m
    cdef Py_ssize_t n = m.n_states, i, j, k, row, filled = 0, work = 0, unchecked = 0, before
    owned = empty(4 * (n + 1)), empty(n), np.full(3 * n, -1, np.int32)
    kept_weights, kept_columns = empty(2 * n), empty_ints(2 * n)
    cdef double[::1] x = empty(n)
    cdef Equation* equations = <Equation*>data_of(owned[0])
    cdef int32_t* rank = ints(owned[2])
    cdef Pending p = Pending(doubles(owned[1]), rank + n, rank + 2 * n, NULL, 0, 0, 0)
    cdef double* weights = doubles(kept_weights)
    cdef int32_t* columns = ints(kept_columns)
    cdef double weight, own_total = 0, shared_total = 0
    cdef Equation new
    for i in range(n):
        rank[order[i]] = i
    for i in range(n):
        row, before = row_of(&m, order[i]), work
        new = Equation(d[order[i]], 0, 1 - m.gamma, filled)
        new.shared += 0 if m.spread == NULL else m.gamma * m.spread[row]
        new.stopping += m.gamma * m.ending[row] if can_end(&m, row) else 0
        p.number, p.later, p.n_later, p.seen[i] = i, columns + filled, 0, i
        equations[i].start = filled
        for k in range(m.indptr[row], m.indptr[row + 1]):
            add(&p, rank[m.indices[k]], m.gamma * m.data[k])
        while p.n_earlier:
            j = pop(&p)
            weight, work = p.weights[j], work + 4 + equations[j + 1].start - equations[j].start
            new.own += weight * equations[j].own
            new.stopping += weight * equations[j].stopping
            new.shared += weight * equations[j].shared
            for k in range(equations[j].start, equations[j + 1].start):
                add(&p, columns[k], weight * weights[k])
        weight, work = new.stopping + new.shared, work + m.indptr[row + 1] - m.indptr[row]
        for k in range(p.n_later):
            weight += p.weights[p.later[k]]
        for k in range(p.n_later):
            weights[filled + k] = p.weights[p.later[k]] / weight
        new.own, new.shared = new.own / weight, new.shared / weight
        equations[i] = Equation(new.own, new.shared, new.stopping / weight, filled)
        equations[i + 1].start = filled = filled + p.n_later
        if work > budget * (0.1 + 0.9 * (i + 1) / n) or filled > MAX_FILL:
            return None, work
        if filled + n > len(kept_weights):
            kept_weights, kept_columns = np.tile(kept_weights, 2), np.tile(kept_columns, 2)
            weights, columns = doubles(kept_weights), ints(kept_columns)
        check_interrupt(&unchecked, 4 * (work - before))
    for i in range(n - 1, -1, -1):
        for k in range(equations[i].start, equations[i + 1].start):
            equations[i].own += weights[k] * equations[columns[k]].own
            equations[i].shared += weights[k] * equations[columns[k]].shared
        own_total, shared_total = own_total + equations[i].own, shared_total + equations[i].shared
    weight = own_total / (n - shared_total) if shared_total else 0
    for i in range(n):
        x[order[i]] = equations[i].own + equations[i].shared * weight
    return x.base, work


cdef inline void add(Pending* p, int32_t column, double weight) noexcept nogil:
    cdef Py_ssize_t place = p.n_earlier
    if p.seen[column] == p.number:
        p.weights[column] += weight
        return
    p.seen[column], p.weights[column] = p.number, weight
    if column > p.number:
        p.later[p.n_later], p.n_later = column, p.n_later + 1
        return
    while place and p.earlier[(place - 1) // 2] > column:
        p.earlier[place], place = p.earlier[(place - 1) // 2], (place - 1) // 2
    p.earlier[place], p.n_earlier = column, p.n_earlier + 1


cdef inline int32_t pop(Pending* p) noexcept nogil:
    p.n_earlier -= 1
    cdef int32_t least = p.earlier[0], last = p.earlier[p.n_earlier]
    cdef Py_ssize_t place = 0, child = 1
    while child < p.n_earlier:
        child += child + 1 < p.n_earlier and p.earlier[child + 1] < p.earlier[child]
        if last <= p.earlier[child]:
            break
        p.earlier[place], place, child = p.earlier[child], child, 2 * child + 1
    p.earlier[place] = last
    return least
