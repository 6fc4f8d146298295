"""Iterative solution of (I - gamma P) x = d, for the rows that a policy takes.

x only corrects values that a true backup then checks, so float32 usually serves.
"""

import numpy as np

cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fastelrl._kernels.buffers cimport listen
from fastelrl._kernels.lanes cimport prefetch
from fastelrl._kernels.model cimport (
    LONG, Arrays, Extent, Model, doubles, extent, ints, row_of, scalar,
)
from fastelrl._kernels.planning.bellman cimport row_times
from fastelrl._kernels.simd cimport wide_int, wide_void

cnp.import_array()

cdef enum:
    SLICE = 8
    STRIDE = 32  # between the states of a slice
    TILE = SLICE * STRIDE  # every vector is padded with zeros to a multiple of this
    LANES = 32
    N_PARTS = 16
    AHEAD = 16  # how many states early a row is fetched

cdef enum:  # the vectors
    BOOST, D, X, R, SPREAD

cdef double TINY = 1e-15  # added where float32 might otherwise sink into slow subnormals


cdef struct System:
    # Long rows are read from the model. Short ones are copied in slices of 8, interleaved and
    # padded to the longest. A slice has states i, i + STRIDE, ..., so that a sweep runs through
    # eight stretches of states side by side; the vectors are then in that order too.
    const Arrays* m
    Py_ssize_t size, n_entries
    int32_t* policy
    Py_ssize_t* starts
    int32_t* columns  # NULL where rows are long
    void* weights
    double* ahead  # of each shared long row, and
    int32_t* pass_of  # the pass that found it
    Py_ssize_t n_passes
    double middle, scale  # d is shifted and divided by these, so that its largest entry is 1
    double deflation  # where nothing ends, this times mean(x) is added to each equation
    double gain  # what sweeps there and back make of d = 1, on average; 0 if out of date
    double residual  # about the largest entry of d - (I - gamma P) x


cdef class PolicySystem:
    """Where nothing ends, x is found only up to a constant: that removes the slowest mode."""

    cdef Model model
    cdef System system
    cdef cnp.ndarray vectors, policy, starts, columns, weights, ahead, pass_of
    cdef readonly bint single, sliced

    def __cinit__(self, Model model, bint roughly):
        cdef const Arrays* m = &model.m
        cdef Py_ssize_t size = (m.n_states + TILE - 1) // TILE * TILE
        cdef Py_ssize_t n_vectors = SPREAD + (m.spread != NULL)
        self.model, self.system.m, self.system.size = model, m, size
        # A copy of shared rows could be far larger than the model.
        self.sliced = m.mean_row <= LONG and m.longest_row < 64 if m.row else m.mean_row <= 3 * LONG
        self.sliced &= m.indptr != NULL
        # Nearer to 1, rounding the probabilities to float32 would disturb the correction.
        self.single = roughly and self.sliced and m.contraction <= 1 - 2e-5
        self.vectors = np.zeros(n_vectors * size, np.float32 if self.single else np.float64)
        self.policy = np.full(m.n_states, -1, np.int32)
        self.system.policy = ints(self.policy)
        self.starts = np.zeros(size // SLICE + 1, np.intp)
        self.system.starts = <Py_ssize_t*>self.starts.data
        if m.row != NULL and not self.sliced:
            self.ahead, self.pass_of = np.empty(m.n_rows), np.zeros(m.n_rows, np.int32)
        self.system.ahead, self.system.pass_of = doubles(self.ahead), ints(self.pass_of)

    residual = property(lambda self: (<PolicySystem>self).system.residual)  # relative to d
    n_passes = property(lambda self: (<PolicySystem>self).system.n_passes)  # over the rows, so far
    n_entries = property(lambda self: (<PolicySystem>self).system.n_entries)  # read in a pass

    def solve(self, policy, target, values, double goal, Py_ssize_t max_passes, double slow):
        """Finds x for d = target - values: by `relax`, or by `bicgstab` if `slow` is 0."""
        cdef System* system = &self.system
        cdef const int32_t* pairs = ints(policy)
        cdef const double* wanted = doubles(target)
        cdef const double* given = doubles(values)
        if self.sliced and (make_room(system, pairs) or self.columns is None):
            self.columns = self.weights = None
            self.columns = np.zeros(system.n_entries, np.int32)
            self.weights = np.zeros(system.n_entries, self.vectors.dtype)
            system.columns, system.weights = ints(self.columns), self.weights.data
            self.policy.fill(-1)
        room = np.empty(4 * system.size * (slow == 0), self.vectors.dtype)
        cdef void* spare = doubles(room)
        with nogil:
            if self.single:
                start(system, <float*>self.vectors.data, pairs, wanted, given)
                if slow:
                    relax(system, <float*>self.vectors.data, goal, max_passes, slow)
                else:
                    bicgstab(system, <float*>self.vectors.data, <float*>spare, goal, max_passes)
            else:
                start(system, <double*>self.vectors.data, pairs, wanted, given)
                if slow:
                    relax(system, <double*>self.vectors.data, goal, max_passes, slow)
                else:
                    bicgstab(system, <double*>self.vectors.data, <double*>spare, goal, max_passes)

    def add_to(self, values):
        """values += x. Returns the constant that x lacks."""
        if self.single:
            return add_to(&self.system, <float*>self.vectors.data, doubles(values))
        return add_to(&self.system, <double*>self.vectors.data, doubles(values))


cdef inline Py_ssize_t interleaved(size_t s) noexcept nogil:
    return s - s % TILE + s % STRIDE * SLICE + s % TILE // STRIDE


cdef inline Py_ssize_t place_of(const System* system, Py_ssize_t s) noexcept nogil:
    return s if system.columns == NULL else interleaved(s)


cdef bint make_room(System* system, const int32_t* policy) noexcept nogil:
    """Widens the slices that are too narrow for the policy. Returns whether any was."""
    cdef const Arrays* m = system.m
    cdef Py_ssize_t[STRIDE] rooms
    cdef Py_ssize_t* starts = system.starts
    cdef Py_ssize_t tile, i, s, row, before = 0
    for tile in range(system.size // TILE):
        for i in range(STRIDE):
            rooms[i], before = starts[i + 1] - before, starts[i + 1]
        for s in range(tile * TILE, min(m.n_states, (tile + 1) * TILE)):
            if policy[s] != system.policy[s]:
                row, i = row_of(m, policy[s]), <size_t>s % STRIDE
                rooms[i] = max(rooms[i], SLICE * <Py_ssize_t>(m.indptr[row + 1] - m.indptr[row]))
        for i in range(STRIDE):
            starts[i + 1] = starts[i] + rooms[i]
        starts += STRIDE
    system.n_entries = starts[0]
    return starts[0] > before


cdef inline void pack(System* system, Arrays* m, floating* vectors, Py_ssize_t s) noexcept nogil:
    """Takes in the row of a state."""
    cdef Py_ssize_t row = row_of(m, system.policy[s]), i = place_of(system, s), k, at
    cdef floating* weights = <floating*>system.weights
    cdef double stay = 0
    if m.indptr == NULL:
        stay = m.data[row * m.n_states + s]
    elif system.columns == NULL:
        for k in range(m.indptr[row], m.indptr[row + 1]):
            if m.indices[k] == s or m.indices[k] > s and m.is_sorted:
                stay = m.data[k] * (m.indices[k] == s)
                break
    else:
        at = system.starts[<size_t>i // SLICE] + <size_t>i % SLICE
        for k in range(m.indptr[row], m.indptr[row + 1]):
            system.columns[at], weights[at] = interleaved(m.indices[k]), m.gamma * m.data[k]
            at, stay = at + SLICE, m.data[k] if m.indices[k] == s else stay
            scalar()
        while at < system.starts[<size_t>i // SLICE + 1]:
            weights[at], at = 0, at + SLICE
            scalar()
    vectors[BOOST * system.size + i] = 1 / max(1 - m.gamma * stay, 1e-3) if stay else 1
    if m.spread != NULL:
        vectors[SPREAD * system.size + i] = m.gamma * m.spread[row]


cdef wide_void start(
    System* shared, floating* vectors, const int32_t* policy, const double* target,
    const double* values,
) noexcept nogil:
    cdef System system = shared[0]
    cdef Arrays m = system.m[0]
    cdef floating* d = vectors + D * system.size
    cdef Py_ssize_t s, ahead, n = m.n_states, n_packed = 0, n_sampled = min(n, 64) * m.continuing
    cdef Extent given = extent(target, values, n)
    cdef double middle = 0, tiny = TINY * (floating is float)
    for s in range(n_sampled):
        middle += (target[s * n // n_sampled] - values[s * n // n_sampled]) / n_sampled
    cdef double scale = max(given.high - middle, middle - given.low, 1e-300), inverse = 1 / scale
    for s in range(n):
        d[place_of(&system, s)] = (target[s] - values[s] - middle) * inverse + tiny
        if policy[s] != system.policy[s]:
            if m.indptr != NULL and s + AHEAD < n:
                ahead = m.indptr[row_of(&m, policy[s + AHEAD])]
                prefetch(m.data + ahead)
                prefetch(m.data + ahead + 7)
                prefetch(m.indices + ahead)
            system.policy[s], n_packed = policy[s], n_packed + 1
            pack(&system, &m, vectors, s)
    shared.gain *= 50 * n_packed < n
    shared.middle, shared.scale, shared.residual = middle, scale, 1
    if system.columns == NULL:
        shared.n_entries = <Py_ssize_t>(min(n, m.n_rows) * m.mean_row)


cdef double add_to(const System* system, const floating* vectors, double* values) noexcept nogil:
    cdef const floating* x = vectors + X * system.size
    cdef double scale = system.scale
    cdef Py_ssize_t s
    for s in range(system.m.n_states):
        values[s] += scale * x[place_of(system, s)]
    scale *= system.deflation * mean_of(system, x, system.size)
    return (system.middle + scale) / (1 - system.m.gamma) if system.m.continuing else 0


cdef inline double inner(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """a . b, or the sum of a if b is NULL."""
    cdef floating[LANES] lanes
    cdef double total = 0
    cdef Py_ssize_t i, lane
    memset(lanes, 0, sizeof(lanes))
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += a[i * LANES + lane] * (<floating>1 if b == NULL else b[i * LANES + lane])
    for lane in range(LANES // 4):
        total += (lanes[lane] + lanes[lane + 8]) + (lanes[lane + 16] + lanes[lane + 24])
    return total


cdef inline double largest(const floating* a, Py_ssize_t n) noexcept nogil:
    cdef floating[LANES] lanes
    cdef Py_ssize_t i, lane
    memset(lanes, 0, sizeof(lanes))
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] = max(lanes[lane], a[i * LANES + lane], -a[i * LANES + lane])
    for lane in range(1, LANES):
        lanes[0] = max(lanes[0], lanes[lane])
    return lanes[0]


cdef inline double mean_of(const System* system, const floating* x, Py_ssize_t n) noexcept nogil:
    """What n entries add to the mean, where the equations need it."""
    if system.m.continuing or system.m.spread != NULL:
        return inner(x, <floating*>NULL, n) / system.m.n_states
    return 0


cdef wide_void sweep(
    System* shared, const floating* vectors, floating* x, floating* r, floating forcing,
    floating lift, floating mean, Py_ssize_t first, Py_ssize_t stop, bint backwards,
) noexcept nogil:
    """r = forcing d + lift + gamma P x - x, at places first to stop.

    If r is NULL, each equation is instead solved for its own x, in turn.
    """
    cdef System system = shared[0]
    cdef Arrays m = system.m[0]
    cdef const floating* boost = vectors + BOOST * system.size
    cdef const floating* weights
    cdef const int32_t* columns
    cdef floating[SLICE] sums
    cdef Py_ssize_t step, i, lane, row, at, reach = -1024 if backwards else 1024
    for step in range((stop - first) // SLICE):
        i = stop - SLICE * (step + 1) if backwards else first + SLICE * step
        for lane in range(SLICE):
            sums[lane] = forcing * vectors[D * system.size + i + lane] + lift - x[i + lane]
        for lane in range(SLICE if m.spread != NULL else 0):
            sums[lane] += vectors[SPREAD * system.size + i + lane] * mean
        if floating is double and system.columns == NULL:
            for lane in range(SLICE):
                at = i + (SLICE - 1 - lane if backwards else lane)
                if at < m.n_states:
                    row = row_of(&m, system.policy[at])
                    if system.ahead == NULL:
                        sums[at - i] += m.gamma * row_times(&m, row, x, 0)
                    else:
                        if system.pass_of[row] != <int32_t>(system.n_passes + 1):
                            system.ahead[row] = m.gamma * row_times(&m, row, x, 0)
                            system.pass_of[row] = <int32_t>(system.n_passes + 1)
                        sums[at - i] += system.ahead[row]
                    if r == NULL:
                        x[at] += sums[at - i] * boost[at]
                        sums[at - i] = 0
        else:
            weights = <floating*>system.weights + system.starts[<size_t>i // SLICE]
            columns = system.columns + system.starts[<size_t>i // SLICE]
            while columns < system.columns + system.starts[<size_t>i // SLICE + 1]:
                for lane in range(SLICE):
                    sums[lane] += weights[lane] * x[columns[lane]]
                prefetch(weights + reach)
                prefetch(columns + reach)
                weights += SLICE
                columns += SLICE
                scalar()
        if r == NULL:
            for lane in range(SLICE):
                sums[lane] = x[i + lane] + sums[lane] * boost[i + lane]
            memcpy(x + i, sums, sizeof(sums))
        else:
            for lane in range(SLICE):
                sums[lane] = sums[lane] if boost[i + lane] > 0 else 0
            memcpy(r + i, sums, sizeof(sums))


cdef wide_int relax(
    System* system, floating* vectors, double goal, Py_ssize_t max_steps, double slow
) except -1 nogil:
    """Steps of x = d + gamma P x, up to the goal or until three leave `slow` of the residual.

    While that is below 1, parts of x are updated in turn: faster, but not sure to converge.
    """
    cdef Py_ssize_t n = system.size, step, i, first, stop, work = 0
    cdef Py_ssize_t part = (n // N_PARTS // LANES + 1) * LANES if slow < 1 and system.columns else n
    cdef floating* x = vectors + X * n
    cdef floating* r = vectors + R * n
    memcpy(x, vectors + D * n, n * sizeof(floating))
    cdef double mean = mean_of(system, x, n), earlier = 1, moved = 1, before
    system.deflation = system.m.gamma * system.m.continuing
    for step in range(max_steps):
        first, before = 0, moved
        while first < n:
            stop = min(n, first + part)
            sweep(system, vectors, x, r, 1, -system.deflation * mean, mean, first, stop, False)
            for i in range(first, stop):
                x[i] += r[i]
            mean += mean_of(system, r + first, stop - first)
            first = stop
        moved = largest(r, n)
        system.n_passes += 1
        system.residual = moved * min(moved / before, 1.0) if moved else 0  # the next move, about
        if system.residual <= goal or step % 3 == 2 and not moved <= slow * earlier:
            break
        earlier = moved if step % 3 == 2 else earlier
        listen(&work, system.n_entries + n)
    return 0


cdef inline void there_and_back(
    System* system, const floating* vectors, floating* x, double forcing, double lift, double mean
) noexcept nogil:
    cdef bint backwards
    for backwards in range(2):
        sweep(system, vectors, x, <floating*>NULL, forcing, lift, mean, 0, system.size, backwards)
        system.n_passes += 1


cdef inline void apply(
    System* system, const floating* vectors, const floating* x, floating* out
) noexcept nogil:
    """out = x, less what the sweeps make of it where d = 0."""
    cdef Py_ssize_t i
    cdef double mean = mean_of(system, x, system.size)
    memcpy(out, x, system.size * sizeof(floating))
    cdef double lift = TINY * (floating is float) - system.deflation * mean
    there_and_back(system, vectors, out, 0, lift, mean)
    for i in range(system.size):
        out[i] = x[i] - out[i]


cdef wide_int bicgstab(
    System* system, floating* vectors, floating* room, double goal, Py_ssize_t max_passes
) except -1 nogil:
    """BiCGSTAB (van der Vorst, 1992) on symmetric Gauss-Seidel. It keeps its best x."""
    cdef Py_ssize_t n = system.size, i, stop = system.n_passes + max_passes, work = 0
    cdef floating* best = vectors + X * n
    cdef floating* r = vectors + R * n
    cdef floating* x = room
    cdef floating* Ar = room + n
    cdef floating* p = room + 2 * n
    cdef floating* Ap = room + 3 * n
    cdef floating* shadow = vectors + D * n  # d is needed only for the first residual
    cdef floating alpha, beta, omega
    cdef double rho, previous, residual, unit
    memset(best, 0, 2 * n * sizeof(floating))
    memset(x, 0, 2 * n * sizeof(floating))
    if system.m.continuing and not system.gain:
        there_and_back(system, vectors, Ar, 0, 1, 0)
        system.gain = mean_of(system, Ar, n)
    system.deflation = 1 / system.gain if system.gain else 0  # the constant's eigenvalue: about 1
    there_and_back(system, vectors, r, 1, 0, 0)
    system.residual = max(1.0, largest(r, n))
    # The sweeps magnify a residual into an error. A rough goal need not allow for all of that.
    unit = sqrt(system.residual) if goal > 2e-3 else 1
    goal *= unit
    memcpy(shadow, r, n * sizeof(floating))
    memcpy(p, r, n * sizeof(floating))
    rho = inner(r, r, n)
    while system.residual > goal and system.n_passes < stop:
        apply(system, vectors, p, Ap)
        alpha = rho / inner(shadow, Ap, n)
        for i in range(n):
            r[i] -= alpha * Ap[i]
        omega = 0
        if not largest(r, n) <= goal:
            apply(system, vectors, r, Ar)
            omega = inner(Ar, r, n) / max(inner(Ar, Ar, n), 1e-300)
        for i in range(n):
            x[i] += alpha * p[i] + omega * r[i]
            r[i] -= omega * Ar[i]
        previous, rho, residual = rho, inner(shadow, r, n), largest(r, n)
        if rho != rho or not residual < 1e4 * system.residual:
            break
        if residual < system.residual:
            system.residual = residual
            memcpy(best, x, n * sizeof(floating))
        beta = rho / previous * alpha / omega
        for i in range(n):
            p[i] = r[i] + beta * (p[i] - omega * Ap[i])
        listen(&work, 4 * system.n_entries + 8 * n)
    system.residual /= unit
    return 0
