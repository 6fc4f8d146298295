cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + 7) // 8 * 8


cdef bint solve_by_lapack(double* matrix, double* x, int n) noexcept nogil
cdef void solve_in_place(double* matrix, double* x, Py_ssize_t n) noexcept nogil
