"""Gauss-Seidel value iteration, which solves self-loops exactly and skips what has settled."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.planning.bellman cimport Model, Rows, listen, spread_value
from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, lane_of, load, prefetch, store
from fastelrl._kernels.simd cimport wide_double

cnp.import_array()

cdef enum:
    BLOCK = 32  # states that are swept or skipped together
    PERIOD = 8  # one pass in so many runs backwards
    AHEAD = 8  # how many states early their rows are fetched


cdef struct Packed:
    # A group of WIDTH actions shares one list of successors, with a vector of weights for each.
    # States are numbered in the order of the sweep. Column S stands for the mean value.
    Py_ssize_t n_groups  # in each state
    double* rewards
    Py_ssize_t* starts
    int32_t* columns
    double* weights


cdef struct Pass:
    double share  # of the blocks, that were swept
    double moved  # the largest change
    Py_ssize_t front  # the first block that moved notably


cdef class Sweeps:
    cdef Model model
    cdef Packed packed
    cdef list arrays
    cdef const int32_t[::1] order
    cdef double[::1] v
    # Who reads each block, as linked lists of (block, next link). The last block is the mean.
    cdef int32_t[::1] first_reader
    cdef int32_t[:, ::1] readers
    cdef double[::1] unseen  # by how much each block's successors have moved since its last sweep

    def __cinit__(self, Model model, const int32_t[::1] order):
        cdef const Rows* m = &model.rows
        cdef Py_ssize_t n = m.n_states, n_groups = (m.n_actions + WIDTH - 1) // WIDTH
        cdef Py_ssize_t n_blocks = (n + BLOCK - 1) // BLOCK, room = m.n_entries + n * n_groups + 1
        self.model, self.order, self.arrays = model, order, []
        self.packed = Packed(
            n_groups,
            <double*>self.keep(np.empty(n * n_groups * WIDTH)),
            <Py_ssize_t*>self.keep(np.zeros(n * n_groups + 1, np.intp)),
            <int32_t*>self.keep(np.empty(room, np.int32)),
            <double*>self.keep(np.empty(room * WIDTH)),
        )
        self.v, self.unseen = np.empty(n + 1), np.empty(n_blocks)
        self.first_reader = np.full(n_blocks + 1, -1, np.int32)
        self.readers = np.empty((min(room, n_blocks * (n_blocks + 1)), 2), np.int32)
        cdef int32_t[::1] rank = np.empty(n + 1, np.int32)
        cdef Py_ssize_t[::1] slots = np.full(n + 1, -1, np.intp)
        with nogil:
            self.pack(&rank[0], &slots[0])
            self.link_blocks()

    cdef void* keep(self, cnp.ndarray array):
        self.arrays.append(array)
        return cnp.PyArray_DATA(array)

    cdef int pack(self, int32_t* rank, Py_ssize_t* slots) except -1 nogil:
        cdef Rows m = self.model.rows
        cdef Packed p = self.packed
        cdef Py_ssize_t n = m.n_states, place, s, group, lane, action, row, i, start, filled = 0
        cdef int32_t column
        cdef double stay, scale, unheard = 0
        for place in range(n):
            rank[self.order[place]] = place
        for place in range(n):
            s = self.order[place]
            if place + 2 * AHEAD < n:
                fetch_rows(&m, self.order[place + AHEAD], self.order[place + 2 * AHEAD])
            for group in range(place * p.n_groups, (place + 1) * p.n_groups):
                start = filled
                for lane in range(WIDTH):
                    action = (group - place * p.n_groups) * WIDTH + lane
                    row = s * m.n_actions + action
                    if action >= m.n_actions or m.rewards[row] == -INFINITY:
                        p.rewards[group * WIDTH + lane] = -INFINITY
                        continue
                    stay = 0
                    for i in range(m.indptr[row], m.indptr[row + 1]):
                        if m.indices[i] == s:
                            stay = m.data[i]
                    scale = 1 / (1 - m.gamma * stay)
                    p.rewards[group * WIDTH + lane] = m.rewards[row] * scale
                    scale *= m.gamma
                    for i in range(m.indptr[row], m.indptr[row + 1]):
                        if m.indices[i] != s:
                            column = rank[m.indices[i]]
                            put(&p, slots, start, &filled, column, lane, m.data[i] * scale)
                    if m.spread != NULL and m.spread[row] != 0:
                        put(&p, slots, start, &filled, n, lane, m.spread[row] * scale)
                p.starts[group + 1] = filled
                listen(&unheard, 20 * (filled - start))
        return 0

    cdef void link_blocks(self) noexcept nogil:
        cdef Py_ssize_t n = self.model.rows.n_states, n_blocks = self.unseen.shape[0]
        cdef Py_ssize_t block, i, source, link, n_links = 0
        cdef const Packed* p = &self.packed
        for block in range(n_blocks):
            for i in range(
                p.starts[block * BLOCK * p.n_groups],
                p.starts[min(n, (block + 1) * BLOCK) * p.n_groups],
            ):
                source = n_blocks if p.columns[i] == n else p.columns[i] // BLOCK
                link = self.first_reader[source]
                if link < 0 or self.readers[link, 0] != block:
                    self.readers[n_links, 0], self.readers[n_links, 1] = block, link
                    self.first_reader[source] = n_links
                    n_links += 1

    cdef void tell_readers(self, Py_ssize_t block, double moved) noexcept nogil:
        cdef Py_ssize_t link = self.first_reader[block]
        while link >= 0:
            self.unseen[self.readers[link, 0]] += moved
            link = self.readers[link, 1]

    def run(self, double[::1] values, double threshold, double budget, double patience):
        """Sweeps in place until nothing moves by `threshold`, and returns whether that was reached.

        It gives up when `budget` full sweeps' work is spent, or `patience` of them go by without
        an advance of the front, behind which little moves any more.
        """
        cdef Py_ssize_t n = values.shape[0], n_blocks = self.unseen.shape[0]
        cdef Py_ssize_t place, n_passes = 0, milestone = 0
        cdef double spent = 0, advanced_at = 0, unheard = 0
        cdef double entries = self.packed.starts[n * self.packed.n_groups]
        cdef Pass last = Pass(1, 0, 0)
        with nogil:
            for place in range(n):
                self.v[place] = values[self.order[place]]
            self.v[n] = 0
            self.unseen[:] = INFINITY
            while last.share and spent < min(budget, advanced_at + patience):
                n_passes += 1
                last = self.make_pass(threshold, last.moved / 8, n_passes % PERIOD == 0)
                # Passes that can skip nothing are seldom the way: most likely there is no goal.
                advanced_at -= last.share == 1
                spent += last.share + 0.01
                if last.front > milestone + n_blocks // 100:
                    milestone, advanced_at = last.front, spent
                listen(&unheard, 2 * entries * last.share + n)
            for place in range(n):
                values[self.order[place]] = self.v[place]
        return last.share == 0

    cdef Pass make_pass(self, double threshold, double notable, bint backwards) noexcept nogil:
        cdef Py_ssize_t n = self.model.rows.n_states, n_blocks = self.unseen.shape[0]
        cdef Py_ssize_t i, block, n_swept = 0, front = n_blocks
        cdef double moved, most = 0, mean = spread_value(&self.model.rows, &self.v[0])
        self.tell_readers(n_blocks, fabs(mean - self.v[n]))
        self.v[n] = mean
        for i in range(n_blocks):
            block = n_blocks - 1 - i if backwards else i
            if self.unseen[block] > threshold:
                self.unseen[block] = 0
                moved = sweep(
                    &self.packed, &self.v[0], block * BLOCK, min(n, (block + 1) * BLOCK), backwards
                )
                self.tell_readers(block, moved)
                n_swept, most = n_swept + 1, max(most, moved)
                if moved >= notable:
                    front = min(front, block)
        return Pass(n_swept / <double>n_blocks, most, front if front < n_blocks else 0)


cdef inline void fetch_rows(const Rows* m, Py_ssize_t soon, Py_ssize_t later) noexcept nogil:
    cdef Py_ssize_t start = m.indptr[soon * m.n_actions]
    prefetch(m.indptr + later * m.n_actions)
    prefetch(m.rewards + soon * m.n_actions)
    prefetch(m.indices + start)
    prefetch(m.indices + start + 11)
    prefetch(m.data + start)
    prefetch(m.data + start + 8)


cdef inline void put(
    Packed* p, Py_ssize_t* slots, Py_ssize_t start, Py_ssize_t* filled, int32_t column,
    Py_ssize_t lane, double weight,
) noexcept nogil:
    """Sets a weight in the group that begins at `start`, and adds the successor if it is new."""
    if slots[column] < start:
        slots[column], p.columns[filled[0]] = filled[0], column
        store(p.weights + filled[0] * WIDTH, ZEROS)
        filled[0] += 1
    p.weights[slots[column] * WIDTH + lane] = weight


cdef wide_double sweep(
    const Packed* packed, double* v, Py_ssize_t first, Py_ssize_t stop, bint backwards
) noexcept nogil:
    """Backs up states first to stop in turn, and returns the largest change."""
    cdef Packed p = packed[0]
    cdef Lanes q
    cdef double best, top, moved = 0
    cdef Py_ssize_t step, s, group, i, lane
    for step in range(stop - first):
        s = stop - 1 - step if backwards else first + step
        best = -INFINITY
        for group in range(s * p.n_groups, (s + 1) * p.n_groups):
            q = load(p.rewards + group * WIDTH)
            for i in range(p.starts[group], p.starts[group + 1]):
                q += load(p.weights + i * WIDTH) * v[p.columns[i]]
            top = lane_of(q, 0)
            for lane in range(1, WIDTH):
                top = max(top, lane_of(q, lane))
            best = max(best, top)
        moved = max(moved, fabs(best - v[s]))
        v[s] = best
    return moved


def repeated_rewards(Model model):
    """For each state, the most that its reward would sum to if every step were like this one.

    The least of these bounds every optimal value from below.
    """
    cdef const Rows* m = &model.rows
    cdef Py_ssize_t s, row
    result = np.full(m.n_states, -INFINITY)
    cdef double[::1] best = result
    with nogil:
        for s in range(m.n_states):
            for row in range(s * m.n_actions, (s + 1) * m.n_actions):
                best[s] = max(best[s], m.rewards[row] / (1 - m.gamma * (1 - m.ending[row])))
    return result
