"""All tasks' cells, regrouped into blocks."""

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

from fastelrl._kernels.buffers cimport (
    floats, indices, listen, new_array, sort_outcomes, sort_places,
)
from fastelrl._kernels.cells cimport Cell, cells_of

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


cpdef (double, double) reward_moments(cnp.ndarray cells):
    """The mean and deviation of all the rows' rewards."""
    cdef const Cell* cell = cells_of(cells)
    cdef Py_ssize_t i, n = len(cells)
    cdef double rows = 0, mean = 0, scatter = 0
    if not n:
        return 0.0, 0.0
    for i in range(n):
        rows += cell[i].count
        mean += cell[i].count * (cell[i].mean - cell[0].mean)
    mean = cell[0].mean + mean / rows
    for i in range(n):
        scatter += cell[i].scatter + cell[i].count * (cell[i].mean - mean) ** 2
    return mean, sqrt(scatter / rows)


def all_reward_moments(list tasks):
    """Each task's `reward_moments`, as two arrays."""
    cdef double[::1] means = new_array(len(tasks)), deviations = new_array(len(tasks))
    cdef Py_ssize_t t
    for t, cells in enumerate(tasks):
        means[t], deviations[t] = reward_moments(cells)
    return means.base, deviations.base


def gather(list tasks, Py_ssize_t n_states, Py_ssize_t n_actions):
    """The fields of a `Panel`."""
    cdef Py_ssize_t n = 0, t, i, at = 0, work = 0
    cdef const Cell* cell
    for cells in tasks:
        n += len(cells)
    places, sorted_tasks, slots = _new_indices(n), _new_indices(n), _new_indices(n)
    count, mean, scatter = new_array(n), new_array(n), new_array(n)
    cdef Py_ssize_t* place = indices(places)
    cdef Py_ssize_t* task = indices(sorted_tasks)
    cdef Py_ssize_t* slot = indices(slots)
    cdef double* sums[3]
    sums[:] = [floats(count), floats(mean), floats(scatter)]
    for cells in tasks:
        cell = cells_of(cells)
        for i in range(len(cells)):
            place[at], at = cell[i].pair, at + 1
    starts = sort_places(places, n_states * n_actions)
    for t, cells in enumerate(tasks):
        cell = cells_of(cells)
        for i in range(len(cells)):
            at, place = place[0], place + 1
            task[at], slot[at] = t, cell[i].outcome
            sums[0][at], sums[1][at], sums[2][at] = cell[i].count, cell[i].mean, cell[i].scatter
            listen(&work, 100)
    visits = _find_visits(starts, sorted_tasks, count)
    slot_fields = _number_slots(slots, visits[5].take(visits[1]), count, n_states)
    return len(tasks), n_actions, *visits, slots, count, mean, scatter, n_states, *slot_fields


def regroup(panel, cnp.ndarray block_of_slot):
    """The fields after `key` of the `Visits` that have these blocks."""
    cdef Py_ssize_t n = len(panel.slot), i
    tasks = panel.task.take(panel.visit)
    cdef cnp.ndarray by_task = tasks.copy(), by_key = _new_indices(n), order = _new_indices(n)
    cdef Py_ssize_t* first_place = indices(by_task)
    cdef Py_ssize_t* place = indices(by_key)
    cdef Py_ssize_t* source = indices(order)
    cdef const Py_ssize_t* slot = indices(panel.slot)
    cdef const Py_ssize_t* key = indices(block_of_slot)
    sort_places(by_task, panel.n_tasks)
    for i in range(n):
        place[first_place[i]] = key[slot[i]]
    starts = sort_places(by_key, block_of_slot.max() + 1)
    for i in range(n):
        source[place[first_place[i]]] = i
    cells = [field.take(order) for field in (panel.slot, panel.count, panel.mean, panel.scatter)]
    visits = _find_visits(starts, tasks.take(order), cells[1])
    return *visits[1:], *cells


cdef inline cnp.ndarray _new_indices(Py_ssize_t size):
    return new_array(size, cnp.NPY_INTP)


cdef tuple _find_visits(cnp.ndarray starts, cnp.ndarray tasks, cnp.ndarray counts):
    """From where each key's cells start: key, visit_start, block_rows, task, rows, cell_start
    and visit, which takes the place of `tasks`.
    """
    cdef Py_ssize_t n = len(tasks), most = min(len(starts), n), n_blocks = 0, n_visits = 0
    cdef Py_ssize_t key, i, latest
    of_blocks = _new_indices(most), _new_indices(most + 1), new_array(most)
    of_visits = _new_indices(n), new_array(n), _new_indices(n + 1)
    cdef Py_ssize_t* block_key = indices(of_blocks[0])
    cdef Py_ssize_t* visit_start = indices(of_blocks[1])
    cdef double* block_rows = floats(of_blocks[2])
    cdef Py_ssize_t* visitor = indices(of_visits[0])
    cdef double* rows = floats(of_visits[1])
    cdef Py_ssize_t* cell_start = indices(of_visits[2])
    cdef const Py_ssize_t* start = indices(starts)
    cdef Py_ssize_t* task = indices(tasks)
    cdef const double* count = floats(counts)
    for key in range(len(starts) - 1):
        latest = -1
        for i in range(start[key], start[key + 1]):
            n_visits, latest = n_visits + (task[i] != latest), task[i]
            visitor[n_visits - 1], cell_start[n_visits], task[i] = latest, i + 1, n_visits - 1
            rows[n_visits - 1] += count[i]
            block_rows[n_blocks] += count[i]
        if start[key + 1] > start[key]:
            block_key[n_blocks], visit_start[n_blocks + 1] = key, n_visits
            n_blocks += 1
    return (
        of_blocks[0][:n_blocks], of_blocks[1][: n_blocks + 1], of_blocks[2][:n_blocks],
        of_visits[0][:n_visits], of_visits[1][:n_visits], of_visits[2][: n_visits + 1], tasks,
    )


cdef tuple _number_slots(cnp.ndarray slots, cnp.ndarray starts, counts, Py_ssize_t n_states):
    """Turns each cell's outcome into its slot. Returns slot_start, outcome and slot_rows."""
    cdef Py_ssize_t n_blocks = len(starts) - 1, block, i, first, n_slots = 0, work = 0
    result = _new_indices(n_blocks + 1), _new_indices(len(slots)), new_array(len(slots))
    after_latest = _new_indices(n_states + 1)
    cdef Py_ssize_t* after = indices(after_latest) + 1  # one more than each outcome's latest slot
    cdef Py_ssize_t* slot_start = indices(result[0])
    cdef Py_ssize_t* outcome = indices(result[1])
    cdef double* rows = floats(result[2])
    cdef Py_ssize_t* slot = indices(slots)
    cdef const Py_ssize_t* start = indices(starts)
    cdef const double* count = floats(counts)
    for block in range(n_blocks):
        first = n_slots
        for i in range(start[block], start[block + 1]):
            if after[slot[i]] <= first:
                outcome[n_slots] = slot[i]
                after[slot[i]] = n_slots = n_slots + 1
        sort_outcomes(outcome + first, n_slots - first)
        for i in range(first, n_slots):
            after[outcome[i]] = i + 1
        for i in range(start[block], start[block + 1]):
            slot[i] = after[slot[i]] - 1
            rows[slot[i]] += count[i]
        slot_start[block + 1] = n_slots
        listen(&work, 100 * (start[block + 1] - start[block]))
    return result[0], result[1][:n_slots].copy(), result[2][:n_slots].copy()
