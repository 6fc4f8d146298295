"""Sums of rewards over visits, slots and blocks."""

cimport numpy as cnp
from libc.math cimport sqrt

from fastelrl._kernels.buffers cimport floats, indices, new_array

cnp.import_array()


cdef struct Grouped:
    Py_ssize_t n_blocks, n_visits
    const Py_ssize_t* visit_start
    const Py_ssize_t* cell_start
    const Py_ssize_t* slot
    const double* block_rows
    const double* rows
    const double* count
    const double* mean
    const double* scatter


cdef Grouped _read(visits) except *:
    return Grouped(
        len(visits.key), len(visits.rows), indices(visits.visit_start), indices(visits.cell_start),
        indices(visits.slot), floats(visits.block_rows), floats(visits.rows), floats(visits.count),
        floats(visits.mean), floats(visits.scatter),
    )


cdef inline double _level(const Grouped* v, Py_ssize_t visit, const double* offset) noexcept:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(v.cell_start[visit], v.cell_start[visit + 1]):
        total += v.count[i] * (v.mean[i] - offset[v.slot[i]])
    return total / v.rows[visit]


def differences(visits, offsets, double least):
    """How far the cells of a visit differ, less their slots' offsets.

    Returns their sum of squares about the visits' means, and the larger of two normal scores for
    its being more than noise: one for any differences, and one for those that tasks share. Each is
    a sum over its own root sum of squares, so a few large rewards cannot raise it.
    """
    cdef Grouped v = _read(visits)
    cdef const double* offset = floats(offsets)
    cdef Py_ssize_t visit, i, first, end
    cdef double level, gap, between, within, total = 0, excess = 0, excess_squares = 1e-9
    of_slots = new_array(3 * len(offsets))
    cdef double* powers  # a slot's sums of its studentised gaps to the powers 1, 2 and 4
    cdef double* all_powers = floats(of_slots)
    for visit in range(v.n_visits):
        first, end = v.cell_start[visit], v.cell_start[visit + 1]
        if end - first == 1:
            continue
        level, between, within = _level(&v, visit, offset), 0, 0
        for i in range(first, end):
            between += v.count[i] * (v.mean[i] - offset[v.slot[i]] - level) ** 2
            within += v.scatter[i]
        total += between
        if between + within <= least * v.rows[visit]:
            continue
        gap = between / (between + within) - (end - first - 1) / (v.rows[visit] - 1)
        excess, excess_squares = excess + gap, excess_squares + gap * gap
        within = sqrt((v.rows[visit] - 1) / (between + within))
        for i in range(first, end):
            gap = v.count[i] * (v.mean[i] - offset[v.slot[i]] - level) * within
            powers = all_powers + 3 * v.slot[i]
            powers[0], powers[1] = powers[0] + gap, powers[1] + gap * gap
            powers[2] += gap * gap * gap * gap
    cdef double agreement = 0, agreement_squares = 1e-9
    for i in range(len(offsets)):
        powers = all_powers + 3 * i
        agreement += powers[0] * powers[0] - powers[1]
        agreement_squares += 4 * max(powers[1] * powers[1] - powers[2], 0.0)
    return total, max(excess / sqrt(excess_squares), agreement / sqrt(agreement_squares))


def slot_gaps(panel):
    """Each slot's mean reward less its block's, and of each block: the mean, the sum of squares
    within slots, and the rows that contrast its slots, with their mean square."""
    cdef Grouped v = _read(panel)
    cdef const Py_ssize_t* slot_start = indices(panel.slot_start)
    cdef const double* rows = floats(panel.slot_rows)
    result = new_array(len(panel.slot_rows)), *[new_array(v.n_blocks) for _ in range(4)]
    cdef double* gap = floats(result[0])
    cdef double* mean = floats(result[1])
    cdef double* inside = floats(result[2])
    cdef double* contrast = floats(result[3])
    cdef double* mean_square = floats(result[4])
    cdef Py_ssize_t block, first, end, i, j
    for block in range(v.n_blocks):
        first, end = v.cell_start[v.visit_start[block]], v.cell_start[v.visit_start[block + 1]]
        for i in range(first, end):
            gap[v.slot[i]] += v.count[i] * v.mean[i]
        for j in range(slot_start[block], slot_start[block + 1]):
            mean[block] += gap[j] / v.block_rows[block]
            gap[j] /= rows[j]
        for i in range(first, end):
            inside[block] += v.scatter[i] + v.count[i] * (v.mean[i] - gap[v.slot[i]]) ** 2
        for j in range(slot_start[block], slot_start[block + 1]):
            gap[j] -= mean[block]
            contrast[block] += rows[j] * (1 - rows[j] / v.block_rows[block])
            mean_square[block] += rows[j] * gap[j] * gap[j]
        contrast[block] = max(contrast[block], 1e-9)
        mean_square[block] /= contrast[block]
    return result


def foresight(panel, gaps, means, prior_rows):
    """Other tasks' shrunk gaps against a task's own, within visits: the product and the square."""
    cdef Grouped v = _read(panel)
    cdef const double* rows = floats(panel.slot_rows)
    cdef const double* gap = floats(gaps)
    cdef const double* mean = floats(means)
    cdef const double* prior = floats(prior_rows)
    cdef Py_ssize_t block, visit, i, j
    cdef double product = 0, square = 0, own, foreseen, own_total, foreseen_total
    for block in range(v.n_blocks):
        for visit in range(v.visit_start[block], v.visit_start[block + 1]):
            if v.cell_start[visit + 1] - v.cell_start[visit] == 1:
                continue
            own_total = foreseen_total = 0
            for i in range(v.cell_start[visit], v.cell_start[visit + 1]):
                j, own = v.slot[i], v.count[i] * (v.mean[i] - mean[block])
                own_total += own
                if rows[j] > v.count[i]:
                    foreseen = (rows[j] * gap[j] - own) / (rows[j] - v.count[i] + prior[block])
                    foreseen_total += v.count[i] * foreseen
                    product += foreseen * own
                    square += v.count[i] * foreseen * foreseen
            product -= foreseen_total * own_total / v.rows[visit]
            square -= foreseen_total * foreseen_total / v.rows[visit]
    return product, square


def visit_levels(visits, offsets):
    """Each visit's mean reward, less offsets and less its block's; then of each block: that pooled
    level, and the sums of squares inside and between visits; then two sums for the noise's tails.

    Their ratio is the noise's fourth cumulant over its variance: for rare jumps, their square.
    """
    cdef Grouped v = _read(visits)
    cdef const double* offset = floats(offsets)
    result = new_array(v.n_visits), *[new_array(v.n_blocks) for _ in range(3)]
    cdef double* level = floats(result[0])
    cdef double* pooled = floats(result[1])
    cdef double* inside = floats(result[2])
    cdef double* between = floats(result[3])
    cdef Py_ssize_t block, visit, i
    cdef double scatter, dof, squares, total_dof, square_dof, weight, excess = 0, size = 0
    for block in range(v.n_blocks):
        squares = total_dof = square_dof = weight = 0
        for visit in range(v.visit_start[block], v.visit_start[block + 1]):
            level[visit], scatter, dof = _level(&v, visit, offset), 0, v.rows[visit] - 1
            for i in range(v.cell_start[visit], v.cell_start[visit + 1]):
                scatter += v.scatter[i]
                scatter += v.count[i] * (v.mean[i] - offset[v.slot[i]] - level[visit]) ** 2
            pooled[block] += v.rows[visit] * level[visit]
            inside[block] += scatter
            squares, weight = squares + scatter * scatter, weight + dof * dof / v.rows[visit]
            total_dof, square_dof = total_dof + dof, square_dof + dof * dof
        pooled[block] /= v.block_rows[block]
        for visit in range(v.visit_start[block], v.visit_start[block + 1]):
            level[visit] -= pooled[block]
            between[block] += v.rows[visit] * level[visit] * level[visit]
        size += inside[block] / max(total_dof, 1.0) * weight
        # Products of two visits' scatters estimate the square of the variance, whatever the tails.
        if total_dof * total_dof > square_dof:
            excess += squares - (
                (inside[block] * inside[block] - squares) / (total_dof * total_dof - square_dof)
                * (square_dof + 2 * total_dof)
            )
    return *result, excess, size
