# Arithmetic on codes. A code is padded with zeros to a multiple of four entries, its `width`.
#
# With z = [1, code], a symmetric matrix over z is kept as its first entry, apart, and an `area` of
# 1 + width rows over the code. So a task's moments E[z z'] are a row E[code], then E[code code'].

from libc.string cimport memset

from fastelrl._kernels.lanes cimport LINE, WIDTH, ZEROS, Lanes, Line, total_of

cdef extern from *:
    """
    static const double fe_unit[128] = {[64] = 1};
    """
    const double* UNIT "fe_unit"  # UNIT + 64 - k is the k-th unit vector

cdef enum:
    MAX_WIDTH = 64
    BATCH = 4  # the matrices to invert in step, since one alone waits for each division


cdef inline Py_ssize_t area_of(Py_ssize_t width) noexcept nogil:
    return (1 + width) * width


cdef inline void clear(double* x, Py_ssize_t n) noexcept nogil:
    memset(x, 0, n * sizeof(double))


cdef inline void assign(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    # y = scale x
    cdef Py_ssize_t i
    if n % LINE:
        for i in range(n // WIDTH):
            (<Lanes*>y)[i] = (<Lanes*>x)[i] * scale
    else:
        for i in range(n // LINE):
            (<Line*>y)[i] = (<Line*>x)[i] * scale


cdef inline void add(double scale, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    # y += scale x
    cdef Py_ssize_t i
    if n % LINE:
        for i in range(n // WIDTH):
            (<Lanes*>y)[i] += (<Lanes*>x)[i] * scale
    else:
        for i in range(n // LINE):
            (<Line*>y)[i] += (<Line*>x)[i] * scale


cdef inline void add_times(
    double scale, const double* a, const double* b, double* y, Py_ssize_t n
) noexcept nogil:
    # y += scale a b, entry by entry
    cdef Py_ssize_t i
    if n % LINE:
        for i in range(n // WIDTH):
            (<Lanes*>y)[i] += (<Lanes*>a)[i] * scale * (<Lanes*>b)[i]
    else:
        for i in range(n // LINE):
            (<Line*>y)[i] += (<Line*>a)[i] * scale * (<Line*>b)[i]


cdef inline double total(const double* x, Py_ssize_t width) noexcept nogil:
    cdef Lanes sums = (<Lanes*>x)[0] if width else ZEROS
    cdef Py_ssize_t i
    for i in range(1, width // WIDTH):
        sums += (<Lanes*>x)[i]
    return total_of(sums)


cdef inline double inner(const double* x, const double* y, Py_ssize_t width) noexcept nogil:
    cdef double[MAX_WIDTH] products
    clear(products, width)
    add_times(1, x, y, products, width)
    return total(products, width)


cdef inline void multiply(
    const double* matrix, const double* x, double* y, Py_ssize_t width
) noexcept nogil:
    # y = matrix x, for a symmetric matrix
    cdef double[MAX_WIDTH] product
    cdef Py_ssize_t i
    clear(product, width)
    for i in range(width):
        add(x[i], matrix + i * width, product, width)
    assign(1, product, y, width)


cdef inline void add_outer(
    double scale, const double* x, double* matrix, Py_ssize_t width
) noexcept nogil:
    cdef double[MAX_WIDTH] scaled
    cdef Py_ssize_t i
    assign(scale, x, scaled, width)
    for i in range(width):
        add(x[i], scaled, matrix + i * width, width)


cdef inline void add_diagonal(
    double scale, const double* x, double* matrix, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        add(scale if x == NULL else scale * x[i], UNIT + 64 - i, matrix + i * width, width)


cdef inline void invert(double** matrices, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    # Gauss-Jordan, in place, on positive definite matrices
    cdef Py_ssize_t pivot, i
    for pivot in range(width):
        for i in range(n):
            _eliminate(matrices[i], pivot, width)


cdef inline void _eliminate(double* matrix, Py_ssize_t pivot, Py_ssize_t width) noexcept nogil:
    cdef const double* unit = UNIT + 64 - pivot
    cdef double[MAX_WIDTH] column, scaled, row
    cdef Py_ssize_t i
    assign(1, unit, column, width)
    assign(1, matrix + pivot * width, scaled, width)
    add_times(-1, column, scaled, scaled, width)
    add(1, column, scaled, width)
    assign(1 / matrix[pivot * width + pivot], scaled, scaled, width)
    for i in range(width):
        assign(1, matrix + i * width, row, width)
        add_times(-1, column, row, row, width)  # the pivot's column starts again from 0
        add(-matrix[i * width + pivot], scaled, row, width)
        assign(1, row, matrix + i * width, width)
    assign(1, scaled, matrix + pivot * width, width)


cdef inline void solve_codes(double* sums, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    # Each of at most BATCH areas is a row q, then a matrix P. Under the prior N(0, I), they become
    # the mean and the covariance of a code whose log-likelihood is -q'x - x'P x / 2.
    cdef double* matrices[BATCH]
    cdef double[MAX_WIDTH] pull
    cdef Py_ssize_t i
    for i in range(n):
        matrices[i] = sums + i * area_of(width) + width
        add_diagonal(1, NULL, matrices[i], width)
    invert(matrices, n, width)
    for i in range(n):
        assign(-1, matrices[i] - width, pull, width)
        multiply(matrices[i], pull, matrices[i] - width, width)
