"""All tasks' cells regrouped by pair, and the evidence in them of how much tasks differ."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, log
from libc.stdlib cimport qsort

from fastelrl._kernels.cells cimport Cell, cells_of
from fastelrl._kernels.kinship cimport listen, log_rising
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy, dot

cnp.import_array()


def extent(cnp.ndarray cells):
    """The number of rows, and the lowest and highest mean reward."""
    cdef const Cell* cell = cells_of(cells)
    cdef double rows = 0, low = INFINITY, high = -INFINITY
    cdef Py_ssize_t i
    for i in range(len(cells)):
        rows += cell[i].count
        low, high = min(low, cell[i].mean), max(high, cell[i].mean)
    return rows, low, high


def gather(list tasks, Py_ssize_t n_pairs, Py_ssize_t n_states):
    """The fields of a `Panel`, by a counting sort that keeps each pair's tasks in order."""
    cdef Py_ssize_t[:, ::1] place = np.zeros((n_pairs + 1, 2), np.intp)  # of a cell, of a visit
    cdef Py_ssize_t t, i, at, visit = 0, work = 0
    cdef const Cell* cell
    for cells in tasks:
        cell = cells_of(cells)
        for i in range(len(cells)):
            place[cell[i].pair + 1, 0] += 1
            place[cell[i].pair + 1, 1] += i == 0 or cell[i].pair != cell[i - 1].pair
    pairs = np.flatnonzero(place.base[1:, 0])
    np.cumsum(place.base, axis=0, out=place.base)
    n_cells, n_visits = place[n_pairs, 0], place[n_pairs, 1]
    visit_start = np.append(place.base[pairs, 1], n_visits)

    cdef Py_ssize_t[::1] task = np.empty(n_visits, np.intp), slot = np.empty(n_cells, np.intp)
    cdef Py_ssize_t[::1] cell_start = np.full(n_visits + 1, n_cells, np.intp)
    cdef double[::1] rows = np.zeros(n_visits)
    cdef double[:, ::1] sums = np.empty((3, n_cells))
    for t, cells in enumerate(tasks):
        cell = cells_of(cells)
        for i in range(len(cells)):
            at = place[cell[i].pair, 0]
            place[cell[i].pair, 0] += 1
            if i == 0 or cell[i].pair != cell[i - 1].pair:
                visit = place[cell[i].pair, 1]
                place[cell[i].pair, 1] += 1
                task[visit], cell_start[visit] = t, at
            rows[visit] += cell[i].count
            slot[at] = cell[i].outcome
            sums[0, at], sums[1, at], sums[2, at] = cell[i].count, cell[i].mean, cell[i].scatter
            listen(&work, 100)
    slot_start, outcome = _number_slots(slot, cell_start.base[visit_start], n_states)
    return (
        pairs, slot_start, visit_start, outcome, task.base, rows.base, cell_start.base, slot.base,
        *sums.base,
    )


cdef int _compare(const void* a, const void* b) noexcept nogil:
    return (<Py_ssize_t*>a)[0] - (<Py_ssize_t*>b)[0]


cdef tuple _number_slots(Py_ssize_t[::1] slot, Py_ssize_t[::1] start, Py_ssize_t n_states):
    """Turns each cell's outcome into its slot. A block has the cells from `start[block]` on."""
    cdef Py_ssize_t n_blocks = start.shape[0] - 1, block, i, first, n_slots = 0, work = 0
    cdef Py_ssize_t[::1] slot_start = np.zeros(n_blocks + 1, np.intp)
    cdef Py_ssize_t[::1] outcome = np.empty(slot.shape[0], np.intp)
    cdef Py_ssize_t[::1] latest = np.full(n_states + 1, -1, np.intp)  # the slot of outcome - 1
    for block in range(n_blocks):
        first = n_slots
        for i in range(start[block], start[block + 1]):
            if latest[slot[i] + 1] < first:
                latest[slot[i] + 1], outcome[n_slots] = n_slots, slot[i]
                n_slots += 1
        qsort(&outcome[first], n_slots - first, sizeof(Py_ssize_t), _compare)
        for i in range(first, n_slots):
            latest[outcome[i] + 1] = i
        for i in range(start[block], start[block + 1]):
            slot[i] = latest[slot[i] + 1]
        slot_start[block + 1] = n_slots
        listen(&work, 100 * (start[block + 1] - start[block]))
    return slot_start.base, outcome.base[:n_slots].copy()


def dirichlet_evidence(panel, const double[::1] grid, const Py_ssize_t[::1] blocks):
    """(blocks, grid) log-likelihoods, if tasks' rows are Dirichlet with strength 1 / grid - 1.

    The Dirichlet's mean is the tasks' weighted mean, integrated out by Laplace's method.
    """
    cdef const Py_ssize_t[::1] slot_start = panel.slot_start, visit_start = panel.visit_start
    cdef const Py_ssize_t[::1] cell_start = panel.cell_start, slot = panel.slot
    cdef const double[::1] rows = panel.rows, count = panel.count
    cdef double[:, ::1] evidence = np.empty((blocks.shape[0], grid.shape[0]))
    cdef double[::1] mean = np.empty(np.diff(slot_start).max(initial=0))
    cdef Py_ssize_t i, g, block, first, n_slots, visit, cell, j, work = 0
    cdef double strength, share, total, logs, product, prior, seen
    cdef int step
    with nogil:
        for i in range(blocks.shape[0]):
            block = blocks[i]
            first, n_slots = slot_start[block], slot_start[block + 1] - slot_start[block]
            for g in range(grid.shape[0]):
                strength, total, logs, product = 1 / grid[g] - 1, 0, 0, 1
                for j in range(n_slots):
                    mean[j] = 0
                for visit in range(visit_start[block], visit_start[block + 1]):
                    share = 1 / (1 + (rows[visit] - 1) * grid[g])
                    total += share * rows[visit]
                    for cell in range(cell_start[visit], cell_start[visit + 1]):
                        mean[slot[cell] - first] += share * count[cell]
                share = strength / total
                for visit in range(visit_start[block], visit_start[block + 1]):
                    if rows[visit] > 16:
                        logs -= log_rising(strength, rows[visit])
                    seen = strength
                    for cell in range(cell_start[visit], cell_start[visit + 1]):
                        prior = share * mean[slot[cell] - first]
                        if rows[visit] > 16:
                            logs += log_rising(prior, count[cell])
                            continue
                        for step in range(<int>count[cell]):  # a few rows: cheaper than a log
                            product *= (prior + step) / seen
                            seen += 1
                    if product < 1e-50:
                        logs, product = logs + log(product), 1
                evidence[i, g] = logs + log(product) - (n_slots - 1) * log(total) / 2
                listen(&work, 100 * (cell_start[visit_start[block + 1]] - cell_start[visit_start[block]]))
    return evidence.base


def mixture_weights(const double[:, ::1] likelihood, int n_rounds):
    """The shares of a mixture's components, by EM from equal shares, with half a pseudo-count."""
    cdef Py_ssize_t size = likelihood.shape[1]
    cdef double[::1] weights = np.full(size, 1.0 / size), gain = np.empty(size)
    if likelihood.shape[0]:
        _maximise(&likelihood[0, 0], likelihood.shape[0], size, n_rounds, &weights[0], &gain[0])
    return weights.base


cdef wide_void _maximise(
    const double* likelihood, Py_ssize_t n, Py_ssize_t size, int n_rounds, double* weights,
    double* gain,
) noexcept nogil:
    cdef Py_ssize_t i
    for _ in range(n_rounds):
        for i in range(size):
            gain[i] = 0
        for i in range(n):
            axpy(1 / dot(likelihood + i * size, weights, size), likelihood + i * size, gain, size)
        for i in range(size):
            weights[i] = (weights[i] * gain[i] + 0.5 / size) / (n + 0.5)
