cpdef enum Status:
    OPTIMAL
    UNBOUNDED
    INDEFINITE
    STALLED
    MALFORMED


cdef int minimise(
    const double* G, const double* q, double penalty, Py_ssize_t n, double* s
) except -1 nogil
