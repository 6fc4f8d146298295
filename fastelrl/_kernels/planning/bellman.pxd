# The backup of one row and the stopping rule, inlined into every planning kernel.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.lanes cimport (
    WIDTH,
    ZEROS,
    Lanes,
    gathered,
    load,
    prefetch,
    total_of,
)
from fastelrl._kernels.vectors cimport dot


cdef enum:
    SMALL = 64  # the most states that are solved exactly in a single call


cdef struct Rows:
    Py_ssize_t n_states, n_actions, n_entries
    const double* data
    const int32_t* indptr  # NULL if dense
    const int32_t* indices
    const double* spread  # may be NULL
    const double* rewards  # -inf where an action is not available
    const double* ending
    const double* squares  # at least each dense row's sum of squares; may be NULL
    double gamma
    # Set by `survey`:
    bint continuing  # no step can end the episode
    double contraction  # gamma times the largest chance of carrying on
    double reward_range
    double rounding  # of a row times the values, relative to the largest value


cdef struct Progress:
    double residual  # the largest |Tv - v|, once what `shift` accounts for is taken out
    double noise  # how much of that could be rounding
    double shift  # Tv + shift estimates the optimal values ...
    double bound  # ... to within this
    double cancelling  # see `cancelling`
    bint done


cdef struct Extent:
    double low, high


cdef class Model:
    cdef Rows rows
    cdef tuple arrays
    cdef object squares


# q[row - first] for the rows from first to stop
cdef void q_values(
    const Rows* m, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean, double* q
) noexcept nogil


cdef inline double* doubles(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline Py_ssize_t* actions(cnp.ndarray array) noexcept:
    return <Py_ssize_t*>cnp.PyArray_DATA(array)


cdef inline cnp.ndarray vector(cnp.npy_intp size, int kind):
    return cnp.PyArray_EMPTY(1, &size, kind, 0)


cdef inline int listen(double* unheard, double work) except -1 nogil:
    """Lets Ctrl-C through after every few milliseconds of work, counted in matrix entries."""
    unheard[0] += work + 50
    if unheard[0] > 1e7:
        unheard[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline Extent extent(const double* a, const double* less, Py_ssize_t n) noexcept nogil:
    """The least and greatest of a - less, or of a if that is NULL."""
    cdef double[4] low = [INFINITY, INFINITY, INFINITY, INFINITY]
    cdef double[4] high = [-INFINITY, -INFINITY, -INFINITY, -INFINITY]
    cdef double x
    cdef Py_ssize_t i = 0, lane
    while i + 4 <= n:
        for lane in range(4):
            x = a[i + lane] if less == NULL else a[i + lane] - less[i + lane]
            low[lane], high[lane] = min(low[lane], x), max(high[lane], x)
        i += 4
    while i < n:
        x = a[i] if less == NULL else a[i] - less[i]
        low[0], high[0] = min(low[0], x), max(high[0], x)
        i += 1
    return Extent(min(low[0], low[1], low[2], low[3]), max(high[0], high[1], high[2], high[3]))


cdef inline double magnitude(Extent values) noexcept nogil:
    return max(-values.low, values.high)


cdef inline double sparse_dot(
    const double* data, const int32_t* columns, Py_ssize_t n, const double* v
) noexcept nogil:
    cdef Lanes even, odd
    cdef double total = 0
    cdef Py_ssize_t i = 0, stop
    if n < 12:
        for i in range(n):
            total += data[i] * v[columns[i]]
        return total
    while n - i >= 2 * WIDTH:
        stop, even, odd = min(n, i + 128 * WIDTH), ZEROS, ZEROS
        while i + 2 * WIDTH <= stop:
            even += load(data + i) * gathered(v, columns + i)
            odd += load(data + i + WIDTH) * gathered(v, columns + i + WIDTH)
            i += 2 * WIDTH
        even += odd
        total += total_of(even)
    while i < n:
        total += data[i] * v[columns[i]]
        i += 1
    return total


cdef inline double spread_value(const Rows* m, const double* v) noexcept nogil:
    """The mean of v where the model needs it, by compensated summation."""
    cdef double part, earlier, total = 0, lost = 0
    cdef Py_ssize_t chunk, i
    if m.spread == NULL:
        return 0
    for chunk in range((m.n_states + 15) // 16):
        part = 0
        for i in range(16 * chunk, min(m.n_states, 16 * chunk + 16)):
            part += v[i]
        part -= lost
        earlier, total = total, total + part
        lost = (total - earlier) - part
    return total / m.n_states


cdef inline double q_value(
    const Rows* m, Py_ssize_t row, const double* v, double mean
) noexcept nogil:
    cdef double ahead
    cdef Py_ssize_t start
    if m.indptr == NULL:
        ahead = dot(m.data + row * m.n_states, v, m.n_states)
    else:
        start = m.indptr[row]
        ahead = sparse_dot(m.data + start, m.indices + start, m.indptr[row + 1] - start, v)
    if m.spread != NULL:
        ahead += m.spread[row] * mean
    return m.rewards[row] + m.gamma * ahead


cdef inline void fetch_row(const Rows* m, Py_ssize_t row) noexcept nogil:
    """Asks for both ends of a sparse row, so that a short one is in the cache when it is read."""
    prefetch(m.data + m.indptr[row])
    prefetch(m.data + m.indptr[row + 1] - 1)
    prefetch(m.indices + m.indptr[row])
    prefetch(m.indices + m.indptr[row + 1] - 1)


cdef inline void add_row(const Rows* m, Py_ssize_t row, double weight, double* out) noexcept nogil:
    """out += weight * P[row]"""
    cdef Py_ssize_t i
    cdef double share
    if m.indptr == NULL:
        for i in range(m.n_states):
            out[i] += weight * m.data[row * m.n_states + i]
    else:
        for i in range(m.indptr[row], m.indptr[row + 1]):
            out[m.indices[i]] += weight * m.data[i]
    if m.spread != NULL:
        share = weight * m.spread[row] / m.n_states
        for i in range(m.n_states):
            out[i] += share


cdef inline void survey(Rows* m) noexcept nogil:
    cdef Py_ssize_t row, n_rows = m.n_states * m.n_actions
    cdef Extent paid = extent(m.rewards, NULL, n_rows), ending = extent(m.ending, NULL, n_rows)
    cdef double terms
    cdef int32_t longest = 0
    if paid.low == -INFINITY:
        paid.low, ending = paid.high, Extent(1, 0)
        for row in range(n_rows):
            if m.rewards[row] > -INFINITY:
                paid.low = min(paid.low, m.rewards[row])
                ending = Extent(min(ending.low, m.ending[row]), max(ending.high, m.ending[row]))
    m.continuing = ending.high == 0
    m.contraction = m.gamma * (1 - ending.low)
    if not m.continuing:
        paid = Extent(min(paid.low, 0.0), max(paid.high, 0.0))
    m.reward_range = paid.high - paid.low
    # The most additions that any one product passes through.
    if m.indptr == NULL:
        terms = min(m.n_states, 12 + min(64, m.n_states // (4 * WIDTH)) + m.n_states // (32 * WIDTH))
    else:
        for row in range(n_rows):
            longest = max(longest, m.indptr[row + 1] - m.indptr[row])
        terms = min(longest, 12 + min(64, longest // (2 * WIDTH)) + longest // 128)
    if m.spread != NULL:
        terms = 2 * terms + min(m.n_states, 20)
    m.rounding = (terms + 4) * DBL_EPSILON / 2


cdef inline double cancelling(Extent values) noexcept nogil:
    """How large terms of opposite signs can be. With one sign, rounding is relative to the sum."""
    return max(0.0, min(-values.low, values.high))


cdef inline double tied_above(
    const Rows* m, Py_ssize_t row, double best, double cancelled
) noexcept nogil:
    """The least action value that rounding cannot tell from `best`, which is that of `row`."""
    cdef double ahead = fabs(best - m.rewards[row]) + 2 * cancelled
    return best - 8 * (m.rounding * ahead + DBL_EPSILON * fabs(best))


cdef inline Py_ssize_t argmax(const double* q, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, chosen = 0
    cdef double best = q[0]
    for i in range(1, n):
        chosen = i if q[i] > best else chosen
        best = max(best, q[i])
    return chosen


cdef inline Py_ssize_t lowest_tied(
    const Rows* m, Py_ssize_t state, const double* q, Py_ssize_t best, double cancelled
) noexcept nogil:
    cdef double enough = tied_above(m, state * m.n_actions + best, q[best], cancelled)
    cdef Py_ssize_t action, chosen = best
    for action in range(m.n_actions - 1, -1, -1):
        chosen = action if q[action] >= enough else chosen
    return chosen


cdef inline void judge(
    const Rows* m, const double* v, const double* Tv, double tol, double goal, Progress* progress
) noexcept nogil:
    """Bounds the error after a backup. It is done at `goal`, or when rounding allows no more.

    V* - Tv lies between the least and the greatest of Tv - v, times c / (1 - c) for the
    contraction c. Where episodes end, that range must include 0.
    """
    cdef Extent change = extent(Tv, v, m.n_states), values = extent(v, NULL, m.n_states)
    cdef double size = magnitude(Extent(values.low + change.low, values.high + change.high))
    cdef double before = progress.residual, horizon = 1 / (1 - m.contraction)
    if m.continuing:
        progress.residual = (change.high - change.low) / 2
        progress.shift = (change.high + change.low) / 2 * m.contraction * horizon
    else:
        progress.residual, progress.shift = magnitude(change), 0
    progress.cancelling = cancelling(values)
    progress.noise = m.rounding * magnitude(values) + DBL_EPSILON * size
    # Stored rows sum to 1 only to rounding, and that error compounds over the horizon too.
    size += fabs(progress.shift)
    progress.bound = horizon * (
        m.contraction * progress.residual + progress.noise + 2 * DBL_EPSILON * size
    )
    progress.done = progress.bound <= goal or m.contraction == 0 or (
        progress.residual <= progress.noise
        and (progress.bound <= tol or not 0 < progress.residual < before / 2)
    )


cdef inline void centre(const Rows* m, double* v) noexcept nogil:
    """Where nothing ends, a constant added to v changes only the rounding, so take it away."""
    if not m.continuing:
        return
    cdef Extent values = extent(v, NULL, m.n_states)
    cdef Py_ssize_t s
    if fabs(values.high + values.low) > 2 * (values.high - values.low):
        for s in range(m.n_states):
            v[s] -= (values.high + values.low) / 2
