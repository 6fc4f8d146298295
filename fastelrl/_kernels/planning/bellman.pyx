"""Single passes over a model's pairs."""

import numpy as np

from libc.math cimport INFINITY

from fastelrl._kernels.arrays cimport as_doubles, doubles, empty, empty_ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, gathered, load, prefetch, total_of
from fastelrl._kernels.model cimport Model, add_row, can_end, first_pair, start_of
from fastelrl._kernels.simd cimport wide_double, wide_void


def q_of(Model model, values):
    """R + gamma P values, for each pair."""
    cdef const Arrays* m = &model.m
    values, result = as_doubles(values), empty(m.n_pairs)
    products = empty(m.n_rows) if m.shares_rows else None
    cdef const double* v = doubles(values)
    if m.shares_rows:
        multiply_rows(m, v, spread_value(m, v), doubles(products))
    q_values(m, 0, m.n_pairs, v, spread_value(m, v), doubles(products), doubles(result))
    return result


def advantages(Model model, const double[::1] rewards, const double[::1] v):
    """rewards + P v - v for each pair, with no discount, and bounds on the rounding.

    Summing differences of values keeps that small where a step changes the value little.
    """
    cdef const Arrays* m = &model.m
    cdef double[::1] gains = empty(m.n_pairs), errors = empty(m.n_pairs)
    cdef double term, total, size, reward, mean = spread_value(m, &v[0])
    cdef double largest = magnitude(extent(&v[0], NULL, m.n_states))
    cdef Py_ssize_t s, pair, row, i, start, stop, work = 0
    for s in range(m.n_states):
        for pair in range(first_pair(m, s), first_pair(m, s + 1)):
            row, reward = row_of(m, pair), rewards[pair]
            start, stop = start_of(m, row), start_of(m, row + 1)
            total = -m.ending[row] * v[s] if can_end(m, row) else 0
            size = fabs(total) + (fabs(reward) if reward > -INFINITY else 0)
            if m.spread != NULL:
                total += m.spread[row] * (mean - v[s])
                size += 8 * m.spread[row] * largest
            for i in range(start, stop):
                term = m.data[i] * (v[i - start if m.indptr == NULL else m.indices[i]] - v[s])
                total, size = total + term, size + fabs(term)
            gains[pair] = reward + total
            errors[pair] = (stop - start + 4) * DBL_EPSILON * size
            check_interrupt(&work, 4 + stop - start)
    return gains.base, errors.base


def greedy(Model model, const double[::1] scores):
    """The policy that takes each state's first pair of greatest score."""
    cdef const Arrays* m = &model.m
    cdef Py_ssize_t s, start, n
    cdef double top
    cdef int32_t[::1] policy = empty_ints(m.n_states)
    for s in range(m.n_states):
        start, n = first_pair(m, s), first_pair(m, s + 1) - first_pair(m, s)
        policy[s] = start + choose(m, &scores[start], n, Extent(0, 0), &top)
    return policy.base


def dense_system(Model model, const int32_t[::1] policy):
    """I - gamma P for the rows that the policy takes."""
    cdef const Arrays* m = &model.m
    cdef Py_ssize_t s
    cdef double[:, ::1] matrix = np.eye(m.n_states)
    for s in range(m.n_states):
        add_row(m, row_of(m, policy[s]), -m.gamma, &matrix[s, 0])
    return matrix.base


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
    const double* products, double* q,
) noexcept nogil:
    cdef Arrays m = model[0]
    cdef Py_ssize_t i, k, row, line
    cdef double total
    if m.rewards == NULL:
        for i in range(m.n_rows):
            q[i] = m.gamma * row_times(&m, i, v, mean)
    elif products != NULL:
        for i in range(first, stop):
            q[i - first] = m.rewards[i] + products[m.row[i]]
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
    const double* products, double* q,
) noexcept nogil:
    wide_q_values(m, first, stop, v, mean, products, q)


cdef void multiply_rows(const Arrays* m, const double* v, double mean, double* out) noexcept nogil:
    """out = gamma P v"""
    cdef Arrays rows = m[0]
    rows.rewards = NULL
    wide_q_values(&rows, 0, 0, v, mean, NULL, out)
