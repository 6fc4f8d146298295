"""Variational updates of  y[task, block] = level[block] + L[block] code[task] + noise.

The noise has precision w. With z = [1, code], a symmetric matrix over z is kept as its first entry,
apart, and (1 + rank) rows over the code, padded as in codes.pxd. So a task's moments E[z z'] are a
row E[code], then E[code code'].
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport log, sqrt

from fastelrl._kernels.kinship cimport floats, indices, listen, weight_of
from fastelrl._kernels.codes cimport (
    MAX_WIDTH, add, add_diagonal, add_outer, at, clear, inner, invert, multiply, solve_code,
)
from fastelrl._kernels.lanes cimport WIDTH, Lanes
from fastelrl._kernels.simd cimport wide_void

cnp.import_array()

# Prior variances of a pattern's weight: the part common to all actions, and each action's own.
cdef double COMMON_MIX = 0.2, OWN_MIX = 0.05
cdef double DAMPING = 1.5


cdef struct Blocks:
    const Py_ssize_t* slot_start
    const Py_ssize_t* visit_start
    const Py_ssize_t* action
    const Py_ssize_t* task
    const Py_ssize_t* entry_start
    const Py_ssize_t* slot
    const double* rows
    const double* value
    const double* metric
    const double* dof
    const double* noise
    const double* variety
    const double* departure
    const double* prior_precision
    const double* prior_mean
    const double* patterns


cdef struct Pass:
    Py_ssize_t rank, width
    const double* moments
    const double* prior  # see `flat_prior`
    double firmness[MAX_WIDTH]  # 1 / relevance
    # Of the current block:
    double* weights
    double* levels
    double* loadings
    double* covariance  # Sigma, which each slot's [level, L] has in units of 1 / metric
    double level_variance  # its first entry
    double* gram  # [level, L]'[level, L]
    double* expected  # gram + dof Sigma


def aligned_zeros(tuple shape):
    """Zeros that start on a cache line, so that no vector straddles two."""
    cdef Py_ssize_t size = 1
    for length in shape:
        size *= length
    room = np.zeros(size + 8)
    cdef Py_ssize_t start = -<size_t>floats(room) % 64 // 8
    return room[start : start + size].reshape(shape)


cdef class Solver:
    """Reads the arrays of a `Part`, whose variances may be changed in place between calls."""

    cdef Blocks blocks
    cdef Py_ssize_t n_blocks, most_slots
    cdef double credence
    cdef double[::1] weights
    cdef tuple arrays

    def __init__(self, part):
        panel = part.panel
        action = panel.pair % panel.n_actions
        self.arrays = (action, *vars(part).values())
        self.blocks = Blocks(
            indices(part.slot_start), indices(panel.visit_start), indices(action),
            indices(panel.task), indices(part.entry_start), indices(part.slot), floats(panel.rows),
            floats(part.value), floats(part.metric), floats(part.dof), floats(part.noise),
            floats(part.variety), floats(part.departure), floats(part.prior_precision),
            floats(part.prior_mean), floats(part.patterns),
        )
        self.n_blocks, self.most_slots = len(part.dof), panel.n_slots.max()
        self.credence, self.weights = part.credence, np.empty(panel.n_visits.max())

    cdef Pass start(self, moments, prior):
        cdef Pass state
        cdef Py_ssize_t k
        state.rank, state.width = moments.shape[1] - 1, moments.shape[2]
        state.moments, state.prior, state.weights = floats(moments), floats(prior), &self.weights[0]
        for k in range(state.width):
            state.firmness[k] = 1 / state.prior[k] if k < state.rank else 0
        return state

    def sweep(self, moments, prior, precision, evidence, misfit=None):
        """Solves for L, adds what it says of each code to `precision`, and updates `prior`.

        If `misfit` is given, adds each column's log Bayes factor to `evidence`, and fills `misfit`
        with each block's sums of w^2 e, w^2 h and w^2 h / n, for a squared residual e that keeps
        the share h of its degrees of freedom.
        """
        cdef Pass state = self.start(moments, prior)
        cdef Py_ssize_t width = state.width, area = (1 + state.rank) * width, n_rows = len(prior)
        cdef Py_ssize_t block, work = 0
        room = aligned_zeros((3 * area + (2 * n_rows + 1) * width + self.most_slots * (1 + width),))
        state.covariance = floats(room)
        state.gram, state.expected = state.covariance + area, state.covariance + 2 * area
        cdef double* logs = state.expected + area
        cdef double* sums = logs + width
        state.loadings = sums + 2 * n_rows * width
        state.levels = state.loadings + self.most_slots * width
        cdef double* of_codes = floats(precision)
        cdef double* of_blocks = NULL if misfit is None else floats(misfit)
        with nogil:
            for block in range(self.n_blocks):
                if self.blocks.dof[block]:
                    _sweep_block(&self.blocks, block, &state, of_codes, sums, of_blocks, logs)
                    listen(&work, _cost(&self.blocks, block, &state))
        _update_prior(floats(prior), n_rows, &state, sums, logs)
        add(self.credence, logs, floats(evidence), width)

    def solve(self, moments, prior):
        """Each slot's level and L, and each block's Sigma: its first entry, then the rest."""
        cdef Pass state = self.start(moments, prior)
        cdef Py_ssize_t n_slots = self.blocks.slot_start[self.n_blocks], block, work = 0
        levels, loadings = np.empty(n_slots), np.empty((n_slots, state.width))
        covariance = np.empty((self.n_blocks, 1 + state.rank, state.width))
        cdef double[::1] level_variance = np.empty(self.n_blocks)
        state.levels, state.loadings = floats(levels), floats(loadings)
        state.covariance = floats(covariance)
        with nogil:
            for block in range(self.n_blocks):
                _solve_block(&self.blocks, block, &state)
                level_variance[block] = state.level_variance
                n_slots = self.blocks.slot_start[block + 1] - self.blocks.slot_start[block]
                state.levels += n_slots
                state.loadings += n_slots * state.width
                state.covariance += (1 + state.rank) * state.width
                listen(&work, _cost(&self.blocks, block, &state))
        return levels, loadings, level_variance.base, covariance


cdef inline Py_ssize_t _cost(const Blocks* blocks, Py_ssize_t block, Pass* state) noexcept nogil:
    cdef Py_ssize_t n_visits = blocks.visit_start[block + 1] - blocks.visit_start[block]
    cdef Py_ssize_t n_slots = blocks.slot_start[block + 1] - blocks.slot_start[block]
    return (n_visits + n_slots + state.rank) * (state.rank * state.width + 20)


cdef wide_void _sweep_block(
    const Blocks* blocks, Py_ssize_t block, Pass* state, double* precision, double* sums,
    double* misfit, double* evidence,
) noexcept nogil:
    if state.width == 4:  # the usual cases, compiled apart
        _update(blocks, block, state, 4, precision, sums, misfit, evidence)
    elif state.width == 8:
        _update(blocks, block, state, 8, precision, sums, misfit, evidence)
    else:
        _update(blocks, block, state, state.width, precision, sums, misfit, evidence)


cdef wide_void _solve_block(const Blocks* blocks, Py_ssize_t block, Pass* state) noexcept nogil:
    _solve(blocks, block, state, state.width)


cdef inline void _update(
    const Blocks* blocks, Py_ssize_t block, Pass* state, Py_ssize_t width, double* precision,
    double* sums, double* misfit, double* evidence,
) noexcept nogil:
    _solve(blocks, block, state, width)
    _inform_codes(blocks, block, state, width, precision)
    _inform_prior(blocks, block, state, width, sums, evidence if misfit != NULL else NULL)
    if misfit != NULL:
        _measure(blocks, block, state, width, misfit + 3 * block)


cdef inline void _solve(
    const Blocks* blocks, Py_ssize_t block, Pass* state, Py_ssize_t width
) noexcept nogil:
    """A = sum w E[z z'],  b = sum w y E[z]',  Sigma = (A + prior)^-1,  [level, L] = b Sigma."""
    cdef Py_ssize_t rank = state.rank, area = (1 + rank) * width, first = blocks.slot_start[block]
    cdef Py_ssize_t n_slots = blocks.slot_start[block + 1] - first, visit, entry, j, k
    cdef Py_ssize_t start = blocks.visit_start[block], end = blocks.visit_start[block + 1]
    cdef double* A = state.covariance
    cdef double* L = state.loadings
    cdef const double* mix = state.prior + (1 + 2 * blocks.action[block]) * width
    cdef const double* x
    cdef double[MAX_WIDTH] mean, b
    cdef Lanes prior_mean
    cdef double w, total = blocks.prior_precision[block], scale = 1 / sqrt(blocks.variety[block])
    cdef double departure = blocks.departure[block], noise = blocks.noise[block]
    for visit in range(start, end):
        state.weights[visit - start] = weight_of(blocks.rows[visit], departure, noise)
    clear(A, area)
    clear(L, n_slots * width)
    for j in range(n_slots):
        state.levels[j] = 0
    state.levels[0] = total * blocks.prior_mean[block]
    for visit in range(start, end):
        w, x = state.weights[visit - start], state.moments + blocks.task[visit] * area
        total += w
        add(w, x, A, area)
        for entry in range(blocks.entry_start[visit], blocks.entry_start[visit + 1]):
            j = blocks.slot[entry] - first
            state.levels[j] += w * blocks.value[entry]
            add(w * blocks.value[entry], x, L + j * width, width)

    # The level is eliminated first, which centres the codes on their weighted mean.
    clear(mean, width)
    add(1 / total, A, mean, width)
    add_outer(-total, mean, A + width, rank, width)
    add_diagonal(scale * scale, state.firmness, A + width, rank, width)
    invert(A + width, rank, width)
    for j in range(n_slots):
        x = blocks.patterns + 2 * (first + j)
        for k in range(width // WIDTH):
            prior_mean = at(mix, k)[0] * (x[0] * scale) + at(mix + width, k)[0] * (x[1] * scale)
            at(b, k)[0] = at(L + j * width, k)[0] + prior_mean * at(state.firmness, k)[0]
        add(-state.levels[j], mean, b, width)
        multiply(A + width, b, L + j * width, rank, width)
        state.levels[j] = state.levels[j] / total - inner(mean, L + j * width, width)
    multiply(A + width, mean, b, rank, width)
    state.level_variance = 1 / total + inner(mean, b, width)
    clear(A, width)
    add(-1, b, A, width)


cdef inline void _inform_codes(
    const Blocks* blocks, Py_ssize_t block, Pass* state, Py_ssize_t width, double* precision
) noexcept nogil:
    """precision[task] += w E[gram], and its first row -= w y'L."""
    cdef Py_ssize_t area = (1 + state.rank) * width, first = blocks.slot_start[block]
    cdef Py_ssize_t start = blocks.visit_start[block], visit, entry, j
    cdef double w, y, dof = blocks.dof[block]
    cdef double* row
    clear(state.gram, area)
    for j in range(blocks.slot_start[block + 1] - first):
        row, w = state.loadings + j * width, blocks.metric[first + j]
        add(w * state.levels[j], row, state.gram, width)
        add_outer(w, row, state.gram + width, state.rank, width)
    for j in range(area // WIDTH):
        at(state.expected, j)[0] = at(state.gram, j)[0] + at(state.covariance, j)[0] * dof
    for visit in range(start, blocks.visit_start[block + 1]):
        w, row = state.weights[visit - start], precision + blocks.task[visit] * area
        add(w, state.expected, row, area)
        for entry in range(blocks.entry_start[visit], blocks.entry_start[visit + 1]):
            j = blocks.slot[entry]
            y = blocks.metric[j] * blocks.value[entry]
            add(-w * y, state.loadings + (j - first) * width, row, width)


cdef inline void _measure(
    const Blocks* blocks, Py_ssize_t block, Pass* state, Py_ssize_t width, double* misfit
) noexcept nogil:
    cdef Py_ssize_t area = (1 + state.rank) * width, first = blocks.slot_start[block]
    cdef Py_ssize_t start = blocks.visit_start[block], visit, entry, j
    cdef double[MAX_WIDTH] slope
    cdef double w, y, square, doubt, kept, level_square = 0, per_dof = 1 / blocks.dof[block]
    cdef const double* z
    for j in range(blocks.slot_start[block + 1] - first):
        level_square += blocks.metric[first + j] * state.levels[j] * state.levels[j]
    for visit in range(start, blocks.visit_start[block + 1]):
        w, z = state.weights[visit - start], state.moments + blocks.task[visit] * area
        multiply(state.gram + width, z, slope, state.rank, width)
        add(2, state.gram, slope, width)  # the prediction's square is level_square + slope'z
        doubt = inner(state.expected, z, area) + inner(state.expected, z, width)
        doubt = state.level_variance + (doubt - inner(slope, z, width)) * per_dof
        square = level_square
        for entry in range(blocks.entry_start[visit], blocks.entry_start[visit + 1]):
            j, y = blocks.slot[entry], blocks.value[entry]
            square += blocks.metric[j] * y * (y - 2 * state.levels[j - first])
            add(-2 * blocks.metric[j] * y, state.loadings + (j - first) * width, slope, width)
        kept = w * w * max(1 - w * doubt, 0.02)
        misfit[0] += w * w * max(square + inner(slope, z, width), 0.0)
        misfit[1] += kept
        misfit[2] += kept / blocks.rows[visit]


cdef inline void _inform_prior(
    const Blocks* blocks, Py_ssize_t block, Pass* state, Py_ssize_t width, double* sums,
    double* evidence,
) noexcept nogil:
    """Adds to two rows of sums for each row of the prior, whose ratio is its value or step."""
    cdef Py_ssize_t first = blocks.slot_start[block], row = 1 + 2 * blocks.action[block], j, k, f
    cdef const double* mix = state.prior + row * width
    cdef const double* x
    cdef double[MAX_WIDTH] learned  # the share of the prior variance that the rows remove
    cdef double[MAX_WIDTH] gap
    cdef Lanes mean
    cdef double scale = 1 / sqrt(blocks.variety[block]), metric, variance, left
    clear(learned, width)
    for k in range(state.rank):
        variance = state.covariance[(1 + k) * width + k]
        left = variance * scale * scale * state.firmness[k]
        learned[k] = 1 - left
        if evidence != NULL:  # the Savage-Dickey ratio, here and below
            evidence[k] += state.gram[(1 + k) * width + k] / variance / 2
            evidence[k] += blocks.dof[block] * log(left) / 2
    add(blocks.dof[block], learned, sums + width, width)
    for j in range(blocks.slot_start[block + 1] - first):
        x, metric = blocks.patterns + 2 * (first + j), blocks.metric[first + j]
        for k in range(width // WIDTH):
            mean = at(mix, k)[0] * x[0] + at(mix + width, k)[0] * x[1]
            at(gap, k)[0] = at(state.loadings + j * width, k)[0] * scale - mean
            at(sums, k)[0] += at(gap, k)[0] * at(gap, k)[0] * metric
            if evidence != NULL:
                at(evidence, k)[0] -= mean * mean * at(state.firmness, k)[0] * (metric / 2)
        for f in range(2):
            add(metric * x[f], gap, sums + 2 * (row + f) * width, width)
            add(metric * x[f] * x[f], learned, sums + (2 * (row + f) + 1) * width, width)


cdef void _update_prior(
    double* prior, Py_ssize_t n_rows, const Pass* state, double* sums, double* evidence
) noexcept nogil:
    """A damped Newton step for the patterns' weights, and MacKay's rule for the relevance."""
    cdef Py_ssize_t width = state.width, k, f, row
    cdef double total_pull, total_firmness, common, own
    cdef double* pull
    cdef double* firmness
    for k in range(state.rank):
        for f in range(2):
            total_pull, total_firmness = 0, 1 / COMMON_MIX
            for row in range(1 + f, n_rows, 2):
                pull, firmness = sums + 2 * row * width + k, sums + (2 * row + 1) * width + k
                firmness[0] = DAMPING * max(firmness[0], 0.0) * state.firmness[k]
                pull[0] = pull[0] * state.firmness[k] + firmness[0] * prior[row * width + k]
                total_pull += pull[0] / (1 + OWN_MIX * firmness[0])
                total_firmness += firmness[0] / (1 + OWN_MIX * firmness[0])
            common = total_pull / total_firmness
            evidence[k] -= (common * common / COMMON_MIX + log(COMMON_MIX * total_firmness)) / 2
            for row in range(1 + f, n_rows, 2):
                pull, firmness = sums + 2 * row * width + k, sums + (2 * row + 1) * width + k
                own = (pull[0] - firmness[0] * common) / (1 / OWN_MIX + firmness[0])
                prior[row * width + k] = common + own
                evidence[k] -= (own * own / OWN_MIX + log(1 + OWN_MIX * firmness[0])) / 2
        prior[k] = min(max(sums[k] / (sums[width + k] + 1e-9), 1e-4), 10.0)


def update_codes(precision, double[:, :, ::1] priors, double[::1] evidence):
    """Turns `precision` into moments, in place, of codes with mean 0 and variance 1 over tasks.

    Rescales `priors` to match, and takes the codes' divergence from N(0, I) off `evidence`.
    """
    cdef Py_ssize_t n_tasks = len(precision), rank = precision.shape[1] - 1
    cdef Py_ssize_t width = precision.shape[2], area = (1 + rank) * width, t, i, k, work = 0
    cdef double[MAX_WIDTH] mean, variance, shrink, product
    cdef double* moments = floats(precision)
    cdef double* own
    for k in range(width):
        mean[k], variance[k], shrink[k], product[k] = 0, 0, 0, 1
    with nogil:
        for t in range(n_tasks):
            own = moments + t * area
            _solve_task(own, rank, width)
            for k in range(rank):
                mean[k] += own[k]
                variance[k] += own[k] * own[k] + own[(1 + k) * width + k]
                product[k] *= own[(1 + k) * width + k]
                if product[k] < 1e-200:
                    evidence[k], product[k] = evidence[k] + log(product[k]) / 2, 1
            listen(&work, rank * area + 100)
        for k in range(rank):
            mean[k] /= n_tasks
            variance[k] = max(variance[k] / n_tasks - mean[k] * mean[k], 1e-12)
            evidence[k] += (log(product[k]) - n_tasks * log(variance[k])) / 2
            shrink[k] = 1 / sqrt(variance[k])
            for t in range(priors.shape[0]):
                for i in range(priors.shape[1]):
                    priors[t, i, k] *= sqrt(variance[k]) if i else variance[k]
        _standardise(moments, n_tasks, rank, width, mean, shrink)


cdef wide_void _solve_task(double* sums, Py_ssize_t rank, Py_ssize_t width) noexcept nogil:
    if width == 8:
        solve_code(sums, rank, 8)
    else:
        solve_code(sums, rank, width)


cdef wide_void _standardise(
    double* own, Py_ssize_t n_tasks, Py_ssize_t rank, Py_ssize_t width, const double* mean,
    const double* shrink,
) noexcept nogil:
    cdef Py_ssize_t i, k
    for _ in range(n_tasks):
        add(-1, mean, own, width)
        for i in range(1 + rank):
            for k in range(width // WIDTH):
                at(own + i * width, k)[0] *= at(shrink, k)[0] * (shrink[i - 1] if i else 1.0)
        add_outer(1, own, own + width, rank, width)
        own += (1 + rank) * width
