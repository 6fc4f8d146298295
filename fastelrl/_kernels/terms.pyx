"""One task's theta and block-diagonal D, in the form that the shared basis reads."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from fastelrl._kernels.vectors cimport add_packed_product


cdef class Terms:
    """Only blocks where D is not zero need be listed. `Terms()` lists none."""

    cdef int allocate(self, Py_ssize_t n_blocks, Py_ssize_t n_numbers) except -1:
        self.data = <double*>calloc(n_numbers + n_blocks + 1, sizeof(double))
        if self.data == NULL:
            raise MemoryError()
        self.n_blocks = n_blocks
        self.block = <int32_t*>(self.data + n_numbers)
        self.size = self.block + n_blocks
        return 0

    def __dealloc__(self):
        free(self.data)


def uniform_terms(const double[:, ::1] theta, const double[:, ::1] packed):
    """Terms in blocks of one size: a row of theta and a packed triangle of D for each."""
    cdef Py_ssize_t block, m = theta.shape[1]
    assert packed.shape[0] == theta.shape[0] and packed.shape[1] == m * (m + 1) // 2
    cdef Terms terms = Terms()
    terms.allocate(theta.shape[0], theta.shape[0] * terms_length(m))
    cdef double* data = terms.data
    with nogil:
        for block in range(theta.shape[0]):
            terms.block[block], terms.size[block] = block, m
            memcpy(data, &theta[block, 0], m * sizeof(double))
            memcpy(data + 2 * m, &packed[block, 0], packed.shape[1] * sizeof(double))
            add_packed_product(data + 2 * m, data, data + m, m)
            data += terms_length(m)
    return terms
