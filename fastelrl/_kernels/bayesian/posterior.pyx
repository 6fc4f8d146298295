"""Lines a basis up with the ledger and one task's cells, and reads the task's posterior from it."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fastelrl._kernels.bayesian.beliefs cimport Belief, Side
from fastelrl._kernels.bayesian.codes cimport area_of
from fastelrl._kernels.bayesian.reading cimport (
    Entry, Group, Own, Pair, Shared, View, change_offsets, find_pair_gaps, infer_code, offset_of,
    predict_all,
)
from fastelrl._kernels.buffers cimport floats, indices, listen, new_array
from fastelrl._kernels.cells cimport Cell, cells_of, key_of
from fastelrl._kernels.simd cimport wide_int
from fastelrl._kernels.slots cimport Slots

from fastelrl._kernels.cells import CELL

cnp.import_array()


cdef Side _side(fitted) except *:
    return Side(
        len(fitted.dof), fitted.loadings.shape[1], floats(fitted.levels), floats(fitted.loadings),
        floats(fitted.metric), floats(fitted.level_variance), floats(fitted.covariance),
        floats(fitted.rows), floats(fitted.dof), floats(fitted.noise), floats(fitted.variety),
        floats(fitted.departure),
    )


@cython.final
cdef class Reader:
    """A basis as the kernels read it."""

    cdef Shared shared
    cdef const Py_ssize_t* pair  # of each block of moves
    cdef const Py_ssize_t* outcome  # of each slot
    cdef const Py_ssize_t* key  # of each block of pays
    cdef cnp.ndarray offsets
    cdef Py_ssize_t n_actions, n_borrowed
    cdef bint by_state, by_action, by_outcome
    cdef tuple arrays

    def __init__(self, reach, moves, pays, table, bint pool_is_in_units):
        self.arrays = reach, moves, pays, table
        self.shared = Shared(
            _side(moves), _side(pays), indices(reach.slot_start), indices(reach.origin),
            floats(reach.pooled), floats(reach.panel_rows), floats(table.pooled_level),
            table.units.zero, table.units.unit, 1 / table.units.unit,
            table.centre, table.centre_doubt, table.jump,
            table.units.floor, table.units.ceiling, pool_is_in_units,
        )
        self.pair, self.outcome = indices(reach.pair), indices(reach.outcome)
        self.key, self.offsets = indices(table.key), table.offsets.mean
        self.n_actions = table.n_actions
        self.n_borrowed = len(reach.outcome) - len(reach.panel_rows)
        self.by_state, self.by_action, self.by_outcome = table.cause


@cython.final
cdef class Reading:
    """One task's view of a basis.

    `cells` are the pooled ones, and empty ones for outcomes that the basis only borrowed. `code`
    is a flat area: the code's mean, then its covariance. Rewards are found for *groups* of cells
    with one cause. The last groups are one for each pair, whatever the cause.
    """

    cdef readonly cnp.ndarray cells, code
    cdef Reader reader
    cdef View view
    cdef Py_ssize_t n_pairs
    cdef cnp.ndarray room  # for `view`
    cdef cnp.ndarray offsets  # those that the groups' totals are net of

    def __init__(self, Reader reader, Slots pool, cnp.ndarray own):
        cdef const Shared* shared = &reader.shared
        cdef View* view = &self.view
        cdef Py_ssize_t most = pool.n_slots + reader.n_borrowed, group
        self.reader, self.offsets = reader, reader.offsets
        self.n_pairs = view.n_groups = pool.first.shape[0]
        if reader.by_outcome:
            view.n_groups += most if reader.by_state else self.n_pairs + reader.n_actions
        self.cells = np.empty(most, CELL)
        self.room = new_array(
            (
                self.n_pairs * sizeof(Pair) + view.n_groups * sizeof(Group) + most * sizeof(Entry)
                + len(own) * sizeof(Own)
            ) // sizeof(double)
        )
        view.cells, view.pairs = cells_of(self.cells), <Pair*>floats(self.room)
        view.groups = <Group*>(view.pairs + self.n_pairs)
        view.entries = <Entry*>(view.groups + view.n_groups)
        view.own = <Own*>(view.entries + most)
        for group in range(view.n_groups):
            view.groups[group].unit.block = shared.pays.n_blocks
        if not (reader.by_state and reader.by_outcome):
            for group in range(shared.pays.n_blocks):
                view.groups[reader.key[group]].unit.block = group
        self.line_up(pool)
        self.find_own(cells_of(own), len(own))
        self.cells = self.cells[: view.n_cells]
        self.code = new_array(area_of(shared.moves.width))
        if shared.moves.width:
            _infer_code(shared, view, floats(self.code))

    cdef int line_up(self, Slots pool) except -1:
        """Merges the pool's slots and the basis's, in order of pair and outcome."""
        cdef Reader reader = self.reader
        cdef Shared shared = reader.shared
        cdef View view = self.view
        cdef const double* offsets = floats(self.offsets)
        cdef Py_ssize_t n = 0, block = 0, here, i, j, last, slot
        cdef Pair pair
        cdef Cell cell
        cdef Entry entry
        for here in range(self.n_pairs):
            memset(&pair, 0, sizeof(Pair))
            pair.unit.block, pair.start = shared.moves.n_blocks, n
            i, j, last = pool.first[here], 0, 0
            if block < shared.moves.n_blocks and reader.pair[block] == here:
                pair.unit.block, j, block = block, shared.slot_start[block], block + 1
                last = shared.slot_start[block]
            while i >= 0 or j < last:
                if i < 0 or (j < last and reader.outcome[j] < pool.pooled[i].outcome):
                    cell = Cell(here, reader.outcome[j], 0, shared.zero, 0)
                    _require(shared.origin[j] < 0)
                else:
                    cell, i = pool.pooled[i], pool.links[i].next
                slot = j if j < last and reader.outcome[j] == cell.outcome else -1
                if slot < 0 and not cell.count:
                    continue
                entry.slot, entry.group = slot, self.group_of(&cell, n, slot)
                entry.offset = offset_of(&shared, slot, offsets)
                view.cells[n], view.entries[n] = cell, entry
                view.groups[entry.group].unit.rows += cell.count
                view.groups[entry.group].total += _net_total(&shared, &cell, entry.offset)
                pair.unit.rows += cell.count
                n, j = n + 1, j + (slot >= 0)
            if n > pair.start:
                pair.end = n
                view.pairs[view.n_pairs], view.n_pairs = pair, view.n_pairs + 1
            listen(&view.work, 20 * (1 + n - pair.start))
        self.view.n_cells, self.view.n_pairs = n, view.n_pairs
        return 0

    cdef int find_own(self, const Cell* own, Py_ssize_t n_own) except -1:
        cdef View* view = &self.view
        cdef Pair* pair = view.pairs
        cdef Pair* beyond = view.pairs + view.n_pairs
        cdef Group* group
        cdef Py_ssize_t k, i = 0
        cdef double total
        view.n_own = n_own
        for k in range(n_own):
            if k == 0 or own[k].pair != own[k - 1].pair:
                while pair < beyond and view.cells[pair.start].pair < own[k].pair:
                    pair += 1
                _require(pair < beyond)
                i, pair.own_start = pair.start, k
            while i < pair.end - 1 and view.cells[i].outcome < own[k].outcome:
                i += 1
            _require(key_of(view.cells + i) == key_of(own + k))
            total = _net_total(&self.reader.shared, own + k, view.entries[i].offset)
            view.own[k], pair.own_end = Own(i, own[k].count, total), k + 1
            group = view.groups + view.entries[i].group
            pair.unit.own_rows += own[k].count
            group.unit.own_rows += own[k].count
            group.own_total += total
        return 0

    cdef inline Py_ssize_t group_of(
        self, const Cell* cell, Py_ssize_t place, Py_ssize_t slot
    ) noexcept:
        """A group is a key of `Cause`, or if that tells all cells apart, the cell's place."""
        if not self.reader.by_outcome:
            return cell.pair
        cdef Py_ssize_t n_actions = self.reader.n_actions
        if not self.reader.by_state:
            return (1 + cell.outcome) * n_actions + cell.pair % n_actions * self.reader.by_action
        if slot >= 0 and self.reader.shared.origin[slot] >= 0:
            self.view.groups[place].unit.block = self.reader.shared.origin[slot]
        return place

    def predict(self, code, offsets):
        """Given a padded code and the slots' reward offsets: each cell's chance, each pair's share
        of the pool's chance of a new outcome, and each group's reward level."""
        chances, exposure = new_array(self.view.n_cells), new_array(self.n_pairs)
        levels = new_array(self.view.n_groups)
        cdef Py_ssize_t pair
        for pair in range(self.n_pairs):
            floats(exposure)[pair] = 1
        if offsets is not self.offsets:
            change_offsets(&self.reader.shared, &self.view, floats(offsets))
            self.offsets = offsets
        _predict(
            &self.reader.shared, &self.view, floats(code), floats(chances), floats(exposure),
            floats(levels),
        )
        if self.reader.by_outcome:
            first = self.view.n_groups - self.n_pairs
            find_pair_gaps(&self.view, self.reader.shared.jump, floats(levels), first)
        return chances, exposure, levels

    def expose(self, exposure, double novelty):
        """Turns `exposure` into each pair's mean chance of a new outcome, at that pseudo-count."""
        cdef double* share = floats(exposure)
        cdef Pair pair
        for pair in self.view.pairs[: self.view.n_pairs]:
            share[self.view.cells[pair.start].pair] *= novelty / (novelty + pair.unit.rows)
        return exposure

    def doubts(self, bint shared_only):
        """Of the last prediction: the Dirichlet's strength at each cell, and each level's variance.

        With `shared_only`, they leave out the task's own departure.
        """
        strengths, variances = new_array(self.view.n_cells), new_array(self.view.n_groups)
        cdef double* strength = floats(strengths)
        cdef double* variance = floats(variances)
        cdef Py_ssize_t i, j
        cdef Belief belief
        for i in range(self.view.n_pairs):
            belief = self.view.pairs[i].unit.belief
            belief.doubt += 1e-12 if shared_only else belief.departure
            for j in range(self.view.pairs[i].start, self.view.pairs[i].end):
                strength[j] = belief.noise / belief.doubt
        for i in range(self.view.n_groups):
            belief = self.view.groups[i].unit.belief
            variance[i] = belief.doubt + (0 if shared_only else belief.departure)
        return strengths, variances

    def settle(self, weights, levels, elsewhere, Py_ssize_t n_outcomes):
        """Each pair's reward. In place, scales its `weights` to the chance that `elsewhere` leaves.

        That is all of it where the pair has a cell for every outcome. A borrowed outcome whose
        reward is unknown pays the mean of the others.
        """
        cdef const Shared* shared = &self.reader.shared
        cdef const View* view = &self.view
        cdef const double* level = floats(levels)
        cdef const double* of_pairs = level + view.n_groups - self.n_pairs
        cdef double* weight = floats(weights)
        cdef double* lost = floats(elsewhere)
        rewards = new_array(self.n_pairs)
        cdef double* reward = floats(rewards)
        cdef Py_ssize_t i, j, here
        cdef double total, priced, paid
        cdef const Entry* entry
        cdef Pair pair
        for i in range(self.n_pairs):
            reward[i] = shared.zero + shared.unit * of_pairs[i]
        for pair in view.pairs[: view.n_pairs]:
            here, total, priced, paid = view.cells[pair.start].pair, 0, 0, 0
            for j in range(pair.start, pair.end):
                entry, total = view.entries + j, total + weight[j]
                if view.groups[entry.group].unit.rows:
                    priced += weight[j]
                    paid += weight[j] * (level[entry.group] + entry.offset)
            paid = paid / priced + (of_pairs[here] if self.reader.by_outcome else 0)
            reward[here] = shared.zero + shared.unit * paid
            if pair.end - pair.start == n_outcomes:
                lost[here] = 0
            total = (1 - lost[here]) / total
            for j in range(pair.start, pair.end):
                weight[j] *= total
        return rewards


cdef inline int _require(bint pooled) except -1:
    if not pooled:
        raise ValueError("the learner's file is damaged: its pooled counts lack some of its tasks'")
    return 0


cdef inline double _net_total(const Shared* shared, const Cell* cell, double offset) noexcept:
    return cell.count * ((cell.mean - shared.zero) * shared.per_unit - offset)


cdef wide_int _infer_code(const Shared* shared, View* view, double* sums) except -1 nogil:
    if shared.moves.width == 4:  # the usual cases, compiled apart
        return infer_code(shared, view, sums, 4)
    if shared.moves.width == 8:
        return infer_code(shared, view, sums, 8)
    return infer_code(shared, view, sums, shared.moves.width)


cdef wide_int _predict(
    const Shared* shared, View* view, const double* code, double* chance, double* exposure,
    double* level,
) except -1 nogil:
    if shared.moves.width == 4:
        return predict_all(shared, view, code, 4, chance, exposure, level)
    if shared.moves.width == 8:
        return predict_all(shared, view, code, 8, chance, exposure, level)
    return predict_all(shared, view, code, shared.moves.width, chance, exposure, level)
