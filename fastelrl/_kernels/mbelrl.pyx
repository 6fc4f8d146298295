"""MB-ELRL's tasks in the terms of the shared basis: counts to theta and D, and codes to models.

A pair's block has one coordinate for each outcome that some task has reached, in order of arrival
from 1. Coordinate 0 lumps the u outcomes that are left, which share a logit: it holds sqrt(u)
times that logit, so that the ridge on L is still a plain sum of squares. The last outcome to be
reached is alone in the lump, and stays there.
"""

import numpy as np

from libc.math cimport exp, log1p, sqrt
from libc.stdint cimport int32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fastelrl._kernels.arrays cimport ints
from fastelrl._kernels.cells cimport Cell, cells_of, end_of_pair
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.slots cimport Slots
from fastelrl._kernels.system cimport Block, System, block_length, slab_length
from fastelrl._kernels.terms cimport Terms, terms_length
from fastelrl._kernels.vectors cimport triangle


cdef inline Py_ssize_t coordinate(Slots slots, Py_ssize_t slot, Py_ssize_t m) noexcept nogil:
    cdef Py_ssize_t index = slots.links[slot].position + 1
    return index if index < m else 0


cdef inline Py_ssize_t size_needed(Slots slots, Py_ssize_t pair, Py_ssize_t n_outcomes) noexcept:
    return min(slots.size_of[pair] + 1, n_outcomes)


cdef double total_count(const Cell* cells, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(n):
        total += cells[i].count
    return total


cdef void pair_terms(
    double* data, Py_ssize_t m, Py_ssize_t n_outcomes, double prior_count, double n_rows
) noexcept nogil:
    """Turns the counts in data[:m] into one block of Terms.

    theta = log p - mean(log p) and D = n_sa/(2n) (diag(p) - p p'), in the lump's coordinates.
    """
    cdef double* theta = data
    cdef double* v = data + m
    cdef double* D = data + 2 * m
    cdef double lumped = n_outcomes - m + 1, root = sqrt(lumped), prior = prior_count / n_outcomes
    cdef double visits = 0, centre = 0, expected = 0, weight, p0
    cdef Py_ssize_t i, j
    for i in range(m):
        visits += data[i]
    weight = visits / (2 * n_rows)
    for i in range(m):
        v[i] = (data[i] + prior) / (visits + prior_count)
        theta[i] = log1p(data[i] / prior) if data[i] else 0
        centre += theta[i] / n_outcomes  # a lump with a count holds one outcome
    p0 = v[0]
    for i in range(m):
        theta[i] -= centre
    theta[0] *= root
    v[0] *= root
    for i in range(m):
        expected += v[i] * theta[i]
        for j in range(i + 1):
            D[j] = -weight * v[i] * v[j]
        D[i] += weight * (v[i] if i else p0)
        D += i + 1
    D[0] = weight * p0  # the curvature along any direction within the lump
    for i in range(m):
        v[i] = weight * ((v[i] if i else p0) * theta[i] - v[i] * expected)  # now D theta


def transition_terms(
    System system,
    Slots slots,
    cells,
    slot_of_cell,
    Py_ssize_t n_outcomes,
    double prior_count,
):
    """A task's Terms in the blocks as they now stand, which `make_room` has fitted to it."""
    cdef const Cell* cell = cells_of(cells)
    cdef const int32_t* slot = ints(slot_of_cell)
    cdef Py_ssize_t n = len(cells), start = 0, end, i, m, n_blocks = 0, n_numbers = 0, index
    cdef double n_rows = total_count(cell, n)
    cdef Terms terms = Terms()
    while start < n:
        assert system.blocks[cell[start].pair].size
        n_blocks += 1
        n_numbers += terms_length(system.blocks[cell[start].pair].size)
        start = end_of_pair(cell, start, n)
    terms.allocate(n_blocks, n_numbers)
    cdef double* data = terms.data
    with nogil:
        end = 0
        for index in range(n_blocks):
            start, end = end, end_of_pair(cell, end, n)
            m = system.blocks[cell[start].pair].size
            terms.block[index], terms.size[index] = cell[start].pair, m
            for i in range(start, end):
                data[coordinate(slots, slot[i], m)] = cell[i].count
            pair_terms(data, m, n_outcomes, prior_count, n_rows)
            data += terms_length(m)
    return terms


def dense_terms(cells, double prior_count, double[:, ::1] theta, double[:, :, ::1] D):
    """Fills zeroed theta and D with a coordinate for every outcome, the ending last."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), m = theta.shape[1], start, end = 0, i, j, pair
    cdef double n_rows = total_count(cell, n)
    cdef double[::1] data = np.empty(terms_length(m))
    with nogil:
        while end < n:
            start, end = end, end_of_pair(cell, end, n)
            pair = cell[start].pair
            data[:m] = 0
            for i in range(start, end):
                data[cell[i].outcome if cell[i].outcome >= 0 else m - 1] = cell[i].count
            pair_terms(&data[0], m, m, prior_count, n_rows)
            for i in range(m):
                theta[pair, i] = data[i]
                for j in range(i + 1):
                    D[pair, i, j] = D[pair, j, i] = data[2 * m + triangle(i) + j]


def reward_terms(cells):
    """theta is each visited pair's mean reward, and D is n_sa / n."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), start, end = 0, i, n_blocks = 0, index
    cdef double n_rows = total_count(cell, n), visits, total
    cdef Terms terms = Terms()
    for i in range(n):
        n_blocks += i == 0 or cell[i].pair != cell[i - 1].pair
    terms.allocate(n_blocks, n_blocks * terms_length(1))
    cdef double* data = terms.data
    for index in range(n_blocks):
        start, end = end, end_of_pair(cell, end, n)
        visits = total = 0
        for i in range(start, end):
            visits += cell[i].count
            total += cell[i].count * cell[i].mean
        terms.block[index], terms.size[index] = cell[start].pair, 1
        data[0], data[1], data[2] = total / visits, total / n_rows, visits / n_rows
        data += terms_length(1)
    return terms


def bytes_needed(System system, Slots slots, cells, Py_ssize_t n_outcomes):
    """The system's memory after `make_room`, with that of solving its largest block."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), start = 0, m, largest = system.largest
    cdef double extra = 0
    while start < n:
        m = size_needed(slots, cell[start].pair, n_outcomes)
        largest = max(largest, m)
        extra += block_length(m, system.rank) + terms_length(m)
        extra -= block_length(system.blocks[cell[start].pair].size, system.rank)
        start = end_of_pair(cell, start, n)
    return system.n_bytes + sizeof(double) * (extra + (<double>largest * system.rank) ** 2)


def make_room(System system, Slots slots, cells, Py_ssize_t n_outcomes):
    """Takes newly reached outcomes out of the lumps of these cells' pairs. No model changes."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), start = 0, pair, work = 0
    cdef Block old
    while start < n:
        pair = cell[start].pair
        if system.blocks[pair].size < size_needed(slots, pair, n_outcomes):
            old = system.exchange(pair, size_needed(slots, pair, n_outcomes))
            if old.size:
                split_lump(&old, &system.blocks[pair], system.rank, n_outcomes)
            free(old.A)
            check_interrupt(&work, block_length(system.blocks[pair].size, system.rank))
        start = end_of_pair(cell, start, n)


cdef void split_lump(
    const Block* old, Block* new, Py_ssize_t rank, Py_ssize_t n_outcomes
) noexcept nogil:
    """Each new outcome is a rotation of the lump with a direction inside it.

    Along that direction b is 0, and A is the spare curvature C with no cross terms.
    """
    cdef Py_ssize_t part, k, i, c
    cdef double* A
    cdef double* b
    cdef double C, lump, leaving, staying
    for part in range(triangle(rank)):
        A = new.A + part * slab_length(new.size)
        memcpy(A, old.A + part * slab_length(old.size), triangle(old.size) * sizeof(double))
        C = A[triangle(new.size)] = old.A[part * slab_length(old.size) + triangle(old.size)]
        for k in range(old.size, new.size):
            leaving = sqrt(1.0 / (n_outcomes - k + 1))
            staying = sqrt(1 - leaving * leaving)
            for i in range(1, k):
                A[triangle(k) + i] = leaving * A[triangle(i)]
                A[triangle(i)] *= staying
            lump = A[0] - C
            A[triangle(k) + k] = C + leaving * leaving * lump
            A[triangle(k)] = leaving * staying * lump
            A[0] = C + staying * staying * lump
    for c in range(rank):
        b = new.b + c * new.size
        memcpy(b, old.b + c * old.size, old.size * sizeof(double))
        for k in range(old.size, new.size):
            leaving = sqrt(1.0 / (n_outcomes - k + 1))
            b[k] = leaving * b[0]
            b[0] *= sqrt(1 - leaving * leaving)


def predict_transitions(
    System system, Slots slots, const double[::1] code, Py_ssize_t n_states, Py_ssize_t n_outcomes
):
    """softmax(L s) as CSR data, indptr and indices, with each row's spread and ending."""
    system.solve()
    cdef double[::1] data = np.empty(slots.n_slots), p = np.empty(system.largest + 1)
    cdef int32_t[::1] indices = np.empty(slots.n_slots, np.int32)
    cdef int32_t[::1] indptr = np.zeros(system.n_blocks + 1, np.int32)
    cdef double[::1] spread = np.empty(system.n_blocks), ending = np.zeros(system.n_blocks)
    cdef Py_ssize_t pair, slot, m, i, n = 0
    with nogil:
        for pair in range(system.n_blocks):
            m = block_softmax(&system.blocks[pair], code, n_outcomes, p)
            if n_outcomes > n_states:
                ending[pair] = p[0]
            slot = slots.first[pair]
            while slot >= 0:
                if slots.pooled[slot].outcome < 0:
                    ending[pair] = p[coordinate(slots, slot, m)]
                else:
                    indices[n], data[n] = slots.pooled[slot].outcome, p[coordinate(slots, slot, m)]
                    n += 1
                slot = slots.links[slot].next
            indptr[pair + 1], spread[pair] = n, 0
            if n - indptr[pair] < n_states:
                spread[pair] = n_states * p[0]
                for i in range(indptr[pair], n):
                    data[i] -= p[0]
    return data.base[:n], indptr.base, indices.base[:n], spread.base, ending.base


cdef Py_ssize_t block_softmax(
    const Block* block, const double[::1] code, Py_ssize_t n_outcomes, double[::1] p
) noexcept nogil:
    """Fills p with one outcome's probability for each coordinate. Returns how many there are."""
    cdef Py_ssize_t m = max(block.size, 1), i, c
    cdef double lumped = n_outcomes - m + 1, highest, total = 0
    memset(&p[0], 0, m * sizeof(double))
    for c in range(code.shape[0]):
        for i in range(block.size):
            p[i] += code[c] * block.L[c * m + i]
    highest = p[0] = p[0] / sqrt(lumped)
    for i in range(m):
        highest = max(highest, p[i])
    for i in range(m):
        p[i] = exp(p[i] - highest)
        total += p[i] if i else lumped * p[i]
    for i in range(m):
        p[i] /= total
    return m


def predict_rewards(System system, const double[::1] code):
    """L s, with 0 at pairs that no task has visited."""
    system.solve()
    cdef double[::1] rewards = np.zeros(system.n_blocks)
    cdef Py_ssize_t pair, c
    for pair in range(system.n_blocks):
        for c in range(system.rank if system.blocks[pair].size else 0):
            rewards[pair] += code[c] * system.blocks[pair].L[c]
    return rewards.base
