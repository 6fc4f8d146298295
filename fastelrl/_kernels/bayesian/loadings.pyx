"""Fits one part's loadings to the tasks' codes, tile by tile."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset

from fastelrl._kernels.bayesian.codes cimport MAX_WIDTH, add, area_of, clear
from fastelrl._kernels.bayesian.formulas cimport weight_of
from fastelrl._kernels.bayesian.links cimport Links
from fastelrl._kernels.bayesian.prior cimport update_prior
from fastelrl._kernels.bayesian.tiles cimport Blocks, Misfit, Tile, solve_tile, sweep_tile
from fastelrl._kernels.buffers cimport aligned_zeros, floats, indices, new_array, sort_places
from fastelrl._kernels.simd cimport HAS_AVX512, wide_int

cnp.import_array()

has_avx512 = HAS_AVX512

cdef enum:
    LEAST_TILE = 64  # blocks
    LEAST_RUN = 16  # visits, on average


# Visits or entries, block by block.
cdef struct Items:
    Py_ssize_t n
    const Py_ssize_t* start  # of each block's
    const Py_ssize_t* task
    const double* rows


@cython.final
cdef class Solver:
    """Reads the arrays of a `Part`. A sweep reweighs its rows only if `departure` has changed."""

    cdef Blocks blocks
    cdef Items visits, entries
    cdef Py_ssize_t n_blocks, tile_size, most_slots
    cdef const Py_ssize_t* slot
    cdef const double* value
    cdef const double* noise
    cdef const double* departure
    cdef const double* prior_precision
    cdef const double* prior_mean
    cdef double* weighed_at  # the departure that the weights are those of
    cdef Misfit* misfit
    cdef double credence
    cdef list arrays
    cdef cnp.ndarray room

    def __init__(self, part):
        visits, entries = part.visits, part.entries
        action = visits.key % visits.n_actions
        self.arrays = [action, *vars(part).values()]
        self.n_blocks, self.credence, self.room = len(action), part.credence, new_array(0)
        self.visits = _items(visits.visit_start, visits.task, visits.rows)
        self.entries = _items(entries.start, entries.task, entries.rows)
        self.slot, self.value = indices(entries.slot), floats(entries.value)
        self.noise, self.departure = floats(part.noise), floats(part.departure)
        self.prior_precision = floats(part.prior_precision)
        self.prior_mean = floats(part.prior_mean)
        self.misfit = <Misfit*>self.own(self.n_blocks * sizeof(Misfit) // 8)
        self.weighed_at = self.own(self.n_blocks)

        cdef Blocks* blocks = &self.blocks
        cdef Py_ssize_t n_slots = len(part.metric), block, first, i
        self.weighed_at[0] = -1
        blocks.n_tasks, blocks.action = visits.n_tasks, indices(action)
        blocks.slot_start, blocks.metric = indices(part.slot_start), floats(part.metric)
        blocks.dof, blocks.variety = floats(part.dof), floats(part.variety)
        blocks.patterns = floats(part.patterns)
        blocks.w, blocks.per_row = self.own(self.visits.n), self.own(self.visits.n)
        blocks.wy, blocks.wwy = self.own(self.entries.n), self.own(self.entries.n)
        blocks.total, blocks.squares = self.own(self.n_blocks), self.own(self.n_blocks)
        blocks.level_sums, blocks.squared_sums = self.own(n_slots), self.own(n_slots)

        self.tile_size = LEAST_RUN * self.n_blocks * blocks.n_tasks // self.visits.n
        self.tile_size = min(max(self.tile_size, <Py_ssize_t>LEAST_TILE), self.n_blocks)
        for block in range(self.n_blocks):
            first = blocks.slot_start[block - block % self.tile_size]
            self.most_slots = max(self.most_slots, blocks.slot_start[block + 1] - first)
        blocks.visits = blocks.entries = self.link(self.visits, NULL)
        if n_slots > self.n_blocks:
            blocks.entries = self.link(self.entries, self.slot)
        for i in range(self.visits.n):
            blocks.per_row[blocks.visits.place[i]] = 1 / self.visits.rows[i]

    cdef double* own(self, Py_ssize_t size) except NULL:
        array = new_array(size)
        self.arrays.append(array)
        return floats(array)

    cdef inline Py_ssize_t end_of(self, Py_ssize_t first) noexcept nogil:
        return min(first + self.tile_size, self.n_blocks)

    cdef Links link(self, Items items, const Py_ssize_t* slot) except *:
        """Sorts items into runs. An item's row is that of its `slot`, or else of its block."""
        cdef Py_ssize_t n_tasks = self.blocks.n_tasks, block, i, first
        places, rows = new_array(items.n, cnp.NPY_INTP), new_array(items.n, cnp.NPY_INT32)
        cdef Py_ssize_t* place = indices(places)
        cdef int32_t* row = <int32_t*>cnp.PyArray_DATA(rows)
        for block in range(self.n_blocks):
            first = 2 * (block // self.tile_size) * n_tasks + (self.blocks.dof[block] == 0)
            for i in range(items.start[block], items.start[block + 1]):
                place[i] = first + 2 * items.task[i]
        starts = sort_places(places, 2 * (1 + (self.n_blocks - 1) // self.tile_size) * n_tasks)
        for block in range(self.n_blocks):
            first = block - block % self.tile_size
            for i in range(items.start[block], items.start[block + 1]):
                row[place[i]] = slot[i] - self.blocks.slot_start[first] if slot else block - first
        self.arrays += places, rows, starts
        return Links(indices(starts), place, row)

    cdef void weigh(self) noexcept nogil:
        cdef Blocks blocks = self.blocks
        cdef Items visits = self.visits, entries = self.entries
        cdef const Py_ssize_t* slot = self.slot
        cdef const double* value = self.value
        cdef Py_ssize_t block, i, j
        cdef double w, wy, total, squares, departure, noise
        for block in range(self.n_blocks):
            departure, noise = self.departure[block], self.noise[block]
            total, squares = self.prior_precision[block], 0
            for j in range(blocks.slot_start[block], blocks.slot_start[block + 1]):
                blocks.level_sums[j], blocks.squared_sums[j] = total * self.prior_mean[block], 0
            for i in range(visits.start[block], visits.start[block + 1]):
                blocks.w[blocks.visits.place[i]] = w = weight_of(visits.rows[i], departure, noise)
                total += w
            for i in range(entries.start[block], entries.start[block + 1]):
                j, w = slot[i], weight_of(entries.rows[i], departure, noise)
                blocks.wy[blocks.entries.place[i]] = wy = w * value[i]
                blocks.wwy[blocks.entries.place[i]] = w * wy
                blocks.level_sums[j] += wy
                blocks.squared_sums[j] += w * wy
                squares += blocks.metric[j] * wy * wy
            blocks.total[block], blocks.squares[block] = total, squares
        memcpy(self.weighed_at, self.departure, self.n_blocks * sizeof(double))

    cdef Tile start(self, cnp.ndarray moments, cnp.ndarray prior) except *:
        cdef Tile tile
        cdef Py_ssize_t k
        memset(&tile, 0, sizeof(Tile))
        tile.moments, tile.prior = floats(moments), floats(prior)
        for k in range(moments.shape[2]):
            tile.firmness[k] = 1 / tile.prior[k]
        return tile

    def sweep(
        self, cnp.ndarray moments, cnp.ndarray prior, Py_ssize_t rank, precision, evidence=None
    ):
        """Solves for L, adds what it says of each code to `precision`, and updates `prior`.

        With `evidence`, it adds each column's log Bayes factor to that, and measures the misfit.
        """
        cdef Tile tile = self.start(moments, prior)
        cdef Py_ssize_t width = moments.shape[2], n_rows = len(prior)
        cdef Py_ssize_t areas = self.tile_size * area_of(width), rows = self.most_slots * width
        cdef Py_ssize_t size = 2 * (areas + rows + n_rows * width)
        size += self.tile_size + self.most_slots
        if len(self.room) < size:
            self.room = aligned_zeros(size)
        tile.covariance = floats(self.room)
        tile.gram, tile.loadings = tile.covariance + areas, tile.covariance + 2 * areas
        tile.echoes = tile.loadings + rows
        cdef double* sums = tile.echoes + rows
        tile.level_variance = sums + 2 * n_rows * width
        tile.levels = tile.level_variance + self.tile_size
        cdef double[MAX_WIDTH] logs
        cdef double* of_codes = floats(precision)
        clear(logs, width)
        clear(sums, 2 * n_rows * width)
        if evidence is not None:
            tile.misfit, tile.evidence = self.misfit, logs
        with nogil:
            if memcmp(self.weighed_at, self.departure, self.n_blocks * sizeof(double)):
                self.weigh()
            while tile.end < self.n_blocks:
                tile.first, tile.end = tile.end, self.end_of(tile.end)
                _sweep(&self.blocks, &tile, width, of_codes, sums)
                tile.first_run += self.blocks.n_tasks
        update_prior(floats(prior), n_rows, rank, width, sums, tile.evidence)
        if evidence is not None:
            add(self.credence, logs, floats(evidence), width)

    def solve(self, cnp.ndarray moments, cnp.ndarray prior):
        """Each slot's level and L, and each block's Sigma: its first entry, then the rest."""
        cdef Tile tile = self.start(moments, prior)
        cdef Py_ssize_t width = moments.shape[2], n_slots = self.blocks.slot_start[self.n_blocks]
        levels, level_variance = new_array(n_slots), new_array(self.n_blocks)
        loadings = aligned_zeros(n_slots * width).reshape(n_slots, width)
        covariance = aligned_zeros(self.n_blocks * area_of(width))
        self.weigh()
        while tile.end < self.n_blocks:
            tile.first, tile.end = tile.end, self.end_of(tile.end)
            tile.levels = floats(levels) + self.blocks.slot_start[tile.first]
            tile.loadings = floats(loadings) + self.blocks.slot_start[tile.first] * width
            tile.level_variance = floats(level_variance) + tile.first
            tile.covariance = floats(covariance) + tile.first * area_of(width)
            with nogil:
                _solve(&self.blocks, &tile, width)
            tile.first_run += self.blocks.n_tasks
        return levels, loadings, level_variance, covariance

    def residuals(self):
        """As last measured: each block's mean square, the noise in it, and its dof.

        The mean square estimates the departure plus that noise.
        """
        result = new_array(self.n_blocks), new_array(self.n_blocks), new_array(self.n_blocks)
        cdef double* mean_square = floats(result[0])
        cdef double* noise = floats(result[1])
        cdef double* dof = floats(result[2])
        cdef Py_ssize_t block
        cdef Misfit misfit
        for block in range(self.n_blocks):
            misfit, noise[block] = self.misfit[block], self.noise[block]
            if self.blocks.dof[block]:
                dof[block] = misfit.kept * self.blocks.dof[block]
                mean_square[block] = max(misfit.squares, 0.0) / dof[block]
                noise[block] *= misfit.kept_per_row / misfit.kept
                dof[block] *= (self.departure[block] + noise[block]) ** 2
        return result

    def unexplained(self):
        """As last measured: the one share of every block's variety that best fits as departure."""
        cdef const double* spread = self.blocks.variety
        cdef double excess = 0, total = 0, dof
        cdef Py_ssize_t block
        cdef Misfit misfit
        for block in range(self.n_blocks):
            misfit, dof = self.misfit[block], self.blocks.dof[block]
            misfit.squares -= dof * self.noise[block] * misfit.kept_per_row
            excess += spread[block] * misfit.squares
            total += spread[block] * spread[block] * dof * misfit.kept
        return excess / total if total else 1.0


cdef Items _items(start, task, rows) except *:
    return Items(len(task), indices(start), indices(task), floats(rows))


cdef wide_int _sweep(
    const Blocks* blocks, Tile* tile, Py_ssize_t width, double* precision, double* sums
) except -1 nogil:
    if width == 0:  # the usual cases, compiled apart
        return sweep_tile(blocks, tile, 0, precision, sums)
    if width == 4:
        return sweep_tile(blocks, tile, 4, precision, sums)
    if width == 8:
        return sweep_tile(blocks, tile, 8, precision, sums)
    return sweep_tile(blocks, tile, width, precision, sums)


cdef wide_int _solve(const Blocks* blocks, Tile* tile, Py_ssize_t width) except -1 nogil:
    if width == 4:
        return solve_tile(blocks, tile, 4, True)
    if width == 8:
        return solve_tile(blocks, tile, 8, True)
    return solve_tile(blocks, tile, width, True)
