from libc.stdint cimport int32_t


cdef class Terms:
    cdef readonly Py_ssize_t n_blocks
    cdef int32_t* block
    cdef int32_t* size
    cdef double* data

    cdef int allocate(self, Py_ssize_t n_blocks, Py_ssize_t n_numbers) except -1


# A block of m parameters is stored as theta, D theta, packed D, and the spare curvature.
cdef inline Py_ssize_t terms_length(Py_ssize_t m) noexcept nogil:
    return 2 * m + m * (m + 1) // 2 + 1
