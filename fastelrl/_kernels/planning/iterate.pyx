"""Repeated backups of changing values, which skip the pairs that cannot win."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastelrl._kernels.buffers cimport listen
from fastelrl._kernels.lanes cimport prefetch
from fastelrl._kernels.model cimport (
    LONG, Arrays, Extent, Model, action_of, doubles, ending_of, extent, first_pair, ints, row_of,
    scalar, vector,
)
from fastelrl._kernels.planning.bellman cimport (
    Progress, any_reach, centre, choose, judge, magnitude, multiply_rows, q_value, q_values,
    spread_value,
)
from fastelrl._kernels.simd cimport wide_int, wide_void

cnp.import_array()

cdef enum:
    BLOCK = 1024  # about how many pairs are backed up together


cdef struct State:
    double* v
    double* Tv
    int32_t* policy
    Py_ssize_t n_changed
    Extent values
    double* q  # of one block
    double* ahead  # of each row, where rows are shared
    # No action value has risen by more than gamma times the largest rise in v. So with `drift`
    # the sum of those, ceiling[pair] + drift bounds the pair's value without reading its row.
    double* ceiling  # NULL where rows are too short to be worth skipping
    double* previous  # v at the last backup
    int32_t* listed  # the pairs of one block that have to be read
    double drift
    double margin  # for the rounding in that sum
    double mean, deviation  # of v: its mean, and its Euclidean distance from that


cdef class Iterate:
    """Values on their way to the optimum. Change `values` in place, then call `back_up`."""

    cdef Model model
    cdef State state
    cdef Progress progress
    cdef readonly double tol, goal, enough
    cdef tuple owned
    cdef readonly cnp.ndarray values, backed_up, policy
    cdef readonly Py_ssize_t n_backups

    def __cinit__(self, Model model, values, double tol, double goal, double enough=0):
        cdef const Arrays* m = &model.m
        cdef Py_ssize_t n = m.n_states, room = BLOCK + m.most_pairs + 1
        cdef bint skips = m.n_pairs > n and (m.mean_row > 2.5 or m.most_pairs >= 2 * LONG)
        skips &= not m.shares_rows
        self.model, self.tol, self.goal, self.enough = model, tol, goal, enough
        self.values = np.zeros(n) if values is None else np.array(values, np.float64)
        self.backed_up, self.policy = vector(n), vector(n, cnp.NPY_INT32)
        self.owned = q, ahead, ceiling, previous, listed = (
            vector(room), vector(m.n_rows) if m.shares_rows else None,
            model.rewards.copy() if skips else None, np.zeros(n) if skips else None,
            vector(room, cnp.NPY_INT32),
        )
        self.state = State(
            doubles(self.values), doubles(self.backed_up), ints(self.policy), 0, Extent(0, 0),
            doubles(q), doubles(ahead), doubles(ceiling), doubles(previous), ints(listed),
            0, 0, 0, 0,
        )
        self.progress.residual = INFINITY
        with nogil:
            take_best(m, &self.state, m.rewards, 0, n)  # the backup of zeros
        if values is None:
            judge(m, self.state.v, self.state.Tv, tol, goal, &self.progress)
            self.n_backups = 1
        else:
            self.back_up()
        self.state.n_changed = n

    done = property(lambda self: (<Iterate>self).progress.done or self.residual <= self.enough)
    bound = property(lambda self: (<Iterate>self).progress.bound)
    residual = property(lambda self: (<Iterate>self).progress.residual)
    noise = property(lambda self: (<Iterate>self).progress.noise)
    shift = property(lambda self: (<Iterate>self).progress.shift)
    n_changed = property(lambda self: (<Iterate>self).state.n_changed)  # by the last backup

    cdef void advance(self) noexcept nogil:
        self.state.values = centre(&self.model.m, self.state.v)
        back_up(&self.model.m, &self.state)
        judge(&self.model.m, self.state.v, self.state.Tv, self.tol, self.goal, &self.progress)
        self.n_backups += 1

    def back_up(self):
        with nogil:
            self.advance()

    def sweep(self):
        """Backs up the values in place, from the first state to the last and back again."""
        cdef const Arrays* m = &self.model.m
        cdef Py_ssize_t step, s, first, stop
        with nogil:
            mean = spread_value(m, self.state.v)
            for step in range(2 * m.n_states):
                s = min(step, 2 * m.n_states - 1 - step)
                first, stop = first_pair(m, s), first_pair(m, s + 1)
                q_values(m, first, stop, self.state.v, mean, NULL, self.state.q)
                self.state.v[s] = extent(self.state.q, NULL, stop - first).high

    def repeat(self, Py_ssize_t max_backups):
        """Value iteration, until it is done or rounding has stopped the residual from falling."""
        cdef const Arrays* m = &self.model.m
        cdef double best = INFINITY
        cdef Py_ssize_t best_at = 0, work = 0
        with nogil:
            while not self.progress.done and self.n_backups < max_backups:
                memcpy(self.state.v, self.state.Tv, m.n_states * sizeof(double))
                self.advance()
                if self.progress.residual < best:
                    best, best_at = self.progress.residual, self.n_backups
                elif self.n_backups > 100 + 1.1 * best_at:
                    self.progress.done = True
                listen(&work, m.n_entries + 4 * m.n_pairs + 100)


def induct(Model model, values, Py_ssize_t steps, cnp.ndarray actions=None):
    """Backward induction in place. Fills in any (steps, S) actions, and bounds the rounding."""
    cdef Iterate iterate = Iterate(model, None, 0, 0)
    cdef Arrays arrays = model.m  # which the compiler knows that no store changes
    cdef const Arrays* m = &arrays
    cdef State* state = &iterate.state
    cdef Py_ssize_t* chosen = NULL if actions is None else <Py_ssize_t*>actions.data
    cdef double size, bound = 0
    cdef Py_ssize_t step, s, work = 0
    state.v = doubles(values)
    if m.mean_row < LONG:  # the values move too much in a step for short rows to be skipped
        state.ceiling = NULL
    with nogil:
        state.values = extent(state.v, NULL, m.n_states)
        for step in range(steps - 1, -1, -1):
            back_up(&model.m, state)
            for s in range(m.n_states if chosen != NULL else 0):
                chosen[step * m.n_states + s] = action_of(m, s, state.policy[s])
            memcpy(state.v, state.Tv, m.n_states * sizeof(double))
            size, state.values = magnitude(state.values), extent(state.v, NULL, m.n_states)
            size = max(size, magnitude(state.values))
            bound = m.gamma * bound + 1.5 * (m.rounding + 2 * DBL_EPSILON) * size
            listen(&work, m.n_entries + 4 * m.n_pairs + 100)
    return bound


def follow(Model model, policy, values):
    """One backup of the values by a policy."""
    cdef const double* v = doubles(values)
    result = vector(len(values))
    read_pairs(&model.m, ints(policy), len(values), v, spread_value(&model.m, v), doubles(result))
    return result


cdef wide_void read_pairs(
    const Arrays* model, const int32_t* pairs, Py_ssize_t n, const double* v, double mean, double* q
) noexcept nogil:
    cdef Arrays m = model[0]
    cdef Py_ssize_t i, start
    for i in range(n):
        if m.indptr != NULL and i + 12 < n:
            prefetch(m.indptr + row_of(&m, pairs[i + 12]))
            prefetch(m.rewards + pairs[i + 12])
            start = m.indptr[row_of(&m, pairs[i + 6])]
            prefetch(m.indices + start)
            prefetch(m.data + start)
            prefetch(m.data + start + 8)
        q[i] = q_value(&m, pairs[i], v, mean)


cdef wide_void take_best(
    const Arrays* model, State* state, const double* q, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    cdef Arrays m = model[0]
    cdef Extent values = state.values
    cdef Py_ssize_t s, n, chosen, n_changed = 0, pair = first_pair(&m, first)
    for s in range(first, stop):
        n = first_pair(&m, s + 1) - pair
        chosen = pair + choose(&m, q, n, values, state.Tv + s)
        n_changed += chosen != state.policy[s]
        state.policy[s], pair, q = chosen, pair + n, q + n
    state.n_changed += n_changed


cdef inline void raise_ceilings(const Arrays* m, State* state) noexcept nogil:
    cdef Py_ssize_t s, n = m.n_states
    cdef Extent change = extent(state.v, state.previous, n)
    cdef double rise = change.high if m.continuing else max(change.high, 0.0)
    memcpy(state.previous, state.v, n * sizeof(double))
    state.drift += m.contraction * rise
    state.margin += 32 * m.rounding * (fabs(state.drift) + fabs(rise) + magnitude(state.values))
    if m.squares != NULL:
        state.mean = state.deviation = 0
        for s in range(n):
            state.mean += state.v[s] / n
        for s in range(n):
            state.deviation += (state.v[s] - state.mean) ** 2
        state.deviation = sqrt(state.deviation)


cdef inline void screen(const Arrays* m, State* state, Py_ssize_t pair) noexcept nogil:
    """Lowers a ceiling by Cauchy-Schwarz: p v <= sum(p) mean(v) + |p - mean(p)| |v - mean(v)|."""
    cdef double mass = 1 - ending_of(m, row_of(m, pair)), q
    cdef double unevenness = m.squares[row_of(m, pair)] * (1 + 1e-9) - mass * mass / m.n_states
    q = mass * state.mean + sqrt(max(unevenness, 0.0)) * state.deviation
    q = m.rewards[pair] + m.gamma * q
    q += m.n_states * DBL_EPSILON * (magnitude(state.values) + fabs(q))
    state.ceiling[pair] = min(state.ceiling[pair], q - state.drift)


cdef wide_int back_up_rivals(
    const Arrays* model, State* state, Py_ssize_t first, Py_ssize_t stop, double mean
) noexcept nogil:
    """Reads the policy's rows, and then those that might beat them. Returns how many might."""
    cdef Arrays m = model[0]
    cdef double* ceiling = state.ceiling
    cdef int32_t* listed = state.listed
    cdef int32_t[BLOCK + 1] states, starts
    cdef Py_ssize_t s, pair, i, last, start, n = 0, n_contested = 0
    cdef double to_beat, drift = state.drift
    read_pairs(model, state.policy + first, stop - first, state.v, mean, state.Tv + first)
    for s in range(first, stop):
        to_beat, start = state.Tv[s] - drift - state.margin - 8 * m.rounding * fabs(state.Tv[s]), n
        for pair in range(first_pair(&m, s), first_pair(&m, s + 1) if m.squares != NULL else 0):
            screen(&m, state, pair)
        ceiling[state.policy[s]] = state.Tv[s] - drift
        i, last = first_pair(&m, s), first_pair(&m, s + 1)
        while i < last:
            if i + LONG > last or any_reach(ceiling + i, LONG, to_beat):
                for pair in range(i, min(last, i + LONG)):
                    listed[n], n = pair, n + (ceiling[pair] >= to_beat)
                    scalar()
            i += LONG
        states[n_contested], starts[n_contested] = s, start
        n_contested += n > start + 1
        n -= n == start + 1
    starts[n_contested] = n
    read_pairs(model, listed, n, state.v, mean, state.q)
    for i in range(n):
        ceiling[listed[i]] = state.q[i] - drift
    for i in range(n_contested):
        s, start = states[i], starts[i]
        start += choose(&m, state.q + start, starts[i + 1] - start, state.values, state.Tv + s)
        pair = listed[start]
        state.n_changed += pair != state.policy[s]
        state.policy[s] = pair
    return n


cdef void back_up(const Arrays* m, State* state) noexcept nogil:
    """Where rows are short and rivals are many, reading every row in turn is quicker."""
    cdef double mean = spread_value(m, state.v)
    cdef Py_ssize_t first = 0, stop = 0, pair, start, n, n_read, n_blocks = 0
    cdef bint crowded = False
    state.n_changed = 0
    if state.ahead != NULL:
        multiply_rows(m, state.v, mean, state.ahead)
    if state.ceiling != NULL:
        raise_ceilings(m, state)
    while stop < m.n_states:
        first, start = stop, first_pair(m, stop)
        stop = min(m.n_states, first + max(1, BLOCK // m.most_pairs))
        while stop < m.n_states and first_pair(m, stop) < start + BLOCK:
            stop += 1
        n, n_blocks = first_pair(m, stop) - start, n_blocks + 1
        if state.ceiling == NULL or (crowded and n_blocks % 16):
            q_values(m, start, start + n, state.v, mean, state.ahead, state.q)
            take_best(m, state, state.q, first, stop)
            for pair in range(n if state.ceiling != NULL else 0):
                state.ceiling[start + pair] = state.q[pair] - state.drift
        else:
            n_read = back_up_rivals(m, state, first, stop, mean)
            crowded = n_read * (2 * m.mean_row + 50) > n * m.mean_row
