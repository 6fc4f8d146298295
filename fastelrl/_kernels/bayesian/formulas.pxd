# Formulas that both the fit and the reading of a basis use.

from libc.math cimport lgamma, log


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
