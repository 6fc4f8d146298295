"""Exact policy iteration, without a return to Python, for models of a few dozen states."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from fastelrl._kernels.planning.bellman cimport (
    Model,
    Progress,
    Rows,
    actions,
    add_row,
    argmax,
    centre,
    doubles,
    judge,
    listen,
    lowest_tied,
    q_value,
    spread_value,
    survey,
    vector,
)
from fastelrl._kernels.simd cimport wide_int, wide_void

cnp.import_array()

cdef enum:
    MOST_STATES = 64
    LANES = 8
    MAX_BACKUPS = 1_000  # far beyond need: it only keeps rounding from cycling for ever

MAX_STATES = MOST_STATES
# Closer than this, relative to the rewards, another exact solve would change no decision.
cdef double EXACT = 1e-10


cdef struct Answer:
    double* values  # where to start, and then the result
    Py_ssize_t* policy
    double* q
    double bound
    Py_ssize_t n_backups


def solve(Model model, start, double tol, Py_ssize_t max_backups):
    """Returns values, policy, error bound, and number of backups."""
    cdef Py_ssize_t n = model.rows.n_states
    cdef cnp.ndarray values = vector(n, cnp.NPY_DOUBLE), policy = vector(n, cnp.NPY_INTP)
    cdef cnp.ndarray q = vector(n * model.rows.n_actions, cnp.NPY_DOUBLE)
    cdef Answer answer = Answer(doubles(values), actions(policy), doubles(q), 0, 0)
    if start is None:
        memset(answer.values, 0, n * sizeof(double))
    else:
        memcpy(answer.values, doubles(start), n * sizeof(double))
    with nogil:
        solve_one(&model.rows, tol, max_backups, &answer)
    return values, policy, answer.bound, answer.n_backups


def solve_stack(
    const double[:, :, :, ::1] transitions,
    const double[:, :, ::1] rewards,
    const double[:, :, ::1] ending,
    const double[:] gamma,
    double tol,
    double sum_tolerance,
    double max_reward,
    double max_contraction,
    double[:, ::1] values,
    Py_ssize_t[:, ::1] policy,
    double[:, :, ::1] q,
    double[::1] bound,
    Py_ssize_t[::1] n_backups,
):
    """Fills in the last five arrays, of which `values` and `n_backups` start at 0.

    `ending` may be None. A model that is not plainly valid, or that contracts too little, is left
    to the caller, with 0 backups.
    """
    cdef Py_ssize_t b, n_models = rewards.shape[0], S = rewards.shape[1], A = rewards.shape[2]
    cdef double[::1] data = np.empty(S * A * S), chances = np.zeros(S * A)
    cdef Rows m = Rows(S, A, S * A * S, &data[0], NULL, NULL, NULL, NULL, &chances[0], 0, 0, 0, 0, 0)
    cdef Answer answer
    cdef double unheard = 0
    with nogil:
        for b in range(n_models):
            m.rewards, m.gamma = &rewards[b, 0, 0], gamma[b]
            if ending is not None:
                memcpy(&chances[0], &ending[b, 0, 0], S * A * sizeof(double))
            if load(&m, &transitions[b, 0, 0, 0], sum_tolerance, max_reward) and (
                m.gamma < 1 or m.contraction <= max_contraction
            ):
                answer = Answer(&values[b, 0], &policy[b, 0], &q[b, 0, 0], 0, 0)
                solve_one(&m, tol, MAX_BACKUPS, &answer)
                bound[b], n_backups[b] = answer.bound, answer.n_backups
            listen(&unheard, (20 * A + S) * S * S)


cdef inline bint load_rows(
    Rows* m, Py_ssize_t n, const double* given, double sum_tolerance, double max_reward
) noexcept nogil:
    """Copies rows, scaled to sum to 1 with their endings. Returns whether the model is valid."""
    cdef double* data = <double*>m.data
    cdef double* ending = <double*>m.ending
    cdef double[LANES] lanes
    cdef double total, scale
    cdef Py_ssize_t s, row, i, lane, n_wrong = 0
    cdef bint can_act
    for i in range(m.n_entries):
        n_wrong += not given[i] >= 0
    for s in range(n):
        can_act = False
        for row in range(s * m.n_actions, (s + 1) * m.n_actions):
            if m.rewards[row] == -INFINITY:
                memset(data + row * n, 0, n * sizeof(double))
                n_wrong += not 0 <= ending[row] <= 1
                continue
            can_act, total = True, ending[row]
            if n >= 2 * LANES:
                for lane in range(LANES):
                    lanes[lane] = 0
                for i in range(n // LANES):
                    for lane in range(LANES):
                        lanes[lane] += given[row * n + i * LANES + lane]
                for lane in range(LANES):
                    total += lanes[lane]
            for i in range(n - n % LANES if n >= 2 * LANES else 0, n):
                total += given[row * n + i]
            n_wrong += not (fabs(total - 1) <= sum_tolerance and ending[row] >= 0)
            n_wrong += not fabs(m.rewards[row]) <= max_reward
            scale = 1 / total
            ending[row] *= scale
            for i in range(n):
                data[row * n + i] = given[row * n + i] * scale
        n_wrong += not can_act
    return n_wrong == 0


cdef wide_int load(
    Rows* m, const double* given, double sum_tolerance, double max_reward
) noexcept nogil:
    cdef bint valid = load_rows(m, m.n_states, given, sum_tolerance, max_reward)
    survey(m)
    return valid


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
    cdef double[MOST_STATES * (MOST_STATES + LANES)] matrix
    cdef double[MOST_STATES] x, inverse
    cdef double[LANES] part
    cdef Py_ssize_t n = m.n_states, width = (n // LANES + 1) * LANES, i, k, chunk, lane
    cdef double factor, offset = Tv[0] - v[0] if m.continuing else 0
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
            for chunk in range((k + 1) // LANES, width // LANES):
                for lane in range(LANES):
                    part[lane] = row[chunk * LANES + lane] - factor * pivot[chunk * LANES + lane]
                for lane in range(LANES):
                    row[chunk * LANES + lane] = part[lane]
    for i in range(n):
        x[i] = matrix[i * width + n]
    for k in range(n - 1, -1, -1):
        factor = x[k] * inverse[k]
        v[k] += factor
        for i in range(k):
            x[i] -= matrix[i * width + k] * factor


cdef inline void improve(
    const Rows* m, double tol, Py_ssize_t max_backups, Answer* answer
) noexcept nogil:
    cdef double[MOST_STATES] Tv
    cdef double* v = answer.values
    cdef Progress progress
    cdef Py_ssize_t s, row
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
    for row in range(m.n_states * m.n_actions):
        answer.q[row] += progress.shift
    answer.bound = progress.bound


cdef wide_void solve_one(
    const Rows* rows, double tol, Py_ssize_t max_backups, Answer* answer
) noexcept nogil:
    cdef Rows m = rows[0]
    improve(&m, tol, max_backups, answer)
