"""A model in its compact form: its feasible pairs, and the distinct rows that they use."""

from collections import namedtuple

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastelrl._kernels.arrays cimport (
    as_doubles, as_ints, data_of, doubles, empty_indices, empty_ints, ints,
)
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, if_above, lane_of, load
from fastelrl._kernels.simd cimport wide_void

# At gamma = 1, a model in which every step may end counts as discounted up to this contraction.
MAX_CONTRACTION = 1 - 1e-4
LEAST_ENDING = 1e-14  # as in `can_end`

_FIELDS = "data indptr indices spread ending squares is_sorted"  # as in `Arrays`
Matrix = namedtuple("Matrix", _FIELDS, defaults=[None] * 5 + [False], module=__name__)


cdef class Model:
    """State-action pairs, in order of state, each with a reward and a row of `matrix`.

    Policies are int32 arrays of pairs. See `Arrays` for what the arguments mean, and when None.
    """

    def __cinit__(
        self, matrix, rewards, double gamma, Py_ssize_t n_actions, first=None, actions=None,
        rows=None, bint may_shift=True,
    ):
        cdef Arrays* m = &self.m
        data, indptr, indices, spread, ending, squares, m.is_sorted = self.matrix = matrix
        self.owned = data, indptr, indices, spread, ending = (
            as_doubles(data), as_ints(indptr), as_ints(indices), as_doubles(spread),
            as_doubles(ending),
        )
        self.rewards, self.first = as_doubles(rewards), as_ints(first)
        self.actions, self.rows = as_ints(actions), as_ints(rows)
        m.n_actions, m.n_pairs, m.gamma = n_actions, len(rewards), gamma
        m.n_states = m.n_pairs // n_actions if first is None else len(first) - 1
        m.n_rows = len(data) if indptr is None else len(indptr) - 1
        m.n_entries = data.size
        m.first, m.action, m.row = ints(self.first), ints(self.actions), ints(self.rows)
        m.rewards, m.data, m.spread = doubles(self.rewards), doubles(data), doubles(spread)
        m.indptr, m.indices = ints(indptr), ints(indices)
        m.ending, m.squares = doubles(ending), doubles(squares)
        summarise(m, may_shift, &self.reward_scale)

    def __reduce__(self):
        pairs = self.first, self.actions, self.rows, self.m.continuing
        return Model, (self.matrix, self.rewards, self.m.gamma, self.m.n_actions, *pairs)

    n_states = property(lambda self: (<Model>self).m.n_states)
    n_actions = property(lambda self: (<Model>self).m.n_actions)
    gamma = property(lambda self: (<Model>self).m.gamma)
    mean_row = property(lambda self: (<Model>self).m.mean_row)
    shares_rows = property(lambda self: (<Model>self).m.shares_rows)
    continuing = property(lambda self: (<Model>self).m.continuing)
    contraction = property(lambda self: (<Model>self).m.contraction)
    rounding = property(lambda self: (<Model>self).m.rounding)
    is_dense = property(lambda self: (<Model>self).m.indptr == NULL)

    @property
    def is_graph(self):
        """Whether each row lists its successors."""
        return self.m.indptr != NULL and self.m.spread == NULL

    @property
    def is_discounted(self):
        return self.m.gamma < 1 or self.m.contraction <= MAX_CONTRACTION

    def with_rewards(self, rewards, double gamma, bint may_shift=True):
        """The same pairs with other rewards. `may_shift` lets solvers add a constant to values."""
        pairs = self.first, self.actions, self.rows, may_shift
        return Model(self.matrix, rewards, gamma, self.m.n_actions, *pairs)

    def following(self, policy, double gamma):
        """The model with only a policy's pairs."""
        rows = policy if self.rows is None else self.rows.take(policy)
        return Model(self.matrix, self.rewards.take(policy), gamma, 1, None, None, rows)

    def with_pairs(self, pairs):
        """The undiscounted model with only these pairs, which ascend and leave out no state."""
        rows = pairs if self.rows is None else self.rows.take(pairs)
        first = np.searchsorted(pairs, self.starts())
        return Model(self.matrix, self.rewards.take(pairs), 1, 1, first, None, rows, False)

    def table(self, of_pairs, missing):
        """(S, A), from an entry for each pair."""
        shape = self.m.n_states, self.m.n_actions
        if self.first is None:
            return of_pairs.reshape(shape)
        result = np.full(shape, missing, of_pairs.dtype)
        result[self.states(), self.actions] = of_pairs
        return result

    def starts(self):
        """Each state's first pair, and then the number of pairs."""
        if self.first is None:
            return np.arange(0, self.m.n_pairs + 1, self.m.n_actions, dtype=np.int32)
        return self.first

    def row_numbers(self):
        return np.arange(self.m.n_pairs, dtype=np.int32) if self.rows is None else self.rows

    def states(self):
        """The state of each pair."""
        counts = self.m.n_actions if self.first is None else np.diff(self.first)
        return np.arange(self.m.n_states, dtype=np.int32).repeat(counts)

    def actions_of(self, policy):
        actions = empty_indices(self.m.n_states)
        cdef Py_ssize_t* action = <Py_ssize_t*>data_of(actions)
        cdef const int32_t* pair = ints(policy)
        cdef Py_ssize_t s
        for s in range(self.m.n_states):
            action[s] = action_of(&self.m, s, pair[s])
        return actions

    def pairs_of(self, actions):
        """The policy that takes these actions, or None unless they are (S,) available integers."""
        cdef const Arrays* m = &self.m
        cdef Py_ssize_t s, action, low, high
        if actions.ndim != 1 or len(actions) != m.n_states or actions.dtype.kind != "i":
            return None
        cdef const Py_ssize_t[:] given = actions.astype(np.intp, copy=False)
        policy = empty_ints(m.n_states)
        cdef int32_t* pair = ints(policy)
        for s in range(m.n_states):
            action, low = given[s], first_pair(m, s)
            if not 0 <= action < m.n_actions:
                return None
            # Actions ascend, which bounds the pair's place. The bound is usually the place itself.
            high = min(first_pair(m, s + 1) - 1, max(low, low + action - action_of(m, s, low)))
            while low < high and action_of(m, s, high) != action:
                if action_of(m, s, (low + high) // 2) < action:
                    low = (low + high) // 2 + 1
                else:
                    high = (low + high) // 2
            if action_of(m, s, high) != action or m.rewards[high] == -INFINITY:
                return None
            pair[s] = high
        return policy

    def self_loops(self):
        """Whether each pair is sure to stay in its state."""
        cdef const Arrays* m = &self.m
        cdef Py_ssize_t s, pair, row, i, stop
        result = np.empty(m.n_pairs, bool)
        cdef char* stays = <char*>data_of(result)
        for s in range(m.n_states):
            for pair in range(first_pair(m, s), first_pair(m, s + 1)):
                row = row_of(m, pair)
                i, stop = start_of(m, row), start_of(m, row + 1)
                while i < stop and (
                    s == (i % m.n_states if m.indptr == NULL else m.indices[i]) or m.data[i] == 0
                ):
                    i += 1
                stays[pair] = i == stop and not can_end(m, row) and (
                    m.spread == NULL or m.spread[row] == 0 or m.n_states == 1
                )
        return result

    def mixed(self, const double[:, :] weights, double gamma):
        """The model with one action that mixes ours by (S, A) weights."""
        cdef const Arrays* m = &self.m
        cdef Py_ssize_t n = m.n_states, s, pair, row, i, column, filled = 0, capacity = 0, work = 0
        cdef double weight
        for s in range(n if m.indptr != NULL else 0):
            i = 0
            for pair in range(first_pair(m, s), first_pair(m, s + 1)):
                if weights[s, action_of(m, s, pair)] > 0:
                    i += m.indptr[row_of(m, pair) + 1] - m.indptr[row_of(m, pair)]
            capacity += min(i, n)
        if capacity >= 2**31:
            raise ValueError(f"policy mixes rows into {capacity:,} entries; the limit is 2**31")
        cdef double[::1] rewards = np.zeros(n), ending = np.zeros(n), spread = np.zeros(n)
        cdef double[::1] data = np.zeros(n * n if m.indptr == NULL else capacity)
        cdef int32_t[::1] indptr = np.zeros(n + 1, np.int32), indices = empty_ints(capacity)
        cdef int32_t[::1] place = np.full(n, -1, np.int32)  # of each column's latest entry
        for s in range(n):
            for pair in range(first_pair(m, s), first_pair(m, s + 1)):
                weight, row = weights[s, action_of(m, s, pair)], row_of(m, pair)
                if weight == 0:
                    continue
                rewards[s] += weight * m.rewards[pair]
                ending[s] += weight * ending_of(m, row)
                if m.indptr == NULL:
                    add_row(m, row, weight, &data[s * n])
                    continue
                spread[s] += 0 if m.spread == NULL else weight * m.spread[row]
                for i in range(m.indptr[row], m.indptr[row + 1]):
                    column = m.indices[i]
                    if place[column] < indptr[s]:
                        place[column], indices[filled] = filled, column
                        filled += 1
                    data[place[column]] += weight * m.data[i]
            indptr[s + 1] = filled
            check_interrupt(&work, m.most_pairs * (4 + m.longest_row))
        if m.indptr == NULL:
            matrix = Matrix(data.base.reshape(n, n), ending=ending.base)
        else:
            entries = data.base[:filled], indptr.base, indices.base[:filled]
            matrix = Matrix(*entries, None if m.spread == NULL else spread.base, ending.base)
        return Model(matrix, rewards.base, gamma, 1)


cdef void summarise(Arrays* out, bint may_shift, double* reward_scale) noexcept nogil:
    """Fills in the summary fields, and finds the scale of the rewards.

    That is the range of the states' best rewards. So that a few huge ones cannot set it, it is at
    most 1,000 times the lower quartile of the differences between consecutive states.
    """
    cdef Arrays m = out[0]
    cdef Py_ssize_t s, pair, row, length, total = 0, n_differences = 0, low = 255
    cdef Extent best_rewards = Extent(INFINITY, -INFINITY), ending = Extent(m.ending != NULL, 0)
    cdef int32_t[256] histogram  # by the high bits of the exponent
    cdef uint64_t bits
    cdef double best, previous = 0, difference
    m.most_pairs, m.longest_row = 0, m.n_states if m.indptr == NULL else 0
    for pair in range(m.n_pairs if m.indptr != NULL else 0):
        length = m.indptr[row_of(&m, pair) + 1] - m.indptr[row_of(&m, pair)]
        m.longest_row, total = max(m.longest_row, length), total + length
    for pair in range(m.n_pairs if m.ending != NULL else 0):
        if m.rewards[pair] > -INFINITY:
            row = row_of(&m, pair)
            ending = Extent(min(ending.low, m.ending[row]), max(ending.high, m.ending[row]))
    m.continuing, m.contraction = may_shift and ending.high == 0, m.gamma * (1 - ending.low)
    memset(histogram, 0, sizeof(histogram))
    for s in range(m.n_states):
        length = first_pair(&m, s + 1) - first_pair(&m, s)
        m.most_pairs = max(m.most_pairs, length)
        best = extent(m.rewards + first_pair(&m, s), NULL, length).high
        best_rewards = Extent(min(best_rewards.low, best), max(best_rewards.high, best))
        difference = fabs(best - previous)
        if difference > 0 and (s or not m.continuing):
            memcpy(&bits, &difference, 8)
            histogram[bits >> 55] += 1
            low, n_differences = min(low, <Py_ssize_t>(bits >> 55)), n_differences + 1
        previous = best
    length = histogram[low]
    while 4 * length < n_differences:
        low += 1
        length += histogram[low]
    bits = <uint64_t>(8 * low + 10) << 52
    memcpy(&difference, &bits, 8)
    if not m.continuing:
        best_rewards = Extent(min(best_rewards.low, 0.0), max(best_rewards.high, 0.0))
    reward_scale[0] = min(best_rewards.high - best_rewards.low, difference) if n_differences else 0
    m.mean_row = m.n_states if m.indptr == NULL else total / <double>m.n_pairs
    m.shares_rows = m.mean_row * m.n_pairs > 1.5 * (m.n_entries + m.n_rows)
    # The most additions that any one product passes through.
    length = m.longest_row
    length = min(length, LONG + min(64, length // (2 * WIDTH)) + length // 128)
    if m.spread != NULL:
        length = 2 * length + min(m.n_states, 20)
    m.rounding = (length + 4) * DBL_EPSILON / 2
    out[0] = m


cdef void long_extent(
    const double* a, const double* less, Py_ssize_t n, Extent* out
) noexcept nogil:
    wide_extent(a, less, n, out)


cdef wide_void wide_extent(
    const double* a, const double* less, Py_ssize_t n, Extent* out
) noexcept nogil:
    cdef Lanes[4] low, high  # several, so that no comparison waits for the one before
    cdef Lanes x
    cdef Py_ssize_t i, k
    for k in range(4):
        low[k], high[k] = ZEROS + INFINITY, ZEROS - INFINITY
    for i in range(n // (4 * WIDTH)):
        for k in range(4):
            x = load(a + (4 * i + k) * WIDTH)
            x = x if less == NULL else x - load(less + (4 * i + k) * WIDTH)
            low[k], high[k] = if_above(low[k], x, x, low[k]), if_above(x, high[k], x, high[k])
    for k in range(4):
        for i in range(WIDTH):
            out.low, out.high = min(lane_of(low[k], i), out.low), max(lane_of(high[k], i), out.high)
