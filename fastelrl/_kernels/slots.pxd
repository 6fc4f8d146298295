from libc.stdint cimport int32_t, int64_t

from fastelrl._kernels.cells cimport Cell
from fastelrl._kernels.cancellation cimport Cancellation


cdef struct Link:
    int32_t next      # the pair's slot with the next higher outcome, or -1
    int32_t position  # how many of the pair's outcomes were reached before this one


cdef class Slots:
    cdef readonly Py_ssize_t n_slots
    cdef readonly object visits
    cdef int32_t[::1] first, size_of
    cdef int64_t[::1] visits_of
    cdef Py_ssize_t capacity
    cdef Cell* pooled
    cdef Link* links
    cdef Cancellation cancellation

    cdef int grow(self, Py_ssize_t n_slots) except -1
