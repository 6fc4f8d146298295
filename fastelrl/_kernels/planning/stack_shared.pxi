# Part of stack.pyx: the backup of models that share their transitions, by matrix products.

cdef inline void back_up_shared(const Stack* stack, const Group* g, bint exactly) noexcept nogil:
    """Moves v to Tv, and q with it. Unless `exactly`, q only changes by a float32 product."""
    cdef const Arrays* m = stack.shared
    cdef int width = SHARING, n_rows = m.n_rows, S = m.n_states
    cdef double one = 1, zero = 0
    cdef float unit = 1, nought = 0
    cdef double[SHARING] gamma, drift, sums
    cdef double* v = <double*>g.v
    cdef double* Tv = <double*>g.Tv
    cdef double* q = <double*>g.q
    cdef double* products = <double*>g.P
    cdef float* steps = <float*>g.system
    cdef Py_ssize_t row, i, lane
    for lane in range(SHARING):
        gamma[lane] = lane_of(g.summaries[lane // WIDTH].gamma, lane % WIDTH)
        drift[lane] = 0
    for i in range(S if m.continuing and stack.horizon < 0 else 0):  # float32 needs it centred
        for lane in range(SHARING):
            drift[lane] += (Tv[i * SHARING + lane] - v[i * SHARING + lane]) * (1.0 / S)
    for i in range(S):
        for lane in range(SHARING):
            steps[i * SHARING + lane] = Tv[i * SHARING + lane] - drift[lane] - v[i * SHARING + lane]
            v[i * SHARING + lane] = Tv[i * SHARING + lane] - drift[lane]
    if not exactly:  # ahead = P steps
        sgemm("N", "N", &width, &n_rows, &S, &unit, steps, &width, stack.single, &S, &nought,
              <float*>products, &width)
        for row in range(S * stack.A):
            steps = <float*>products + stack.rows[row] * SHARING
            for lane in range(SHARING):
                q[row * SHARING + lane] += gamma[lane] * steps[lane]
        return
    if m.indptr == NULL:  # ahead = P v
        dgemm("N", "N", &width, &n_rows, &S, &one, v, &width, <double*>m.data, &S, &zero,
              products, &width)
    for row in range(n_rows if m.indptr != NULL else 0):
        memset(sums, 0, sizeof(sums))
        for i in range(m.indptr[row], m.indptr[row + 1]):
            axpy(m.data[i], v + m.indices[i] * SHARING, sums, SHARING)
            scalar()
        memcpy(products + row * SHARING, sums, sizeof(sums))
    for row in range(S * stack.A):
        later, rewards = products + stack.rows[row] * SHARING, <double*>g.rewards + row * SHARING
        for lane in range(SHARING):
            q[row * SHARING + lane] = rewards[lane] + gamma[lane] * later[lane]
