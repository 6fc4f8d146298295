from libc.stdint cimport int32_t, int64_t

from fastelrl._kernels.arrays cimport data_of


# What a task's rows say about one outcome of one pair. Arrays of cells are sorted by key.
cdef struct Cell:
    int32_t pair     # state * n_actions + action
    int32_t outcome  # the next state, or -1 for the ending
    double count
    double mean      # of the reward
    double scatter   # the rewards' sum of squared deviations from that mean


cdef inline Cell* cells_of(array) except? NULL:
    # A typed memoryview would parse the record format on every call, which takes microseconds.
    return <Cell*>data_of(array)


cdef inline int64_t key_of(const Cell* cell) noexcept nogil:
    return (<int64_t>cell.pair << 32) + cell.outcome


cdef inline void combine(Cell* into, const Cell* other) noexcept nogil:
    # Chan's update, which loses nothing when the rewards are far from zero.
    cdef double count = into.count + other.count
    cdef double gap = other.mean - into.mean
    into.scatter += other.scatter + gap * gap * into.count * other.count / count
    into.mean += gap * (other.count / count)
    into.count = count


cdef inline Py_ssize_t end_of_pair(const Cell* cells, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t end = start + 1
    while end < n and cells[end].pair == cells[start].pair:
        end += 1
    return end
