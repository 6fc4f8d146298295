"""One variance for each block, under a prior that is learned from all the blocks.

The prior is a free mixture over a grid. So where blocks are alike they share one figure, and where
a few differ from the rest, those keep their own.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, exp, log, sqrt

from fastelrl._kernels.kinship cimport floats, listen, new_array
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy, dot

cnp.import_array()

cdef enum:
    BLOCKS_SAMPLED = 4096
    EM_ROUNDS = 20
    MAX_GRID = 48

cdef double GRID_STEP = 0.5, LEAST_DOF = 1e-6


def median(cnp.ndarray values):
    """The upper median: many times quicker than `np.median` on a few values."""
    ordered = values.copy()
    ordered.partition(len(values) // 2)
    return float(ordered[len(values) // 2])


def shrink_variances(
    mean_square, noise, dof, *, double least, double default, bint sceptical=False
):
    """Each block's x, where `mean_square` is `(x + noise) * chi-square(dof) / dof`.

    No x is much below `least`. If no block has any `dof`, they are all `default`.
    """
    cdef Py_ssize_t[::1] blocks = (dof > LEAST_DOF).nonzero()[0]
    if not blocks.shape[0]:
        return np.full(len(dof), max(default, least))
    known = new_array(len(dof)) if noise is None else noise
    cdef const double* square = floats(mean_square)
    cdef const double* error = floats(known)
    cdef const double* freedom = floats(dof)
    grid = _grid(square, error, blocks, dof.sum(), least)
    cdef Py_ssize_t size = len(grid), i, g, block, work = 0
    cdef double[:, ::1] logs = np.empty((blocks.shape[0], size))
    cdef const double* x = floats(grid)
    cdef double[MAX_GRID + 1] log_total
    for i in range(blocks.shape[0]):
        block = blocks[i]
        if i == 0 or error[block] != error[blocks[i - 1]]:
            for g in range(size):
                log_total[g] = log(x[g] + error[block])
        for g in range(size):
            logs[i, g] = log_total[g] + square[block] / (x[g] + error[block])
            logs[i, g] *= -freedom[block] / 2
        listen(&work, 20 * size)
    return posterior_means(logs, blocks, len(dof), grid, noise, sceptical)


cdef cnp.ndarray _grid(
    const double* square, const double* noise, Py_ssize_t[::1] blocks, double dof, double least
):
    """Even in logs, from what the data can tell from 0 to the largest square; `least` if needed."""
    cdef double top = 10 * least, least_noise = INFINITY, lowest = INFINITY, level
    cdef Py_ssize_t i, some_vanish = 0
    for i in range(blocks.shape[0]):
        top, least_noise = max(top, square[blocks[i]]), min(least_noise, noise[blocks[i]])
        level = max(square[blocks[i]], noise[blocks[i]])
        if level > 2 * least:
            lowest = min(lowest, level)
        else:
            some_vanish = 1
    top = max(top, least_noise)
    cdef double bottom = max(min(0.01, 0.1 / sqrt(dof)) * min(lowest, top), least)
    cdef double span = log(top / bottom)
    cdef Py_ssize_t size = 2 + <Py_ssize_t>(span / GRID_STEP if 0 < span < 1000 else 0)
    size = min(size, MAX_GRID)
    grid = new_array(some_vanish + size)
    floats(grid)[0] = least
    for i in range(size):
        floats(grid)[some_vanish + i] = bottom * exp(i * span / (size - 1))
    return grid


def posterior_means(
    double[:, ::1] logs, const Py_ssize_t[::1] blocks, Py_ssize_t n_blocks, grid, noise,
    bint sceptical,
):
    """Each block's posterior mean over `grid`. Uses up `logs`, the log-likelihoods of `blocks`.

    With `noise`, the mean is that of the shrinkage `x / (x + noise)`, turned back into an x.
    `sceptical` also weighs the chance that every block is at the bottom of the grid.
    """
    cdef Py_ssize_t n = blocks.shape[0], size = len(grid), i, g, work = 0
    if not n:
        return np.full(n_blocks, grid.mean())
    assert size <= MAX_GRID + 1
    cdef Py_ssize_t step = 1 + (n - 1) // BLOCKS_SAMPLED
    cdef double[MAX_GRID + 1] prior, ones
    cdef double top, gain = 0, belief = 1
    for i in range(n):
        top = -INFINITY
        for g in range(size):
            top = max(top, logs[i, g])
        for g in range(size):
            logs[i, g] = exp(logs[i, g] - top) if logs[i, g] - top > -200 else exp(-200)
        listen(&work, 20 * size)
    _fit_mixture(&logs[0, 0], 1 + (n - 1) // step, step * size, size, prior)
    if sceptical:
        for i in range(1 + (n - 1) // step):
            gain += log(dot(&logs[i * step, 0], prior, size) / logs[i * step, 0])
        belief = max(1 / (1 + exp(min(1 - gain, 50.0))), 0.02)

    means = new_array(n_blocks)
    cdef double* mean = floats(means)
    cdef const double* x = floats(grid)
    cdef const double* error = NULL if noise is None else floats(noise)
    if n < n_blocks:
        for g in range(size):
            ones[g] = 1
        top = 0 if noise is None else median(noise.take(blocks))
        means.fill(belief * _mean(ones, prior, x, &top if error else NULL, size))
    for i in range(n):
        g = blocks[i]
        mean[g] = belief * _mean(&logs[i, 0], prior, x, error + g if error else NULL, size)
    return means


cdef inline double _mean(
    const double* likelihood, const double* prior, const double* x, const double* noise,
    Py_ssize_t size,
) noexcept nogil:
    cdef double weight, total = 0, moment = 0
    cdef Py_ssize_t g
    for g in range(size):
        weight = likelihood[g] * prior[g] / (x[g] + noise[0] if noise else 1)
        total += weight
        moment += weight * x[g]
    return moment / total


cdef wide_void _fit_mixture(
    const double* likelihood, Py_ssize_t n, Py_ssize_t stride, Py_ssize_t size, double* weights
) noexcept nogil:
    """The shares of a mixture's components, by EM from equal shares, with half a pseudo-count."""
    cdef double[MAX_GRID + 1] gain
    cdef const double* row
    cdef Py_ssize_t i
    for i in range(size):
        weights[i] = 1.0 / size
    for _ in range(EM_ROUNDS):
        for i in range(size):
            gain[i] = 0
        for i in range(n):
            row = likelihood + i * stride
            axpy(1 / dot(row, weights, size), row, gain, size)
        for i in range(size):
            weights[i] = (weights[i] * gain[i] + 0.5 / size) / (n + 0.5)
