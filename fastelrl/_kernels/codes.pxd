# Arithmetic on codes. A code of `rank` entries is padded with zeros to a multiple of four, its
# `width`, and so is each row of a (rank, rank) matrix.

from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, total_of

cdef extern from *:
    """
    static const double fe_unit[128] = {[64] = 1};
    """
    const double* UNIT "fe_unit"  # UNIT + 64 - k is the k-th unit vector

cdef enum:
    MAX_WIDTH = 64


cdef inline Lanes* at(const double* x, Py_ssize_t chunk) noexcept nogil:
    return <Lanes*>x + chunk


cdef inline void clear(double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n // WIDTH):
        at(x, i)[0] = ZEROS


cdef inline void add(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    # y += scale x
    cdef Py_ssize_t i
    for i in range(n // WIDTH):
        at(y, i)[0] += at(x, i)[0] * scale


cdef inline double inner(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Lanes v = ZEROS
    cdef Py_ssize_t i
    for i in range(n // WIDTH):
        v += at(x, i)[0] * at(y, i)[0]
    return total_of(v)


cdef inline void multiply(
    const double* matrix, const double* x, double* y, Py_ssize_t rank, Py_ssize_t width
) noexcept nogil:
    # y = matrix x, for a symmetric matrix
    cdef Lanes total
    cdef Py_ssize_t chunk, i
    for chunk in range(width // WIDTH):
        total = ZEROS
        for i in range(rank):
            total += at(matrix + i * width, chunk)[0] * x[i]
        at(y, chunk)[0] = total


cdef inline void add_outer(
    double scale, const double* x, double* matrix, Py_ssize_t rank, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rank):
        add(scale * x[i], x, matrix + i * width, width)


cdef inline void add_diagonal(
    double scale, const double* x, double* matrix, Py_ssize_t rank, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rank):
        add(scale if x == NULL else scale * x[i], UNIT + 64 - i, matrix + i * width, width)


cdef inline void invert(double* matrix, Py_ssize_t rank, Py_ssize_t width) noexcept nogil:
    # Gauss-Jordan, in place, on a positive definite matrix
    cdef Lanes unit, scaled
    cdef Lanes* row
    cdef Py_ssize_t pivot, step, chunk, i, n_chunks = width // WIDTH
    for pivot in range(rank):
        for step in range(1, n_chunks + 1):
            chunk = pivot // WIDTH + step  # the pivot's column is overwritten last
            chunk = chunk - n_chunks if chunk >= n_chunks else chunk
            unit, row = at(UNIT + 64 - pivot, chunk)[0], at(matrix + pivot * width, chunk)
            scaled = (row[0] - row[0] * unit + unit) * (1 / matrix[pivot * width + pivot])
            for i in range(rank):
                row = at(matrix + i * width, chunk)
                row[0] = (row[0] - row[0] * unit) - scaled * matrix[i * width + pivot]
            at(matrix + pivot * width, chunk)[0] = scaled


cdef inline void solve_code(double* sums, Py_ssize_t rank, Py_ssize_t width) noexcept nogil:
    # `sums` is a row q, then a matrix P. Under the prior N(0, I), they become the mean and the
    # covariance of a code whose log-likelihood is -q'x - x'P x / 2.
    cdef double[MAX_WIDTH] pull
    clear(pull, width)
    add(-1, sums, pull, width)
    add_diagonal(1, NULL, sums + width, rank, width)
    invert(sums + width, rank, width)
    multiply(sums + width, pull, sums, rank, width)
