"""One task's posterior, from a basis, the pooled cells as they are now, and its own cells."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport exp, fabs, log

from fastelrl._kernels.cells cimport Cell, cells_of, end_of_pair
from fastelrl._kernels.kinship cimport floats, listen, log_rising, new_array, weight_of
from fastelrl._kernels.codes cimport MAX_WIDTH, add, add_outer, inner, multiply, solve_code

cnp.import_array()

# No outcome is predicted at less than this share of its pooled frequency.
cdef double LEAST_SHARE = 0.05
# The share of a task's pairs that follow no other task, and the prior chance of each such share.
cdef double[3] ODD_SHARE = [0.002, 0.1, 0.6]
cdef double[3] ODD_PRIOR = [0.97, 0.02, 0.01]


# What is believed of one pair, as variances: of a row about the task's truth, of that truth about
# the shared prediction, and of the prediction itself.
cdef struct Belief:
    double noise
    double departure
    double doubt


# One pair that the task has visited: its own cells, and where the pair's pooled cells start.
cdef struct Visit:
    Py_ssize_t start, end, pooled
    double rows
    double gap      # its mean reward less the prediction
    double odds[2]  # the Bayes factors for its transitions and its rewards being odd


@cython.final
cdef class Side:
    """The transitions' or the rewards' share of a basis. Variances end with those of a new pair."""

    cdef const double[::1] levels, level_variance, metric, dof, noise, variety, departure
    cdef const double* loadings
    cdef const double* covariance
    cdef Py_ssize_t rank, width
    cdef object solution

    def __init__(self, solution, metric, dof, noise, variety, departure):
        self.solution = solution
        self.levels, self.level_variance = solution.levels, solution.level_variance
        self.loadings, self.covariance = floats(solution.loadings), floats(solution.covariance)
        self.rank, self.width = solution.covariance.shape[1] - 1, solution.covariance.shape[2]
        self.metric, self.dof = metric, dof
        self.noise, self.variety, self.departure = noise, variety, departure

    cdef inline double inform(
        self, Py_ssize_t block, Py_ssize_t first, Py_ssize_t end, double rows, double* sums
    ) noexcept nogil:
        """sums += w E[gram] for the block's slots, as in factors.pyx. Returns w."""
        cdef Py_ssize_t width = self.width, area = (1 + self.rank) * width, j
        cdef double w = weight_of(rows, self.departure[block], self.noise[block])
        add(w * self.dof[block], self.covariance + block * area, sums, area)
        for j in range(first, end):
            add(w * self.metric[j] * self.levels[j], self.loadings + j * width, sums, width)
            add_outer(w * self.metric[j], self.loadings + j * width, sums + width, self.rank, width)
        return w

    cdef inline void observe(self, Py_ssize_t slot, double wy, double* sums) noexcept nogil:
        add(-wy * self.metric[slot], self.loadings + slot * self.width, sums, self.width)

    cdef inline double predict(self, Py_ssize_t slot, const double* code) noexcept nogil:
        return self.levels[slot] + inner(self.loadings + slot * self.width, code, self.width)

    cdef inline Belief belief(self, Py_ssize_t block, const double* code) noexcept nogil:
        cdef const double* covariance = self.covariance + block * (1 + self.rank) * self.width
        cdef double[MAX_WIDTH] slope
        multiply(covariance + self.width, code, slope, self.rank, self.width)
        add(2, covariance, slope, self.width)
        cdef double doubt = self.level_variance[block] + inner(slope, code, self.width)
        return Belief(self.noise[block], self.departure[block], max(doubt, 0.0))


@cython.final
cdef class Reader:
    """Block b is `pair[b]`, and has the slots from `slot_start[b]` on. Rewards are standardised."""

    cdef Side moves, pays
    cdef const Py_ssize_t[::1] pair, slot_start, outcome
    cdef const double[::1] count, offset, rows, pooled_level
    cdef double origin, unit, centre, centre_doubt, jump
    cdef Py_ssize_t n_blocks, rank, width
    cdef bint pool_is_in_units  # false if some tasks' rewards were scaled for the fit

    def __init__(self, panel, Side moves, Side pays, table, bint pool_is_in_units):
        self.moves, self.pays, self.pool_is_in_units = moves, pays, pool_is_in_units
        self.pair, self.slot_start, self.outcome = panel.pair, panel.slot_start, panel.outcome
        self.count, self.rows = panel.slot_rows, panel.block_rows
        self.offset, self.pooled_level = table.offset, table.pooled_level
        self.origin, self.unit, self.jump = table.origin, table.unit, table.jump
        self.centre, self.centre_doubt = table.centre, table.centre_doubt
        self.n_blocks, self.rank, self.width = len(panel.pair), moves.rank, moves.width

    cdef inline Py_ssize_t find_block(self, Py_ssize_t pair, Py_ssize_t block) noexcept nogil:
        while block < self.n_blocks and self.pair[block] < pair:
            block += 1
        return block

    def code(self, cnp.ndarray cells):
        """Padded rows: the code's mean, then its covariance."""
        result = np.zeros((1 + self.rank, self.width))
        cdef double* precision = floats(result)
        cdef const Cell* cell = cells_of(cells)
        cdef Py_ssize_t n = len(cells), start, end = 0, block = 0, i, j, last, work = 0
        cdef double rows, level, w
        while end < n and self.rank:
            start, end = end, end_of_pair(cell, end, n)
            block = self.find_block(cell[start].pair, block)
            if block == self.n_blocks or self.pair[block] != cell[start].pair:
                continue
            j, last = self.slot_start[block], self.slot_start[block + 1]
            rows, level, w = 0, 0, 0
            for i in range(start, end):
                rows += cell[i].count
            if self.moves.dof[block]:
                w = self.moves.inform(block, j, last, rows, precision)
            for i in range(start, end):
                level += cell[i].count / rows * (cell[i].mean - self.origin) / self.unit
                while j < last and self.outcome[j] < cell[i].outcome:
                    j += 1
                if j < last and self.outcome[j] == cell[i].outcome:
                    level -= cell[i].count / rows * self.offset[j]
                    self.moves.observe(j, w * cell[i].count / rows, precision)
            if self.pays.dof[block]:
                w = self.pays.inform(block, block, block + 1, rows, precision)
                self.pays.observe(block, w * level, precision)
            listen(&work, (last - self.slot_start[block] + 4) * self.rank * self.width)
        solve_code(precision, self.rank, self.width)
        return result

    def posterior(
        self, cnp.ndarray pooled, cnp.ndarray cells, code, offsets, Py_ssize_t n_pairs,
        bint shared_only=False,
    ):
        """The posterior of the task that has `cells`, given its padded code and slots' offsets.

        Returns each pooled cell's chance and reward offset, and each pair's reward level, the
        variance of that level, the strength of the Dirichlet about those chances, and the share of
        the pool's chance of a new outcome that is left once the task's own rows are trusted. With
        `shared_only`, variances and strengths leave out the task's own departure.
        """
        cdef Py_ssize_t n = len(pooled), n_own = len(cells), pair, i, work = 0
        result = new_array(n), new_array(n), *[new_array(n_pairs) for _ in range(4)]
        room = np.empty(2 * n_pairs * sizeof(Belief) // 8 + n_own * sizeof(Visit) // 8)
        cdef Belief* moves = <Belief*>floats(room)
        cdef Belief* pays = moves + n_pairs
        cdef Visit* visits = <Visit*>(pays + n_pairs)
        cdef const Cell* pool = cells_of(pooled)
        cdef const Cell* own = cells_of(cells)
        cdef double* chance = floats(result[0])
        cdef double* offset = floats(result[1])
        cdef double* level = floats(result[2])
        cdef double* variance = floats(result[3])
        cdef double* strength = floats(result[4])
        cdef double* exposure = floats(result[5])
        cdef const double* z = floats(code)
        cdef const double* of_slots = floats(offsets)
        cdef Py_ssize_t start, end = 0, own_end = 0, block = 0, n_visits = 0
        cdef double[2][3] odd
        with nogil:
            for pair in range(n_pairs):
                level[pair], pays[pair], moves[pair] = self.centre, Belief(1, 1, 0), Belief(1, 1, 0)
                exposure[pair] = 1
            while end < n:
                start, end = end, end_of_pair(pool, end, n)
                pair = pool[start].pair
                block = self.find_block(pair, block)
                level[pair] = self.predict(
                    block, pool + start, end - start, z, of_slots, chance + start, offset + start,
                    &moves[pair], &pays[pair],
                )
                if own_end < n_own and own[own_end].pair == pair:
                    visits[n_visits].start, visits[n_visits].pooled = own_end, start
                    visits[n_visits].end = own_end = end_of_pair(own, own_end, n_own)
                    self.compare(
                        &visits[n_visits], own, pool + start, end - start, chance + start,
                        offset + start, level[pair], &moves[pair], &pays[pair],
                    )
                    n_visits += 1
                listen(&work, (end - start + 2 * self.rank + 100) * (1 + self.width))
            for i in range(2):
                _learn_oddness(visits, n_visits, i, odd[i])
            for i in range(n_visits):
                pair = own[visits[i].start].pair
                exposure[pair] = _adapt_chances(
                    &visits[i], own, pool, n, chance, &moves[pair], odd[0]
                )
                level[pair] += _adapt_level(&visits[i], &pays[pair], odd[1])
                listen(&work, 200)
            for i in range(n):
                offset[i] *= self.unit
            for pair in range(n_pairs):
                level[pair] = self.origin + self.unit * level[pair]
                if shared_only:
                    pays[pair].departure, moves[pair].departure = 0, 1e-12
                variance[pair] = (pays[pair].departure + pays[pair].doubt) * self.unit * self.unit
                strength[pair] = moves[pair].noise / (moves[pair].departure + moves[pair].doubt)
        return result

    cdef double predict(
        self, Py_ssize_t block, const Cell* pool, Py_ssize_t n, const double* z,
        const double* of_slots, double* chance, double* offset, Belief* moves, Belief* pays,
    ) noexcept nogil:
        """What the other tasks say of one pair; returns its reward level.

        The basis predicts level + L z. Rows that came after it was fitted count as one more task.
        """
        cdef bint known = block < self.n_blocks and self.pair[block] == pool.pair
        cdef Py_ssize_t i, j, first = 0, last = 0
        cdef double total = 0, late = 0, late_level = 0, level = self.centre, share, gap, scatter
        if known:
            first, last = self.slot_start[block], self.slot_start[block + 1]
            moves[0], pays[0] = self.moves.belief(block, z), self.pays.belief(block, z)
            level = self.pays.predict(block, z)
            late, late_level = -self.rows[block], -self.rows[block] * self.pooled_level[block]
        else:
            block = self.n_blocks
            moves[0] = Belief(self.moves.noise[block], self.moves.variety[block], 0)
            pays[0] = Belief(self.pays.noise[block], self.pays.variety[block], self.centre_doubt)
        j = first
        for i in range(n):
            if j < last and self.outcome[j] == pool[i].outcome:
                share = LEAST_SHARE * self.count[j] / self.rows[block]
                chance[i] = max(self.moves.predict(j, z), share)
                offset[i] = of_slots[j]
                total += chance[i]
                j += 1
            late += pool[i].count
            late_level += pool[i].count * ((pool[i].mean - self.origin) / self.unit - offset[i])
        if known:
            for i in range(n):
                chance[i] /= total
        if late <= 0:
            return level

        scatter = self.moves.variety[block] + moves.noise / late
        share = 1
        if known:
            share = 1 / (1 + scatter / self.moves.level_variance[block])
        moves.doubt = (1 - share) * (1 - share) * moves.doubt + share * share * scatter
        j = first
        for i in range(n):
            total = pool[i].count
            if j < last and self.outcome[j] == pool[i].outcome:
                total -= self.count[j]
                j += 1
            chance[i] += share * (max(total, 0.0) / late - chance[i])
        if not self.pool_is_in_units:
            return level

        gap, scatter = late_level / late - level, self.pays.variety[block] + pays.noise / late
        if known:
            total = self.pays.level_variance[block]
        else:  # a new pair may be far from the usual ones
            total = max(pays.doubt, gap * gap - 9 * (scatter + self.jump * fabs(gap) / late))
        share = total / (total + scatter)
        pays.doubt = (1 - share) * (1 - share) * pays.doubt + share * share * scatter
        return level + share * gap

    cdef void compare(
        self, Visit* visit, const Cell* own, const Cell* pool, Py_ssize_t n, const double* chance,
        const double* offset, double level, const Belief* moves, const Belief* pays,
    ) noexcept nogil:
        """Weighs the task's rows at one pair under the prediction, against a vague alternative."""
        cdef double strength = moves.noise / (moves.departure + moves.doubt)
        cdef double rows = 0, total = 0, odds = 0, usual, vague, gap
        cdef Py_ssize_t i, j = 0
        for i in range(visit.start, visit.end):
            while j < n - 1 and pool[j].outcome < own[i].outcome:
                j += 1
            rows += own[i].count
            total += own[i].count * ((own[i].mean - self.origin) / self.unit - offset[j])
            odds += log_rising((chance[j] + 1.0 / (n + 1)) / 2, own[i].count)
            odds -= log_rising(strength * chance[j] + 1e-300, own[i].count)
        odds += log_rising(strength, rows) - log_rising(1, rows)
        visit.rows, visit.odds[0] = rows, exp(min(odds, 50.0))
        visit.gap = gap = total / rows - level
        # Bernstein's term keeps one rare, large reward from passing for a difference.
        usual = pays.departure + pays.doubt + (pays.noise + self.jump * fabs(gap)) / rows
        vague = usual + max(gap * gap, 1.0)
        odds = (log(usual / vague) + gap * gap * (1 / usual - 1 / vague)) / 2
        visit.odds[1] = exp(min(odds, 50.0))


cdef void _learn_oddness(
    const Visit* visits, Py_ssize_t n, Py_ssize_t side, double* posterior
) noexcept nogil:
    """The posterior chance of each ODD_SHARE."""
    cdef Py_ssize_t i, g
    cdef double total
    for g in range(3):
        posterior[g] = ODD_PRIOR[g]
    for i in range(n):
        total = 0
        for g in range(3):
            posterior[g] *= 1 + ODD_SHARE[g] * (visits[i].odds[side] - 1)
            total += posterior[g]
        for g in range(3):
            posterior[g] = posterior[g] / total + 1e-200


cdef inline double _chance_odd(double odds, const double* posterior) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t g
    for g in range(3):
        total += posterior[g] * ODD_SHARE[g] * odds / (1 + ODD_SHARE[g] * (odds - 1))
    return total


cdef inline double _trust(Belief* belief, double rows, double vague, double odd) noexcept nogil:
    """The weight of the task's own mean against the prediction. Updates the variances."""
    cdef double error = belief.noise / rows
    cdef double trust = belief.departure / (belief.departure + error)
    trust += odd * max(vague / (vague + error) - trust, 0.0)
    belief.departure = trust * error
    belief.doubt *= (1 - trust) * (1 - trust)
    return trust


cdef double _adapt_chances(
    const Visit* visit, const Cell* own, const Cell* pool, Py_ssize_t n, double* chance,
    Belief* belief, const double* oddness,
) noexcept nogil:
    cdef double odd = _chance_odd(visit.odds[0], oddness)
    cdef double trust = _trust(belief, visit.rows, belief.noise, odd)
    cdef Py_ssize_t i = visit.start, j
    cdef double all_rows = 0
    for j in range(visit.pooled, end_of_pair(pool, visit.pooled, n)):
        all_rows += pool[j].count
        chance[j] *= 1 - trust
        if i < visit.end and own[i].outcome == pool[j].outcome:
            chance[j] += trust * own[i].count / visit.rows
            i += 1
    return 1 - trust * (1 - visit.rows / all_rows)


cdef double _adapt_level(const Visit* visit, Belief* belief, const double* oddness) noexcept nogil:
    cdef double odd = _chance_odd(visit.odds[1], oddness)
    return visit.gap * _trust(belief, visit.rows, max(visit.gap * visit.gap, 1.0), odd)
