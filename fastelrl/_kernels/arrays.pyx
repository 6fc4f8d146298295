"""Making, converting and reading NumPy arrays."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from fastelrl._kernels.simd cimport wide_int

cnp.import_array()


cdef object empty(Py_ssize_t size):
    return cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&size, cnp.NPY_DOUBLE, 0)


cdef object empty_ints(Py_ssize_t size):
    return cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&size, cnp.NPY_INT32, 0)


cdef object empty_indices(Py_ssize_t size):
    return cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&size, cnp.NPY_INTP, 0)


cdef bint is_plain(cnp.ndarray array, int kind) noexcept:
    return array is None or cnp.PyArray_IS_C_CONTIGUOUS(array) and (
        cnp.PyArray_TYPE(array) == kind or cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
    )


cdef object converted(array, int kind):
    if array is None or is_plain(array, kind) and cnp.PyArray_ISCARRAY_RO(array):
        return array
    return cnp.PyArray_FROM_OTF(array, kind, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


cdef object as_doubles(array):
    return converted(array, cnp.NPY_DOUBLE)


cdef object as_ints(array):
    return converted(array, cnp.NPY_INT32)


cdef void* data_of(array) except? NULL:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)


cdef double* doubles(array) except? NULL:
    assert is_plain(array, cnp.NPY_DOUBLE)
    return <double*>data_of(array)


cdef int32_t* ints(array) except? NULL:
    assert is_plain(array, cnp.NPY_INT32)
    return <int32_t*>data_of(array)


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
