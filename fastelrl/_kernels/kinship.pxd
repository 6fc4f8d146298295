# Arithmetic that the Bayesian learners' kernels share. Matrices are small, square and stored whole.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport lgamma, log

from fastelrl._kernels.vectors cimport axpy, dot


cdef enum:
    MAX_SIZE = 65


cdef inline int listen(Py_ssize_t* work, Py_ssize_t more) except -1 nogil:
    # Hears Ctrl-C after every ten million or so operations.
    work[0] += more
    if work[0] > 10_000_000:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline double weight_of(double rows, double departure, double noise) noexcept nogil:
    # 1 / (t2 + v / n): the precision of a task's mean about the shared prediction
    return rows / (rows * departure + noise)


cdef inline double log_rising(double x, double n) noexcept nogil:
    # log(x (x + 1) ... (x + n - 1))
    cdef double product = x
    cdef int i
    if n > 12:
        return lgamma(x + n) - lgamma(x)
    for i in range(1, <int>n):
        product *= x + i
    return log(product)


cdef inline double quadratic(const double* matrix, const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += x[i] * dot(matrix + i * n, x, n)
    return total


cdef inline void add_outer(double scale, const double* x, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        axpy(scale * x[i], x, out + i * n, n)


cdef inline void invert(double* matrix, Py_ssize_t n, Py_ssize_t first) noexcept nogil:
    # Gauss-Jordan on a positive definite matrix, in place, with the pivots from `first` on.
    # With first = 1, [[., .], [q, P]] becomes [[., .], [P^-1 q, P^-1]].
    cdef Py_ssize_t pivot, i, j
    cdef double[MAX_SIZE] scaled, keep
    cdef double factor
    cdef double* row
    for pivot in range(first, n):
        row = matrix + pivot * n
        factor = 1 / row[pivot]
        for j in range(n):
            scaled[j] = factor * (1 if j == pivot else row[j])
            keep[j] = j != pivot
        for i in range(first, n):
            factor = matrix[i * n + pivot]
            for j in range(n):
                matrix[i * n + j] = keep[j] * matrix[i * n + j] - factor * scaled[j]
        for j in range(n):
            row[j] = scaled[j]
