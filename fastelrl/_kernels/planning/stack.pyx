"""Many models of one size, each in its own lane of a vector.

Value iteration runs while it converges quickly. Models with transitions of their own then turn to
exact policy iteration; those that share them are left to the caller. This is 67 times as fast as
solving them one by one at 5 states, and 3.5 times at 64.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, pow
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, sgemm

from fastelrl._kernels.arrays cimport data_of, doubles, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport (
    WIDTH, ZEROS, Lanes, if_above, lane_of, prefetch, scalar, total_of, transposed,
)
from fastelrl._kernels.model cimport Arrays, Model, extent
from fastelrl._kernels.planning.bellman cimport Progress, bound_error, choose
from fastelrl._kernels.simd cimport wide_int, widest_int
from fastelrl._kernels.vectors cimport axpy, on_cache_line

cdef extern from *:
    """#define FE_LARGER(a, b) FE_IF_ABOVE(a, b, a, b)"""
    Lanes larger "FE_LARGER" (Lanes a, Lanes b) noexcept nogil

cdef enum:
    SHARING = 32  # models that are multiplied by shared transitions at once
    N_SHARING = SHARING // WIDTH
    MAX_EVALUATIONS = 200

N_SHARED = SHARING


cdef struct Input:
    const double* data  # may be NULL
    Py_ssize_t stride  # 0 if the models share it


cdef struct Stack:
    Py_ssize_t first, n_models, S, A, horizon  # which is -1 for none
    Input transitions, rewards, ending, gamma
    const Arrays* shared  # if not NULL, it replaces the transitions and endings
    float* single  # a copy of it, if it is dense
    const int32_t* rows  # its row for each state and action
    double tol, sum_tolerance, max_reward, max_contraction
    double patience  # the cost of the exact method, in backups
    double* values
    Py_ssize_t* policy
    double* q
    double* bound
    Py_ssize_t* n_backups


cdef struct Summary:  # of a vector of models
    Lanes gamma, faults, contraction, most_ending, goal, error


cdef struct Group:  # n vectors of models. Entry i of vector b is at i * n + b.
    Summary* summaries
    Lanes* rewards
    Lanes* q
    Lanes* v
    Lanes* Tv
    Lanes* policy
    Lanes* discount  # for each row: gamma, divided by the row's sum with its ending
    Lanes* P  # as given; or, with shared transitions, their product with v
    Lanes* system  # S rows of S + 1


include "stack_separate.pxi"
include "stack_shared.pxi"


cdef Input input_of(array):
    return Input(<double*>data_of(array), 0 if array is None else array.strides[0] // 8)


def solve(arrays, Model shared, part, Py_ssize_t horizon, limits, results):
    """Fills in `part` of the results, the last five fields of `Stack`, where it is not solved yet.

    A model that may be invalid, or is not solved to `tol`, is left with 0 backups.
    """
    cdef Py_ssize_t S = arrays.rewards.shape[1], A = arrays.rewards.shape[2], n = 1, size
    cdef Stack stack
    stack.first, stack.n_models, _ = part.indices(len(arrays.rewards))
    stack.S, stack.A, stack.horizon, stack.patience = S, A, horizon, 3 + S / <double>A
    stack.transitions, stack.rewards = input_of(arrays.transitions), input_of(arrays.rewards)
    stack.ending, stack.gamma, stack.shared = input_of(arrays.ending), input_of(arrays.gamma), NULL
    stack.tol, stack.sum_tolerance, stack.max_reward, stack.max_contraction = limits
    values, policy, q, bound, n_backups = results
    stack.values, stack.q, stack.bound = doubles(values), doubles(q), doubles(bound)
    stack.policy, stack.n_backups = <Py_ssize_t*>data_of(policy), <Py_ssize_t*>data_of(n_backups)
    if shared is not None:
        single = shared.matrix.data.astype(np.float32) if shared.is_dense else None
        rows, n, size = shared.table(shared.row_numbers(), 0), N_SHARING, shared.m.n_entries
        stack.shared, stack.single, stack.rows = &shared.m, <float*>data_of(single), ints(rows)
        # About the nanoseconds that a model takes by itself, over those of its backup here.
        alone = min(S * S * (S / 5.0) + size, 3e5 + 50 * size)
        stack.patience = 8 + alone / (size * (0.025 if shared.is_dense else 0.08) + 0.4 * S * A)
        stack.ending.data = NULL
    size = S * A * S if shared is None else shared.m.n_rows * n
    storage = np.zeros(WIDTH * (n * (6 + 2 * S * A + 4 * S) + S * A + size + S * S * (n == 1) + 8))
    cdef Group g
    g.summaries = <Summary*>on_cache_line(doubles(storage))
    g.rewards = <Lanes*>(g.summaries + n)
    g.q, g.v = g.rewards + n * S * A, g.rewards + 2 * n * S * A
    g.Tv, g.policy, g.discount = g.v + n * S, g.v + 2 * n * S, g.v + 3 * n * S
    g.P, g.system = g.discount + S * A, g.discount + S * A + size
    with nogil:
        if stack.shared == NULL:
            solve_separate(stack, g)
        else:
            solve_shared(stack, g)


cdef wide_int solve_separate(Stack stack, Group g) except -1 nogil:
    cdef Py_ssize_t first = stack.first, work = 0
    while first < stack.n_models:
        first += solve_group(&stack, &g, first, 1, &work)
    return 0


# AVX-512 is 1.5 times as fast on sparse rows.
cdef widest_int solve_shared(Stack stack, Group g) except -1 nogil:
    cdef Py_ssize_t first = stack.first, work = 0
    while first < stack.n_models:
        first += solve_group(&stack, &g, first, N_SHARING, &work)
    return 0


cdef inline Py_ssize_t solve_group(
    const Stack* stack, const Group* g, Py_ssize_t first, Py_ssize_t n, Py_ssize_t* work
) except -1 nogil:
    cdef Py_ssize_t S = stack.S, A = stack.A, b, s, lane, n_backups = 1, n_evaluations = 0
    cdef Py_ssize_t count = min(n * WIDTH, stack.n_models - first)
    cdef double distance, rate, left, before = INFINITY, n_changed
    cdef bint exact = True, was_exact, is_fast
    while count and stack.n_backups[first + count - 1]:
        count -= 1
    if count == 0:
        return n * WIDTH
    for b in range(n):
        load_models(stack, g, first + b * WIDTH, b, n)
    memset(g.v, 0, n * S * sizeof(Lanes))
    memcpy(g.q, g.rewards, n * S * A * sizeof(Lanes))
    while True:
        distance = take_best(stack, g, n, n_backups == 1, &n_changed)
        for lane in range(count if stack.horizon >= 0 else 0):
            b = ((first + lane + 1) * stack.horizon - n_backups) * S
            for s in range(S):
                stack.policy[b + s] = <Py_ssize_t>(<double*>(g.policy + s * n))[lane]
        rate, was_exact = distance / before, exact
        left = stack.patience - n_backups
        is_fast = n_backups < 4 or left > 0 and distance * pow(rate, left) <= 1
        if stack.horizon >= 0:
            if n_backups == stack.horizon:
                break
        elif exact and (distance <= 1 or n > 1 and not is_fast):
            break
        elif n_evaluations and (not n_changed or n_evaluations > MAX_EVALUATIONS):
            break
        if n > 1:
            exact = not is_fast or distance * rate <= 1 < n_backups  # so this may be the last
            exact |= stack.horizon >= 0 or stack.single == NULL
            back_up_shared(stack, g, exact)
        else:
            if stack.horizon >= 0 or is_fast and not n_evaluations:
                memcpy(g.v, g.Tv, S * sizeof(Lanes))
            else:
                evaluate(g, S, A)
                n_evaluations += 1
            b = first + WIDTH + min(n_backups - 1, WIDTH - 1)
            back_up(g, S, A, stack.transitions.data + b * stack.transitions.stride)
        before = INFINITY if exact and not was_exact and is_fast else distance
        n_backups += 1
        check_interrupt(work, n * S * S * (A + S * (n_evaluations > 0)) + 100)
    for lane in range(count):
        stack.n_backups[first + lane] = n_backups * write_results(stack, g, first + lane, lane, n)
    return n * WIDTH


cdef inline void interleave(
    const Stack* stack, Input source, Py_ssize_t first, Py_ssize_t size, Lanes* out, Py_ssize_t n
) noexcept nogil:
    """Lanes beyond the last model repeat it."""
    cdef const double* starts[WIDTH]
    cdef Py_ssize_t lane, i
    for lane in range(WIDTH):
        starts[lane] = source.data + min(first + lane, stack.n_models - 1) * source.stride
    for i in range(size):
        out[i * n] = transposed(starts, i)


cdef inline void load_models(
    const Stack* stack, const Group* g, Py_ssize_t first, Py_ssize_t b, Py_ssize_t n
) noexcept nogil:
    """Loads a vector of models, and counts their faults. The comparisons make NaN a fault."""
    cdef Py_ssize_t S = stack.S, A = stack.A, row, s, j
    cdef Lanes one = ZEROS + 1, found = ZEROS, least = one, most = ZEROS
    cdef Lanes unavailable = ZEROS - INFINITY
    cdef Lanes gamma, total, reward, ending, lowest, excess, wrong, no_action
    interleave(stack, stack.gamma, first, 1, &gamma, 1)
    interleave(stack, stack.rewards, first, S * A, g.rewards + b, n)
    if n == 1:
        interleave(stack, stack.transitions, first, S * A * S, g.P, 1)
    if stack.ending.data != NULL:
        interleave(stack, stack.ending, first, S * A, g.discount, 1)
    for s in range(S):
        no_action = one
        for row in range(s * A, (s + 1) * A):
            reward, ending = g.rewards[row * n + b], ZEROS
            ending = ending if stack.ending.data == NULL else g.discount[row]
            wrong = if_above(ZEROS + stack.max_reward**2, reward * reward, ZEROS, one)
            if n == 1:
                total = lowest = ending
                for j in range(S):
                    total += g.P[row * S + j]
                    lowest = if_above(lowest, g.P[row * S + j], g.P[row * S + j], lowest)
                found += if_above(2 * one, total, if_above(ZEROS, lowest, one, ZEROS), one)
                found += if_above(ending, one, one, ZEROS)
                excess = (total - 1) * (total - 1)
                wrong += if_above(one * stack.sum_tolerance**2, excess, ZEROS, one)
                total = if_above(total, ZEROS + 0.5, one / total, ZEROS)
                g.discount[row], ending = gamma * total, ending * total
            # A row with a reward of -inf is not checked. The second comparison catches NaN.
            found += if_above(reward, unavailable, wrong, if_above(ZEROS, reward, ZEROS, one))
            no_action = if_above(reward, unavailable, ZEROS, no_action)
            least = if_above(reward, unavailable, if_above(least, ending, ending, least), least)
            most = if_above(reward, unavailable, if_above(ending, most, ending, most), most)
        found += no_action
    if stack.horizon < 0:
        wrong = if_above(1 - least, one * stack.max_contraction, one, ZEROS)
        found += if_above(one, gamma, ZEROS, wrong)
    if n > 1 and not stack.shared.continuing:
        most = one
    g.summaries[b] = Summary(gamma, found, gamma * (1 - least), most, ZEROS, ZEROS)


cdef inline double take_best(
    const Stack* stack, const Group* g, Py_ssize_t n, bint is_first, double* n_changed
) noexcept nogil:
    """Finds Tv and the policy. Returns the largest residual, as a multiple of what is needed.

    `n_changed` is 0 unless an action changed where that gains more than rounding.
    """
    cdef Lanes[N_SHARING] low, high, size
    cdef Lanes best, chosen, gain, magnitude, enough, changes = ZEROS
    cdef const Lanes* q
    cdef Summary* summary
    cdef Py_ssize_t b, s, action, A = stack.A
    cdef double distance = 0, rounding = (stack.S + 6) * DBL_EPSILON
    for b in range(n):
        low[b] = if_above(g.summaries[b].most_ending, ZEROS, ZEROS, ZEROS + INFINITY)
        high[b], size[b] = -low[b], ZEROS
    for s in range(stack.S):
        q = g.q + s * A * n
        for b in range(n):
            best = q[b]
            for action in range(1, A):
                best = larger(q[action * n + b], best)
            gain, g.Tv[s * n + b] = best - g.v[s * n + b], best
            low[b], high[b] = if_above(low[b], gain, gain, low[b]), larger(gain, high[b])
            magnitude = larger(best, -best)
            size[b] = larger(magnitude, size[b])
            if n == 1 or stack.horizon >= 0:
                chosen, enough = ZEROS, best - 4 * DBL_EPSILON * magnitude
                for action in range(A - 1, -1, -1):
                    chosen = if_above(enough, q[action * n + b], chosen, ZEROS + <double>action)
                enough, g.policy[s * n + b] = chosen - g.policy[s * n + b], chosen
                changes += if_above(gain * gain, 1e-28 * best * best, enough * enough, ZEROS)
    for b in range(n):
        summary, gain = g.summaries + b, high[b] - low[b]
        if is_first:  # with tiny rewards any values would meet tol
            summary.goal = stack.tol * (1 - summary.contraction)
            summary.goal *= if_above(gain, ZEROS + 0.1, ZEROS + 0.99, 9.9 * gain)
        summary.error = summary.gamma * (summary.error + rounding * size[b]) + rounding * size[b]
        gain *= if_above(summary.most_ending, ZEROS, ZEROS + 1, ZEROS + 0.5) * summary.gamma
        gain /= larger(summary.goal - 2 * rounding * size[b], rounding / 2 * size[b]) + 1e-300
        gain = if_above(summary.faults, ZEROS, ZEROS, gain)
        for s in range(WIDTH):
            distance = max(distance, lane_of(gain, s))
    changes = if_above(g.summaries.faults, ZEROS, ZEROS, changes)
    n_changed[0] = total_of(changes)
    return distance


cdef inline bint write_results(
    const Stack* stack, const Group* g, Py_ssize_t model, Py_ssize_t lane, Py_ssize_t n
) noexcept nogil:
    """Writes one model's results and error bound. Returns whether they are valid and meet tol."""
    cdef Py_ssize_t S = stack.S, A = stack.A, s, row
    cdef const Summary* summary = g.summaries + lane // WIDTH
    cdef double* q = stack.q + model * S * A
    cdef double* Tv = stack.values + model * S
    cdef double* v = <double*>g.discount
    cdef Arrays m
    cdef Progress progress = Progress(INFINITY, 0, 0, lane_of(summary.error, lane % WIDTH), False)
    for row in range(S * A):
        q[row] = (<double*>(g.q + row * n))[lane]
    for s in range(S):
        v[s], Tv[s] = (<double*>(g.v + s * n))[lane], (<double*>(g.Tv + s * n))[lane]
    if stack.horizon < 0:
        m.n_states, m.continuing = S, lane_of(summary.most_ending, lane % WIDTH) == 0
        m.contraction = lane_of(summary.contraction, lane % WIDTH)
        m.rounding = (S + 6) * DBL_EPSILON / 2  # rows are summed, and normalised, in a plain loop
        bound_error(&m, v, Tv, stack.tol, stack.tol, &progress)
        values = extent(v, NULL, S)
        for s in range(S):
            stack.policy[model * S + s] = choose(&m, q + s * A, A, values, Tv + s)
            Tv[s] += progress.shift
        for row in range(S * A):
            q[row] += progress.shift
    stack.bound[model] = progress.bound
    cdef bint met = progress.bound <= stack.tol
    met |= stack.tol == 0 and progress.residual <= 4 * progress.noise
    return lane_of(summary.faults, lane % WIDTH) == 0 and (met or stack.horizon >= 0)
