ctypedef const double[::1] Vector
ctypedef const double[:, ::1] Matrix
ctypedef const Py_ssize_t[::1] Places


cdef class Precision:
    cdef Places starts
    cdef Vector w, t
    cdef double[::1] total, coupling  # W, and (W - t) / W^2
    cdef readonly object weights, of_means, totals
