# Part of krylov.pyx: how a policy's equations (I - gamma P) x = d are stored and swept.

cdef enum:
    SLICE = 8
    STRIDE = 32  # between the states of a slice
    TILE = SLICE * STRIDE  # every vector is padded with zeros to a multiple of this
    LOOKAHEAD = 16  # how many states early a row is fetched

cdef enum:  # the vectors
    INVERSE_DIAGONAL, D, X, R, SPREAD

cdef double TINY = 1e-15  # added where float32 might otherwise become subnormal, which is slow


cdef struct Equations:
    # Long rows are read from the model. Short ones are copied in slices of 8, interleaved and
    # padded to the longest. A slice has states i, i + STRIDE, ..., so that a sweep runs through
    # eight stretches of states side by side; the vectors are then in that order too.
    const Arrays* m
    Py_ssize_t size, n_entries
    int32_t* policy
    Py_ssize_t* starts
    int32_t* columns  # NULL where rows are long
    void* weights
    double* products  # gamma P[row] x for each shared long row, and
    int32_t* pass_of  # the pass that computed it
    Py_ssize_t n_passes
    double middle, scale  # d is shifted and divided by these, so that its largest entry is 1
    double deflation  # where nothing ends, this times mean(x) is added to each equation
    double gain  # the mean of a symmetric sweep's result for d = 1; 0 if out of date
    double residual  # about the largest entry of d - (I - gamma P) x


cdef inline Py_ssize_t interleaved(size_t s) noexcept nogil:
    return s - s % TILE + s % STRIDE * SLICE + s % TILE // STRIDE


cdef inline Py_ssize_t place_of(const Equations* system, Py_ssize_t s) noexcept nogil:
    return s if system.columns == NULL else interleaved(s)


cdef bint widen_slices(Equations* system, const int32_t* policy) noexcept nogil:
    """Widens the slices that are too narrow for the policy. Returns whether any was."""
    cdef const Arrays* m = system.m
    cdef Py_ssize_t[STRIDE] sizes
    cdef Py_ssize_t* starts = system.starts
    cdef Py_ssize_t tile, i, s, row, before = 0
    for tile in range(system.size // TILE):
        for i in range(STRIDE):
            sizes[i], before = starts[i + 1] - before, starts[i + 1]
        for s in range(tile * TILE, min(m.n_states, (tile + 1) * TILE)):
            if policy[s] != system.policy[s]:
                row, i = row_of(m, policy[s]), <size_t>s % STRIDE
                sizes[i] = max(sizes[i], SLICE * <Py_ssize_t>(m.indptr[row + 1] - m.indptr[row]))
        for i in range(STRIDE):
            starts[i + 1] = starts[i] + sizes[i]
        starts += STRIDE
    system.n_entries = starts[0]
    return starts[0] > before


cdef inline void pack(Equations* system, Arrays* m, floating* vectors, Py_ssize_t s) noexcept nogil:
    """Copies a state's row into its slice, and records the diagonal and the spread."""
    cdef Py_ssize_t row = row_of(m, system.policy[s]), i = place_of(system, s), k, at
    cdef floating* weights = <floating*>system.weights
    cdef double self_loop = 0
    if m.indptr == NULL:
        self_loop = m.data[row * m.n_states + s]
    elif system.columns == NULL:
        for k in range(m.indptr[row], m.indptr[row + 1]):
            if m.indices[k] == s or m.indices[k] > s and m.is_sorted:
                self_loop = m.data[k] * (m.indices[k] == s)
                break
    else:
        at = system.starts[<size_t>i // SLICE] + <size_t>i % SLICE
        for k in range(m.indptr[row], m.indptr[row + 1]):
            system.columns[at], weights[at] = interleaved(m.indices[k]), m.gamma * m.data[k]
            at, self_loop = at + SLICE, m.data[k] if m.indices[k] == s else self_loop
            scalar()
        while at < system.starts[<size_t>i // SLICE + 1]:
            weights[at], at = 0, at + SLICE
            scalar()
    cdef double inverse = 1 / max(1 - m.gamma * self_loop, 1e-3) if self_loop else 1
    vectors[INVERSE_DIAGONAL * system.size + i] = inverse
    if m.spread != NULL:
        vectors[SPREAD * system.size + i] = m.gamma * m.spread[row]


cdef wide_void start(
    Equations* shared, floating* vectors, const int32_t* policy, const double* target,
    const double* values,
) noexcept nogil:
    cdef Equations system = shared[0]
    cdef Arrays m = system.m[0]
    cdef floating* d = vectors + D * system.size
    cdef Py_ssize_t s, ahead, n = m.n_states, n_packed = 0, n_sampled = min(n, 64) * m.continuing
    cdef Extent given = extent(target, values, n)
    cdef double middle = 0, tiny = TINY * (floating is float)
    for s in range(n_sampled):
        middle += (target[s * n // n_sampled] - values[s * n // n_sampled]) / n_sampled
    cdef double scale = max(given.high - middle, middle - given.low, 1e-300), inverse = 1 / scale
    for s in range(n):
        d[place_of(&system, s)] = (target[s] - values[s] - middle) * inverse + tiny
        if policy[s] != system.policy[s]:
            if m.indptr != NULL and s + LOOKAHEAD < n:
                ahead = m.indptr[row_of(&m, policy[s + LOOKAHEAD])]
                prefetch(m.data + ahead)
                prefetch(m.data + ahead + 7)
                prefetch(m.indices + ahead)
            system.policy[s], n_packed = policy[s], n_packed + 1
            pack(&system, &m, vectors, s)
    shared.gain *= 50 * n_packed < n
    shared.middle, shared.scale, shared.residual = middle, scale, 1
    if system.columns == NULL:
        shared.n_entries = <Py_ssize_t>(min(n, m.n_rows) * m.mean_row)


cdef double add_to(const Equations* system, const floating* vectors, double* values) noexcept nogil:
    cdef const floating* x = vectors + X * system.size
    cdef double scale = system.scale
    cdef Py_ssize_t s
    for s in range(system.m.n_states):
        values[s] += scale * x[place_of(system, s)]
    scale *= system.deflation * mean_of(system, x, system.size)
    return (system.middle + scale) / (1 - system.m.gamma) if system.m.continuing else 0


cdef wide_double mean_of(const Equations* system, const floating* x, Py_ssize_t n) noexcept nogil:
    """What n entries add to the mean, where the equations need it."""
    if system.m.continuing or system.m.spread != NULL:
        return sum_of(x, n) / system.m.n_states
    return 0


# AVX-512 makes whole solves 1.1 times as fast.
cdef widest_void sweep(
    Equations* shared, const floating* vectors, floating* x, floating* r, floating forcing,
    floating constant, floating mean, Py_ssize_t first, Py_ssize_t stop, bint backwards,
) noexcept nogil:
    """r = forcing d + lift + gamma P x - x, at places first to stop.

    If r is NULL, each equation is instead solved for its own x, in turn.
    """
    cdef Equations system = shared[0]
    cdef Arrays m = system.m[0]
    cdef const floating* inverse_diagonal = vectors + INVERSE_DIAGONAL * system.size
    cdef const floating* weights
    cdef const int32_t* columns
    cdef floating[SLICE] sums
    cdef Py_ssize_t step, i, lane, row, at, lookahead = -1024 if backwards else 1024
    for step in range((stop - first) // SLICE):
        i = stop - SLICE * (step + 1) if backwards else first + SLICE * step
        for lane in range(SLICE):
            sums[lane] = forcing * vectors[D * system.size + i + lane] + constant - x[i + lane]
        for lane in range(SLICE if m.spread != NULL else 0):
            sums[lane] += vectors[SPREAD * system.size + i + lane] * mean
        if floating is double and system.columns == NULL:
            for lane in range(SLICE):
                at = i + (SLICE - 1 - lane if backwards else lane)
                if at < m.n_states:
                    row = row_of(&m, system.policy[at])
                    if system.products == NULL:
                        sums[at - i] += m.gamma * row_times(&m, row, x, 0)
                    else:
                        if system.pass_of[row] != <int32_t>(system.n_passes + 1):
                            system.products[row] = m.gamma * row_times(&m, row, x, 0)
                            system.pass_of[row] = <int32_t>(system.n_passes + 1)
                        sums[at - i] += system.products[row]
                    if r == NULL:
                        x[at] += sums[at - i] * inverse_diagonal[at]
                        sums[at - i] = 0
        else:
            weights = <floating*>system.weights + system.starts[<size_t>i // SLICE]
            columns = system.columns + system.starts[<size_t>i // SLICE]
            while columns < system.columns + system.starts[<size_t>i // SLICE + 1]:
                for lane in range(SLICE):
                    sums[lane] += weights[lane] * x[columns[lane]]
                prefetch(weights + lookahead)
                prefetch(columns + lookahead)
                weights += SLICE
                columns += SLICE
                scalar()
        if r == NULL:
            for lane in range(SLICE):
                sums[lane] = x[i + lane] + sums[lane] * inverse_diagonal[i + lane]
            memcpy(x + i, sums, sizeof(sums))
        else:
            for lane in range(SLICE):
                sums[lane] = sums[lane] if inverse_diagonal[i + lane] > 0 else 0
            memcpy(r + i, sums, sizeof(sums))
