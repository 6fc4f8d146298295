"""Rows to cells: the count and reward statistics of each (pair, outcome) that occurs."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t, uint32_t, uint64_t

cnp.import_array()

CELL = np.dtype(
    [("pair", "i4"), ("outcome", "i4"), ("count", "f8"), ("mean", "f8"), ("scatter", "f8")]
)


# Rewards are summed as differences from the cell's first, so equal ones have no scatter at all.
cdef struct Tally:
    int64_t count
    double first
    double total
    double squares


cdef inline void add_reward(Tally* tally, double reward) noexcept nogil:
    if tally.count == 0:
        tally.first = reward
    reward -= tally.first
    tally.count += 1
    tally.total += reward
    tally.squares += reward * reward


cdef inline void close(const Tally* tally, uint64_t key, uint64_t width, Cell* cell) noexcept nogil:
    cdef double shift = tally.total / tally.count
    cell.pair = key // width
    cell.outcome = <int32_t>(key % width) - 1
    cell.count = tally.count
    cell.mean = tally.first + shift
    cell.scatter = max(tally.squares - shift * tally.total, 0.0)


cdef struct Rows:
    const int32_t* state
    const int32_t* action
    const int32_t* next_state
    const uint8_t* terminated
    const double* reward
    Py_ssize_t reward_step  # 0 where a log has no rewards
    uint32_t n_states
    uint32_t n_actions


cdef inline bint inside(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return (
        <uint32_t>rows.state[row] < rows.n_states
        and <uint32_t>rows.action[row] < rows.n_actions
        and <uint32_t>rows.next_state[row] < rows.n_states
    )


cdef inline uint64_t key_of_row(const Rows* rows, Py_ssize_t row) noexcept nogil:
    cdef uint64_t pair = <uint64_t>rows.state[row] * rows.n_actions + rows.action[row]
    cdef uint64_t carries_on = rows.terminated[row] == 0
    return pair * (rows.n_states + <uint64_t>1) + carries_on * (rows.next_state[row] + 1)


cdef double NO_REWARD = 0


def tally(
    cnp.ndarray state,
    cnp.ndarray action,
    cnp.ndarray reward,
    cnp.ndarray next_state,
    cnp.ndarray terminated,
    Py_ssize_t n_states,
    Py_ssize_t n_actions,
):
    """The rows' cells, or None if an index is out of range. reward may be None."""
    cdef const double* rewards = &NO_REWARD
    if reward is not None:
        rewards = <double*>cnp.PyArray_DATA(reward)
    cdef Rows rows = Rows(
        <int32_t*>cnp.PyArray_DATA(state),
        <int32_t*>cnp.PyArray_DATA(action),
        <int32_t*>cnp.PyArray_DATA(next_state),
        <uint8_t*>cnp.PyArray_DATA(terminated),
        rewards,
        reward is not None,
        n_states,
        n_actions,
    )
    return _tally(rows, 0, len(state))


cdef object _tally(Rows rows, Py_ssize_t start, Py_ssize_t stop):
    """Halves the rows until a part is quick to count, so that Ctrl-C is heard between parts."""
    cdef Py_ssize_t n = stop - start, middle = start + n // 2
    cdef uint64_t n_keys = <uint64_t>rows.n_states * rows.n_actions * (rows.n_states + <uint64_t>1)
    cdef int row_bits = min(22, 64 - (<object>n_keys).bit_length())
    PyErr_CheckSignals()
    if n_keys <= <uint64_t>(2 * n + 2048) and n <= 1 << 24:
        return _tally_in_table(rows, start, stop, n_keys)
    if n <= 1 << row_bits:
        return _tally_by_sorting(rows, start, stop, row_bits)
    first, second = _tally(rows, start, middle), _tally(rows, middle, stop)
    return None if first is None or second is None else merge(first, second)


cdef object _tally_in_table(Rows rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t n_keys):
    cdef cnp.ndarray storage = np.zeros(n_keys * sizeof(Tally), np.uint8)
    cdef Tally* table = <Tally*>cnp.PyArray_DATA(storage)
    cdef Py_ssize_t row = start, key, n_cells = 0
    with nogil:
        while row < stop and inside(&rows, row):
            add_reward(&table[key_of_row(&rows, row)], rows.reward[row * rows.reward_step])
            row += 1
        for key in range(n_keys):
            n_cells += table[key].count > 0
    if row < stop:
        return None
    cdef cnp.ndarray result = np.empty(n_cells, CELL)
    cdef Cell* cell = cells_of(result)
    with nogil:
        for key in range(n_keys):
            if table[key].count:
                close(&table[key], key, rows.n_states + <uint64_t>1, cell)
                cell += 1
    return result


cdef object _tally_by_sorting(Rows rows, Py_ssize_t start, Py_ssize_t stop, int row_bits):
    """Sorts (key, row) packed in one word, which NumPy does with vector instructions."""
    cdef Py_ssize_t n = stop - start, i = 0, n_cells = 0
    cdef uint64_t key, row_mask = (<uint64_t>1 << row_bits) - 1
    storage = np.empty(n, np.uint64)
    cdef uint64_t[::1] packed = storage
    cdef double[::1] rewards = np.empty(n)
    with nogil:
        while i < n and inside(&rows, start + i):
            packed[i] = key_of_row(&rows, start + i) << row_bits | i
            i += 1
    if i < n:
        return None
    storage.sort()
    with nogil:
        for i in range(n):
            rewards[i] = rows.reward[(start + (packed[i] & row_mask)) * rows.reward_step]
            n_cells += i == 0 or packed[i] >> row_bits != packed[i - 1] >> row_bits
    cdef cnp.ndarray result = np.empty(n_cells, CELL)
    cdef Cell* cell = cells_of(result)
    cdef Tally run
    with nogil:
        i = 0
        while i < n:
            key = packed[i] >> row_bits
            run = Tally(0, 0, 0, 0)
            while i < n and packed[i] >> row_bits == key:
                add_reward(&run, rewards[i])
                i += 1
            close(&run, key, rows.n_states + <uint64_t>1, cell)
            cell += 1
    return result


def merge(cnp.ndarray first, cnp.ndarray second):
    """The cells of both sets of rows together."""
    cdef Py_ssize_t n_first = len(first), n_second = len(second), i = 0, j = 0, n = 0
    cdef cnp.ndarray result = np.empty(n_first + n_second, CELL)
    cdef const Cell* a = cells_of(first)
    cdef const Cell* b = cells_of(second)
    cdef Cell* out = cells_of(result)
    with nogil:
        while i < n_first or j < n_second:
            if i == n_first or (j < n_second and key_of(&b[j]) < key_of(&a[i])):
                out[n] = b[j]
                j += 1
            else:
                out[n] = a[i]
                if j < n_second and key_of(&b[j]) == key_of(&a[i]):
                    combine(&out[n], &b[j])
                    j += 1
                i += 1
            n += 1
    result.resize(n, refcheck=False)
    return result
