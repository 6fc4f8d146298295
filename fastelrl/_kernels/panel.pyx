"""All tasks' cells regrouped by pair, and the evidence in them of how much tasks differ."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, log, sqrt
from libc.stdlib cimport qsort
from libc.string cimport memset

from fastelrl._kernels.cells cimport Cell, cells_of, combine
from fastelrl._kernels.kinship cimport listen, log_rising
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy

cnp.import_array()

cdef enum:
    GRID = 18  # known when compiling, so that loops over the grid are vectorised


def extent(cnp.ndarray cells):
    """The number of rows, and the lowest and highest mean reward."""
    cdef const Cell* cell = cells_of(cells)
    cdef double rows = 0, low = INFINITY, high = -INFINITY
    cdef Py_ssize_t i
    for i in range(len(cells)):
        rows += cell[i].count
        low, high = min(low, cell[i].mean), max(high, cell[i].mean)
    return rows, low, high


def reward_moments(cnp.ndarray cells):
    """The mean and deviation of all the rows' rewards."""
    cdef Cell whole = Cell(0, 0, 0, 0, 0)
    cdef Py_ssize_t i
    for i in range(len(cells)):
        combine(&whole, cells_of(cells) + i)
    return whole.mean, sqrt(whole.scatter / max(whole.count, 1.0))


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
    cdef double[:, ::1] evidence = np.empty((blocks.shape[0], GRID))
    cdef double[:, ::1] prior = np.empty((panel.n_slots.max(), GRID))
    cdef Py_ssize_t i, block, first, end, work = 0
    assert grid.shape[0] == GRID
    with nogil:
        for i in range(blocks.shape[0]):
            block = blocks[i]
            first, end = visit_start[block], visit_start[block + 1]
            _weigh_block(
                &rows[first], &cell_start[first], end - first, &slot[0], &count[0],
                slot_start[block], slot_start[block + 1] - slot_start[block], &grid[0],
                &prior[0, 0], &evidence[i, 0],
            )
            listen(&work, 1000 * (cell_start[end] - cell_start[first]))
    return evidence.base


cdef wide_void _weigh_block(
    const double* rows, const Py_ssize_t* cell_start, Py_ssize_t n_visits, const Py_ssize_t* slot,
    const double* count, Py_ssize_t first_slot, Py_ssize_t n_slots, const double* grid,
    double* prior, double* logs,
) noexcept nogil:
    cdef double[GRID] strength, share, total, product
    cdef Py_ssize_t visit, cell, g, j, step, seen, unlogged = 0
    cdef const double* own
    memset(prior, 0, n_slots * GRID * sizeof(double))
    for g in range(GRID):
        strength[g], total[g], product[g], logs[g] = 1 / grid[g] - 1, 0, 1, 0
    for visit in range(n_visits):
        for g in range(GRID):
            share[g] = 1 / (1 + (rows[visit] - 1) * grid[g])
            total[g] += share[g] * rows[visit]
        for cell in range(cell_start[visit], cell_start[visit + 1]):
            axpy(count[cell], share, prior + (slot[cell] - first_slot) * GRID, GRID)
    for j in range(n_slots):
        for g in range(GRID):
            prior[j * GRID + g] *= strength[g] / total[g]
    for visit in range(n_visits):
        if rows[visit] > 200:
            for g in range(GRID):
                logs[g] -= log_rising(strength[g], rows[visit])
                for cell in range(cell_start[visit], cell_start[visit + 1]):
                    logs[g] += log_rising(prior[(slot[cell] - first_slot) * GRID + g], count[cell])
            continue
        seen = 0  # Row by row is quicker. No row's chance is below 1e-19.
        for cell in range(cell_start[visit], cell_start[visit + 1]):
            own = prior + (slot[cell] - first_slot) * GRID
            for step in range(<Py_ssize_t>count[cell]):
                for g in range(GRID):
                    product[g] *= (own[g] + step) / (strength[g] + seen)
                seen, unlogged = seen + 1, unlogged + 1
                if unlogged % 8 == 0:
                    for g in range(GRID):
                        if product[g] < 1e-140:
                            logs[g], product[g] = logs[g] + log(product[g]), 1
    for g in range(GRID):
        logs[g] += log(product[g]) - (n_slots - 1) * log(total[g]) / 2
