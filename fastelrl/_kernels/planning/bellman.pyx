"""Single passes over a model's pairs."""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, gathered, load, prefetch, total_of
from fastelrl._kernels.model cimport (
    Model, add_row, can_end, doubles, first_pair, ints, packed, start_of, vector,
)
from fastelrl._kernels.simd cimport wide_double, wide_void

cnp.import_array()


def q_of(Model model, values):
    """R + gamma P values, for each pair."""
    cdef const Arrays* m = &model.m
    values, result = packed(values), vector(m.n_pairs)
    room = vector(m.n_rows) if m.shares_rows else None
    cdef const double* v = doubles(values)
    if m.shares_rows:
        multiply_rows(m, v, spread_value(m, v), doubles(room))
    q_values(m, 0, m.n_pairs, v, spread_value(m, v), doubles(room), doubles(result))
    return result


def advantages(Model model, rewards, values):
    """rewards + P values - values for each pair, with no discount, and bounds on the rounding.

    Summing differences of values keeps that small where a step changes the value little.
    """
    cdef const Arrays* m = &model.m
    rewards, values = packed(rewards), packed(values)
    result = gains, errors = vector(m.n_pairs), vector(m.n_pairs)
    cdef const double* v = doubles(values)
    cdef double term, total, size, paid, mean = spread_value(m, v)
    cdef double largest = magnitude(extent(v, NULL, m.n_states))
    cdef Py_ssize_t s, pair, row, i, start, stop
    for s in range(m.n_states):
        for pair in range(first_pair(m, s), first_pair(m, s + 1)):
            row, paid = row_of(m, pair), doubles(rewards)[pair]
            start, stop = start_of(m, row), start_of(m, row + 1)
            total = -m.ending[row] * v[s] if can_end(m, row) else 0
            size = fabs(total) + (fabs(paid) if paid > -INFINITY else 0)
            if m.spread != NULL:
                total += m.spread[row] * (mean - v[s])
                size += 8 * m.spread[row] * largest
            for i in range(start, stop):
                term = m.data[i] * (v[i - start if m.indptr == NULL else m.indices[i]] - v[s])
                total, size = total + term, size + fabs(term)
            doubles(gains)[pair] = paid + total
            doubles(errors)[pair] = (stop - start + 4) * DBL_EPSILON * size
        PyErr_CheckSignals()
    return result


def greedy(Model model, scores):
    """The policy that takes each state's first pair of greatest score."""
    cdef const Arrays* m = &model.m
    cdef Py_ssize_t s, start, n
    cdef double top
    scores, policy = packed(scores), vector(m.n_states, cnp.NPY_INT32)
    for s in range(m.n_states):
        start, n = first_pair(m, s), first_pair(m, s + 1) - first_pair(m, s)
        ints(policy)[s] = start + choose(m, doubles(scores) + start, n, Extent(0, 0), &top)
    return policy


def dense_system(Model model, policy):
    """I - gamma P for the rows that the policy takes."""
    cdef const Arrays* m = &model.m
    cdef Py_ssize_t s
    matrix = np.eye(m.n_states)
    for s in range(m.n_states):
        add_row(m, row_of(m, ints(policy)[s]), -m.gamma, doubles(matrix) + s * m.n_states)
    return matrix


cdef double long_dot(
    const double* data, const int32_t* columns, Py_ssize_t n, const double* v, bint is_sorted
) noexcept nogil:
    return wide_dot(data, columns, n, v, is_sorted)


cdef wide_double wide_dot(
    const double* data, const int32_t* columns, Py_ssize_t n, const double* v, bint is_sorted
) noexcept nogil:
    cdef Lanes even, odd
    cdef double total = 0
    cdef Py_ssize_t i = 0, stop
    if is_sorted and columns[n - 1] - columns[0] == n - 1:
        return dot(data, v + columns[0], n)
    while n - i >= 2 * WIDTH:
        stop, even, odd = min(n, i + 128 * WIDTH), ZEROS, ZEROS
        while i + 2 * WIDTH <= stop:
            even += load(data + i) * gathered(v, columns + i)
            odd += load(data + i + WIDTH) * gathered(v, columns + i + WIDTH)
            i += 2 * WIDTH
        even += odd
        total += total_of(even)
    for i in range(i, n):
        total += data[i] * v[columns[i]]
        scalar()
    return total


cdef wide_void wide_q_values(
    const Arrays* model, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean,
    const double* ahead, double* q,
) noexcept nogil:
    cdef Arrays m = model[0]
    cdef Py_ssize_t i, k, row, line
    cdef double total
    if m.rewards == NULL:
        for i in range(m.n_rows):
            q[i] = m.gamma * row_times(&m, i, v, mean)
    elif ahead != NULL:
        for i in range(first, stop):
            q[i - first] = m.rewards[i] + ahead[m.row[i]]
            scalar()
    elif m.spread == NULL and m.indptr != NULL and m.longest_row <= LONG:  # 1.5 times as fast
        for i in range(first, stop):
            total, row = 0, row_of(&m, i)
            prefetch(m.data + m.indptr[row] + 256)
            for k in range(m.indptr[row], m.indptr[row + 1]):
                total += m.data[k] * v[m.indices[k]]
                scalar()
            q[i - first] = m.rewards[i] + m.gamma * total
    else:
        for i in range(first, stop):
            if m.indptr != NULL:  # rows mostly follow each other
                k = m.indptr[row_of(&m, i)] + 512
                prefetch(m.indices + k)
                for line in range(3):
                    prefetch(m.data + k + 8 * line)
            q[i - first] = q_value(&m, i, v, mean)


cdef void q_values(
    const Arrays* m, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean,
    const double* ahead, double* q,
) noexcept nogil:
    wide_q_values(m, first, stop, v, mean, ahead, q)


cdef void multiply_rows(const Arrays* m, const double* v, double mean, double* out) noexcept nogil:
    """out = gamma P v"""
    cdef Arrays rows = m[0]
    rows.rewards = NULL
    wide_q_values(&rows, 0, 0, v, mean, NULL, out)
