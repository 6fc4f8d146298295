"""Repeated backups of changing values, which skip the pairs that an upper bound rules out."""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastelrl._kernels.arrays cimport data_of, doubles, empty, empty_ints, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport prefetch, scalar
from fastelrl._kernels.model cimport (
    LONG, Arrays, Extent, Model, action_of, ending_of, extent, first_pair, row_of,
)
from fastelrl._kernels.planning.bellman cimport (
    Progress, any_at_least, bound_error, centre, choose, magnitude, multiply_rows, q_value,
    q_values, spread_value,
)
from fastelrl._kernels.simd cimport wide_int, wide_void

cdef enum:
    CHUNK = 1024  # about how many pairs are backed up together


cdef struct Workspace:
    double* v
    double* Tv
    int32_t* policy
    Py_ssize_t n_changed
    Extent values
    double* q  # of one chunk
    double* products  # of each row, where rows are shared
    # No action value has risen by more than gamma times the largest rise in v. So with `drift`
    # the sum of those, upper[pair] + drift bounds the pair's value without reading its row.
    double* upper  # NULL where rows are too short to be worth skipping
    double* previous  # v at the last backup
    int32_t* listed  # the pairs of one chunk that have to be read
    double drift
    double margin  # for the rounding in that sum
    double mean, deviation  # of v: its mean, and its Euclidean distance from that


cdef class Iterate:
    """The current values, and their backup. Change `values` in place, then call `back_up`."""

    cdef Model model
    cdef Workspace space
    cdef Progress progress
    cdef readonly double tol, goal, enough
    cdef tuple owned
    cdef readonly object values, backed_up, policy
    cdef readonly Py_ssize_t n_backups

    def __cinit__(self, Model model, values, double tol, double goal, double enough=0):
        cdef const Arrays* m = &model.m
        cdef Py_ssize_t n = m.n_states, capacity = CHUNK + m.most_pairs + 1
        cdef bint skips = m.n_pairs > n and (m.mean_row > 2.5 or m.most_pairs >= 2 * LONG)
        skips &= not m.shares_rows
        self.model, self.tol, self.goal, self.enough = model, tol, goal, enough
        self.values = np.zeros(n) if values is None else np.array(values, np.float64)
        self.backed_up, self.policy = empty(n), empty_ints(n)
        self.owned = q, products, upper, previous, listed = (
            empty(capacity), empty(m.n_rows) if m.shares_rows else None,
            model.rewards.copy() if skips else None, np.zeros(n) if skips else None,
            empty_ints(capacity),
        )
        self.space = Workspace(
            doubles(self.values), doubles(self.backed_up), ints(self.policy), 0, Extent(0, 0),
            doubles(q), doubles(products), doubles(upper), doubles(previous), ints(listed),
            0, 0, 0, 0,
        )
        self.progress.residual = INFINITY
        with nogil:
            take_best(m, &self.space, m.rewards, 0, n)  # the backup of zeros
        if values is None:
            bound_error(m, self.space.v, self.space.Tv, tol, goal, &self.progress)
            self.n_backups = 1
        else:
            self.back_up()
        self.space.n_changed = n

    done = property(lambda self: (<Iterate>self).progress.done or self.residual <= self.enough)
    bound = property(lambda self: (<Iterate>self).progress.bound)
    residual = property(lambda self: (<Iterate>self).progress.residual)
    noise = property(lambda self: (<Iterate>self).progress.noise)
    shift = property(lambda self: (<Iterate>self).progress.shift)
    n_changed = property(lambda self: (<Iterate>self).space.n_changed)  # by the last backup

    cdef void advance(self) noexcept nogil:
        self.space.values = centre(&self.model.m, self.space.v)
        back_up(&self.model.m, &self.space)
        bound_error(&self.model.m, self.space.v, self.space.Tv, self.tol, self.goal, &self.progress)
        self.n_backups += 1

    def back_up(self):
        with nogil:
            self.advance()

    def sweep(self):
        """Backs up the values in place, from the first state to the last and back again."""
        cdef const Arrays* m = &self.model.m
        cdef Py_ssize_t step, s, first, stop
        with nogil:
            mean = spread_value(m, self.space.v)
            for step in range(2 * m.n_states):
                s = min(step, 2 * m.n_states - 1 - step)
                first, stop = first_pair(m, s), first_pair(m, s + 1)
                q_values(m, first, stop, self.space.v, mean, NULL, self.space.q)
                self.space.v[s] = extent(self.space.q, NULL, stop - first).high

    def repeat(self, Py_ssize_t max_backups):
        """Value iteration, until it is done or rounding has stopped the residual from falling."""
        cdef const Arrays* m = &self.model.m
        cdef double best = INFINITY
        cdef Py_ssize_t best_at = 0, work = 0
        with nogil:
            while not self.progress.done and self.n_backups < max_backups:
                memcpy(self.space.v, self.space.Tv, m.n_states * sizeof(double))
                self.advance()
                if self.progress.residual < best:
                    best, best_at = self.progress.residual, self.n_backups
                elif self.n_backups > 100 + 1.1 * best_at:
                    self.progress.done = True
                check_interrupt(&work, m.n_entries + 4 * m.n_pairs + 100)


def induct(Model model, values, Py_ssize_t steps, actions=None):
    """Backward induction in place. Fills in any (steps, S) actions, and bounds the rounding."""
    cdef Iterate iterate = Iterate(model, None, 0, 0)
    cdef Arrays arrays = model.m  # a copy, which the compiler may keep in registers
    cdef const Arrays* m = &arrays
    cdef Workspace* space = &iterate.space
    cdef Py_ssize_t* chosen = <Py_ssize_t*>data_of(actions)
    cdef double size, bound = 0
    cdef Py_ssize_t step, s, work = 0
    space.v = doubles(values)
    if m.mean_row < LONG:  # the values move too much in a step for short rows to be skipped
        space.upper = NULL
    with nogil:
        space.values = extent(space.v, NULL, m.n_states)
        for step in range(steps - 1, -1, -1):
            back_up(&model.m, space)
            for s in range(m.n_states if chosen != NULL else 0):
                chosen[step * m.n_states + s] = action_of(m, s, space.policy[s])
            memcpy(space.v, space.Tv, m.n_states * sizeof(double))
            size, space.values = magnitude(space.values), extent(space.v, NULL, m.n_states)
            size = max(size, magnitude(space.values))
            bound = m.gamma * bound + 1.5 * (m.rounding + 2 * DBL_EPSILON) * size
            check_interrupt(&work, m.n_entries + 4 * m.n_pairs + 100)
    return bound


def follow(Model model, policy, values):
    """One backup of the values by a policy."""
    cdef const double* v = doubles(values)
    result = empty(len(values))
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
    const Arrays* model, Workspace* space, const double* q, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    cdef Arrays m = model[0]
    cdef Extent values = space.values
    cdef Py_ssize_t s, n, chosen, n_changed = 0, pair = first_pair(&m, first)
    for s in range(first, stop):
        n = first_pair(&m, s + 1) - pair
        chosen = pair + choose(&m, q, n, values, space.Tv + s)
        n_changed += chosen != space.policy[s]
        space.policy[s], pair, q = chosen, pair + n, q + n
    space.n_changed += n_changed


cdef inline void raise_upper_bounds(const Arrays* m, Workspace* space) noexcept nogil:
    cdef Py_ssize_t s, n = m.n_states
    cdef Extent change = extent(space.v, space.previous, n)
    cdef double rise = change.high if m.continuing else max(change.high, 0.0)
    memcpy(space.previous, space.v, n * sizeof(double))
    space.drift += m.contraction * rise
    space.margin += 32 * m.rounding * (fabs(space.drift) + fabs(rise) + magnitude(space.values))
    if m.squares != NULL:
        space.mean = space.deviation = 0
        for s in range(n):
            space.mean += space.v[s] / n
        for s in range(n):
            space.deviation += (space.v[s] - space.mean) ** 2
        space.deviation = sqrt(space.deviation)


cdef inline void tighten(const Arrays* m, Workspace* space, Py_ssize_t pair) noexcept nogil:
    """Lowers `upper` by Cauchy-Schwarz: p v <= sum(p) mean(v) + |p - mean(p)| |v - mean(v)|."""
    cdef double mass = 1 - ending_of(m, row_of(m, pair)), q
    cdef double unevenness = m.squares[row_of(m, pair)] * (1 + 1e-9) - mass * mass / m.n_states
    q = mass * space.mean + sqrt(max(unevenness, 0.0)) * space.deviation
    q = m.rewards[pair] + m.gamma * q
    q += m.n_states * DBL_EPSILON * (magnitude(space.values) + fabs(q))
    space.upper[pair] = min(space.upper[pair], q - space.drift)


cdef wide_int back_up_candidates(
    const Arrays* model, Workspace* space, Py_ssize_t first, Py_ssize_t stop, double mean
) noexcept nogil:
    """Reads the policy's rows, then those whose bounds are higher. Returns their number."""
    cdef Arrays m = model[0]
    cdef double* upper = space.upper
    cdef int32_t* listed = space.listed
    cdef int32_t[CHUNK + 1] states, starts
    cdef Py_ssize_t s, pair, i, last, start, n = 0, n_undecided = 0
    cdef double needed, drift = space.drift
    read_pairs(model, space.policy + first, stop - first, space.v, mean, space.Tv + first)
    for s in range(first, stop):
        needed, start = space.Tv[s] - drift - space.margin - 8 * m.rounding * fabs(space.Tv[s]), n
        for pair in range(first_pair(&m, s), first_pair(&m, s + 1) if m.squares != NULL else 0):
            tighten(&m, space, pair)
        upper[space.policy[s]] = space.Tv[s] - drift
        i, last = first_pair(&m, s), first_pair(&m, s + 1)
        while i < last:
            if i + LONG > last or any_at_least(upper + i, LONG, needed):
                for pair in range(i, min(last, i + LONG)):
                    listed[n], n = pair, n + (upper[pair] >= needed)
                    scalar()
            i += LONG
        states[n_undecided], starts[n_undecided] = s, start
        n_undecided += n > start + 1
        n -= n == start + 1
    starts[n_undecided] = n
    read_pairs(model, listed, n, space.v, mean, space.q)
    for i in range(n):
        upper[listed[i]] = space.q[i] - drift
    for i in range(n_undecided):
        s, start = states[i], starts[i]
        start += choose(&m, space.q + start, starts[i + 1] - start, space.values, space.Tv + s)
        pair = listed[start]
        space.n_changed += pair != space.policy[s]
        space.policy[s] = pair
    return n


cdef void back_up(const Arrays* m, Workspace* space) noexcept nogil:
    """Reads every row where the bounds rule out too few, and tries them again every 16 chunks."""
    cdef double mean = spread_value(m, space.v)
    cdef Py_ssize_t first = 0, stop = 0, pair, start, n, n_read, n_chunks = 0
    cdef bint reads_all = False
    space.n_changed = 0
    if space.products != NULL:
        multiply_rows(m, space.v, mean, space.products)
    if space.upper != NULL:
        raise_upper_bounds(m, space)
    while stop < m.n_states:
        first, start = stop, first_pair(m, stop)
        stop = min(m.n_states, first + max(1, CHUNK // m.most_pairs))
        while stop < m.n_states and first_pair(m, stop) < start + CHUNK:
            stop += 1
        n, n_chunks = first_pair(m, stop) - start, n_chunks + 1
        if space.upper == NULL or (reads_all and n_chunks % 16):
            q_values(m, start, start + n, space.v, mean, space.products, space.q)
            take_best(m, space, space.q, first, stop)
            for pair in range(n if space.upper != NULL else 0):
                space.upper[start + pair] = space.q[pair] - space.drift
        else:
            n_read = back_up_candidates(m, space, first, stop, mean)
            reads_all = n_read * (2 * m.mean_row + 50) > n * m.mean_row
