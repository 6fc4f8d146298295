# A sparse matrix from tasks to the rows of a table, and its two products.
#
# A *run* is one task's links into one tile of the table. The task's row stays in registers for the
# whole run, and the tile in the cache for all the runs.

from libc.stdint cimport int32_t

from fastelrl._kernels.bayesian.codes cimport add, assign

cdef enum:
    HELD = 72  # the area at width 8


cdef struct Links:
    const Py_ssize_t* start  # two for each run: its links that sweeps use, then the others
    const Py_ssize_t* place  # of each link, from the panel's order
    const int32_t* row  # of the tile


cdef struct Run:
    Py_ssize_t length
    const int32_t* row
    const double* weight


cdef inline Run run_of(
    const Links* links, const double* weights, Py_ssize_t run, bint whole
) noexcept nogil:
    cdef Py_ssize_t first = links.start[2 * run]
    return Run(links.start[2 * run + 1 + whole] - first, links.row + first, weights + first)


cdef inline void spread(Run run, const double* x, double* tile, Py_ssize_t n) noexcept nogil:
    # tile[row] += weight x
    cdef double[HELD] held
    cdef Py_ssize_t i
    if n <= HELD:
        assign(1, x, held, n)
    for i in range(run.length):
        add(run.weight[i], <const double*>held if n <= HELD else x, tile + run.row[i] * n, n)


cdef inline void collect(Run run, const double* tile, double* y, Py_ssize_t n) noexcept nogil:
    # y += weight tile[row]
    cdef double[HELD] held
    cdef Py_ssize_t i
    if n <= HELD:
        assign(1, y, held, n)
    for i in range(run.length):
        add(run.weight[i], tile + run.row[i] * n, &held[0] if n <= HELD else y, n)
    if n <= HELD:
        assign(1, held, y, n)
