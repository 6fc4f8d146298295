# The backup of one row and the stopping rule, inlined into every planning kernel.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t

cdef extern from *:
    """
    /* A helper is compiled for wide vectors only if it is inlined into a wide function. */
    #ifdef __GNUC__
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """


cdef struct Rows:
    Py_ssize_t n_states, n_actions, n_entries
    const double* data
    const int32_t* indptr  # NULL if dense
    const int32_t* indices
    const double* spread  # may be NULL
    const double* rewards  # -inf where an action is not available
    const double* ending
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


cdef class Model:
    cdef Rows rows
    cdef tuple arrays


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


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """Sums in separate lanes, which vectorise, and in chunks, which limits rounding."""
    cdef double[16] lanes
    cdef double total = 0
    cdef Py_ssize_t i = 0, lane, stop
    while n - i >= 16:
        stop = min(n - 15, i + 1024)
        for lane in range(16):
            lanes[lane] = 0
        while i < stop:
            for lane in range(16):
                lanes[lane] += a[i + lane] * b[i + lane]
            i += 16
        for lane in range(8):
            lanes[lane] += lanes[lane + 8]
        for lane in range(4):
            lanes[lane] += lanes[lane + 4]
        total += (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
    while i < n:
        total += a[i] * b[i]
        i += 1
    return total


cdef inline double sparse_dot(
    const double* data, const int32_t* columns, Py_ssize_t n, const double* v
) noexcept nogil:
    cdef double[4] lanes
    cdef double total = 0
    cdef Py_ssize_t i = 0, lane, stop
    while n - i >= 8:
        stop = min(n - 3, i + 256)
        for lane in range(4):
            lanes[lane] = 0
        while i < stop:
            for lane in range(4):
                lanes[lane] += data[i + lane] * v[columns[i + lane]]
            i += 4
        total += (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
    while i < n:
        total += data[i] * v[columns[i]]
        i += 1
    return total


cdef inline double spread_value(const Rows* m, const double* v) noexcept nogil:
    """The mean of v, where the model needs it."""
    cdef double part, total = 0
    cdef Py_ssize_t chunk, i
    if m.spread == NULL:
        return 0
    for chunk in range((m.n_states + 255) // 256):
        part = 0
        for i in range(256 * chunk, min(m.n_states, 256 * chunk + 256)):
            part += v[i]
        total += part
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
    cdef double least = 1, most = 0, low = INFINITY, high = -INFINITY, reward, terms
    cdef Py_ssize_t row, n_rows = m.n_states * m.n_actions
    cdef int32_t longest = 0
    for row in range(n_rows):
        reward = m.rewards[row]
        if reward > -INFINITY:
            low, high = min(low, reward), max(high, reward)
            least, most = min(least, m.ending[row]), max(most, m.ending[row])
    m.continuing = most == 0
    m.contraction = m.gamma * (1 - least)
    m.reward_range = high - low if m.continuing else max(high, 0.0) - min(low, 0.0)
    # The most additions that any one product passes through.
    if m.indptr == NULL:
        terms = min(m.n_states, 20 + min(m.n_states, 1024) // 16 + m.n_states // 1024)
    else:
        for row in range(n_rows):
            longest = max(longest, m.indptr[row + 1] - m.indptr[row])
        terms = min(longest, 10 + min(longest, 256) // 4 + longest // 256)
    if m.spread != NULL:
        terms = 2 * terms + min(m.n_states, 256) + m.n_states // 256
    m.rounding = (terms + 4) * DBL_EPSILON / 2


cdef inline double cancelling(const double* v, Py_ssize_t n) noexcept nogil:
    """How large terms of opposite signs can be. With one sign, rounding is relative to the sum."""
    cdef double low = 0, high = 0
    cdef Py_ssize_t i
    for i in range(n):
        low, high = min(low, v[i]), max(high, v[i])
    return min(-low, high)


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
    cdef double low = INFINITY, high = -INFINITY, least = 0, most = 0, size = 0
    cdef double before = progress.residual, horizon = 1 / (1 - m.contraction)
    cdef Py_ssize_t s
    for s in range(m.n_states):
        low, high = min(low, Tv[s] - v[s]), max(high, Tv[s] - v[s])
        least, most = min(least, v[s]), max(most, v[s])
        size = max(size, fabs(Tv[s]))
    if m.continuing:
        progress.residual = (high - low) / 2
        progress.shift = (high + low) / 2 * m.contraction * horizon
    else:
        progress.residual, progress.shift = max(high, -low), 0
    progress.cancelling = min(-least, most)
    progress.noise = m.rounding * max(-least, most) + DBL_EPSILON * size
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
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t s
    if not m.continuing:
        return
    for s in range(m.n_states):
        low, high = min(low, v[s]), max(high, v[s])
    if fabs(high + low) > 2 * (high - low):
        for s in range(m.n_states):
            v[s] -= (high + low) / 2
