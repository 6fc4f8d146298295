# A model in its compact form, and how to read it.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.vectors cimport axpy

cdef enum:
    LONG = 16  # a row or a list of this length is read faster by vectors


cdef struct Arrays:
    Py_ssize_t n_states, n_actions, n_pairs, n_rows, n_entries
    const int32_t* first  # each state's first pair; NULL if all have n_actions
    const int32_t* action  # of each pair; NULL if a state's pairs are actions 0, 1, ...
    const int32_t* row  # of each pair; NULL if pair i has row i
    const double* rewards  # of each pair; -inf rules it out
    const double* data
    const int32_t* indptr  # NULL if dense
    const int32_t* indices
    const double* spread  # of each row. This and the next two may be NULL.
    const double* ending
    const double* squares  # at least each dense row's sum of squares
    bint is_sorted  # each sparse row's columns ascend
    double gamma
    Py_ssize_t most_pairs, longest_row
    double mean_row  # the length of a pair's row, on average
    bint shares_rows  # enough that a backup should first multiply out every row
    bint continuing  # no step can end the episode
    double contraction  # gamma times the largest chance of not ending
    double rounding  # of a row times the values, relative to the largest value


cdef struct Extent:
    double low, high


cdef class Model:
    cdef Arrays m
    cdef tuple owned
    cdef readonly object matrix, rewards, first, actions, rows
    cdef readonly double reward_scale


cdef void long_extent(const double* a, const double* less, Py_ssize_t n, Extent* out) noexcept nogil


cdef inline Py_ssize_t first_pair(const Arrays* m, Py_ssize_t s) noexcept nogil:
    return s * m.n_actions if m.first == NULL else m.first[s]


cdef inline Py_ssize_t row_of(const Arrays* m, Py_ssize_t pair) noexcept nogil:
    return pair if m.row == NULL else m.row[pair]


cdef inline Py_ssize_t action_of(const Arrays* m, Py_ssize_t s, Py_ssize_t pair) noexcept nogil:
    return pair - first_pair(m, s) if m.action == NULL else m.action[pair]


cdef inline double ending_of(const Arrays* m, Py_ssize_t row) noexcept nogil:
    return 0 if m.ending == NULL else m.ending[row]


cdef inline bint can_end(const Arrays* m, Py_ssize_t row) noexcept nogil:
    """A smaller chance is what rounding leaves in `1 - transitions.sum(-1)`."""
    return fabs(ending_of(m, row)) > 1e-14


cdef inline Extent extent(const double* a, const double* less, Py_ssize_t n) noexcept nogil:
    """The least and greatest of a - less, or of a if that is NULL."""
    cdef Extent found = Extent(INFINITY, -INFINITY)
    cdef double x
    cdef Py_ssize_t i, whole = n - n % LONG if n >= 2 * LONG else 0
    if whole:
        long_extent(a, less, whole, &found)
    for i in range(whole, n):
        x = a[i] if less == NULL else a[i] - less[i]
        found = Extent(min(x, found.low), max(x, found.high))
    return found


cdef inline Py_ssize_t start_of(const Arrays* m, Py_ssize_t row) noexcept nogil:
    return row * m.n_states if m.indptr == NULL else m.indptr[row]


cdef inline void add_row(
    const Arrays* m, Py_ssize_t row, double weight, double* out
) noexcept nogil:
    """out += weight * P[row]"""
    cdef Py_ssize_t i
    cdef double share
    if m.indptr == NULL:
        axpy(weight, m.data + row * m.n_states, out, m.n_states)
    else:
        for i in range(m.indptr[row], m.indptr[row + 1]):
            out[m.indices[i]] += weight * m.data[i]
    if m.spread != NULL:
        share = weight * m.spread[row] / m.n_states
        for i in range(m.n_states):
            out[i] += share
