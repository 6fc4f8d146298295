"""Iterative solution of (I - gamma P) x = d, for the rows that a policy takes.

x only corrects values that a true backup then checks, so float32 usually serves.
"""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport ddot, sdot

from fastelrl._kernels.arrays cimport data_of, doubles, ints
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lanes cimport prefetch, scalar
from fastelrl._kernels.model cimport LONG, Arrays, Extent, Model, extent, row_of
from fastelrl._kernels.planning.bellman cimport row_times
from fastelrl._kernels.simd cimport wide_double, wide_void, widest_void
from fastelrl._kernels.vectors cimport sum_of

include "equations.pxi"

cdef enum:
    LANES = 32
    N_PARTS = 16  # of x, which `relax` updates in turn


cdef class PolicySystem:
    """Where nothing ends, x is found only up to a constant: that removes the slowest mode."""

    cdef Model model
    cdef Equations system
    cdef object vectors, policy, starts, columns, weights, products, pass_of
    cdef readonly bint single, sliced

    def __cinit__(self, Model model, bint allow_float32):
        cdef const Arrays* m = &model.m
        cdef Py_ssize_t size = (m.n_states + TILE - 1) // TILE * TILE
        cdef Py_ssize_t n_vectors = SPREAD + (m.spread != NULL)
        self.model, self.system.m, self.system.size = model, m, size
        # A copy of shared rows could be far larger than the model.
        self.sliced = m.mean_row <= LONG and m.longest_row < 64 if m.row else m.mean_row <= 3 * LONG
        self.sliced &= m.indptr != NULL
        # Nearer to 1, rounding the probabilities to float32 would disturb the correction.
        self.single = allow_float32 and self.sliced and m.contraction <= 1 - 2e-5
        self.vectors = np.zeros(n_vectors * size, np.float32 if self.single else np.float64)
        self.policy = np.full(m.n_states, -1, np.int32)
        self.system.policy = ints(self.policy)
        self.starts = np.zeros(size // SLICE + 1, np.intp)
        self.system.starts = <Py_ssize_t*>data_of(self.starts)
        if m.row != NULL and not self.sliced:
            self.products, self.pass_of = np.empty(m.n_rows), np.zeros(m.n_rows, np.int32)
        self.system.products, self.system.pass_of = doubles(self.products), ints(self.pass_of)

    residual = property(lambda self: (<PolicySystem>self).system.residual)  # relative to d
    n_passes = property(lambda self: (<PolicySystem>self).system.n_passes)  # over the rows, so far
    n_entries = property(lambda self: (<PolicySystem>self).system.n_entries)  # read in a pass

    def solve(self, policy, target, values, double goal, Py_ssize_t max_passes, double slow):
        """Finds x for d = target - values: by `relax`, or by `bicgstab` if `slow` is 0."""
        cdef Equations* system = &self.system
        cdef const int32_t* pairs = ints(policy)
        cdef const double* wanted = doubles(target)
        cdef const double* given = doubles(values)
        if self.sliced and (widen_slices(system, pairs) or self.columns is None):
            self.columns = self.weights = None
            self.columns = np.zeros(system.n_entries, np.int32)
            self.weights = np.zeros(system.n_entries, self.vectors.dtype)
            system.columns, system.weights = ints(self.columns), data_of(self.weights)
            self.policy.fill(-1)
        scratch = np.empty(4 * system.size * (slow == 0), self.vectors.dtype)
        cdef void* spare = data_of(scratch)
        cdef void* vectors = data_of(self.vectors)
        with nogil:
            if self.single:
                start(system, <float*>vectors, pairs, wanted, given)
                if slow:
                    relax(system, <float*>vectors, goal, max_passes, slow)
                else:
                    bicgstab(system, <float*>vectors, <float*>spare, goal, max_passes)
            else:
                start(system, <double*>vectors, pairs, wanted, given)
                if slow:
                    relax(system, <double*>vectors, goal, max_passes, slow)
                else:
                    bicgstab(system, <double*>vectors, <double*>spare, goal, max_passes)

    def add_to(self, values):
        """values += x. Returns the constant that x lacks."""
        if self.single:
            return add_to(&self.system, <float*>data_of(self.vectors), doubles(values))
        return add_to(&self.system, doubles(self.vectors), doubles(values))


cdef double inner(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """a . b, in parts that limit rounding and are too short for BLAS to share among threads."""
    cdef Py_ssize_t first
    cdef int size, one = 1
    cdef double total = 0
    for first in range(0, n, 8192):
        size = min(n - first, 8192)
        if floating is float:
            total += sdot(&size, <float*>a + first, &one, <float*>b + first, &one)
        else:
            total += ddot(&size, <double*>a + first, &one, <double*>b + first, &one)
    return total


cdef wide_double largest(const floating* a, Py_ssize_t n) noexcept nogil:
    cdef floating[LANES] lanes
    cdef Py_ssize_t i, lane
    memset(lanes, 0, sizeof(lanes))
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] = max(lanes[lane], a[i * LANES + lane], -a[i * LANES + lane])
    for lane in range(1, LANES):
        lanes[0] = max(lanes[0], lanes[lane])
    return lanes[0]


cdef int relax(
    Equations* system, floating* vectors, double goal, Py_ssize_t max_steps, double slow
) except -1 nogil:
    """Steps of x = d + gamma P x, up to the goal or until three leave `slow` of the residual.

    While that is below 1, parts of x are updated in turn: faster, but not sure to converge.
    """
    cdef Py_ssize_t n = system.size, step, i, first, stop, work = 0
    cdef Py_ssize_t part = (n // N_PARTS // LANES + 1) * LANES if slow < 1 and system.columns else n
    cdef floating* x = vectors + X * n
    cdef floating* r = vectors + R * n
    memcpy(x, vectors + D * n, n * sizeof(floating))
    cdef double mean = mean_of(system, x, n), earlier = 1, change = 1, before
    system.deflation = system.m.gamma * system.m.continuing
    for step in range(max_steps):
        first, before = 0, change
        while first < n:
            stop = min(n, first + part)
            sweep(system, vectors, x, r, 1, -system.deflation * mean, mean, first, stop, False)
            for i in range(first, stop):
                x[i] += r[i]
            mean += mean_of(system, r + first, stop - first)
            first = stop
        change = largest(r, n)
        system.n_passes += 1
        system.residual = change * min(change / before, 1.0) if change else 0  # estimates the next
        if system.residual <= goal or step % 3 == 2 and not change <= slow * earlier:
            break
        earlier = change if step % 3 == 2 else earlier
        check_interrupt(&work, system.n_entries + n)
    return 0


cdef inline void symmetric_sweep(
    Equations* system, const floating* vectors, floating* x, double forcing, double constant,
    double mean,
) noexcept nogil:
    cdef floating* in_place = NULL
    cdef bint backwards
    for backwards in range(2):
        sweep(system, vectors, x, in_place, forcing, constant, mean, 0, system.size, backwards)
        system.n_passes += 1


cdef inline void apply(
    Equations* system, const floating* vectors, const floating* x, floating* out
) noexcept nogil:
    """out = x - (a symmetric sweep of x with d = 0): the preconditioned matrix times x."""
    cdef Py_ssize_t i
    cdef double mean = mean_of(system, x, system.size)
    memcpy(out, x, system.size * sizeof(floating))
    cdef double constant = TINY * (floating is float) - system.deflation * mean
    symmetric_sweep(system, vectors, out, 0, constant, mean)
    for i in range(system.size):
        out[i] = x[i] - out[i]


cdef int bicgstab(
    Equations* system, floating* vectors, floating* scratch, double goal, Py_ssize_t max_passes
) except -1 nogil:
    """BiCGSTAB (van der Vorst, 1992) on symmetric Gauss-Seidel. It keeps its best x."""
    cdef Py_ssize_t n = system.size, i, stop = system.n_passes + max_passes, work = 0
    cdef floating* best = vectors + X * n
    cdef floating* r = vectors + R * n
    cdef floating* x = scratch
    cdef floating* Ar = scratch + n
    cdef floating* p = scratch + 2 * n
    cdef floating* Ap = scratch + 3 * n
    cdef floating* shadow = vectors + D * n  # d is needed only for the first residual
    cdef floating alpha, beta, omega
    cdef double rho, previous, residual, unit
    memset(best, 0, 2 * n * sizeof(floating))
    memset(x, 0, 2 * n * sizeof(floating))
    if system.m.continuing and not system.gain:
        symmetric_sweep(system, vectors, Ar, 0, 1, 0)
        system.gain = mean_of(system, Ar, n)
    system.deflation = 1 / system.gain if system.gain else 0  # the constant's eigenvalue: about 1
    symmetric_sweep(system, vectors, r, 1, 0, 0)
    system.residual = max(1.0, largest(r, n))
    # Preconditioning scales the residual up. A loose goal is scaled with it, in part.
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
        check_interrupt(&work, 4 * system.n_entries + 8 * n)
    system.residual /= unit
    return 0
