"""Iterative solution of (I - gamma P) x = d, for the rows that a policy takes.

x only corrects values that a true backup then checks, so float32 usually serves.
"""

import numpy as np

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastelrl._kernels.planning.bellman cimport Extent, Model, Rows, extent, fetch_row, listen
from fastelrl._kernels.simd cimport wide_int, wide_void
from fastelrl._kernels.vectors cimport dot

cnp.import_array()

cdef enum:
    SLICE = 8
    LANES = 32
    N_PARTS = 16
    AHEAD = 32  # how many states early a row is fetched

cdef double TINY = 1e-15  # added where float32 might otherwise sink into slow subnormals

cdef enum:  # the vectors, each padded with zeros to a multiple of LANES
    SHARE, D, X, R, SPARE, SHADOW, P, AP, BEST, N_VECTORS


cdef struct System:
    # Sparse rows are packed in slices of 8, interleaved and padded to the slice's longest.
    # Dense rows are copied only to make them float32.
    const Rows* rows
    Py_ssize_t size, n_entries
    Py_ssize_t* policy
    Py_ssize_t* starts
    Py_ssize_t* widths
    int32_t* columns
    void* weights
    void* vectors
    double middle, scale  # d is shifted and divided by these, so that its largest entry is 1
    double residual  # the largest entry of r = d - (I - gamma P) x
    Py_ssize_t n_products


cdef class PolicySystem:
    """Where nothing ends, x is found only up to a constant: that removes the slowest mode."""

    cdef Model model
    cdef System system
    cdef bint single
    cdef list arrays

    def __cinit__(self, Model model, bint single):
        cdef System* system = &self.system
        cdef Py_ssize_t size = (model.rows.n_states + LANES - 1) // LANES * LANES, room
        self.model, self.single, self.arrays = model, single, []
        kind = np.float32 if self.single else np.float64
        system.rows, system.size = &model.rows, size
        system.vectors = self.keep(np.zeros(N_VECTORS * size, kind))
        system.policy = <Py_ssize_t*>self.keep(np.full(model.rows.n_states, -1, np.intp))
        system.starts = <Py_ssize_t*>self.keep(np.zeros(size // SLICE, np.intp))
        system.widths = <Py_ssize_t*>self.keep(np.zeros(size // SLICE, np.intp))
        if model.is_dense:
            system.n_entries, room = model.rows.n_states**2, single * model.rows.n_states * size
        else:
            room = reserve(system)
            system.columns = <int32_t*>self.keep(np.empty(room, np.int32))
        system.weights = self.keep(np.empty(room, kind))

    cdef void* keep(self, cnp.ndarray array):
        self.arrays.append(array)
        return cnp.PyArray_DATA(array)

    @property
    def residual(self):
        """Relative to that at `start`."""
        return self.system.residual

    @property
    def n_products(self):
        return self.system.n_products

    @property
    def n_entries(self):
        return self.system.n_entries

    def start(
        self, const Py_ssize_t[::1] policy, const double[::1] target, const double[::1] values
    ):
        """Sets x = d = target - values."""
        cdef System* system = &self.system
        with nogil:
            if self.single:
                start(system, <float*>system.vectors, &policy[0], &target[0], &values[0])
            else:
                start(system, <double*>system.vectors, &policy[0], &target[0], &values[0])

    def relax(self, double goal, Py_ssize_t max_steps, double slow):
        """Steps of x = d + gamma P x, up to the goal or until three leave `slow` of the residual.

        While that is below 1, parts of x are updated in turn: faster, but not sure to converge.
        """
        with nogil:
            if self.single:
                relax(&self.system, <float*>self.system.vectors, goal, max_steps, slow)
            else:
                relax(&self.system, <double*>self.system.vectors, goal, max_steps, slow)

    def bicgstab(self, double goal, Py_ssize_t max_products):
        """BiCGSTAB (van der Vorst, 1992). It can diverge, so it keeps the best x that it meets."""
        with nogil:
            if self.single:
                bicgstab(&self.system, <float*>self.system.vectors, goal, max_products)
            else:
                bicgstab(&self.system, <double*>self.system.vectors, goal, max_products)

    def add_to(self, double[::1] values):
        """values += x. Returns the constant that x lacks."""
        cdef double lacking
        with nogil:
            if self.single:
                lacking = add_to(&self.system, <float*>self.system.vectors, &values[0])
            else:
                lacking = add_to(&self.system, <double*>self.system.vectors, &values[0])
        return lacking


cdef Py_ssize_t reserve(System* system) noexcept nogil:
    """Gives each slice room for any policy, so that it can be rewritten alone."""
    cdef const Rows* m = system.rows
    cdef Py_ssize_t part, row, room = 0, n_rows = m.n_states * m.n_actions
    cdef int32_t longest
    for part in range(system.size // SLICE):
        longest = 0
        for row in range(part * SLICE * m.n_actions, min(n_rows, (part + 1) * SLICE * m.n_actions)):
            longest = max(longest, m.indptr[row + 1] - m.indptr[row])
        system.starts[part] = room
        room += SLICE * <Py_ssize_t>longest
    return room


cdef inline void narrow(const Rows* m, Py_ssize_t row, float* out, Py_ssize_t size) noexcept nogil:
    cdef const double* given = m.data + row * m.n_states
    cdef double gamma = m.gamma
    cdef Py_ssize_t i
    for i in range(m.n_states):
        out[i] = gamma * given[i] + TINY
    for i in range(m.n_states, size):
        out[i] = 0


cdef inline void pack(System* system, floating* share, const Py_ssize_t* policy) noexcept nogil:
    cdef Rows rows = system.rows[0]
    cdef const Rows* m = &rows
    cdef floating* weights = <floating*>system.weights
    cdef int32_t* columns = system.columns
    cdef Py_ssize_t part, s, row, i, place, first, stop, width, begin, length
    cdef bint changed
    for part in range(system.size // SLICE):
        first, stop = part * SLICE, min(m.n_states, (part + 1) * SLICE)
        changed = False
        for s in range(first, stop):
            changed |= policy[s] != system.policy[s]
        if not changed:
            continue
        width = 0
        for s in range(first, stop):
            row = s * m.n_actions + policy[s]
            if floating is float and m.indptr == NULL and policy[s] != system.policy[s]:
                narrow(m, row, <float*>weights + s * system.size, system.size)
            system.policy[s] = policy[s]
            share[s] = m.gamma * ((0 if m.spread == NULL else m.spread[row]) - m.continuing)
            if m.indptr != NULL:
                width = max(width, m.indptr[row + 1] - m.indptr[row])
                if s + AHEAD < m.n_states:
                    fetch_row(m, (s + AHEAD) * m.n_actions + policy[s + AHEAD])
        for s in range(first, first + SLICE if width else first):
            place, begin, length = system.starts[part] + s - first, 0, 0
            if s < stop:
                row = s * m.n_actions + policy[s]
                begin, length = m.indptr[row], m.indptr[row + 1] - m.indptr[row]
            for i in range(length):
                columns[place + SLICE * i] = m.indices[begin + i]
                weights[place + SLICE * i] = m.gamma * m.data[begin + i]
            for i in range(length, width):
                columns[place + SLICE * i], weights[place + SLICE * i] = first, 0
        system.n_entries += SLICE * (width - system.widths[part])
        system.widths[part] = width


cdef wide_void start(
    System* system, floating* vectors, const Py_ssize_t* policy, const double* target,
    const double* values,
) noexcept nogil:
    cdef floating* d = vectors + D * system.size
    cdef Py_ssize_t s, n = system.rows.n_states
    cdef Extent given = extent(target, values, n)
    cdef double inverse, middle = (given.low + given.high) / 2 if system.rows.continuing else 0
    pack(system, vectors + SHARE * system.size, policy)
    system.scale = max(given.high - middle, middle - given.low, 1e-300)
    system.middle, inverse = middle, 1 / system.scale
    for s in range(n):
        d[s] = (target[s] - values[s] - middle) * inverse + TINY
    memcpy(vectors + X * system.size, d, system.size * sizeof(floating))
    system.residual, system.n_products = 1, 0


cdef double add_to(const System* system, const floating* vectors, double* values) noexcept nogil:
    cdef const floating* x = vectors + X * system.size
    cdef const Rows* m = system.rows
    cdef double total = 0
    cdef Py_ssize_t s
    for s in range(m.n_states):
        values[s] += system.scale * x[s]
        total += x[s]
    if not m.continuing:
        return 0
    return (system.middle + m.gamma * system.scale * total / m.n_states) / (1 - m.gamma)


cdef inline double inner(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """a . b, or the sum of a if b is NULL."""
    cdef floating[LANES] lanes
    cdef double total = 0
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lanes[lane] = 0
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += a[i * LANES + lane] * (<floating>1 if b == NULL else b[i * LANES + lane])
    for lane in range(LANES // 2):
        lanes[lane] += lanes[lane + LANES // 2]
    for lane in range(LANES // 4):
        lanes[lane] += lanes[lane + LANES // 4]
    for lane in range(LANES // 8):
        total += lanes[lane] + lanes[lane + LANES // 8]
    return total


cdef inline double largest(const floating* a, Py_ssize_t n) noexcept nogil:
    """The largest |a|. Floats of one sign are ordered as their bits are, and integers vectorise."""
    cdef const unsigned char* raw = <const unsigned char*>a
    cdef int32_t short_bits, short_most = 0
    cdef long long long_bits, long_most = 0
    cdef floating result
    cdef Py_ssize_t i
    if floating is float:
        for i in range(n):
            memcpy(&short_bits, raw + 4 * i, 4)
            short_most = max(short_most, short_bits & 0x7FFFFFFF)
        memcpy(&result, &short_most, 4)
    else:
        for i in range(n):
            memcpy(&long_bits, raw + 8 * i, 8)
            long_most = max(long_most, long_bits & 0x7FFFFFFFFFFFFFFFLL)
        memcpy(&result, &long_most, 8)
    return result


cdef wide_void multiply(
    const System* system, const floating* x, floating mean, floating* out, Py_ssize_t first,
    Py_ssize_t stop,
) noexcept nogil:
    """out = gamma P x, from state `first` to `stop`."""
    cdef const Rows* m = system.rows
    cdef const floating* share = <floating*>system.vectors + SHARE * system.size
    cdef const floating* weights
    cdef const int32_t* columns
    cdef floating[SLICE] sums
    cdef Py_ssize_t part, s, lane, n = m.n_states
    if m.indptr == NULL:
        for s in range(first, min(stop, n)):
            if floating is double:
                out[s] = m.gamma * dot(m.data + (s * m.n_actions + system.policy[s]) * n, x, n)
            else:
                out[s] = inner(<float*>system.weights + s * system.size, x, system.size)
            out[s] += share[s] * mean
        return
    for part in range(first // SLICE, stop // SLICE):
        weights = <floating*>system.weights + system.starts[part]
        columns = system.columns + system.starts[part]
        for lane in range(SLICE):
            sums[lane] = share[part * SLICE + lane] * mean
        for _ in range(system.widths[part]):
            for lane in range(SLICE):
                sums[lane] += weights[lane] * x[columns[lane]]
            weights += SLICE
            columns += SLICE
        for lane in range(SLICE):
            out[part * SLICE + lane] = sums[lane]


cdef inline double mean_of(const System* system, const floating* x, Py_ssize_t n) noexcept nogil:
    """What n entries add to the mean, where the rows need it."""
    if system.rows.continuing or system.rows.spread != NULL:
        return inner(x, <floating*>NULL, n) / system.rows.n_states
    return 0


cdef wide_int relax(
    System* system, floating* vectors, double goal, Py_ssize_t max_steps, double slow
) except -1 nogil:
    cdef Py_ssize_t n = system.size, step, i, first, stop
    cdef Py_ssize_t part = (n // (N_PARTS * LANES) + 1) * LANES if slow < 1 else n
    cdef const floating* d = vectors + D * n
    cdef floating* x = vectors + X * n
    cdef floating* r = vectors + R * n
    cdef double mean = mean_of(system, x, n), earlier = system.residual, unheard = 0
    cdef double moved = system.residual, before
    for step in range(max_steps):
        first, before = 0, moved
        while first < n:
            stop = min(n, first + part)
            multiply(system, x, <floating>mean, r, first, stop)
            for i in range(first, stop):
                r[i] += d[i] - x[i]
                x[i] += r[i]
            mean += mean_of(system, r + first, stop - first)
            first = stop
        moved = largest(r, n)
        system.n_products += 1
        system.residual = moved * min(moved / before, 1.0) if moved else 0  # the next move, about
        if system.residual <= goal:
            break
        if step % 3 == 2:
            if not moved <= slow * earlier:
                break
            earlier = moved
        listen(&unheard, system.n_entries + n)
    return 0


cdef inline void apply(System* system, const floating* x, floating* out) noexcept nogil:
    """out = (I - gamma P) x"""
    cdef Py_ssize_t i
    multiply(system, x, <floating>mean_of(system, x, system.size), out, 0, system.size)
    for i in range(system.size):
        out[i] = x[i] - out[i]
    system.n_products += 1


cdef wide_int bicgstab(
    System* system, floating* vectors, double goal, Py_ssize_t max_products
) except -1 nogil:
    cdef Py_ssize_t n = system.size, i, stop = system.n_products + max_products
    cdef floating* x = vectors + X * n
    cdef floating* r = vectors + R * n
    cdef floating* Ar = vectors + SPARE * n
    cdef floating* shadow = vectors + SHADOW * n
    cdef floating* p = vectors + P * n
    cdef floating* Ap = vectors + AP * n
    cdef floating* best = vectors + BEST * n
    cdef floating alpha, beta, omega
    cdef double rho, previous, residual, unheard = 0
    apply(system, x, r)
    for i in range(n):
        r[i] = vectors[D * n + i] - r[i]
    system.residual = largest(r, n)
    memcpy(best, x, n * sizeof(floating))
    memcpy(shadow, r, n * sizeof(floating))
    memcpy(p, r, n * sizeof(floating))
    rho = inner(r, r, n)
    while system.residual > goal and system.n_products < stop:
        apply(system, p, Ap)
        alpha = rho / inner(shadow, Ap, n)
        for i in range(n):
            r[i] -= alpha * Ap[i]
        apply(system, r, Ar)
        omega = inner(Ar, r, n) / max(inner(Ar, Ar, n), 1e-300)
        for i in range(n):
            x[i] += alpha * p[i] + omega * r[i]
            r[i] -= omega * Ar[i]
        residual = largest(r, n)
        if not residual < 1e4 * system.residual:
            break
        if residual < system.residual:
            system.residual = residual
            memcpy(best, x, n * sizeof(floating))
        previous, rho = rho, inner(shadow, r, n)
        beta = rho / previous * alpha / omega
        for i in range(n):
            p[i] = r[i] + beta * (p[i] - omega * Ap[i])
        listen(&unheard, 2 * system.n_entries + 4 * n)
    memcpy(x, best, n * sizeof(floating))
    return 0
