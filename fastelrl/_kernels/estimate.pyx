"""From a chance for each cell to the rows of a model."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t

from fastelrl._kernels.buffers cimport floats, new_array
from fastelrl._kernels.cells cimport Cell, cells_of
from fastelrl._kernels.slots cimport Slots

from fastelrl._kernels.cells import CELL

cnp.import_array()


def pooled_cells(Slots slots):
    """The slots' cells that have rows, in order of pair and outcome."""
    cdef cnp.ndarray result = np.empty(slots.n_slots, CELL)
    cdef Py_ssize_t pair, slot, n = 0
    for pair in range(slots.first.shape[0]):
        slot = slots.first[pair]
        while slot >= 0:
            cells_of(result)[n] = slots.pooled[slot]
            slot, n = slots.links[slot].next, n + (slots.pooled[slot].count > 0)
    return result if n == slots.n_slots else result[:n]


def sparse_rows(
    cnp.ndarray cells, cnp.ndarray chances, cnp.ndarray elsewhere, Py_ssize_t n_states,
    bint episodic,
):
    """CSR data, indptr and indices, then the spread (None if it is all 0) and the endings."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), n_pairs = elsewhere.shape[0], pair, i = 0, kept = 0
    cdef cnp.ndarray data = new_array(n), indices = new_array(n, cnp.NPY_INT32)
    cdef cnp.ndarray indptr = new_array(n_pairs + 1, cnp.NPY_INT32)
    cdef cnp.ndarray spread = new_array(n_pairs), ending = new_array(n_pairs)
    cdef const double* chance = floats(chances)
    cdef const double* lost = floats(elsewhere)
    cdef double share
    cdef bint spreads = False
    for pair in range(n_pairs):
        share = lost[pair] / (n_states + episodic)
        spreads |= share != 0
        (<double*>spread.data)[pair] = share * n_states
        (<double*>ending.data)[pair] = share * episodic
        while i < n and cell[i].pair == pair:
            if cell[i].outcome < 0:
                (<double*>ending.data)[pair] += chance[i]
            else:
                (<double*>data.data)[kept] = chance[i]
                (<int32_t*>indices.data)[kept] = cell[i].outcome
                kept += 1
            i += 1
        (<int32_t*>indptr.data)[pair + 1] = kept
    return data[:kept], indptr, indices[:kept], spread if spreads else None, ending
