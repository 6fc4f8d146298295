"""What the states next to a pair's own say of its outcomes, once shifted by their distance."""

import numpy as np

cimport cython
cimport numpy as cnp

from fastelrl._kernels.bayesian.codes cimport MAX_WIDTH, add, clear
from fastelrl._kernels.bayesian.formulas cimport log_rising
from fastelrl._kernels.buffers cimport floats, listen, new_array, sort_outcomes

cnp.import_array()

cdef enum:
    REACH = 8  # places

cdef double FADING = 0.75  # of a neighbour's rows, for each place
cdef double LEAST_LOAN = 0.002  # the chance below which a new outcome gets no slot


cdef struct Loan:
    Py_ssize_t slot, outcome
    double rows  # the lender's, faded


@cython.final
cdef class Neighbours:
    """`line` lists the states in their order. Its two ends lend nothing, and stop any shift."""

    cdef const Py_ssize_t[::1] pair, slot_start, outcome, line
    cdef const double[::1] slot_rows, block_rows, pooled
    cdef Py_ssize_t[::1] place, block_of  # of each state; of each pair, or -1
    cdef Py_ssize_t n_actions, most_slots
    # These three are indexed by 1 + outcome:
    cdef cnp.uint8_t[::1] acted  # whether plans can go on from there
    cdef Py_ssize_t[::1] position  # 1 + its slot among the block's own, or 0
    cdef double[::1] lent  # rows
    cdef cnp.ndarray room
    cdef Loan* loans
    cdef double total, by_chance  # the rows lent; those from pairs with several outcomes

    def __init__(self, panel, line):
        self.pair, self.slot_start, self.outcome = panel.key, panel.slot_start, panel.outcome
        self.slot_rows, self.block_rows = panel.slot_rows, panel.block_rows
        self.pooled = panel.pooled
        self.line, self.n_actions, self.most_slots = line, panel.n_actions, panel.n_slots.max()
        self.place = new_array(panel.n_states, cnp.NPY_INTP)
        self.block_of = np.full(panel.n_states * self.n_actions, -1, np.intp)
        self.acted = new_array(1 + panel.n_states, cnp.NPY_UINT8)
        self.position = new_array(1 + panel.n_states, cnp.NPY_INTP)
        self.lent = new_array(1 + panel.n_states)
        self.room = new_array(2 * REACH * self.most_slots * sizeof(Loan) // 8)
        self.loans = <Loan*>floats(self.room)
        cdef Py_ssize_t i
        for i in range(self.line.shape[0]):
            self.place[self.line[i]] = i
        self.acted[0] = True
        for i in range(self.pair.shape[0]):
            self.block_of[self.pair[i]] = i
            self.acted[1 + self.pair[i] // self.n_actions] = True

    cdef Py_ssize_t open(self, Py_ssize_t block) noexcept:
        """Lists the block's loans, and fills `position`, `lent` and the two totals."""
        cdef Py_ssize_t place = self.place[self.pair[block] // self.n_actions], n = 0
        cdef Py_ssize_t action = self.pair[block] % self.n_actions, last = self.line.shape[0] - 1
        cdef Py_ssize_t other, lender, j, outcome, step
        cdef double rows
        for j in range(self.slot_start[block], self.slot_start[block + 1]):
            self.position[1 + self.outcome[j]] = 1 + j
        self.total = self.by_chance = 0
        for other in range(max(place - REACH, 1), min(place + REACH + 1, last)):
            lender = self.block_of[self.line[other] * self.n_actions + action]
            if other == place or lender < 0:
                continue
            rows = self.block_rows[lender]
            for step in range(abs(other - place)):
                rows *= FADING
            for j in range(self.slot_start[lender], self.slot_start[lender + 1]):
                outcome = self.outcome[j]
                if outcome >= 0:
                    outcome = self.line[min(max(self.place[outcome] + place - other, 0), last)]
                if self.acted[1 + outcome] or self.position[1 + outcome]:
                    self.loans[n], n = Loan(j, outcome, rows), n + 1
                    self.lent[1 + outcome] += rows * self.pooled[j]
                    self.total += rows * self.pooled[j]
                    self.by_chance += rows * self.pooled[j] * (self.pooled[j] < 1)
        return n

    cdef void close(self, Py_ssize_t block, Py_ssize_t n_loans) noexcept:
        cdef Py_ssize_t i
        for i in range(n_loans):
            self.lent[1 + self.loans[i].outcome] = self.position[1 + self.loans[i].outcome] = 0
        for i in range(self.slot_start[block], self.slot_start[block + 1]):
            self.position[1 + self.outcome[i]] = 0

    def evidence(self, const double[::1] strengths, double novelty, Py_ssize_t n_outcomes):
        """The rows lent to each block, the share of them that chance had a part in, and
        (strengths, blocks) log-likelihoods. Where that share is 0, nothing is lent or listed.

        A block's chances are Dirichlet: its neighbours' at that strength, less their own noise,
        plus `novelty` shared by all outcomes.
        """
        cdef Py_ssize_t n_blocks = self.pair.shape[0], block, n_loans, g, j, n = 0, work = 0
        cdef double[::1] totals = new_array(n_blocks), by_chance = new_array(n_blocks)
        cdef double[:, ::1] logs = np.empty((n_blocks, strengths.shape[0]))
        cdef double share, even = novelty / n_outcomes
        for block in range(n_blocks):
            n_loans = self.open(block)
            if self.by_chance:
                totals[block], by_chance[block] = self.total, self.by_chance / self.total
            for g in range(strengths.shape[0] if self.by_chance else 0):
                share = strengths[g] / (strengths[g] + totals[block])
                logs[n, g] = -log_rising(share * totals[block] + novelty, self.block_rows[block])
                for j in range(self.slot_start[block], self.slot_start[block + 1]):
                    logs[n, g] += log_rising(
                        share * self.lent[1 + self.outcome[j]] + even, self.slot_rows[j]
                    )
            n += self.by_chance > 0
            self.close(block, n_loans)
            listen(&work, 100 * n_loans + 10)
        return totals.base, by_chance.base, logs.base[:n].T.copy()

    def blend(self, const double[::1] shares, levels, loadings, const cnp.int64_t[::1] steps):
        """Moves each block its share of the way to its neighbours, with slots for new outcomes.

        Those must be among the sorted `steps`, as `(state << 32) + outcome`. Returns
        slot_start, then each slot's outcome, its slot in the panel (or -1), its share of
        the pooled rows, its level and its loadings.
        """
        cdef Py_ssize_t width = loadings.shape[1], n_blocks = self.pair.shape[0]
        cdef Py_ssize_t block, n_loans, i, j, first, n = 0, work = 0
        cdef double share
        cdef Loan loan
        cdef Py_ssize_t[::1] slot_start = new_array(n_blocks + 1, cnp.NPY_INTP)
        cdef Py_ssize_t[::1] found = new_array((2 * REACH + 1) * self.most_slots, cnp.NPY_INTP)
        for block in range(n_blocks):
            n_loans = self.open(block) if shares[block] else 0
            n += self.list_outcomes(block, n_loans, shares[block], steps, &found[0])
            slot_start[block + 1] = n
            self.close(block, n_loans)
            listen(&work, 20 * n_loans + 10)

        cdef Py_ssize_t[::1] outcome = new_array(n, cnp.NPY_INTP), origin = np.full(n, -1, np.intp)
        cdef double[::1] pooled = new_array(n), level = new_array(n)
        blended = np.zeros((n, width))
        cdef double* L = floats(blended)
        cdef const double* old_level = floats(levels)
        cdef const double* old_L = floats(loadings)
        for block in range(n_blocks):
            first, share = slot_start[block], 1 - shares[block]
            n_loans = self.open(block) if shares[block] else 0
            n = self.list_outcomes(block, n_loans, shares[block], steps, &outcome[first])
            sort_outcomes(&outcome[first], n)
            for i in range(first, first + n):
                self.position[1 + outcome[i]] = 1 + i
            for j in range(self.slot_start[block], self.slot_start[block + 1]):
                i = self.position[1 + self.outcome[j]] - 1
                origin[i], pooled[i], level[i] = j, share * self.pooled[j], share * old_level[j]
                add(share, old_L + j * width, L + i * width, width)
            for loan in self.loans[:n_loans]:
                i = self.position[1 + loan.outcome] - 1
                if i >= 0:
                    share = shares[block] * loan.rows / self.total
                    pooled[i] += share * self.pooled[loan.slot]
                    level[i] += share * old_level[loan.slot]
                    add(share, old_L + loan.slot * width, L + i * width, width)
            _restore_totals(&pooled[first], &level[first], L + first * width, n, width)
            self.close(block, n_loans)
            listen(&work, (n_loans + n) * (width + 20))
        return slot_start.base, outcome.base, origin.base, pooled.base, level.base, blended

    cdef Py_ssize_t list_outcomes(
        self, Py_ssize_t block, Py_ssize_t n_loans, double share, const cnp.int64_t[::1] steps,
        Py_ssize_t* found,
    ) noexcept:
        """The block's own outcomes, then those that it is lent enough of."""
        cdef cnp.int64_t state = self.pair[block] // self.n_actions
        cdef Py_ssize_t j, n = 0
        cdef Loan loan
        for j in range(self.slot_start[block], self.slot_start[block + 1]):
            found[n], n = self.outcome[j], n + 1
        for loan in self.loans[:n_loans]:
            j = 1 + loan.outcome
            if not self.position[j] and share * self.lent[j] >= LEAST_LOAN * self.total:
                self.lent[j] = 0  # so that it is listed once
                if _contains(steps, (state << 32) + loan.outcome):
                    found[n], n = loan.outcome, n + 1
        return n


cdef bint _contains(const cnp.int64_t[::1] ordered, cnp.int64_t value) noexcept:
    cdef Py_ssize_t low = 0, high = ordered.shape[0] - 1, middle
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return ordered[low] == value


cdef void _restore_totals(
    double* pooled, double* level, double* L, Py_ssize_t n, Py_ssize_t width
) noexcept:
    """Hands what was lent for outcomes with no slot to the others, in proportion to `pooled`."""
    cdef double all_pooled = 0, all_levels = 0
    cdef double[MAX_WIDTH] all_L
    cdef Py_ssize_t j
    clear(all_L, width)
    for j in range(n):
        all_pooled, all_levels = all_pooled + pooled[j], all_levels + level[j]
        add(1, L + j * width, all_L, width)
    for j in range(n):
        pooled[j] /= all_pooled
        level[j] += pooled[j] * (1 - all_levels)
        add(-pooled[j], all_L, L + j * width, width)
