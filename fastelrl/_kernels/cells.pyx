"""Rows to cells: the count and reward statistics of each (pair, outcome) that occurs."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastelrl._kernels.arrays cimport doubles, empty_ints, ints
from fastelrl._kernels.lanes cimport prefetch
from fastelrl._kernels.simd cimport wide_int, wide_void


cdef enum:
    KEYS_AT_ONCE = 512

CELL = np.dtype(
    [("pair", "i4"), ("outcome", "i4"), ("count", "f8"), ("mean", "f8"), ("scatter", "f8")]
)
cdef object WHOLE = np.dtype(np.int64)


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


cdef inline Cell closed(Tally tally, int32_t pair, int32_t outcome) noexcept nogil:
    cdef double shift = tally.total / tally.count
    cdef double scatter = max(tally.squares - shift * tally.total, 0.0)
    return Cell(pair, outcome, tally.count, tally.first + shift, scatter)


cdef struct LogColumns:
    const int32_t* state
    const int32_t* action
    const int32_t* next_state
    const uint8_t* terminated
    const double* reward
    Py_ssize_t reward_step  # 0 where a log has no rewards
    uint32_t n_states
    uint32_t n_actions


cdef wide_int write_keys(
    LogColumns rows, Py_ssize_t start, Py_ssize_t n, uint64_t* keys
) noexcept nogil:
    """pair * (S + 1) + outcome + 1 for n rows. False if an index is out of range."""
    cdef Py_ssize_t i
    cdef uint32_t state, action, pair, successor, outside = 0
    for i in range(start, start + n):
        state, action, successor = rows.state[i], rows.action[i], rows.next_state[i]
        outside |= (max(state, successor) >= rows.n_states) | (action >= rows.n_actions)
        successor = (successor + 1) * (rows.terminated[i] == 0)
        pair = state * rows.n_actions + action
        keys[i - start] = <uint64_t>pair * (rows.n_states + 1) + successor
    return outside == 0


cdef wide_void add_rewards(
    LogColumns rows, Py_ssize_t start, Py_ssize_t n, const uint64_t* keys, Tally* table
) noexcept nogil:
    cdef Py_ssize_t i, ahead
    for i in range(n):
        if i % 8 == 0:  # the next rows load while this loop waits on the table
            ahead = start + n + i
            prefetch(rows.state + ahead)
            prefetch(rows.action + ahead)
            prefetch(rows.next_state + ahead)
            prefetch(rows.terminated + ahead)
            prefetch(rows.reward + ahead * rows.reward_step)
        add_reward(&table[keys[i]], rows.reward[(start + i) * rows.reward_step])


cdef double NO_REWARD = 0


def tally(state, action, reward, next_state, terminated, Py_ssize_t n_states, Py_ssize_t n_actions):
    """The rows' cells, or None if an index is out of range. reward may be None."""
    cdef const double* rewards = &NO_REWARD
    if reward is not None:
        rewards = doubles(reward)
    cdef LogColumns rows = LogColumns(
        ints(state),
        ints(action),
        ints(next_state),
        <uint8_t*>data_of(terminated),
        rewards,
        reward is not None,
        n_states,
        n_actions,
    )
    return _tally(rows, 0, len(state))


cdef object _tally(LogColumns rows, Py_ssize_t start, Py_ssize_t stop):
    """Halves the rows until a part is quick to count, and checks for Ctrl-C between parts."""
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


cdef object _tally_in_table(LogColumns rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t n_keys):
    """A tally is as large as a cell, so the table is then packed where it lies."""
    result = np.zeros(n_keys, CELL)
    cdef Cell* cells = cells_of(result)
    cdef Tally* table = <Tally*>cells
    cdef Tally tally
    cdef uint64_t[KEYS_AT_ONCE] keys
    cdef Py_ssize_t n, i, n_cells = 0, pair, outcome
    with nogil:
        while start < stop:
            n = min(<Py_ssize_t>KEYS_AT_ONCE, stop - start)
            if not write_keys(rows, start, n, keys):
                break
            for i in range(n if n_keys > 2**14 else 0):
                prefetch(&table[keys[i]])
            add_rewards(rows, start, n, keys, table)
            start += n
        for pair in range(rows.n_states * rows.n_actions):
            for outcome in range(-1, <Py_ssize_t>rows.n_states):
                memcpy(&tally, table, sizeof(Tally))
                table += 1
                if tally.count:
                    cells[n_cells] = closed(tally, pair, outcome)
                    n_cells += 1
    result.resize(n_cells, refcheck=False)
    return result if start == stop else None


cdef object _tally_by_sorting(LogColumns rows, Py_ssize_t start, Py_ssize_t stop, int row_bits):
    """Sorts (key, row) packed in one word, which NumPy does with vector instructions."""
    cdef Py_ssize_t n = stop - start, i, n_cells = 0
    cdef uint64_t key, row_mask = (<uint64_t>1 << row_bits) - 1, width = rows.n_states + 1
    storage = np.empty(n, np.uint64)
    cdef uint64_t[::1] packed = storage
    cdef double[::1] rewards = np.empty(n)
    if not write_keys(rows, start, n, <uint64_t*>data_of(storage)):
        return None
    for i in range(n):
        packed[i] = packed[i] << row_bits | i
    storage.sort()
    with nogil:
        for i in range(n):
            rewards[i] = rows.reward[(start + (packed[i] & row_mask)) * rows.reward_step]
            n_cells += i == 0 or packed[i] >> row_bits != packed[i - 1] >> row_bits
    result = np.empty(n_cells, CELL)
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
            cell[0] = closed(run, key // width, <int32_t>(key % width) - 1)
            cell += 1
    return result


def merge(first, second):
    """The cells of both sets of rows together."""
    cdef Py_ssize_t n_first = len(first), n_second = len(second), i = 0, j = 0, n = 0
    result = np.empty(n_first + n_second, CELL)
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


def are_sound(cells, Py_ssize_t n_states, Py_ssize_t n_actions, bint ordered):
    """Whether all are in range and finite; and if `ordered`, rising and of at least a row each."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t i
    for i in range(len(cells)):
        if not (
            0 <= cell[i].pair < n_states * n_actions
            and -1 <= cell[i].outcome < n_states
            and cell[i].count >= ordered
            and isfinite(cell[i].mean + cell[i].scatter)
        ) or (ordered and i and key_of(&cell[i]) <= key_of(&cell[i - 1])):
            return False
    return True


def pool(const int64_t[::1] sorted_keys, const Py_ssize_t[::1] order, cells):
    """A cell for each key, and the position of one of its own. `cells[order]` have the keys."""
    cdef Py_ssize_t n = len(order), i, n_keys = 0
    for i in range(n):
        n_keys += i == 0 or sorted_keys[i] != sorted_keys[i - 1]
    result = np.empty(n_keys, CELL)
    cdef Py_ssize_t[::1] members = np.empty(n_keys, np.intp)
    cdef const Cell* given = cells_of(cells)
    cdef Cell* out = cells_of(result)
    n_keys = 0
    with nogil:
        for i in range(n):
            prefetch(&given[order[min(i + 16, n - 1)]])
            if i and sorted_keys[i] == sorted_keys[i - 1]:
                combine(&out[n_keys - 1], &given[order[i]])
            else:
                out[n_keys], members[n_keys] = given[order[i]], order[i]
                n_keys += 1
    return result, members.base


def has_ending(cells):
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t i
    for i in range(len(cells)):
        if cell[i].outcome < 0:
            return True
    return False


def pair_totals(cells, Py_ssize_t n_states, Py_ssize_t n_actions):
    """(S, A) tables of endings, visits and reward sums."""
    cdef const Cell* cell = cells_of(cells)
    shape = n_states, n_actions
    tables = np.zeros(shape, WHOLE), np.zeros(shape, WHOLE), np.zeros(shape)
    cdef int64_t* endings = <int64_t*>data_of(tables[0])
    cdef int64_t* visits = <int64_t*>data_of(tables[1])
    cdef double* reward_sums = doubles(tables[2])
    cdef Py_ssize_t i
    for i in range(len(cells)):
        require_fit(&cell[i], n_states, n_actions)
        visits[cell[i].pair] += <int64_t>cell[i].count
        reward_sums[cell[i].pair] += cell[i].count * cell[i].mean
        if cell[i].outcome < 0:
            endings[cell[i].pair] = <int64_t>cell[i].count
    return tables


def sparse_successors(cells, Py_ssize_t n_states, Py_ssize_t n_actions):
    """The data, indices and indptr of an (S*A, S) CSR matrix."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t n = len(cells), i, n_entries = 0
    arrays = np.empty(n, WHOLE), empty_ints(n), np.zeros(n_states * n_actions + 1, np.int32)
    cdef int64_t* data = <int64_t*>data_of(arrays[0])
    cdef int32_t* indices = ints(arrays[1])
    cdef int32_t* indptr = ints(arrays[2])
    for i in range(n):
        require_fit(&cell[i], n_states, n_actions)
        if cell[i].outcome >= 0:
            data[n_entries], indices[n_entries] = <int64_t>cell[i].count, cell[i].outcome
            n_entries += 1
            indptr[cell[i].pair + 1] += 1
    for i in range(n_states * n_actions):
        indptr[i + 1] += indptr[i]
    return arrays[0][:n_entries], arrays[1][:n_entries], arrays[2]


def dense_successors(cells, Py_ssize_t n_states, Py_ssize_t n_actions):
    """(S, A, S)."""
    cdef const Cell* cell = cells_of(cells)
    table = np.zeros((n_states, n_actions, n_states), WHOLE)
    cdef int64_t* counts = <int64_t*>data_of(table)
    cdef Py_ssize_t i
    for i in range(len(cells)):
        require_fit(&cell[i], n_states, n_actions)
        if cell[i].outcome >= 0:
            counts[cell[i].pair * n_states + cell[i].outcome] = <int64_t>cell[i].count
    return table


cdef inline int require_fit(const Cell* cell, Py_ssize_t n_states, Py_ssize_t n_actions) except -1:
    """Anyone can make a `Counts`, so its cells are not trusted."""
    if not (0 <= cell.pair < n_states * n_actions and cell.outcome < n_states):
        raise ValueError("the counts do not fit their numbers of states and actions")
    return 0
