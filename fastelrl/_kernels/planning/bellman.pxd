# The backup of one pair and the stopping rule, inlined into every planning kernel.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.stdint cimport int32_t

from fastelrl._kernels.lanes cimport scalar
from fastelrl._kernels.model cimport LONG, Arrays, Extent, extent, row_of
from fastelrl._kernels.vectors cimport dot


cdef struct Progress:
    double residual  # the largest |Tv - v|, once what `shift` accounts for is taken out
    double noise  # how much of that could be rounding
    double shift  # Tv + shift estimates the optimal values ...
    double bound  # ... to within this
    bint done


cdef double long_dot(
    const double* data, const int32_t* columns, Py_ssize_t n, const double* v, bint is_sorted
) noexcept nogil
cdef void multiply_rows(const Arrays* m, const double* v, double mean, double* out) noexcept nogil
# q[pair - first] for the pairs from first to stop. `products` is NULL or from multiply_rows.
cdef void q_values(
    const Arrays* m, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean,
    const double* products, double* q,
) noexcept nogil


cdef inline double magnitude(Extent values) noexcept nogil:
    return max(-values.low, values.high)


cdef inline double row_times(
    const Arrays* m, Py_ssize_t row, const double* v, double mean
) noexcept nogil:
    """P[row] v, where `mean` is from `spread_value`."""
    cdef double total = 0 if m.spread == NULL else m.spread[row] * mean
    if m.indptr == NULL:
        return total + dot(m.data + row * m.n_states, v, m.n_states)
    cdef Py_ssize_t i, start = m.indptr[row], stop = m.indptr[row + 1]
    if stop - start >= LONG:
        return total + long_dot(m.data + start, m.indices + start, stop - start, v, m.is_sorted)
    for i in range(start, stop):
        total += m.data[i] * v[m.indices[i]]
        scalar()
    return total


cdef inline double q_value(
    const Arrays* m, Py_ssize_t pair, const double* v, double mean
) noexcept nogil:
    return m.rewards[pair] + m.gamma * row_times(m, row_of(m, pair), v, mean)


cdef inline double spread_value(const Arrays* m, const double* v) noexcept nogil:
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


cdef inline double tie_margin(const Arrays* m, double best, Extent values) noexcept nogil:
    """How far below `best` an action value can be by rounding; at most `Progress.noise`.

    Values of one sign do not cancel, so small ones keep their relative accuracy.
    """
    cdef double cancelling = max(0.0, min(-values.low, values.high))
    return min(
        m.rounding * magnitude(values) + DBL_EPSILON * fabs(best),
        8 * m.rounding * (fabs(best) + 2 * cancelling),
    )


cdef inline bint any_at_least(const double* a, Py_ssize_t n, double level) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        count += a[i] >= level
    return count > 0


cdef inline Py_ssize_t choose(
    const Arrays* m, const double* q, Py_ssize_t n, Extent values, double* best
) noexcept nogil:
    """Finds the best of n action values, and returns the first that is tied with it."""
    cdef double top = extent(q, NULL, n).high, enough = top - tie_margin(m, top, values)
    cdef Py_ssize_t i, chosen = 0
    best[0] = top
    if n >= LONG:
        while chosen + 2 * LONG < n and not any_at_least(q + chosen, 2 * LONG, enough):
            chosen += 2 * LONG
        while chosen < n - 1 and q[chosen] < enough:
            chosen += 1
    else:
        for i in range(n - 1, -1, -1):  # with no branch to mispredict
            chosen = i if q[i] >= enough else chosen
            scalar()
    return chosen


cdef inline void bound_error(
    const Arrays* m, const double* v, const double* Tv, double tol, double goal, Progress* progress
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
    progress.noise = m.rounding * magnitude(values) + DBL_EPSILON * size + 1e-300  # underflow
    # Stored rows sum to 1 only to rounding, and that error compounds over the horizon too.
    # Half the noise is for ties, so that the policy loses at most twice the bound.
    size += fabs(progress.shift)
    progress.bound = horizon * (
        m.contraction * progress.residual + 1.5 * progress.noise + 2 * DBL_EPSILON * size
    )
    progress.done = progress.bound <= goal or m.contraction == 0 or (
        progress.residual <= progress.noise
        and (progress.bound <= tol or not 0 < progress.residual < before / 2)
    )


cdef inline Extent centre(const Arrays* m, double* v) noexcept nogil:
    """Where nothing ends, a constant added to v only adds rounding, so it is removed."""
    cdef Extent values = extent(v, NULL, m.n_states)
    cdef double middle = (values.high + values.low) / 2
    cdef Py_ssize_t s
    if not m.continuing or fabs(middle) <= values.high - values.low:
        return values
    for s in range(m.n_states):
        v[s] -= middle
    return Extent(values.low - middle, values.high - middle)
