"""One variance for each block, under a prior that is learned from all the blocks.

The prior is a free mixture over a grid. So where blocks are alike they share one figure, and where
a few differ from the rest, those keep their own.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, exp, log, sqrt
from libc.string cimport memcpy, memset

from fastelrl._kernels.buffers cimport floats, indices, listen, new_array
from fastelrl._kernels.simd cimport summing_void, wide_int
from fastelrl._kernels.vectors cimport axpy

cnp.import_array()

cdef enum:
    BLOCKS_SAMPLED = 4096
    EM_ROUNDS = 20
    MAX_GRID = 48

cdef double GRID_STEP = 0.5, LEAST_DOF = 1e-6


def median(cnp.ndarray values):
    """The upper median: many times quicker than `np.median` on a few values."""
    cdef cnp.ndarray ordered = cnp.PyArray_Copy(values)
    ordered.partition(len(values) // 2)
    return floats(ordered)[len(values) // 2]


def with_median(cnp.ndarray values):
    """The values, then their median."""
    cdef cnp.ndarray result = new_array(len(values) + 1)
    memcpy(floats(result), floats(values), len(values) * sizeof(double))
    floats(result)[len(values)] = median(values)
    return result


def shrink_variances(
    mean_square, noise, dof, *, double least, double default, bint sceptical=False
):
    """Each block's x, where `mean_square` is `(x + noise) * chi-square(dof) / dof`.

    No x is much below `least`. If no block has any `dof`, they are all `default`.
    """
    blocks = new_array(len(dof), cnp.NPY_INTP)
    known = new_array(len(dof)) if noise is None else noise
    cdef Py_ssize_t* block = indices(blocks)
    cdef const double* square = floats(mean_square)
    cdef const double* error = floats(known)
    cdef const double* freedom = floats(dof)
    cdef Py_ssize_t n = 0, i, g, work = 0
    cdef double all_dof = 0
    for i in range(len(dof)):
        block[n], all_dof = i, all_dof + freedom[i]
        n += freedom[i] > LEAST_DOF
    if not n:
        return np.full(len(dof), max(default, least))
    blocks, grid = blocks[:n], _grid(square, error, block, n, all_dof, least)
    cdef Py_ssize_t size = len(grid)
    logs = new_array(size * n)
    cdef double* log_likelihood = floats(logs)
    cdef const double* x = floats(grid)
    for g in range(size):
        for i in range(n):
            log_likelihood[g * n + i] = x[g] + error[block[i]]
        listen(&work, 20 * n)
    _apply(np.log, logs)
    for g in range(size):
        for i in range(n):
            log_likelihood[g * n + i] += square[block[i]] / (x[g] + error[block[i]])
            log_likelihood[g * n + i] *= -freedom[block[i]] / 2
        listen(&work, 20 * n)
    logs = logs.reshape(size, n)
    return posterior_means(logs, blocks, len(dof), grid, noise, sceptical)


cdef int _apply(function, cnp.ndarray values) except -1:
    """In place, by NumPy's vector code, and in parts so that Ctrl-C is heard."""
    cdef Py_ssize_t first, work = 0
    for first in range(0, len(values), 1 << 20):
        part = values[first : first + (1 << 20)]
        function(part, part)
        listen(&work, 20 * len(part))
    return 0


cdef cnp.ndarray _grid(
    const double* square, const double* noise, const Py_ssize_t* blocks, Py_ssize_t n, double dof,
    double least,
):
    """Even in logs, from what the data can tell from 0 to the largest square; `least` if needed."""
    cdef double top = 10 * least, least_noise = INFINITY, lowest = INFINITY, level
    cdef Py_ssize_t i, some_vanish = 0
    for i in range(n):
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
    cnp.ndarray logs, cnp.ndarray blocks, Py_ssize_t n_blocks, cnp.ndarray grid, noise,
    bint sceptical,
):
    """Each block's posterior mean over `grid`. Uses up `logs`, the (grid, blocks) log-likelihoods.

    With `noise`, the mean is that of the shrinkage `x / (x + noise)`, turned back into an x.
    `sceptical` also weighs the chance that every block is at the bottom of the grid.
    """
    cdef Py_ssize_t n = len(blocks), size = len(grid), i, g
    if not n:
        return np.full(n_blocks, grid.mean())
    assert size <= MAX_GRID + 1
    room, means = new_array(2 * n), new_array(n_blocks)
    cdef double* scratch = floats(room)
    cdef double* mean = floats(means)
    _subtract_top(floats(logs), size, n, scratch)
    _apply(np.exp, logs.ravel())

    cdef Py_ssize_t step = 1 + (n - 1) // BLOCKS_SAMPLED
    cdef cnp.ndarray sample = logs if step == 1 else logs[:, ::step].copy()
    cdef double[MAX_GRID + 1] prior
    cdef double gain = 0, belief = 1
    _fit_mixture(floats(sample), size, sample.shape[1], prior, scratch)
    if sceptical:
        for i in range(sample.shape[1]):
            gain += log(scratch[i] / floats(sample)[i])
        belief = max(1 / (1 + exp(min(1 - gain, 50.0))), 0.02)

    errors = None if noise is None else noise.take(blocks)
    cdef const double* error = NULL if noise is None else floats(errors)
    cdef double[MAX_GRID + 1] ones
    cdef double usual
    if n < n_blocks:
        for g in range(size):
            ones[g] = 1
        usual = 0 if noise is None else median(errors)
        _means(ones, size, 1, prior, floats(grid), NULL if noise is None else &usual, scratch)
        means.fill(belief * scratch[0])
    _means(floats(logs), size, n, prior, floats(grid), error, scratch)
    cdef const Py_ssize_t* block = indices(blocks)
    for i in range(n):
        mean[block[i]] = belief * scratch[i]
    return means


cdef wide_int _subtract_top(
    double* logs, Py_ssize_t size, Py_ssize_t n, double* top
) except -1 nogil:
    """Makes each block's largest 0, and none less than -200."""
    cdef Py_ssize_t g, i, work = 0
    memcpy(top, logs, n * sizeof(double))
    for g in range(size):
        for i in range(n):
            top[i] = max(top[i], logs[g * n + i])
    for g in range(size):
        for i in range(n):
            logs[g * n + i] = max(logs[g * n + i] - top[i], -200.0)
        listen(&work, 10 * n)
    return 0


cdef wide_int _means(
    const double* likelihood, Py_ssize_t size, Py_ssize_t n, const double* prior, const double* x,
    const double* noise, double* means,
) except -1 nogil:
    """`means` has room for 2 n."""
    cdef double* total = means + n
    cdef double weight
    cdef Py_ssize_t g, i, work = 0
    memset(means, 0, 2 * n * sizeof(double))
    for g in range(size):
        for i in range(n):
            weight = likelihood[g * n + i] * prior[g] / (x[g] + noise[i] if noise else 1)
            total[i] += weight
            means[i] += weight * x[g]
        listen(&work, 10 * n)
    for i in range(n):
        means[i] /= total[i]
    return 0


cdef summing_void _fit_mixture(
    const double* likelihood, Py_ssize_t size, Py_ssize_t n, double* weights, double* mixed
) noexcept nogil:
    """The shares of a mixture's components, by EM from equal shares, with half a pseudo-count.

    Leaves each block's likelihood under that mixture in `mixed`.
    """
    cdef Py_ssize_t g, i, done
    cdef double gain
    for g in range(size):
        weights[g] = 1.0 / size
    for done in range(EM_ROUNDS + 1):
        memset(mixed, 0, n * sizeof(double))
        for g in range(size):
            axpy(weights[g], likelihood + g * n, mixed, n)
        if done == EM_ROUNDS:
            return
        for i in range(n):
            mixed[i] = 1 / mixed[i]
        for g in range(size):
            gain = 0
            for i in range(n):
                gain += likelihood[g * n + i] * mixed[i]
            weights[g] = (weights[g] * gain + 0.5 / size) / (n + 0.5)
