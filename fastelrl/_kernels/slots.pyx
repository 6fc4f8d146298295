"""The outcomes that any task has reached, and their counts pooled over tasks.

Each (pair, outcome) gets a slot, numbered in order of arrival and never freed. A pair's slots
form a list in order of outcome, so an update costs nothing at the pairs that it does not touch.
"""

import numpy as np

from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from fastelrl._kernels.arrays cimport empty_ints, ints
from fastelrl._kernels.cancellation cimport is_inaccurate, record
from fastelrl._kernels.cells cimport cells_of, combine

from fastelrl._kernels.cells import CELL


cdef class Slots:
    """`visits` holds each pair's number of rows."""

    def __cinit__(self, Py_ssize_t n_pairs):
        self.first = np.full(n_pairs, -1, np.int32)
        self.size_of = np.zeros(n_pairs, np.int32)
        self.visits_of = self.visits = np.zeros(n_pairs, np.int64)

    def __dealloc__(self):
        free(self.pooled)
        free(self.links)

    cdef int grow(self, Py_ssize_t n_slots) except -1:
        if n_slots <= self.capacity:
            return 0
        cdef Py_ssize_t capacity = max(n_slots, 2 * self.capacity)
        cdef void* pooled = realloc(self.pooled, capacity * sizeof(Cell))
        if pooled != NULL:
            self.pooled = <Cell*>pooled
        cdef void* links = realloc(self.links, capacity * sizeof(Link))
        if links != NULL:
            self.links = <Link*>links
        if pooled == NULL or links == NULL or n_slots >= 2**31:
            raise MemoryError()
        self.capacity = capacity
        return 0

    def reserve(self, cells):
        """The slot of each cell. Outcomes that are new get one, with a count of zero."""
        cdef Py_ssize_t i, n = len(cells)
        result = empty_ints(n)
        cdef int32_t* found = ints(result)
        cdef const Cell* cell = cells_of(cells)
        cdef int32_t* link = NULL
        self.grow(self.n_slots + n)
        for i in range(n):
            if i == 0 or cell[i].pair != cell[i - 1].pair or cell[i].outcome < cell[i - 1].outcome:
                link = &self.first[cell[i].pair]
            while link[0] >= 0 and self.pooled[link[0]].outcome < cell[i].outcome:
                link = &self.links[link[0]].next
            if link[0] < 0 or self.pooled[link[0]].outcome != cell[i].outcome:
                self.pooled[self.n_slots] = Cell(cell[i].pair, cell[i].outcome, 0, 0, 0)
                self.links[self.n_slots] = Link(link[0], self.size_of[cell[i].pair])
                link[0] = self.n_slots
                self.size_of[cell[i].pair] += 1
                self.n_slots += 1
            found[i] = link[0]
        return result

    def truncate(self, Py_ssize_t n_slots):
        """Removes the latest slots, which must still be empty."""
        cdef int32_t* link
        cdef Py_ssize_t slot, pair
        for slot in range(n_slots, self.n_slots):
            pair = self.pooled[slot].pair
            if self.links[slot].position >= self.size_of[pair]:
                continue  # it was unlinked with an earlier slot of its pair
            link = &self.first[pair]
            while link[0] >= 0:
                if link[0] >= n_slots:
                    link[0] = self.links[link[0]].next
                    self.size_of[pair] -= 1
                else:
                    link = &self.links[link[0]].next
        self.n_slots = n_slots

    def add(self, cells, slots, double sign=1):
        """Pools cells at their reserved slots, or with a sign of -1 subtracts them."""
        cdef const int32_t* slot = ints(slots)
        cdef const Cell* given = cells_of(cells)
        cdef Cell cell
        cdef Cell* into
        cdef Py_ssize_t i
        cdef double magnitude = 0
        for i in range(len(cells)):
            cell, into = given[i], &self.pooled[slot[i]]
            magnitude += cell.count * cell.mean * cell.mean + cell.scatter
            cell.count *= sign
            cell.scatter *= sign
            self.visits_of[cell.pair] += <int64_t>cell.count
            if into.count + cell.count > 0:
                combine(into, &cell)
                into.scatter = max(into.scatter, 0.0)
            else:
                into[0] = Cell(cell.pair, cell.outcome, 0, 0, 0)
        record(&self.cancellation, magnitude, sign)

    @property
    def needs_resumming(self):
        """Whether the pooled rewards should be summed anew."""
        return is_inaccurate(&self.cancellation)

    def cells(self):
        """A copy of the pooled cell of each slot, in order of arrival. Some may be empty."""
        result = np.empty(self.n_slots, CELL)
        if self.n_slots:
            memcpy(cells_of(result), self.pooled, self.n_slots * sizeof(Cell))
        return result

    def positions(self):
        """For each slot, how many of its pair's outcomes were reached before."""
        cdef int32_t[::1] result = np.empty(self.n_slots, np.int32)
        cdef Py_ssize_t slot
        for slot in range(self.n_slots):
            result[slot] = self.links[slot].position
        return result.base

    def state(self):
        return {"cells": self.cells(), "wear": self.cancellation}

    def restore(self, cells, cancellation):
        """Fills new slots from checked cells, in their order."""
        self.add(cells, self.reserve(cells))
        self.cancellation = cancellation
