# Variational updates of  y[task, block] = level[block] + L[block] code[task] + noise,  for one tile
# of blocks. The noise has precision w. Matrices over z = [1, code] are kept as in codes.pxd.

from libc.math cimport log

from fastelrl._kernels.bayesian.codes cimport (
    BATCH, MAX_WIDTH, add, add_diagonal, add_outer, add_times, area_of, assign, clear, inner,
    invert, multiply, total,
)
from fastelrl._kernels.bayesian.links cimport Links, Run, collect, run_of, spread
from fastelrl._kernels.buffers cimport listen


# The arrays of a `Part`, and the sums that change only with its `departure`.
cdef struct Blocks:
    Py_ssize_t n_tasks
    const Py_ssize_t* slot_start
    const Py_ssize_t* action
    const double* metric
    const double* dof
    const double* variety
    const double* patterns
    Links visits, entries
    double* w  # of each link in `visits`
    double* per_row
    double* wy  # of each link in `entries`
    double* wwy
    double* total  # each block's sum of w, and its prior's precision
    double* level_sums  # each slot's sum of w y, and its prior's pull
    double* squared_sums  # each slot's sum of w w y
    double* squares  # each block's sum of w w y y, in its metric


# A block's sums of w^2 e, w^2 h and w^2 h / n, for a visit's squared residual e that keeps the
# share h of its degrees of freedom.
cdef struct Misfit:
    double squares, kept, kept_per_row
    double level_square, level_variance, per_dof  # what each visit's terms need of the block


cdef struct Tile:
    Py_ssize_t first, end, first_run, work
    const double* moments
    const double* prior
    double firmness[MAX_WIDTH]  # 1 / relevance
    # Of each block:
    double* covariance  # Sigma, which each slot's [level, L] has in units of 1 / metric
    double* level_variance  # its first entry
    # Of each slot:
    double* levels
    double* loadings
    # Only where the misfit is measured, else NULL:
    Misfit* misfit
    double* gram  # [level, L]'[level, L]
    double* echoes  # each slot's sum of w w y code
    double* evidence  # each column's log Bayes factor


cdef inline int solve_tile(
    const Blocks* blocks, Tile* tile, Py_ssize_t width, bint whole
) except -1 nogil:
    # A = sum w E[z z'],  b = sum w y E[z]',  Sigma = (A + prior)^-1,  [level, L] = b Sigma.
    # Unless `whole`, it leaves out the blocks that say nothing of the codes.
    cdef Py_ssize_t area = area_of(width), task, block, run, n_waiting = 0
    cdef Py_ssize_t n_slots = blocks.slot_start[tile.end] - blocks.slot_start[tile.first]
    cdef double* waiting[BATCH]
    cdef const double* x
    cdef double* A
    cdef Run visits
    clear(tile.covariance, (tile.end - tile.first) * area)
    clear(tile.loadings, n_slots * width)
    if tile.misfit != NULL:
        clear(tile.echoes, n_slots * width)
    for task in range(blocks.n_tasks if width else 0):
        x, run = tile.moments + task * area, tile.first_run + task
        visits = run_of(&blocks.visits, blocks.w, run, whole)
        if visits.length:
            spread(visits, x, tile.covariance, area)
            spread(run_of(&blocks.entries, blocks.wy, run, whole), x, tile.loadings, width)
            if tile.misfit != NULL:
                spread(run_of(&blocks.entries, blocks.wwy, run, whole), x, tile.echoes, width)
            listen(&tile.work, visits.length * area)

    for block in range(tile.first, tile.end):
        if whole or blocks.dof[block]:
            # The level is eliminated first, which centres the codes on their weighted mean.
            A = tile.covariance + (block - tile.first) * area
            assign(1 / blocks.total[block], A, A, width)
            add_outer(-blocks.total[block], A, A + width, width)
            add_diagonal(1 / blocks.variety[block], tile.firmness, A + width, width)
            waiting[n_waiting], n_waiting = A + width, n_waiting + 1
        if n_waiting == BATCH or block == tile.end - 1:
            invert(waiting, n_waiting, width)
            n_waiting = 0
            listen(&tile.work, BATCH * width * area)
    for block in range(tile.first, tile.end):
        if whole or blocks.dof[block]:
            _solve_block(blocks, tile, block, width)
            listen(&tile.work, (blocks.slot_start[block + 1] - blocks.slot_start[block]) * area)
    return 0


cdef inline void _solve_block(
    const Blocks* blocks, Tile* tile, Py_ssize_t block, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t first = blocks.slot_start[tile.first], j
    cdef double* Sigma = tile.covariance + (block - tile.first) * area_of(width)
    cdef double per_total = 1 / blocks.total[block], precision = 1 / blocks.variety[block]
    cdef double[MAX_WIDTH] mean, b
    cdef double* L
    assign(1, Sigma, mean, width)
    for j in range(blocks.slot_start[block], blocks.slot_start[block + 1]):
        L = tile.loadings + (j - first) * width
        _prior_mean(blocks, tile, block, j, b, width)
        add_times(precision, b, tile.firmness, L, width)
        add(-blocks.level_sums[j], mean, L, width)
        multiply(Sigma + width, L, b, width)
        assign(1, b, L, width)
        tile.levels[j - first] = blocks.level_sums[j] * per_total - inner(mean, b, width)
    multiply(Sigma + width, mean, b, width)
    tile.level_variance[block - tile.first] = per_total + inner(mean, b, width)
    assign(-1, b, Sigma, width)


cdef inline void _prior_mean(
    const Blocks* blocks, const Tile* tile, Py_ssize_t block, Py_ssize_t slot, double* mean,
    Py_ssize_t width,
) noexcept nogil:
    cdef const double* mix = tile.prior + (1 + 2 * blocks.action[block]) * width
    assign(blocks.patterns[2 * slot], mix, mean, width)
    add(blocks.patterns[2 * slot + 1], mix + width, mean, width)


cdef inline int sweep_tile(
    const Blocks* blocks, Tile* tile, Py_ssize_t width, double* precision, double* prior_sums
) except -1 nogil:
    # precision[task] += w E[gram], and its first row -= w y'L.
    cdef Py_ssize_t area = area_of(width), block, task, run
    cdef Run visits
    cdef double* own
    solve_tile(blocks, tile, width, False)
    for block in range(tile.first, tile.end):
        if blocks.dof[block]:
            _inform_prior(blocks, tile, block, width, prior_sums)
            _expect_gram(blocks, tile, block, width)
            listen(&tile.work, (blocks.slot_start[block + 1] - blocks.slot_start[block]) * area)
    for task in range(blocks.n_tasks):
        own, run = precision + task * area, tile.first_run + task
        visits = run_of(&blocks.visits, blocks.w, run, False)
        if visits.length:
            collect(visits, tile.covariance, own, area)
            collect(run_of(&blocks.entries, blocks.wy, run, False), tile.loadings, own, width)
            if tile.misfit != NULL:
                _measure(blocks, tile, visits, tile.moments + task * area, width)
            listen(&tile.work, visits.length * (area + 10))
    return 0


cdef inline void _expect_gram(
    const Blocks* blocks, Tile* tile, Py_ssize_t block, Py_ssize_t width
) noexcept nogil:
    # In place: Sigma becomes E[gram] = gram + dof Sigma, and L becomes -metric L.
    cdef Py_ssize_t area = area_of(width), place = block - tile.first, j, row
    cdef double* expected = tile.covariance + place * area
    cdef double* gram = expected
    cdef double[MAX_WIDTH] L
    cdef double metric, level, square = 0, residual = blocks.squares[block]
    assign(blocks.dof[block], expected, expected, area)
    if tile.misfit != NULL:
        gram = tile.gram + place * area
        clear(gram, area)
    for j in range(blocks.slot_start[block], blocks.slot_start[block + 1]):
        row = j - blocks.slot_start[tile.first]
        metric, level = blocks.metric[j], tile.levels[row]
        assign(1, tile.loadings + row * width, L, width)
        add(metric * level, L, gram, width)
        add_outer(metric, L, gram + width, width)
        assign(-metric, L, tile.loadings + row * width, width)
        if tile.misfit != NULL:
            square += metric * level * level
            level = level * blocks.squared_sums[j] + inner(L, tile.echoes + row * width, width)
            residual -= 2 * metric * level
    if tile.misfit != NULL:
        add(1, gram, expected, area)
        tile.misfit[block] = Misfit(
            residual, 0, 0, square, tile.level_variance[place], 1 / blocks.dof[block]
        )


cdef inline void _measure(
    const Blocks* blocks, Tile* tile, Run visits, const double* z, Py_ssize_t width
) noexcept nogil:
    cdef const double* per_row = blocks.per_row + (visits.weight - blocks.w)
    cdef const double* all_expected = tile.covariance
    cdef const double* grams = tile.gram
    cdef Misfit* misfits = tile.misfit + tile.first
    cdef Py_ssize_t area = area_of(width), i, row
    cdef double[MAX_WIDTH] slope, terms
    cdef double w, fitted, doubt, kept
    cdef const double* expected
    cdef const double* gram
    cdef Misfit* misfit
    for i in range(visits.length):
        w, misfit = visits.weight[i], misfits + visits.row[i]
        expected, gram = all_expected + visits.row[i] * area, grams + visits.row[i] * area
        multiply(gram + width, z, slope, width)
        add(2, gram, slope, width)
        fitted = inner(slope, z, width)  # the prediction's square, but for the level's
        clear(terms, width)
        for row in range(1 + width):
            add_times(1 if row else 2, expected + row * width, z + row * width, terms, width)
        doubt = misfit.level_variance + (total(terms, width) - fitted) * misfit.per_dof
        kept = w * w * max(1 - w * doubt, 0.02)
        misfit.squares += w * w * (misfit.level_square + fitted)
        misfit.kept += kept
        misfit.kept_per_row += kept * per_row[i]


cdef inline void _inform_prior(
    const Blocks* blocks, Tile* tile, Py_ssize_t block, Py_ssize_t width, double* sums
) noexcept nogil:
    # Adds to the sums that `update_prior` takes, and to the evidence its Savage-Dickey ratio.
    cdef const double* Sigma = tile.covariance + (block - tile.first) * area_of(width) + width
    cdef double* of_action = sums + 2 * (1 + 2 * blocks.action[block]) * width
    cdef double[MAX_WIDTH] learned  # the share of the prior variance that the rows remove
    cdef double[MAX_WIDTH] mean, gap, energy, expected
    cdef double precision = 1 / blocks.variety[block], weight, left
    cdef double[2] lengths = [0, 0]
    cdef const double* L
    cdef Py_ssize_t j, k, f
    clear(energy, width)
    clear(expected, width)
    for j in range(blocks.slot_start[block], blocks.slot_start[block + 1]):
        L = tile.loadings + (j - blocks.slot_start[tile.first]) * width
        weight = blocks.metric[j] * precision
        _prior_mean(blocks, tile, block, j, mean, width)
        assign(1, L, gap, width)
        add(-1, mean, gap, width)
        add_times(weight, gap, gap, sums, width)
        for f in range(2):
            add(weight * blocks.patterns[2 * j + f], gap, of_action + 2 * f * width, width)
            lengths[f] += weight * blocks.patterns[2 * j + f] ** 2
        if tile.evidence != NULL:
            add_times(blocks.metric[j], L, L, energy, width)
            add_times(weight, mean, mean, expected, width)
    for k in range(width):
        left = Sigma[k * width + k] * precision * tile.firmness[k]
        learned[k] = 1 - left
        if tile.evidence != NULL:
            tile.evidence[k] += (
                energy[k] / Sigma[k * width + k] - expected[k] * tile.firmness[k]
                + blocks.dof[block] * log(left)
            ) / 2
    add(blocks.dof[block], learned, sums + width, width)
    for f in range(2):
        add(lengths[f], learned, of_action + (2 * f + 1) * width, width)
