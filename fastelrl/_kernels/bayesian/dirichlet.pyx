"""The evidence in the tasks' counts of how much their transitions differ."""

import numpy as np

from libc.math cimport log
from libc.string cimport memset

from fastelrl._kernels.bayesian.formulas cimport log_rising
from fastelrl._kernels.buffers cimport listen
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy

cdef enum:
    GRID = 18  # known when compiling, so that loops over the grid are vectorised


def dirichlet_evidence(panel, const double[::1] grid, const Py_ssize_t[::1] blocks):
    """(grid, blocks) log-likelihoods, if tasks' rows are Dirichlet with strength 1 / grid - 1.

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
    return evidence.base.T.copy()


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
