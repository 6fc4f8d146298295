# Vector loops for lengths at which a BLAS call costs more than the work.

from cython cimport floating

from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, load, scalar, total_of


cdef inline void axpy(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += scale * x[i]


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """Sums in chunks, which limits rounding."""
    cdef Lanes first, second, third, fourth
    cdef double total = 0
    cdef Py_ssize_t i = 0, stop
    while n - i >= WIDTH:
        stop = min(n, i + 256 * WIDTH)
        first, second, third, fourth = ZEROS, ZEROS, ZEROS, ZEROS
        while i + 4 * WIDTH <= stop:
            first += load(a + i) * load(b + i)
            second += load(a + i + WIDTH) * load(b + i + WIDTH)
            third += load(a + i + 2 * WIDTH) * load(b + i + 2 * WIDTH)
            fourth += load(a + i + 3 * WIDTH) * load(b + i + 3 * WIDTH)
            i += 4 * WIDTH
        while i + WIDTH <= stop:
            first += load(a + i) * load(b + i)
            i += WIDTH
        first = (first + second) + (third + fourth)
        total += total_of(first)
    while i < n:
        total += a[i] * b[i]
        i += 1
    return total


cdef inline double sum_of(const floating* a, Py_ssize_t n) noexcept nogil:
    cdef floating[16] lanes  # separate sums, which the compiler may vectorise without reordering
    cdef Py_ssize_t i, lane, whole = n - n % 16
    cdef double total = 0
    if whole:
        for lane in range(16):
            lanes[lane] = 0
        for i in range(0, whole, 16):
            for lane in range(16):
                lanes[lane] += a[i + lane]
        for lane in range(16):
            total += lanes[lane]
    for i in range(whole, n):
        total += a[i]
        scalar()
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
