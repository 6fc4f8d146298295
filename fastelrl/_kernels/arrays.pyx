"""Single passes that copy or summarise users' arrays."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastelrl._kernels.simd cimport wide_int

cnp.import_array()


def freeze(*arrays):
    """Makes read-only each one that is not None."""
    for array in arrays:
        if array is not None:
            cnp.PyArray_CLEARFLAGS(<cnp.ndarray?>array, cnp.NPY_ARRAY_WRITEABLE)


def narrow(const int64_t[::1] values, uint64_t size, int32_t[::1] out):
    """Copies values into out. Returns the first row outside [0, size), or -1."""
    cdef Py_ssize_t row = 0
    cdef bint inside
    with nogil:
        inside = _narrow(values, size, out)
    if inside:
        return -1
    for row in range(values.shape[0]):
        if <uint64_t>values[row] >= size:
            break
    return row


cdef wide_int _narrow(const int64_t[::1] values, uint64_t size, int32_t[::1] out) noexcept nogil:
    cdef Py_ssize_t row = 0
    cdef uint64_t value, outside = 0
    for row in range(values.shape[0]):
        value = values[row]
        outside |= value >= size
        out[row] = <int32_t>value
    return outside == 0
