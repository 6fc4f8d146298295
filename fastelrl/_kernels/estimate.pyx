"""From a chance for each cell to the rows of a model."""

import numpy as np

from libc.stdint cimport int32_t

from fastelrl._kernels.cells cimport Cell, cells_of
from fastelrl._kernels.slots cimport Slots

from fastelrl._kernels.cells import CELL


def pooled_cells(Slots slots):
    """The slots' cells that have rows, in order of pair and outcome."""
    result = np.empty(slots.n_slots, CELL)
    cdef Cell* out = cells_of(result)
    cdef Py_ssize_t pair, slot, n = 0
    for pair in range(slots.first.shape[0]):
        slot = slots.first[pair]
        while slot >= 0:
            out[n] = slots.pooled[slot]
            slot, n = slots.links[slot].next, n + (slots.pooled[slot].count > 0)
    return result if n == slots.n_slots else result[:n]


def sparse_rows(
    cells, const double[::1] chances, const double[::1] elsewhere, Py_ssize_t n_states,
    bint episodic,
):
    """CSR data, indptr and indices, then the spread (None if it is all 0) and the endings."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), n_pairs = len(elsewhere), pair, i = 0, kept = 0
    cdef double[::1] data = np.empty(n), spread = np.empty(n_pairs), ending = np.empty(n_pairs)
    cdef int32_t[::1] indices = np.empty(n, np.int32), indptr = np.zeros(n_pairs + 1, np.int32)
    cdef double share
    cdef bint spreads = False
    for pair in range(n_pairs):
        share = elsewhere[pair] / (n_states + episodic)
        spreads |= share != 0
        spread[pair], ending[pair] = share * n_states, share * episodic
        while i < n and cell[i].pair == pair:
            if cell[i].outcome < 0:
                ending[pair] += chances[i]
            else:
                data[kept], indices[kept] = chances[i], cell[i].outcome
                kept += 1
            i += 1
        indptr[pair + 1] = kept
    rows = data.base[:kept], indptr.base, indices.base[:kept]
    return *rows, spread.base if spreads else None, ending.base
