# NumPy arrays in a few nanoseconds, for calls so short that acquiring memoryviews would dominate
# them. Only arrays.pyx cimports NumPy, which lengthens the build of each module that does.

from libc.stdint cimport int32_t

# New arrays of float64, int32 and intp.
cdef object empty(Py_ssize_t size)
cdef object empty_ints(Py_ssize_t size)
cdef object empty_indices(Py_ssize_t size)

# The array itself if it is None, or C-ordered and of the type; otherwise such a copy.
cdef object as_doubles(array)
cdef object as_ints(array)

# An array's data, or NULL for None. The last two assert its type and its order.
cdef void* data_of(array) except? NULL
cdef double* doubles(array) except? NULL
cdef int32_t* ints(array) except? NULL
