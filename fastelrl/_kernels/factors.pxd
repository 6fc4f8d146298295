cdef void solve_code(double* precision, Py_ssize_t size) noexcept nogil
