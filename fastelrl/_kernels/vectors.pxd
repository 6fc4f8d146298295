# Vector loops for lengths at which a BLAS call costs more than the work.

cdef inline void axpy(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += scale * x[i]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double[8] lanes  # separate sums, which the compiler may vectorise without reordering
    cdef Py_ssize_t i, lane, chunk, n_chunks = n // 8
    cdef double total = 0
    if n_chunks:
        for lane in range(8):
            lanes[lane] = 0
        for chunk in range(n_chunks):
            for lane in range(8):
                lanes[lane] += x[8 * chunk + lane] * y[8 * chunk + lane]
        for lane in range(4):
            total += lanes[lane] + lanes[lane + 4]
    for i in range(8 * n_chunks, n):
        total += x[i] * y[i]
    return total


# A symmetric matrix is packed as its lower triangle, row by row: (i, j) is at triangle(i) + j.
cdef inline Py_ssize_t triangle(Py_ssize_t n) noexcept nogil:
    return n * (n + 1) // 2


cdef inline void add_packed_product(
    const double* matrix, const double* x, double* y, Py_ssize_t n
) noexcept nogil:
    # y += matrix @ x
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += dot(matrix, x, i + 1)
        axpy(x[i], matrix, y, i)
        matrix += i + 1


# A vector store that straddles two cache lines stalls the next load from it. Needs 7 spare numbers.
cdef inline double* on_cache_line(double* memory) noexcept nogil:
    return <double*>((<size_t>memory + 63) // 64 * 64)
