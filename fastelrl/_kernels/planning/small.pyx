"""Exact policy iteration, without a return to Python, for models of a few dozen states.

It is 11 times as fast as the general loop at 5 states, and twice as fast at 64.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fastelrl._kernels.arrays cimport doubles, empty, empty_ints, ints
from fastelrl._kernels.lanes cimport WIDTH, load, store
from fastelrl._kernels.model cimport Arrays, Extent, Model, add_row, extent, first_pair, row_of
from fastelrl._kernels.planning.bellman cimport (
    Progress, bound_error, centre, choose, q_value, spread_value,
)
from fastelrl._kernels.simd cimport wide_int

cdef enum:
    SMALL = 64
    MAX_BACKUPS = 1_000  # only reached if rounding makes policies cycle

# Closer than this, relative to the rewards, another exact solve would change no decision.
cdef double EXACT = 1e-10


def solve(Model model, start, double tol, Py_ssize_t max_backups):
    """Values, policy, error bound and number of backups; or None if the model is too large."""
    cdef const Arrays* m = &model.m
    if m.n_states > SMALL or m.n_states * m.n_pairs > 1 << 18:
        return None
    values, policy, q_values = empty(m.n_states), empty_ints(m.n_states), empty(m.n_pairs)
    cdef double* v = doubles(values)
    cdef double* q = doubles(q_values)
    cdef int32_t* pairs = ints(policy)
    cdef Progress progress
    cdef double goal = min(tol, EXACT * model.reward_scale)
    if start is None:
        memset(v, 0, m.n_states * sizeof(double))
    else:
        memcpy(v, doubles(start), m.n_states * sizeof(double))
    with nogil:
        max_backups = iterate(m, tol, goal, min(max_backups, MAX_BACKUPS), v, pairs, q, &progress)
    return values, policy, progress.bound, max_backups


cdef inline void evaluate(
    const Arrays* m, const int32_t* policy, const double* Tv, double* v
) noexcept nogil:
    """v += (I - gamma P)^-1 (Tv - v). The diagonal dominates, so there is no need to pivot.

    With LAPACK, a solve takes 1.8 times as long at 25 states, and 4.8 times on an 8 x 8 grid.
    """
    cdef double[SMALL * (SMALL + 4)] matrix
    cdef double[SMALL] x, inverse
    cdef Py_ssize_t n = m.n_states, width = (n // WIDTH + 1) * WIDTH, i, k, j
    # The least residual is that of the states whose action held, and only shifts the values.
    cdef double factor, offset = extent(Tv, v, n).low if m.continuing else 0
    cdef double* row
    cdef double* pivot
    memset(matrix, 0, n * width * sizeof(double))
    for i in range(n):
        row = matrix + i * width
        add_row(m, row_of(m, policy[i]), -m.gamma, row)
        row[i] += 1
        row[n] = Tv[i] - v[i] - offset
    for k in range(n):
        pivot = matrix + k * width
        inverse[k] = 1 / max(pivot[k], 1 - m.contraction)  # only rounding could make it smaller
        for i in range(k + 1, n):
            row = matrix + i * width
            if row[k] == 0:
                continue
            factor = row[k] * inverse[k]
            for j in range((k + 1) // WIDTH, width // WIDTH):
                store(row + j * WIDTH, load(row + j * WIDTH) - factor * load(pivot + j * WIDTH))
    for i in range(n):
        x[i] = matrix[i * width + n]
    for k in range(n - 1, -1, -1):
        factor = x[k] * inverse[k]
        v[k] += factor
        for i in range(k):
            x[i] -= matrix[i * width + k] * factor


cdef wide_int iterate(
    const Arrays* model, double tol, double goal, Py_ssize_t max_backups, double* v,
    int32_t* policy, double* q, Progress* progress,
) noexcept nogil:
    cdef Arrays m = model[0]  # which the compiler may keep in registers
    cdef double[SMALL] Tv
    cdef double mean
    cdef Extent values
    cdef Py_ssize_t s, pair, n_backups = 0
    progress.residual = INFINITY
    while True:
        values, mean = centre(&m, v), spread_value(&m, v)
        for pair in range(m.n_pairs):
            q[pair] = q_value(&m, pair, v, mean)
        for s in range(m.n_states):
            pair = first_pair(&m, s)
            policy[s] = pair + choose(&m, q + pair, first_pair(&m, s + 1) - pair, values, Tv + s)
        bound_error(&m, v, Tv, tol, goal, progress)
        n_backups += 1
        if progress.done or n_backups >= max_backups:
            break
        evaluate(&m, policy, Tv, v)
    for s in range(m.n_states):
        v[s] = Tv[s] + progress.shift
    return n_backups
