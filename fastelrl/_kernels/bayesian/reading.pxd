# One task's posterior, from a basis, the pooled cells as they are now, and its own cells.

from libc.math cimport exp, fabs, sqrt

from fastelrl._kernels.bayesian.beliefs cimport (
    Belief, Oddness, Side, belief_at, hear_late_rows, inform, learn_oddness, observe, predict,
    trust_own_rows, usual_oddness,
)
from fastelrl._kernels.bayesian.codes cimport solve_codes
from fastelrl._kernels.bayesian.formulas cimport log_rising
from fastelrl._kernels.buffers cimport listen
from fastelrl._kernels.cells cimport Cell

cdef extern from *:
    # A prediction keeps this share of the pooled figure's distance from a bound, such as chance 0.
    const double LEAST_SHARE "0.05"
    const double MOST_ODDS "5e21"


# A basis. Rewards are standardised.
cdef struct Shared:
    Side moves, pays
    const Py_ssize_t* slot_start  # of each block of moves
    const Py_ssize_t* origin  # each slot's own in the panel, or -1 if it is only lent
    const double* pooled  # each slot's share of its block
    const double* slot_rows  # in the panel
    const double* pooled_level  # of each block of pays
    double zero, unit, per_unit, centre, centre_doubt, jump, floor, ceiling
    bint pool_is_in_units  # false if some tasks' rewards were scaled for the fit


# What else is known of a cell.
cdef struct Entry:
    Py_ssize_t slot, group  # the slot is -1 if the basis has none
    double offset


# One of the task's own cells.
cdef struct Own:
    Py_ssize_t cell
    double rows, total  # of its rewards


# A pair that has cells, or a group of cells that share a reward.
cdef struct Unit:
    Py_ssize_t block  # the side's `n_blocks` if the basis has none
    double rows, own_rows
    Belief belief
    double odds  # the Bayes factor for its being odd


cdef struct Pair:
    Unit unit
    Py_ssize_t start, end  # of its cells
    Py_ssize_t own_start, own_end


cdef struct Group:
    Unit unit
    double total, own_total  # of the rewards, less offsets


cdef struct View:
    Py_ssize_t n_cells, n_own, n_pairs, n_groups, work
    Cell* cells
    Entry* entries
    Own* own
    Pair* pairs
    Group* groups


cdef inline double offset_of(
    const Shared* shared, Py_ssize_t slot, const double* offsets
) noexcept nogil:
    return 0 if slot < 0 or shared.origin[slot] < 0 else offsets[shared.origin[slot]]


cdef inline void change_offsets(
    const Shared* shared, View* view, const double* offsets
) noexcept nogil:
    cdef Entry* entry
    cdef double change
    cdef Py_ssize_t i
    for i in range(view.n_own):
        entry = view.entries + view.own[i].cell
        change = offset_of(shared, entry.slot, offsets) - entry.offset
        view.groups[entry.group].own_total -= view.own[i].rows * change
    for i in range(view.n_cells):
        entry = view.entries + i
        change = offset_of(shared, entry.slot, offsets) - entry.offset
        view.groups[entry.group].total -= view.cells[i].count * change
        entry.offset += change


cdef inline int infer_code(
    const Shared* shared, View* view, double* sums, Py_ssize_t width
) except -1 nogil:
    # Fills the zeros in `sums` with the code's mean and covariance.
    cdef const Side* side = &shared.moves
    cdef const Unit* unit
    cdef Py_ssize_t i, j, first, end, slot
    cdef double w
    for i in range(view.n_pairs):
        unit = &view.pairs[i].unit
        if unit.own_rows and unit.block < side.n_blocks and side.dof[unit.block]:
            first, end = shared.slot_start[unit.block], shared.slot_start[unit.block + 1]
            w = inform(side, unit.block, first, end, unit.own_rows, sums, width) / unit.own_rows
            for j in range(view.pairs[i].own_start, view.pairs[i].own_end):
                slot = view.entries[view.own[j].cell].slot
                if slot >= 0:
                    observe(side, slot, w * view.own[j].rows, sums, width)
            listen(&view.work, (end - first + 1) * width * width)
    side = &shared.pays
    for i in range(view.n_groups):
        unit = &view.groups[i].unit
        if unit.own_rows and unit.block < side.n_blocks and side.dof[unit.block]:
            w = inform(side, unit.block, unit.block, unit.block + 1, unit.own_rows, sums, width)
            observe(side, unit.block, w * view.groups[i].own_total / unit.own_rows, sums, width)
            listen(&view.work, 2 * width * width)
    solve_codes(sums, 1, width)
    return 0


cdef inline int predict_all(
    const Shared* shared, View* view, const double* code, Py_ssize_t width, double* chance,
    double* exposure, double* level,
) except -1 nogil:
    _find_chances(shared, view, code, width, chance, exposure)
    return _find_levels(shared, view, code, width, level)


cdef inline int _find_chances(
    const Shared* shared, View* view, const double* code, Py_ssize_t width, double* chance,
    double* exposure,
) except -1 nogil:
    # `exposure` is the share of the pool's chance of a new outcome that a pair keeps, once the
    # task's own rows are trusted.
    cdef Oddness oddness = usual_oddness()
    cdef Py_ssize_t i, j
    cdef Pair* pair
    cdef Unit* unit
    cdef double trust
    for i in range(view.n_pairs):
        pair = view.pairs + i
        _predict_chances(shared, view, pair, code, width, chance)
        if pair.unit.own_rows:
            pair.unit.odds = _odds_of_chances(view, pair, chance)
            learn_oddness(&oddness, pair.unit.odds)
        listen(&view.work, (pair.end - pair.start + width) * (width + 50))
    for i in range(view.n_pairs):
        pair, unit = view.pairs + i, &view.pairs[i].unit
        if unit.own_rows:
            trust = trust_own_rows(
                &unit.belief, unit.own_rows, unit.belief.noise, unit.odds, &oddness
            )
            for j in range(pair.start, pair.end):
                chance[j] *= 1 - trust
            for j in range(pair.own_start, pair.own_end):
                chance[view.own[j].cell] += trust * view.own[j].rows / unit.own_rows
            exposure[view.cells[pair.start].pair] = 1 - trust * (1 - unit.own_rows / unit.rows)
    return 0


cdef inline void _predict_chances(
    const Shared* shared, const View* view, Pair* pair, const double* code, Py_ssize_t width,
    double* chance,
) noexcept nogil:
    # The basis predicts level + L z. Rows that came after it was fitted count as one more task.
    cdef const Side* side = &shared.moves
    cdef Py_ssize_t block = pair.unit.block, i, slot
    cdef double total = 0, late = pair.unit.rows, share = 1, rows
    pair.unit.belief = belief_at(side, block, code, width, 0)
    if block < side.n_blocks:
        late -= side.rows[block]
        for i in range(pair.start, pair.end):
            slot = view.entries[i].slot
            if slot >= 0:
                chance[i] = max(predict(side, slot, code, width), LEAST_SHARE * shared.pooled[slot])
                total += chance[i]
        for i in range(pair.start, pair.end):
            chance[i] *= 1 / total
    if late <= 0:
        return
    cdef double scatter = side.variety[block] + side.noise[block] / late
    if block < side.n_blocks:
        share = side.level_variance[block] / (side.level_variance[block] + scatter)
    hear_late_rows(&pair.unit.belief, share, scatter)
    for i in range(pair.start, pair.end):
        rows, slot = view.cells[i].count, view.entries[i].slot
        if slot >= 0 and shared.origin[slot] >= 0:
            rows = max(rows - shared.slot_rows[shared.origin[slot]], 0.0)
        chance[i] += share * (rows * (1 / late) - chance[i])


cdef inline double _odds_of_chances(
    const View* view, const Pair* pair, const double* chance
) noexcept nogil:
    # Weighs the task's rows under a vague Dirichlet against the prediction.
    cdef const Belief* belief = &pair.unit.belief
    cdef double strength = belief.noise / (belief.departure + belief.doubt)
    cdef double even = 1.0 / (pair.end - pair.start + 1), rows = pair.unit.own_rows
    cdef double odds = 1, logs = 0, seen = 0, vague, usual
    cdef Py_ssize_t i, step
    for i in range(pair.own_start, pair.own_end):
        vague = (chance[view.own[i].cell] + even) / 2
        usual = strength * chance[view.own[i].cell] + 1e-300
        if rows > 12:
            logs += log_rising(vague, view.own[i].rows) - log_rising(usual, view.own[i].rows)
            continue
        for step in range(<Py_ssize_t>view.own[i].rows):  # row by row is quicker
            odds *= (vague + step) * (strength + seen) / ((usual + step) * (1 + seen))
            seen += 1
    if rows > 12:
        odds = exp(logs + log_rising(strength, rows) - log_rising(1, rows))
    return min(odds, MOST_ODDS)


cdef inline int _find_levels(
    const Shared* shared, View* view, const double* code, Py_ssize_t width, double* level
) except -1 nogil:
    cdef Oddness oddness = usual_oddness()
    cdef Py_ssize_t i
    cdef Unit* unit
    cdef double gap
    for i in range(view.n_groups):
        unit = &view.groups[i].unit
        level[i] = _predict_level(shared, view.groups + i, code, width)
        if unit.own_rows:
            gap = view.groups[i].own_total / unit.own_rows - level[i]
            unit.odds = _odds_of_level(unit, gap, shared.jump)
            learn_oddness(&oddness, unit.odds)
        listen(&view.work, width * width + 100)
    for i in range(view.n_groups):
        unit = &view.groups[i].unit
        if unit.own_rows:
            gap = view.groups[i].own_total / unit.own_rows - level[i]
            level[i] += gap * trust_own_rows(
                &unit.belief, unit.own_rows, max(gap * gap, 1.0), unit.odds, &oddness
            )
    return 0


cdef inline double _predict_level(
    const Shared* shared, Group* group, const double* code, Py_ssize_t width
) noexcept nogil:
    cdef const Side* side = &shared.pays
    cdef Py_ssize_t block = group.unit.block
    cdef double level = shared.centre, late = group.unit.rows, total = group.total, pooled, doubt
    if not late:
        group.unit.belief = Belief(1, 1, 0)
        return level
    group.unit.belief = belief_at(side, block, code, width, shared.centre_doubt)
    if block < side.n_blocks:
        pooled = shared.pooled_level[block]
        level = predict(side, block, code, width)
        level = max(level, pooled + (1 - LEAST_SHARE) * (shared.floor - pooled))
        level = min(level, pooled + (1 - LEAST_SHARE) * (shared.ceiling - pooled))
        late, total = late - side.rows[block], total - side.rows[block] * pooled
    if late <= 0 or not shared.pool_is_in_units:
        return level
    cdef double gap = total / late - level, scatter = side.variety[block] + side.noise[block] / late
    if block < side.n_blocks:
        doubt = side.level_variance[block]
    else:  # a new block may be far from the usual ones
        doubt = max(shared.centre_doubt, gap * gap - 9 * (scatter + shared.jump * fabs(gap) / late))
    hear_late_rows(&group.unit.belief, doubt / (doubt + scatter), scatter)
    return level + gap * doubt / (doubt + scatter)


cdef inline double _odds_of_level(const Unit* unit, double gap, double jump) noexcept nogil:
    # Bernstein's term keeps one rare, large reward from passing for a difference.
    cdef double usual = unit.belief.departure + unit.belief.doubt
    usual += (unit.belief.noise + jump * fabs(gap)) / unit.own_rows
    cdef double vague = usual + max(gap * gap, 1.0)
    return min(sqrt(usual / vague) * exp(gap * gap * (1 / usual - 1 / vague) / 2), MOST_ODDS)


cdef inline void find_pair_gaps(
    View* view, double jump, double* level, Py_ssize_t first
) noexcept nogil:
    # Where the cause is not the pair, an odd task's rewards may still follow it. The groups from
    # `first` on, one for each pair, get what the task's own rows add to the other groups' levels.
    cdef Oddness oddness = usual_oddness()
    cdef Py_ssize_t i, j, group
    cdef const Belief* belief
    cdef Unit* unit
    cdef double share, gap
    for i in range(view.n_pairs):
        group = first + view.cells[view.pairs[i].start].pair
        unit, gap = &view.groups[group].unit, 0
        unit.belief, unit.own_rows = Belief(0, 0, 0), view.pairs[i].unit.own_rows
        for j in range(view.pairs[i].own_start, view.pairs[i].own_end):
            share = view.own[j].rows / unit.own_rows
            belief = &view.groups[view.entries[view.own[j].cell].group].unit.belief
            gap += view.own[j].total / unit.own_rows
            gap -= share * level[view.entries[view.own[j].cell].group]
            unit.belief.noise += share * belief.noise
            unit.belief.doubt += share * share * (belief.departure + belief.doubt)
        level[group] = gap
        if unit.own_rows:
            unit.odds = _odds_of_level(unit, gap, jump)
            learn_oddness(&oddness, unit.odds)
    for i in range(view.n_pairs):
        group = first + view.cells[view.pairs[i].start].pair
        unit, gap = &view.groups[group].unit, level[group]
        if unit.own_rows:
            level[group] *= trust_own_rows(
                &unit.belief, unit.own_rows, max(gap * gap, 1.0), unit.odds, &oddness
            )
        unit.belief.doubt, unit.own_rows = 0, 0
