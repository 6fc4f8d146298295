"""Gauss-Seidel value iteration on a sparse model, with self-loops solved exactly."""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.arrays cimport data_of, doubles, empty, empty_ints, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport (
    WIDTH, ZEROS, Lanes, gathered, if_above, lane_of, load, prefetch, scalar,
)
from fastelrl._kernels.model cimport Arrays, Model, ending_of, first_pair, row_of
from fastelrl._kernels.planning.bellman cimport spread_value
from fastelrl._kernels.simd cimport wide_double

cdef enum:
    SEGMENT = 32  # states that are swept or skipped together
    PERIOD = 8  # one pass in so many runs backwards
    MAX_SWEEPS = 64  # of a component, on average; beyond that, policy iteration is quicker


cdef struct Predecessor:  # in a linked list
    int32_t item, next


cdef struct Segment:
    Py_ssize_t listed  # where the list of the segments that it reads begins
    Py_ssize_t reader  # 1 + the last segment that has listed it
    Py_ssize_t swept_at, changed_at  # counted in segments visited
    double change  # since then


cdef struct Packed:
    # The model, with states numbered in the order of the sweep. A state's pairs come in groups of
    # WIDTH, whose rows are interleaved and padded to the longest. Column S stands for the mean.
    int32_t* first  # each state's first group
    Py_ssize_t* starts  # each group's first entry
    int32_t* columns
    double* weights
    double* rewards


def order_from_goals(Model model):
    """The states by fewest steps to a goal, the most such steps, and the least steady value.

    A state's steady value is the most that its reward would sum to if repeated for ever, and goals
    have the highest. States that reach no goal follow, ordered by steps to the lowest of them.
    With SciPy's csgraph, a solve takes 1.6 times as long at 900 states, and 1.2 at 40,000.
    """
    cdef const Arrays* m = &model.m
    cdef Py_ssize_t n = m.n_states, s, pair, row, i, link, n_links = 0, head, tail, level_end
    cdef Py_ssize_t depth = 0, deepest = 0, unseen = 0
    cdef double steady
    steady_values, result = np.full(n, -INFINITY), empty_ints(n)
    storage, scratch = empty(<Py_ssize_t>(m.mean_row * m.n_pairs) + 1), np.full(2 * n, -1, np.int32)
    cdef double* steady_value = doubles(steady_values)
    cdef Predecessor* links = <Predecessor*>data_of(storage)
    cdef int32_t* order = ints(result)
    cdef int32_t* first = ints(scratch)  # the list of each state's predecessors
    cdef int32_t* latest = first + n  # the last of those; and then n, once the state is in order
    for s in range(n):
        for pair in range(first_pair(m, s), first_pair(m, s + 1)):
            row = row_of(m, pair)
            steady = m.rewards[pair] / (1 - m.gamma * (1 - ending_of(m, row)))
            steady_value[s] = max(steady_value[s], steady)
            for i in range(m.indptr[row], m.indptr[row + 1]):
                if latest[m.indices[i]] != s:
                    links[n_links] = Predecessor(s, first[m.indices[i]])
                    first[m.indices[i]], latest[m.indices[i]], n_links = n_links, s, n_links + 1
    goals = np.flatnonzero(steady_values == steady_values.max())
    level_end = tail = len(goals)
    result[:tail], scratch[n + goals] = goals, n
    for head in range(n):
        if head == tail:
            while latest[unseen] == n:
                unseen += 1
            order[tail], latest[unseen], tail, depth = unseen, n, tail + 1, -1
        if head == level_end:
            level_end, depth, deepest = tail, depth + 1, max(deepest, depth + 1)
        link = first[order[head]]
        while link >= 0:
            s, link = links[link].item, links[link].next
            if latest[s] != n:
                order[tail], latest[s], tail = s, n, tail + 1
    return result, deepest, steady_values.min()


cdef class Sweeps:
    """It copies the model in the given order, so that a sweep reads memory sequentially."""

    cdef Model model
    cdef Packed packed
    cdef object order, owned

    def __cinit__(self, Model model, order):
        cdef const Arrays* m = &model.m
        self.model, self.order = model, order
        cdef Py_ssize_t s, pair, n_groups = 0, size = 0
        for s in range(m.n_states):
            pair = first_pair(m, s)
            while pair < first_pair(m, s + 1):
                size += WIDTH * longest(m, pair, first_pair(m, s + 1))
                pair, n_groups = pair + WIDTH, n_groups + 1
        self.owned = first, starts, columns, weights, rewards = (
            np.zeros(m.n_states + 1, np.int32), np.zeros(n_groups + 1, np.intp),
            np.zeros(size, np.int32), np.zeros(size), np.full(n_groups * WIDTH, -INFINITY),
        )
        self.packed = Packed(ints(first), NULL, ints(columns), doubles(weights), doubles(rewards))
        self.packed.starts, ranks = <Py_ssize_t*>data_of(starts), empty_ints(m.n_states)
        pack(model.m, self.packed, ints(order), ints(ranks))

    def solve_components(self, const int32_t[::1] ends, double threshold):
        """The values from sweeping each component until it settles; or None if that is slow."""
        cdef Py_ssize_t i, s, first = 0, stop, n = self.model.m.n_states, work = 0
        cdef double budget = MAX_SWEEPS * n / 8.0, noise = 2 * self.model.m.rounding
        values, result = np.zeros(n), empty(n)
        cdef double* v = doubles(values)
        for i in range(len(ends)):
            stop = ends[i]
            for s in range(first, stop):
                v[s] = v[first - 1] if first else 0
            budget += MAX_SWEEPS * (stop - first)
            while sweep(&self.packed, v, first, stop, False) > threshold + noise * fabs(v[first]):
                budget -= stop - first
                check_interrupt(&work, 100 * (stop - first))
                if budget < 0:
                    return None
            first = stop
        result[self.order] = values
        return result

    def run(self, values, double threshold, double budget, double patience):
        """Sweeps in place until nothing changes by `threshold`, and returns whether it got so far.

        Segments whose successors have not changed are skipped. It stops when `budget` full sweeps'
        work is spent, or `patience` of them pass without an advance of the front: the first
        segment that still changes much.
        """
        cdef Packed* p = &self.packed
        cdef Py_ssize_t n = len(values), n_segments = (n + SEGMENT - 1) // SEGMENT
        cdef Py_ssize_t i, segment, k, stop, per_segment = p.starts[p.first[n]] // n_segments
        cdef Py_ssize_t n_swept = 1, n_passes = 0, now = 0, front, last_front = 0, work = 0
        cdef double spent = 0, advanced_at = 0, change, most = 0, significant
        ordered = np.append(values.take(self.order), 0)
        storage = np.zeros((n_segments + 1, sizeof(Segment)), np.uint8)
        listed = empty_ints(min(p.starts[p.first[n]], n_segments * (n_segments + 1)) + 1)
        cdef double* v = doubles(ordered)
        cdef Segment* segments = <Segment*>data_of(storage)  # the last is the mean's
        cdef int32_t* sources = ints(listed)
        with nogil:
            list_sources(p, n, segments, sources)
            while n_swept and spent < min(budget, advanced_at + patience):
                n_passes, n_swept, front = n_passes + 1, 0, n_segments
                significant, most = most / 8, 0
                change, v[n] = v[n], spread_value(&self.model.m, v)
                record_change(segments + n_segments, fabs(v[n] - change), threshold, now)
                for i in range(n_segments):
                    segment = i if n_passes % PERIOD else n_segments - 1 - i
                    k, stop, now = segments[segment].listed, segments[segment + 1].listed, now + 1
                    while k < stop and segments[sources[k]].changed_at < segments[segment].swept_at:
                        k += 1
                    if k < stop or n_passes == 1:
                        k = segment * SEGMENT
                        change = sweep(p, v, k, min(n, k + SEGMENT), n_passes % PERIOD == 0)
                        record_change(segments + segment, change, threshold, now)
                        n_swept, most = n_swept + 1, max(most, change)
                        segments[segment].swept_at = now
                        front = min(front, segment) if change >= significant else front
                # A pass that skips nothing counts double: the model probably has no goal.
                advanced_at -= n_swept == n_segments
                spent += n_swept / <double>n_segments + 0.01
                if last_front + n_segments // 100 < front < n_segments:
                    last_front, advanced_at = front, spent
                check_interrupt(&work, 2 * n_swept * per_segment + n_segments + 100)
        values[self.order] = ordered[:n]
        return n_swept == 0


cdef inline void record_change(
    Segment* segment, double change, double threshold, Py_ssize_t now
) noexcept nogil:
    segment.change += change
    if segment.change > threshold:
        segment.change, segment.changed_at = 0, now


cdef void list_sources(Packed* p, Py_ssize_t n, Segment* segments, int32_t* sources) noexcept nogil:
    cdef Py_ssize_t n_segments = (n + SEGMENT - 1) // SEGMENT, segment, first, i, source, size = 0
    for segment in range(n_segments):
        first = segment * SEGMENT
        for i in range(p.starts[p.first[first]], p.starts[p.first[min(n, first + SEGMENT)]]):
            if p.weights[i]:
                source = n_segments if p.columns[i] == n else <size_t>p.columns[i] // SEGMENT
                sources[size], size = source, size + (segments[source].reader <= segment)
                segments[source].reader = segment + 1
        segments[segment + 1].listed = size


cdef inline Py_ssize_t longest(const Arrays* m, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """The most entries that a pair has, in the group that begins at `first`."""
    cdef Py_ssize_t pair, most = 0
    for pair in range(first, min(stop, first + WIDTH)):
        most = max(most, m.indptr[row_of(m, pair) + 1] - m.indptr[row_of(m, pair)])
        scalar()
    return most + (m.spread != NULL)


cdef void pack(Arrays m, Packed p, const int32_t* order, int32_t* rank) noexcept nogil:
    cdef Py_ssize_t n = m.n_states, place, s, pair, row, i, lane, at, first, stop, group = -1
    cdef double scale
    for place in range(n):
        rank[order[place]] = place
    for place in range(n):
        s = order[place]
        if place + 16 < n:
            pair = first_pair(&m, order[place + 16])
            prefetch(m.rewards + pair)
            prefetch(m.indptr + pair if m.row == NULL else m.row + pair)
            i = m.indptr[row_of(&m, first_pair(&m, order[place + 8]))]
            prefetch(m.indices + i)
            prefetch(m.data + i)
            prefetch(m.data + i + 8)
        first, stop = first_pair(&m, s), first_pair(&m, s + 1)
        for pair in range(first, stop):
            row, lane, scale = row_of(&m, pair), <size_t>(pair - first) % WIDTH, 1
            if lane == 0:
                group += 1
                p.starts[group + 1] = p.starts[group] + WIDTH * longest(&m, pair, stop)
            for i in range(m.indptr[row], m.indptr[row + 1]):
                if m.indices[i] == s:
                    scale = 1 / (1 - m.gamma * min(m.data[i], 1.0))
                scalar()
            p.rewards[group * WIDTH + lane], at = m.rewards[pair] * scale, p.starts[group] + lane
            for i in range(m.indptr[row], m.indptr[row + 1]):
                p.columns[at] = rank[m.indices[i]]
                p.weights[at], at = (m.indices[i] != s) * m.gamma * scale * m.data[i], at + WIDTH
                scalar()
            if m.spread != NULL:
                p.columns[at], p.weights[at] = n, m.gamma * scale * m.spread[row]
        p.first[place + 1] = group + 1


cdef wide_double sweep(
    const Packed* packed, double* v, Py_ssize_t first, Py_ssize_t stop, bint backwards
) noexcept nogil:
    """Backs up states first to stop in turn, and returns the largest change."""
    cdef Packed p = packed[0]
    cdef Lanes q, tops
    cdef double best, change = 0
    cdef Py_ssize_t step, s, group, i
    for step in range(stop - first):
        s, tops = stop - 1 - step if backwards else first + step, ZEROS - INFINITY
        for group in range(p.first[s], p.first[s + 1]):
            prefetch(p.weights + p.starts[group] + 256)
            prefetch(p.columns + p.starts[group] + 256)
            prefetch(p.rewards + group * WIDTH + 128)
            q, i = load(p.rewards + group * WIDTH), p.starts[group]
            while i < p.starts[group + 1]:
                q, i = q + load(p.weights + i) * gathered(v, p.columns + i), i + WIDTH
            tops = if_above(q, tops, q, tops)
        best = lane_of(tops, 0)
        for i in range(1, WIDTH):
            best = max(best, lane_of(tops, i))
        change, v[s] = max(change, fabs(best - v[s])), best
    return change
