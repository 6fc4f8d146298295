# Part of stack.pyx: the steps for models that have transitions of their own.

cdef inline void back_up(
    const Group* g, Py_ssize_t S, Py_ssize_t A, const double* next_model
) noexcept nogil:
    """Backs up models with their own transitions, and prefetches those of a later one."""
    cdef Lanes[4] sums
    cdef const Lanes* rows[4]
    cdef Py_ssize_t four, first, i, j, last = S * A - 1
    for four in range(last // 4 + 1):  # rows at a time, which share the loads of v
        first = 4 * four
        for j in range((S + 1) // 2):
            prefetch(next_model + first * S + 8 * j)
        for i in range(4):
            sums[i], rows[i] = ZEROS, g.P + min(first + i, last) * S
        for j in range(S):
            for i in range(4):
                sums[i] += rows[i][j] * g.v[j]
        for i in range(4):
            j = min(first + i, last)
            g.q[j] = g.rewards[j] + g.discount[j] * sums[i]


cdef inline void evaluate(const Group* g, Py_ssize_t S, Py_ssize_t A) noexcept nogil:
    """v += (I - gamma P)^-1 (Tv - v). The diagonal dominates, so there is no need to pivot."""
    cdef const double* rows[WIDTH]
    cdef const double* discounts[WIDTH]
    cdef Py_ssize_t s, lane, taken, i, j, k
    cdef Lanes factor, other
    cdef Lanes* row
    cdef Lanes* pivot
    cdef Lanes* second
    for s in range(S):
        for lane in range(WIDTH):
            taken = s * A + <Py_ssize_t>lane_of(g.policy[s], lane)
            rows[lane] = <double*>(g.P + taken * S) + lane
            discounts[lane] = <double*>(g.discount + taken) + lane
        row, factor = g.system + s * (S + 1), -transposed(discounts, 0)
        for j in range(S):
            row[j] = factor * transposed(rows, j * WIDTH)
        row[s], row[S] = row[s] + 1, g.Tv[s] - g.v[s]
    # Two pivots at a time, which halves the loads and stores. Each is replaced by its inverse.
    for k in range(0, S - 1, 2):
        pivot, second = g.system + k * (S + 1), g.system + (k + 1) * (S + 1)
        pivot[k] = 1 / pivot[k]
        factor = second[k] * pivot[k]
        for j in range(k + 1, S + 1):
            second[j] -= factor * pivot[j]
        second[k + 1] = 1 / second[k + 1]
        for i in range(k + 2, S):
            row = g.system + i * (S + 1)
            factor = row[k] * pivot[k]
            other = (row[k + 1] - factor * pivot[k + 1]) * second[k + 1]
            for j in range(k + 2, S + 1):
                row[j] = row[j] - factor * pivot[j] - other * second[j]
    if S % 2:
        g.system[S * (S + 1) - 2] = 1 / g.system[S * (S + 1) - 2]
    for k in range(S - 1, -1, -1):
        factor = g.system[k * (S + 1) + S] * g.system[k * (S + 1) + k]
        g.v[k] += factor
        for i in range(k):
            g.system[i * (S + 1) + S] -= g.system[i * (S + 1) + k] * factor
