from libc.stdint cimport int64_t

from fastelrl._kernels.terms cimport Terms
from fastelrl._kernels.vectors cimport triangle
from fastelrl._kernels.cancellation cimport Cancellation


# The part of A, b and L that belongs to `size` parameters; one allocation, starting at A.
cdef struct Block:
    Py_ssize_t size
    int64_t solved_in  # the epoch for which L holds, or 0
    double* A          # for each pair of columns c >= d: sum_tasks s[c] s[d] (packed D, spare)
    double* b          # (rank, size)
    double* L          # (rank, size)


cdef inline Py_ssize_t slab_length(Py_ssize_t size) noexcept nogil:
    return triangle(size) + 1


cdef inline Py_ssize_t block_length(Py_ssize_t size, Py_ssize_t rank) noexcept nogil:
    return triangle(rank) * slab_length(size) + 2 * rank * size if size else 0


cdef class System:
    cdef readonly Py_ssize_t n_blocks, rank, n_tasks
    cdef readonly double penalty
    cdef readonly double n_bytes
    cdef Block* blocks
    cdef Py_ssize_t largest
    cdef int64_t epoch
    cdef int64_t[::1] users
    cdef int[::1] used
    cdef int n_used
    cdef Cancellation cancellation_in_A, cancellation_in_b

    cdef Block exchange(self, Py_ssize_t index, Py_ssize_t size) except *
    cdef void accumulate(self, Terms terms, const double* code, double sign) noexcept
    cdef void list_used(self) noexcept
