"""Sparse Gaussian elimination of (I - gamma P) x = d, which gives up when it grows too dear.

States are eliminated after their successors, as far as cycles allow. So chains, rings, bands,
trees and deterministic policies fill in very little. The diagonal dominates: there is no pivoting.
"""

import numpy as np

from libc.stdint cimport int32_t

from fastelrl._kernels.planning.bellman cimport Model, Rows, listen

# Entries of 12 bytes each. Pages that are never written cost nothing.
cdef Py_ssize_t MAX_FILL = 50_000_000


cdef class Elimination:
    """Row i becomes x[i] = own[i] + shared[i] mean(x) + sum of weights x[columns], columns > i."""

    cdef Model model
    cdef int32_t[::1] order, rank, heap, later, seen, columns
    cdef Py_ssize_t[::1] starts
    cdef double[::1] own, shared, row, weights
    cdef Py_ssize_t n_earlier, n_later
    cdef readonly double work

    def __cinit__(self, Model model):
        cdef Py_ssize_t n = model.rows.n_states
        self.model = model
        self.order, self.rank, self.heap, self.later, self.seen = np.empty((5, n), np.int32)
        self.own, self.shared, self.row = np.empty((3, n))
        self.starts = np.zeros(n + 1, np.intp)
        self.columns, self.weights = np.empty(0, np.int32), np.empty(0)

    def solve(self, const Py_ssize_t[::1] policy, const double[::1] d, double budget):
        """x, or None if that takes more than `budget` multiplications."""
        cdef Py_ssize_t n = self.model.rows.n_states
        cdef Py_ssize_t room = <Py_ssize_t>min(budget, MAX_FILL, n * (n + 1) / 2.0)
        if room > self.columns.shape[0]:
            self.columns, self.weights = np.empty(room, np.int32), np.empty(room)
        x = np.empty(n)
        cdef double[::1] out = x
        cdef bint solved
        with nogil:
            self.order_states(&policy[0])
            solved = self.eliminate(&policy[0], &d[0], budget)
            if solved:
                self.substitute(&out[0])
        return x if solved else None

    cdef void order_states(self, const Py_ssize_t* policy) noexcept nogil:
        """The order in which a depth-first search finishes with them."""
        cdef const Rows* m = &self.model.rows
        cdef int32_t* stack = &self.heap[0]
        cdef int32_t* position = &self.later[0]
        cdef Py_ssize_t root, depth, s, i, stop, n_done = 0
        for s in range(m.n_states):
            self.seen[s], position[s] = -1, m.indptr[s * m.n_actions + policy[s]]
            self.rank[s] = -1
        for root in range(m.n_states):
            if self.rank[root] >= 0:
                continue
            stack[0], self.rank[root], depth = root, 0, 0
            while depth >= 0:
                s = stack[depth]
                i, stop = position[s], m.indptr[s * m.n_actions + policy[s] + 1]
                while i < stop and self.rank[m.indices[i]] >= 0:
                    i += 1
                if i < stop:
                    position[s] = i + 1
                    depth += 1
                    stack[depth], self.rank[m.indices[i]] = m.indices[i], 0
                else:
                    self.order[n_done], self.rank[s] = s, n_done
                    n_done += 1
                    depth -= 1

    cdef int eliminate(
        self, const Py_ssize_t* policy, const double* d, double budget
    ) except -1 nogil:
        cdef const Rows* m = &self.model.rows
        cdef Py_ssize_t i, j, k, source, filled = 0, work
        cdef double own, shared, weight, scale, unheard = 0
        self.work = 0
        for i in range(m.n_states):
            source = self.order[i] * m.n_actions + policy[self.order[i]]
            own, shared = d[self.order[i]], 0 if m.spread == NULL else m.gamma * m.spread[source]
            self.seen[i], self.row[i], self.n_earlier, self.n_later = i, 0, 0, 0
            work = m.indptr[source + 1] - m.indptr[source]
            for k in range(m.indptr[source], m.indptr[source + 1]):
                add(self, i, self.rank[m.indices[k]], m.gamma * m.data[k])
            while self.n_earlier:
                j = pop(&self.heap[0], &self.n_earlier)
                weight = self.row[j]
                own += weight * self.own[j]
                shared += weight * self.shared[j]
                for k in range(self.starts[j], self.starts[j + 1]):
                    add(self, i, self.columns[k], weight * self.weights[k])
                work += 4 + self.starts[j + 1] - self.starts[j]
            self.work += work
            if self.work > budget or filled + self.n_later > self.columns.shape[0]:
                return False
            scale = 1 / max(1 - self.row[i], 1e-16)
            self.own[i], self.shared[i] = own * scale, shared * scale
            for k in range(self.n_later):
                self.columns[filled] = self.later[k]
                self.weights[filled] = self.row[self.later[k]] * scale
                filled += 1
            self.starts[i + 1] = filled
            listen(&unheard, 3 * work)
        return True

    cdef void substitute(self, double* x) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.model.rows.n_states
        cdef double own, shared, own_total = 0, shared_total = 0, mean
        for i in range(n - 1, -1, -1):
            own, shared = self.own[i], self.shared[i]
            for k in range(self.starts[i], self.starts[i + 1]):
                own += self.weights[k] * self.own[self.columns[k]]
                shared += self.weights[k] * self.shared[self.columns[k]]
            self.own[i], self.shared[i] = own, shared
            own_total += own
            shared_total += shared
        mean = own_total / (n - shared_total)
        for i in range(n):
            x[self.order[i]] = self.own[i] + self.shared[i] * mean


cdef inline void add(Elimination self, Py_ssize_t i, int32_t column, double weight) noexcept nogil:
    if self.seen[column] == i:
        self.row[column] += weight
        return
    self.seen[column], self.row[column] = i, weight
    if column < i:
        push(&self.heap[0], &self.n_earlier, column)
    else:
        self.later[self.n_later] = column
        self.n_later += 1


cdef inline void push(int32_t* heap, Py_ssize_t* size, int32_t item) noexcept nogil:
    cdef Py_ssize_t place = size[0]
    size[0] += 1
    while place and heap[(place - 1) // 2] > item:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


cdef inline int32_t pop(int32_t* heap, Py_ssize_t* size) noexcept nogil:
    size[0] -= 1
    cdef int32_t least = heap[0], last = heap[size[0]]
    cdef Py_ssize_t place = 0, child = 1
    while child < size[0]:
        child += child + 1 < size[0] and heap[child + 1] < heap[child]
        if last <= heap[child]:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = last
    return least
