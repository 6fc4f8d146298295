"""Exact policy iteration, without a return to Python, for models of a few dozen states."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from fastelrl._kernels.planning.bellman cimport (
    SMALL,
    Model,
    Progress,
    Rows,
    actions,
    add_row,
    argmax,
    centre,
    doubles,
    extent,
    judge,
    lowest_tied,
    q_value,
    spread_value,
    vector,
)
from fastelrl._kernels.lanes cimport WIDTH, load, store
from fastelrl._kernels.simd cimport wide_void

cnp.import_array()

cdef enum:
    MAX_BACKUPS = 1_000  # far beyond need: it only keeps rounding from cycling for ever

# Closer than this, relative to the rewards, another exact solve would change no decision.
cdef double EXACT = 1e-10


cdef struct Answer:
    double* values  # where to start, and then the result
    Py_ssize_t* policy
    double* q
    double bound
    Py_ssize_t n_backups


def solve(Model model, start, double tol, Py_ssize_t max_backups):
    """Returns values, policy, error bound, number of backups and (S, A) action values."""
    cdef cnp.npy_intp[2] shape = [model.rows.n_states, model.rows.n_actions]
    cdef cnp.ndarray values = vector(shape[0], cnp.NPY_DOUBLE)
    cdef cnp.ndarray policy = vector(shape[0], cnp.NPY_INTP)
    cdef cnp.ndarray q = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef Answer answer = Answer(doubles(values), actions(policy), doubles(q), 0, 0)
    if start is None:
        memset(answer.values, 0, shape[0] * sizeof(double))
    else:
        memcpy(answer.values, doubles(start), shape[0] * sizeof(double))
    with nogil:
        solve_one(&model.rows, tol, max_backups, &answer)
    return values, policy, answer.bound, answer.n_backups, q


cdef inline void back_up(const Rows* m, Answer* answer, double* Tv) noexcept nogil:
    cdef double mean = spread_value(m, answer.values)
    cdef Py_ssize_t row, s
    for row in range(m.n_states * m.n_actions):
        answer.q[row] = q_value(m, row, answer.values, mean)
    for s in range(m.n_states):
        answer.policy[s] = argmax(answer.q + s * m.n_actions, m.n_actions)
        Tv[s] = answer.q[s * m.n_actions + answer.policy[s]]
    answer.n_backups += 1


cdef inline void evaluate(
    const Rows* m, const Py_ssize_t* policy, const double* Tv, double* v
) noexcept nogil:
    """v += (I - gamma P)^-1 (Tv - v). The diagonal dominates, so there is no need to pivot."""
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
        add_row(m, i * m.n_actions + policy[i], -m.gamma, row)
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


cdef wide_void solve_one(
    const Rows* rows, double tol, Py_ssize_t max_backups, Answer* answer
) noexcept nogil:
    cdef Rows copy = rows[0]  # which the compiler may keep in registers
    cdef const Rows* m = &copy
    cdef double[SMALL] Tv
    cdef double* v = answer.values
    cdef Progress progress
    cdef Py_ssize_t s
    progress.residual = INFINITY
    while True:
        centre(m, v)
        back_up(m, answer, Tv)
        judge(m, v, Tv, tol, min(tol, EXACT * m.reward_range), &progress)
        if progress.done or answer.n_backups >= min(max_backups, MAX_BACKUPS):
            break
        evaluate(m, answer.policy, Tv, v)
    for s in range(m.n_states):
        v[s] = Tv[s] + progress.shift
        answer.policy[s] = lowest_tied(
            m, s, answer.q + s * m.n_actions, answer.policy[s], progress.cancelling
        )
    for s in range(m.n_states * m.n_actions):
        answer.q[s] += progress.shift
    answer.bound = progress.bound
