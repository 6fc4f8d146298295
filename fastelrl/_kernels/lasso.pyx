"""argmin_s  s'Gs - 2 q's + penalty |s|_1, by coordinate descent, to the optimality conditions.

Cyclic sweeps are fastest where many columns are nearly orthogonal, and very slow where they are
nearly parallel. So the general method is greedy and exact: the coordinate that most violates the
conditions moves, and those on the support move with it so that they stay optimal. One that reaches
zero on the way leaves the support.
"""

from libc.math cimport fabs, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.simd cimport wide_int, wide_void, widest_void
from fastelrl._kernels.vectors cimport axpy, on_cache_line, triangle

cdef double ROUNDING = 1e-14
# Below this share of its diagonal, a column's pivot cannot be told from rounding.
cdef double SINGULAR = 1e-13


cdef struct Solver:
    Py_ssize_t n
    const double* G
    double threshold    # penalty / 2
    double* s
    double* sign        # of each coordinate on the support
    double* slope       # q - G s
    double* weight      # 1 / sqrt(G[j, j]) for a coordinate that may enter, otherwise 0
    double* unit        # 1 / sqrt(G[j, j])
    Py_ssize_t size
    Py_ssize_t* support
    double* W           # R'^-1 G[support, :], where R'R = G[support, support]
    double* R           # packed by columns, each with the inverse of its diagonal entry
    double* shift       # G[support, support]^-1 G[support, entering]
    double scale        # the size of the fitted vector, against which rounding is judged
    Py_ssize_t steps_left
    Status status
    bint finished


def solve_stack(
    const double[:, :, ::1] gram,
    const double[:, ::1] linear,
    const double[::1] penalty,
    double[:, ::1] out,
):
    """Returns the first problem that did not end at an optimum and its Status, or (-1, OPTIMAL).

    A single gram serves all the problems.
    """
    cdef Py_ssize_t problem, n = linear.shape[1], work = 0
    cdef int status = OPTIMAL
    cdef const double* G
    with nogil:
        for problem in range(linear.shape[0]):
            G = &gram[problem if gram.shape[0] > 1 else 0, 0, 0]
            status = MALFORMED
            if _is_well_formed(G, &linear[problem, 0], n):
                status = minimise(G, &linear[problem, 0], penalty[problem], n, &out[problem, 0])
            if status != OPTIMAL:
                break
            check_interrupt(&work, n * n * n + 500)
    return (-1 if status == OPTIMAL else problem), status


cdef wide_int _is_well_formed(const double* G, const double* q, Py_ssize_t n) noexcept nogil:
    """Finite and symmetric, with no negative diagonal."""
    cdef Py_ssize_t i, j, bad = 0
    cdef double largest = 0
    for i in range(n):
        bad |= not (0 <= G[i * n + i] <= 1e200 and fabs(q[i]) <= 1e200)
        largest = max(largest, G[i * n + i])
    for i in range(n):
        for j in range(i):
            bad |= not fabs(G[i * n + j] - G[j * n + i]) <= 1e-6 * largest
    return bad == 0


cdef int minimise(
    const double* G, const double* q, double penalty, Py_ssize_t n, double* s
) except -1 nogil:
    cdef double* allocation = <double*>malloc((n * n + triangle(n) + 6 * n + 8) * sizeof(double))
    if allocation == NULL:
        raise MemoryError()
    cdef double* memory = on_cache_line(allocation)
    cdef Solver solver
    cdef Py_ssize_t j, work = 0
    solver.n, solver.G, solver.threshold, solver.s = n, G, penalty / 2, s
    solver.slope, solver.weight, solver.unit = memory, memory + n, memory + 2 * n
    solver.shift, solver.support = memory + 3 * n, <Py_ssize_t*>(memory + 4 * n)
    solver.sign, solver.R, solver.W = memory + 5 * n, memory + 6 * n, memory + 6 * n + triangle(n)
    solver.size, solver.scale, solver.steps_left = 0, 0, 100 * n + 100
    solver.status, solver.finished = OPTIMAL, False
    for j in range(n):
        s[j], solver.slope[j] = 0, q[j]
        solver.unit[j] = solver.weight[j] = 1 / sqrt(G[j * n + j]) if G[j * n + j] > 0 else 0
        if G[j * n + j] <= 0 and fabs(q[j]) > solver.threshold:
            solver.status = UNBOUNDED
    try:
        if _suits_sweeps(&solver):
            _sweep(&solver, q)
        while not solver.finished:
            _descend(&solver)
            check_interrupt(&work, n * n)
        return solver.status
    finally:
        free(allocation)


cdef bint _suits_sweeps(const Solver* solver) noexcept nogil:
    """Judged by the correlations of neighbouring columns."""
    cdef Py_ssize_t j, n = solver.n
    cdef double total = 0
    for j in range(1, n):
        total += fabs(solver.G[j * n + j - 1]) * solver.unit[j] * solver.unit[j - 1]
    return 50 <= n <= 2000 and total < 0.2 * n


# AVX-512 is 1.2 times as fast at 100 columns.
cdef widest_void _sweep(Solver* solver, const double* q) noexcept nogil:
    """Cyclic descent for as long as it converges quickly. If it stops short, all is as before."""
    cdef Py_ssize_t j, n = solver.n
    cdef double* s = solver.s
    cdef double target, step, moved, first_moved = 0, allowed = 0
    while True:
        moved = 0
        for j in range(n):
            target = solver.slope[j] + solver.G[j * n + j] * s[j]
            if s[j] == 0 and fabs(target) <= solver.threshold:
                continue
            target -= min(max(target, -solver.threshold), solver.threshold)
            step = target * (solver.unit[j] * solver.unit[j]) - s[j]
            s[j] += step
            axpy(-step, solver.G + j * n, solver.slope, n)
            moved += fabs(step) * solver.G[j * n + j] * solver.unit[j]
        if first_moved == 0:
            first_moved, allowed = moved, 2 * moved
        if moved <= 1e-11 * first_moved:  # no slope can then be further off than this
            solver.finished = True
            return
        if not moved <= allowed:
            break
        allowed /= 2
    for j in range(n):
        s[j], solver.slope[j] = 0, q[j]


cdef void _descend(Solver* solver) noexcept nogil:
    """One greedy step, on the coordinate that most violates the optimality conditions."""
    cdef Py_ssize_t j, worst = -1
    cdef double violation, largest = ROUNDING * solver.scale
    for j in range(solver.n):
        violation = (fabs(solver.slope[j]) - solver.threshold) * solver.weight[j]
        if violation > largest:
            worst, largest = j, violation
    if worst < 0 or solver.status == INDEFINITE or solver.status == STALLED:
        solver.finished = True
    else:
        _enter(solver, worst)


cdef wide_void _enter(Solver* solver, Py_ssize_t j) noexcept nogil:
    """Moves coordinate j until it meets its optimality condition, and adds it to the support."""
    cdef Py_ssize_t n = solver.n, i, leaving
    cdef double sign = 1 if solver.slope[j] > 0 else -1, diagonal = solver.G[j * n + j]
    cdef double pivot, excess, step, speed, value
    cdef double* row
    solver.weight[j], solver.sign[j] = 0, sign
    while True:
        solver.steps_left -= 1
        if solver.steps_left < 0:
            solver.status = STALLED
            return
        row = solver.W + solver.size * n
        _eliminate(solver, j, row)
        pivot, excess = row[j], sign * solver.slope[j] - solver.threshold
        if pivot < -1e-3 * diagonal:
            solver.status = INDEFINITE
            return
        if pivot > SINGULAR * diagonal:
            step = excess / pivot
        else:  # the objective falls along a straight line, until a coordinate reaches zero
            step = 1e6 * solver.scale * solver.unit[j]
        leaving = -1
        for i in range(solver.size if solver.threshold > 0 else 0):
            speed, value = sign * solver.shift[i], solver.s[solver.support[i]]
            if speed * solver.sign[solver.support[i]] > 0 and fabs(value) < step * fabs(speed):
                step, leaving = fabs(value / speed), i
        if leaving < 0 and pivot <= SINGULAR * diagonal:
            if excess * solver.unit[j] > 1e-5 * solver.scale:
                solver.status = UNBOUNDED
            return
        _move(solver, j, sign * step, row)
        if leaving < 0:
            break
        _remove(solver, leaving)
    pivot = 1 / sqrt(pivot)
    for i in range(n):
        row[i] *= pivot
    solver.support[solver.size] = j
    _store_column(solver, solver.size)
    solver.size += 1


cdef inline void _eliminate(Solver* solver, Py_ssize_t j, double* row) noexcept nogil:
    """row = G[j] - G[j, support] G[support, support]^-1 G[support], and shift."""
    cdef Py_ssize_t n = solver.n, i, k, group, n_groups = solver.size // 4
    cdef double* shift = solver.shift
    cdef const double* W
    cdef const double* column
    cdef double a, b, c, d
    memcpy(row, solver.G + j * n, n * sizeof(double))
    for i in range(solver.size):
        shift[i] = solver.W[i * n + j]
    for group in range(n_groups):
        W, i = solver.W + 4 * group * n, 4 * group
        a, b, c, d = shift[i], shift[i + 1], shift[i + 2], shift[i + 3]
        for k in range(n):
            row[k] -= a * W[k] + b * W[n + k] + c * W[2 * n + k] + d * W[3 * n + k]
    for i in range(4 * n_groups, solver.size):
        axpy(-shift[i], solver.W + i * n, row, n)
    for i in range(solver.size - 1, -1, -1):
        column = solver.R + triangle(i)
        shift[i] *= column[i]
        axpy(-shift[i], column, shift, i)


cdef inline void _move(Solver* solver, Py_ssize_t j, double step, const double* row) noexcept nogil:
    cdef Py_ssize_t i, k
    solver.s[j] += step
    cdef double scale = fabs(solver.s[j]) / solver.unit[j]
    for i in range(solver.size):
        k = solver.support[i]
        solver.s[k] -= step * solver.shift[i]
        scale += fabs(solver.s[k]) * solver.G[k * solver.n + k] * solver.unit[k]
    solver.scale = scale
    axpy(-step, row, solver.slope, solver.n)


cdef inline void _remove(Solver* solver, Py_ssize_t place) noexcept nogil:
    """Drops a coordinate from the support; Givens rotations make R triangular again."""
    cdef Py_ssize_t n = solver.n, i, k, j = solver.support[place]
    cdef double* upper
    cdef double length, c, s, above, below
    solver.s[j], solver.weight[j] = 0, solver.unit[j]
    solver.size -= 1
    for i in range(place, solver.size):
        j = solver.support[i] = solver.support[i + 1]
        upper = solver.W + i * n
        length = sqrt(upper[j] * upper[j] + upper[n + j] * upper[n + j])
        c, s = upper[j] / length, upper[n + j] / length
        for k in range(n):
            above, below = upper[k], upper[n + k]
            upper[k], upper[n + k] = c * above + s * below, c * below - s * above
        _store_column(solver, i)


cdef inline void _store_column(Solver* solver, Py_ssize_t place) noexcept nogil:
    cdef double* column = solver.R + triangle(place)
    cdef Py_ssize_t i
    for i in range(place + 1):
        column[i] = solver.W[i * solver.n + solver.support[place]]
    column[place] = 1 / column[place]
