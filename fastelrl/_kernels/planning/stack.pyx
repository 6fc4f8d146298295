"""Exact policy iteration on many small dense models, one in each lane of a vector."""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from fastelrl._kernels.planning.bellman cimport (
    Progress,
    Rows,
    argmax,
    judge,
    listen,
    lowest_tied,
    survey,
)
from fastelrl._kernels.lanes cimport (
    WIDTH,
    ZEROS,
    Lanes,
    if_above,
    lane_of,
    prefetch,
    total_of,
    transposed,
)
from fastelrl._kernels.simd cimport wide_int
from fastelrl._kernels.vectors cimport on_cache_line

cdef enum:
    N_PLAIN_BACKUPS = 3  # far cheaper than an evaluation, and they often find the optimal policy
    MAX_BACKUPS = 200


cdef struct Stack:
    Py_ssize_t n_models, S, A
    const double* transitions
    const double* rewards
    const double* ending  # may be NULL
    const double* gamma
    double tol, sum_tolerance, max_reward, max_contraction
    double* values
    Py_ssize_t* policy
    double* q
    double* bound
    Py_ssize_t* n_backups


cdef struct Group:
    Lanes* P  # as given
    Lanes* discount  # for each row: gamma, divided by the row's sum with its ending
    Lanes* rewards
    Lanes* ending
    Lanes* q
    Lanes* v
    Lanes* Tv
    Lanes* policy
    Lanes* system  # S rows of S + 1
    double* single  # one model's ending, v and Tv


def solve(
    const double[:, :, :, ::1] transitions,
    const double[:, :, ::1] rewards,
    const double[:, :, ::1] ending,
    const double[::1] gamma,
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
    """Fills in the last five arrays. `ending` may be None.

    A model that is not plainly valid, or is not solved to `tol`, is marked with 0 backups.
    """
    cdef Py_ssize_t S = rewards.shape[1], A = rewards.shape[2]
    cdef Stack stack = Stack(
        rewards.shape[0], S, A, &transitions[0, 0, 0, 0], &rewards[0, 0, 0], NULL, &gamma[0],
        tol, sum_tolerance, max_reward, max_contraction,
        &values[0, 0], &policy[0, 0], &q[0, 0, 0], &bound[0], &n_backups[0],
    )
    if ending is not None:
        stack.ending = &ending[0, 0, 0]
    cdef double[::1] room = np.zeros(WIDTH * (S * (A + 1) * (S + 6) + 16))
    cdef Lanes* P = <Lanes*>on_cache_line(&room[0])
    cdef Lanes* rows = P + S * A * S
    cdef Lanes* states = rows + 4 * S * A
    cdef Group group = Group(
        P, rows, rows + S * A, rows + 2 * S * A, rows + 3 * S * A, states, states + S,
        states + 2 * S, states + 3 * S, <double*>(states + S * (S + 4)),
    )
    with nogil:
        solve_groups(&stack, &group)


cdef wide_int solve_groups(const Stack* shared, const Group* scratch) except -1 nogil:
    cdef Stack stack = shared[0]
    cdef Group group = scratch[0]
    cdef Py_ssize_t first = 0, S = stack.S
    cdef double unheard = 0
    while first < stack.n_models:
        # The loops of the smallest models are worth unrolling, which needs a constant.
        if S == 2:
            solve_group(&stack, &group, first, 2)
        elif S == 3:
            solve_group(&stack, &group, first, 3)
        elif S == 4:
            solve_group(&stack, &group, first, 4)
        elif S == 5:
            solve_group(&stack, &group, first, 5)
        elif S == 6:
            solve_group(&stack, &group, first, 6)
        else:
            solve_group(&stack, &group, first, S)
        first += WIDTH
        listen(&unheard, (20 * stack.A + S) * S * S)
    return 0


cdef inline void solve_group(
    const Stack* stack, const Group* g, Py_ssize_t first, Py_ssize_t S
) noexcept nogil:
    cdef Py_ssize_t A = stack.A, s, lane, n_backups = 0
    cdef Lanes faults, unsettled
    cdef const double* coming = stack.transitions + (first + WIDTH) * S * A * S
    take(stack, g, first, S, &faults)
    for s in range(S):
        g.v[s], g.policy[s] = ZEROS, ZEROS
    choose(g, g.rewards, S, A, &unsettled)
    while n_backups < MAX_BACKUPS:
        if n_backups < N_PLAIN_BACKUPS:
            for s in range(S):
                g.v[s] = g.Tv[s]
        else:
            evaluate(g, S, A)
        back_up(g, S, A, coming + min(n_backups, WIDTH - 1) * S * A * S)
        choose(g, g.q, S, A, &unsettled)
        n_backups += 1
        unsettled = if_above(faults, ZEROS, ZEROS, unsettled)
        if n_backups > N_PLAIN_BACKUPS and total_of(unsettled) == 0:
            break
    for lane in range(min(<Py_ssize_t>WIDTH, stack.n_models - first)):
        stack.n_backups[first + lane] = 0
        if lane_of(faults, lane) == 0 and report(stack, g, first + lane, lane, S):
            stack.n_backups[first + lane] = n_backups


cdef inline void interleave(
    const Stack* stack, const double* source, Py_ssize_t first, Py_ssize_t size, Lanes* out
) noexcept nogil:
    """The last model stands in for any beyond it."""
    cdef const double* starts[WIDTH]
    cdef Py_ssize_t lane, i
    for lane in range(WIDTH):
        starts[lane] = source + min(first + lane, stack.n_models - 1) * size
    for i in range(size):
        out[i] = transposed(starts, i)


cdef inline void take(
    const Stack* stack, const Group* g, Py_ssize_t first, Py_ssize_t S, Lanes* faults
) noexcept nogil:
    """Reads the models in, and counts the faults of each. NaN is above nothing, so it counts."""
    cdef Py_ssize_t A = stack.A, row, s, j
    cdef Lanes one = ZEROS + 1, found = ZEROS, gamma, total, reward
    cdef Lanes negative, wrong, stranded, scale
    interleave(stack, stack.gamma, first, 1, &gamma)
    interleave(stack, stack.transitions, first, S * A * S, g.P)
    interleave(stack, stack.rewards, first, S * A, g.rewards)
    if stack.ending != NULL:
        interleave(stack, stack.ending, first, S * A, g.ending)
    for s in range(S):
        stranded = one
        for row in range(s * A, (s + 1) * A):
            total, reward = g.ending[row], g.rewards[row]
            negative = if_above(ZEROS, total, one, ZEROS)
            for j in range(S):
                total += g.P[row * S + j]
                negative += if_above(ZEROS, g.P[row * S + j], one, ZEROS)
            found += if_above(ZEROS + 2, total, ZEROS, one) + negative
            found += if_above(g.ending[row], one, one, ZEROS)
            wrong = if_above(ZEROS + stack.sum_tolerance**2, (total - 1) * (total - 1), ZEROS, one)
            wrong += if_above(ZEROS + stack.max_reward**2, reward * reward, ZEROS, one)
            # A reward of -inf excuses its row. So that NaN does not, compare both ways.
            found += if_above(reward, ZEROS - INFINITY, wrong, if_above(ZEROS, reward, ZEROS, one))
            stranded = if_above(reward, ZEROS - INFINITY, ZEROS, stranded)
            scale = if_above(total, ZEROS + 0.5, one / total, ZEROS)
            g.discount[row] = gamma * scale
            g.ending[row] = g.ending[row] * scale if stack.ending != NULL else ZEROS
        found += stranded
    faults[0] = found


cdef inline void back_up(
    const Group* g, Py_ssize_t S, Py_ssize_t A, const double* coming
) noexcept nogil:
    """Meanwhile it fetches one of the models that are `coming`, so that memory is never idle."""
    cdef Lanes[4] sums
    cdef const Lanes* rows[4]
    cdef Py_ssize_t four, first, i, j, last = S * A - 1
    for four in range(last // 4 + 1):  # rows at a time, which share the loads of v
        first = 4 * four
        for j in range((S + 1) // 2):
            prefetch(coming + first * S + 8 * j)
        for i in range(4):
            sums[i], rows[i] = ZEROS, g.P + min(first + i, last) * S
        for j in range(S):
            for i in range(4):
                sums[i] += rows[i][j] * g.v[j]
        for i in range(4):
            j = min(first + i, last)
            g.q[j] = g.rewards[j] + g.discount[j] * sums[i]


cdef inline void choose(
    const Group* g, const Lanes* q, Py_ssize_t S, Py_ssize_t A, Lanes* unsettled
) noexcept nogil:
    """The greedy policy, and a measure of its changes where those gain more than rounding."""
    cdef Lanes best, chosen, gain, moved, count = ZEROS
    cdef Py_ssize_t s, action
    for s in range(S):
        best, chosen = q[s * A], ZEROS
        for action in range(1, A):
            chosen = if_above(q[s * A + action], best, ZEROS + <double>action, chosen)
            best = if_above(q[s * A + action], best, q[s * A + action], best)
        gain, moved = best - g.v[s], chosen - g.policy[s]
        count += if_above(gain * gain, 1e-28 * best * best, moved * moved, ZEROS)
        g.Tv[s], g.policy[s] = best, chosen
    unsettled[0] = count


cdef inline void evaluate(const Group* g, Py_ssize_t S, Py_ssize_t A) noexcept nogil:
    """v += (I - gamma P)^-1 (Tv - v). The diagonal dominates, so there is no need to pivot."""
    cdef const double* rows[WIDTH]
    cdef const double* discounts[WIDTH]
    cdef Py_ssize_t s, lane, taken, i, j, k
    cdef Lanes factor, other
    cdef Lanes* row
    cdef Lanes* pivot
    cdef Lanes* second
    for s in range(S):
        for lane in range(WIDTH):
            taken = s * A + <Py_ssize_t>lane_of(g.policy[s], lane)
            rows[lane] = <double*>(g.P + taken * S) + lane
            discounts[lane] = <double*>(g.discount + taken) + lane
        row, factor = g.system + s * (S + 1), -transposed(discounts, 0)
        for j in range(S):
            row[j] = factor * transposed(rows, j * WIDTH)
        row[s], row[S] = row[s] + 1, g.Tv[s] - g.v[s]
    # Two pivots at a time, which halves the loads and stores. Each is replaced by its inverse.
    for k in range(0, S - 1, 2):
        pivot, second = g.system + k * (S + 1), g.system + (k + 1) * (S + 1)
        pivot[k] = 1 / pivot[k]
        factor = second[k] * pivot[k]
        for j in range(k + 1, S + 1):
            second[j] -= factor * pivot[j]
        second[k + 1] = 1 / second[k + 1]
        for i in range(k + 2, S):
            row = g.system + i * (S + 1)
            factor = row[k] * pivot[k]
            other = (row[k + 1] - factor * pivot[k + 1]) * second[k + 1]
            for j in range(k + 2, S + 1):
                row[j] = row[j] - factor * pivot[j] - other * second[j]
    if S % 2:
        g.system[S * (S + 1) - 2] = 1 / g.system[S * (S + 1) - 2]
    for k in range(S - 1, -1, -1):
        factor = g.system[k * (S + 1) + S] * g.system[k * (S + 1) + k]
        g.v[k] += factor
        for i in range(k):
            g.system[i * (S + 1) + S] -= g.system[i * (S + 1) + k] * factor


cdef inline bint report(
    const Stack* stack, const Group* g, Py_ssize_t model, Py_ssize_t lane, Py_ssize_t S
) noexcept nogil:
    """Judges one lane as any other solution is judged. Returns whether it will do."""
    cdef Py_ssize_t A = stack.A, s, row
    cdef double* q = stack.q + model * S * A
    cdef double* Tv = stack.values + model * S
    cdef double* v = g.single + S * A
    cdef Rows m = Rows(
        S, A, 0, NULL, NULL, NULL, NULL, stack.rewards + model * S * A, g.single, NULL,
        stack.gamma[model], 0, 0, 0, 0,
    )
    cdef Progress progress
    progress.residual = INFINITY
    for row in range(S * A):
        q[row], g.single[row] = lane_of(g.q[row], lane), lane_of(g.ending[row], lane)
    for s in range(S):
        v[s], Tv[s] = lane_of(g.v[s], lane), lane_of(g.Tv[s], lane)
    survey(&m)
    m.rounding = (S + 6) * 1.2e-16  # rows are summed, and normalised, in a plain loop
    judge(&m, v, Tv, stack.tol, stack.tol, &progress)
    for s in range(S):
        row = <Py_ssize_t>lane_of(g.policy[s], lane)
        stack.policy[model * S + s] = lowest_tied(&m, s, q + s * A, row, progress.cancelling)
        Tv[s] += progress.shift
    for row in range(S * A):
        q[row] += progress.shift
    stack.bound[model] = progress.bound
    if m.gamma == 1 and m.contraction > stack.max_contraction:
        return False
    return progress.bound <= stack.tol
