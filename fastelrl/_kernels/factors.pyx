"""Variational updates of  y[task, block] = L[block] z[task] + noise of precision w.

z = [1, code] has `size` entries. A task is given by its moments E[z z'], whose first row is E[z].
"""

import numpy as np

from libc.math cimport log, sqrt
from libc.string cimport memset

from fastelrl._kernels.kinship cimport add_outer, invert, listen, quadratic, weight_of
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy, dot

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
    Py_ssize_t size
    const double* moments
    const double* prior  # see `flat_prior`
    double* loadings    # L, of the current block
    double* covariance  # Sigma, which each of its rows has in units of 1 / metric
    double* gram        # L'L
    double* expected    # E[L'L]
    double* vector


cdef const Py_ssize_t* _indices(const Py_ssize_t[::1] array) noexcept:
    return &array[0] if array.shape[0] else NULL


cdef const double* _floats(const double[::1] array) noexcept:
    return &array[0] if array.shape[0] else NULL


cdef class Solver:
    """Reads the arrays of a `Part`, whose variances may be changed in place between calls."""

    cdef Blocks blocks
    cdef Py_ssize_t n_blocks, widest
    cdef double credence
    cdef tuple arrays

    def __init__(self, part):
        panel = part.panel
        action = panel.pair % panel.n_actions
        self.arrays = (action, *vars(part).values())
        self.blocks = Blocks(
            _indices(part.slot_start), _indices(panel.visit_start), _indices(action),
            _indices(panel.task), _indices(part.entry_start), _indices(part.slot), _floats(panel.rows),
            _floats(part.value), _floats(part.metric), _floats(part.dof), _floats(part.noise),
            _floats(part.variety), _floats(part.departure), _floats(part.prior_precision),
            _floats(part.prior_mean), _floats(part.patterns.ravel()),
        )
        self.credence = part.credence
        self.n_blocks, self.widest = len(part.dof), np.diff(part.slot_start).max(initial=0)

    def sweep(
        self,
        const double[:, :, ::1] moments,
        double[:, ::1] prior,
        double[:, :, ::1] precision,
        double[::1] evidence,
        double[:, ::1] misfit=None,
    ):
        """Solves for L, adds what it says of each code to `precision`, and updates `prior`.

        Adds each column's log Bayes factor to `evidence` and fills `misfit`, if that is given. Its
        rows are each block's sums of w^2 e, w^2 h and w^2 h / n, for a squared residual e that
        keeps the share h of its degrees of freedom.
        """
        cdef Py_ssize_t size = moments.shape[1], area = size * size, block, work = 0
        cdef double[::1] room = np.empty(3 * area + (self.widest + 1) * size)
        cdef double[:, :, ::1] sums = np.zeros((prior.shape[0], 2, size))
        cdef Pass state = Pass(
            size, &moments[0, 0, 0], &prior[0, 0], &room[3 * area + size], &room[0],
            &room[area], &room[2 * area], &room[3 * area],
        )
        cdef double[::1] own = np.zeros(size)
        cdef bint measuring = misfit is not None
        with nogil:
            for block in range(self.n_blocks):
                if self.blocks.dof[block] == 0:
                    continue
                _solve(&self.blocks, block, &state)
                _inform_codes(
                    &self.blocks, block, &state, &precision[0, 0, 0],
                    &misfit[block, 0] if measuring else NULL,
                )
                _inform_prior(
                    &self.blocks, block, &state, &sums[0, 0, 0], &own[0] if measuring else NULL
                )
                listen(&work, _cost(&self.blocks, block, size))
            _update_prior(prior, sums, own)
            axpy(self.credence, &own[0], &evidence[0], size)

    def solve(self, const double[:, :, ::1] moments, const double[:, ::1] prior):
        """L for every slot, and Sigma for every block."""
        cdef Py_ssize_t size = moments.shape[1], block, work = 0
        cdef double[:, ::1] loadings = np.empty((self.blocks.slot_start[self.n_blocks], size))
        cdef double[:, :, ::1] covariance = np.empty((self.n_blocks, size, size))
        cdef double[::1] vector = np.empty(size)
        cdef Pass state = Pass(
            size, &moments[0, 0, 0], &prior[0, 0], NULL, NULL, NULL, NULL, &vector[0]
        )
        with nogil:
            for block in range(self.n_blocks):
                state.loadings = &loadings[self.blocks.slot_start[block], 0]
                state.covariance = &covariance[block, 0, 0]
                _solve(&self.blocks, block, &state)
                listen(&work, _cost(&self.blocks, block, size))
        return loadings.base, covariance.base


cdef inline Py_ssize_t _cost(const Blocks* blocks, Py_ssize_t block, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t n_visits = blocks.visit_start[block + 1] - blocks.visit_start[block]
    cdef Py_ssize_t n_slots = blocks.slot_start[block + 1] - blocks.slot_start[block]
    return (n_visits + n_slots + size) * (size * size + 20)


cdef wide_void _solve(const Blocks* blocks, Py_ssize_t block, const Pass* state) noexcept nogil:
    """A = sum w E[z z'],  b = sum w y E[z]',  Sigma = (A + prior)^-1,  L = b Sigma."""
    cdef Py_ssize_t size = state.size, area = size * size, first = blocks.slot_start[block]
    cdef Py_ssize_t n_slots = blocks.slot_start[block + 1] - first, visit, entry, j, k
    cdef double* A = state.covariance
    cdef double* L = state.loadings
    cdef const double* moments
    cdef const double* mix = state.prior + (1 + 2 * blocks.action[block]) * size
    cdef const double* x
    cdef double w, scale = sqrt(blocks.variety[block])
    memset(A, 0, area * sizeof(double))
    memset(L, 0, n_slots * size * sizeof(double))
    for visit in range(blocks.visit_start[block], blocks.visit_start[block + 1]):
        w = weight_of(blocks.rows[visit], blocks.departure[block], blocks.noise[block])
        moments = state.moments + blocks.task[visit] * area
        axpy(w, moments, A, area)
        for entry in range(blocks.entry_start[visit], blocks.entry_start[visit + 1]):
            axpy(w * blocks.value[entry], moments, L + (blocks.slot[entry] - first) * size, size)
    A[0] += blocks.prior_precision[block]
    L[0] += blocks.prior_precision[block] * blocks.prior_mean[block]
    for k in range(1, size):
        A[k * size + k] += 1 / (state.prior[k] * blocks.variety[block])
    invert(A, size, 0)
    for j in range(n_slots):
        x = blocks.patterns + 2 * (first + j)
        for k in range(1, size):
            L[j * size + k] += (x[0] * mix[k] + x[1] * mix[size + k]) / (state.prior[k] * scale)
        for k in range(size):
            state.vector[k] = dot(A + k * size, L + j * size, size)
        for k in range(size):
            L[j * size + k] = state.vector[k]


cdef wide_void _inform_codes(
    const Blocks* blocks, Py_ssize_t block, const Pass* state, double* precision, double* misfit
) noexcept nogil:
    """precision[task] += w E[L'L], and its first row -= w y'L."""
    cdef Py_ssize_t size = state.size, area = size * size, first = blocks.slot_start[block]
    cdef Py_ssize_t visit, entry, j
    cdef double dof = blocks.dof[block], w, scaled, outside, residual, kept
    cdef const double* z
    cdef const double* row
    cdef double* own
    memset(state.gram, 0, area * sizeof(double))
    for j in range(blocks.slot_start[block + 1] - first):
        add_outer(blocks.metric[first + j], state.loadings + j * size, state.gram, size)
    for j in range(area):
        state.expected[j] = state.gram[j] + dof * state.covariance[j]
    for visit in range(blocks.visit_start[block], blocks.visit_start[block + 1]):
        w = weight_of(blocks.rows[visit], blocks.departure[block], blocks.noise[block])
        z, own = state.moments + blocks.task[visit] * area, precision + blocks.task[visit] * area
        axpy(w, state.expected, own, area)
        outside = 0  # y'y - 2 y'L z
        for entry in range(blocks.entry_start[visit], blocks.entry_start[visit + 1]):
            scaled = blocks.metric[blocks.slot[entry]] * blocks.value[entry]
            row = state.loadings + (blocks.slot[entry] - first) * size
            axpy(-w * scaled, row, own, size)
            if misfit != NULL:
                outside += scaled * (blocks.value[entry] - 2 * dot(row, z, size))
        if misfit != NULL:
            residual = quadratic(state.gram, z, size)
            kept = max(1 - w * (dot(state.expected, z, area) - residual) / dof, 0.02)
            misfit[0] += w * w * max(residual + outside, 0.0)
            misfit[1] += w * w * kept
            misfit[2] += w * w * kept / blocks.rows[visit]


cdef wide_void _inform_prior(
    const Blocks* blocks, Py_ssize_t block, const Pass* state, double* sums, double* evidence
) noexcept nogil:
    """Adds to two sums for each entry of the prior, whose ratio is about the best value or step."""
    cdef Py_ssize_t size = state.size, first = blocks.slot_start[block], j, k, f
    cdef Py_ssize_t row = 1 + 2 * blocks.action[block]
    cdef const double* mix = state.prior + row * size
    cdef const double* x
    cdef double* learned = state.vector  # the share of the prior variance that the rows remove
    cdef double* gradient
    cdef double scale = 1 / sqrt(blocks.variety[block]), metric, mean, gap, variance
    for k in range(1, size):
        variance = state.covariance[k * size + k]
        learned[k] = 1 - variance * scale * scale / state.prior[k]
        sums[size + k] += blocks.dof[block] * learned[k]
        if evidence != NULL:  # the Savage-Dickey ratio, here and below
            evidence[k] += state.gram[k * size + k] / variance / 2
            evidence[k] += blocks.dof[block] * log(variance * scale * scale / state.prior[k]) / 2
    for j in range(blocks.slot_start[block + 1] - first):
        x, metric = blocks.patterns + 2 * (first + j), blocks.metric[first + j]
        for k in range(1, size):
            mean = x[0] * mix[k] + x[1] * mix[size + k]
            gap = state.loadings[j * size + k] * scale - mean
            sums[k] += metric * gap * gap
            for f in range(2):
                gradient = sums + 2 * (row + f) * size + k
                gradient[0] += metric * x[f] * gap
                gradient[size] += metric * x[f] * x[f] * learned[k]
            if evidence != NULL:
                evidence[k] -= metric * mean * mean / state.prior[k] / 2


cdef void _update_prior(
    double[:, ::1] prior, double[:, :, ::1] sums, double[::1] evidence
) noexcept nogil:
    """A damped Newton step for the patterns' weights, and MacKay's rule for the relevance."""
    cdef Py_ssize_t k, f, row
    cdef double pull, firmness, total_pull, total_firmness, common, own
    for k in range(1, prior.shape[1]):
        for f in range(2):
            total_pull, total_firmness = 0, 1 / COMMON_MIX
            for row in range(1 + f, prior.shape[0], 2):
                sums[row, 1, k] = firmness = DAMPING * max(sums[row, 1, k], 0.0) / prior[0, k]
                sums[row, 0, k] = pull = sums[row, 0, k] / prior[0, k] + firmness * prior[row, k]
                total_pull += pull / (1 + OWN_MIX * firmness)
                total_firmness += firmness / (1 + OWN_MIX * firmness)
            common = total_pull / total_firmness
            evidence[k] -= (common * common / COMMON_MIX + log(COMMON_MIX * total_firmness)) / 2
            for row in range(1 + f, prior.shape[0], 2):
                pull, firmness = sums[row, 0, k], sums[row, 1, k]
                own = (pull - firmness * common) / (1 / OWN_MIX + firmness)
                prior[row, k] = common + own
                evidence[k] -= (own * own / OWN_MIX + log(1 + OWN_MIX * firmness)) / 2
        prior[0, k] = min(max(sums[0, 0, k] / (sums[0, 1, k] + 1e-9), 1e-4), 10.0)


cdef void solve_code(double* precision, Py_ssize_t size) noexcept nogil:
    """Adds the N(0, I) prior, and leaves E[z] in the first row and Cov(code) in the lower block."""
    cdef Py_ssize_t k
    for k in range(1, size):
        precision[k * size] = -precision[k]
        precision[k * size + k] += 1
    invert(precision, size, 1)
    precision[0] = 1
    for k in range(1, size):
        precision[k], precision[k * size] = precision[k * size], 0


def update_codes(double[:, :, ::1] precision, double[:, :, ::1] priors, double[::1] evidence):
    """Turns `precision` into moments, in place, of codes with mean 0 and variance 1 over tasks.

    Rescales `priors` to match, and takes the codes' divergence from N(0, I) off `evidence`.
    """
    cdef Py_ssize_t n_tasks = precision.shape[0], size = precision.shape[1], t, i, k, work = 0
    cdef double[:, ::1] sums = np.zeros((3, size))
    cdef double[::1] mean = sums[0], variance = sums[1], shrink = sums[2]
    cdef double spread
    with nogil:
        for t in range(n_tasks):
            solve_code(&precision[t, 0, 0], size)
            for k in range(1, size):
                spread = precision[t, k, k]
                mean[k] += precision[t, 0, k] / n_tasks
                variance[k] += (precision[t, 0, k] * precision[t, 0, k] + spread) / n_tasks
                evidence[k] += log(spread) / 2
            listen(&work, size * size * size + 100)
        for k in range(1, size):
            variance[k] = max(variance[k] - mean[k] * mean[k], 1e-12)
            evidence[k] -= n_tasks * log(variance[k]) / 2
            shrink[k] = 1 / sqrt(variance[k])
            for t in range(priors.shape[0]):
                for i in range(priors.shape[1]):
                    priors[t, i, k] *= sqrt(variance[k]) if i else variance[k]
        for t in range(n_tasks):
            for k in range(1, size):
                precision[t, 0, k] = precision[t, k, 0] = (precision[t, 0, k] - mean[k]) * shrink[k]
            for i in range(1, size):
                for k in range(1, size):
                    precision[t, i, k] *= shrink[i] * shrink[k]
                    precision[t, i, k] += precision[t, 0, i] * precision[t, 0, k]
