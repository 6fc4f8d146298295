# Making, reading and sorting small arrays without Python calls, and hearing Ctrl-C between them.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport qsort

from fastelrl._kernels.vectors cimport on_cache_line


# The data of C-ordered arrays that the package made. They may be empty, unlike a memoryview's.
cdef inline double* floats(cnp.ndarray array) except? NULL:
    assert cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_IS_C_CONTIGUOUS(array)
    return <double*>cnp.PyArray_DATA(array)


cdef inline Py_ssize_t* indices(cnp.ndarray array) except? NULL:
    assert cnp.PyArray_TYPE(array) == cnp.NPY_INTP and cnp.PyArray_IS_C_CONTIGUOUS(array)
    return <Py_ssize_t*>cnp.PyArray_DATA(array)


cdef inline cnp.ndarray new_array(cnp.npy_intp size, int kind=cnp.NPY_DOUBLE):
    # Zeros, without the cost of a Python call.
    return cnp.PyArray_ZEROS(1, &size, kind, 0)


cdef inline int listen(Py_ssize_t* work, Py_ssize_t more) except -1 nogil:
    # Hears Ctrl-C after every ten million or so operations.
    work[0] += more
    if work[0] > 10_000_000:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline cnp.ndarray sort_places(cnp.ndarray keys, Py_ssize_t n_keys):
    # Turns each key into its place in a stable sort. Returns where each key's places start.
    cdef cnp.ndarray starts = new_array(n_keys + 2, cnp.NPY_INTP)
    cdef Py_ssize_t* start = indices(starts)
    cdef Py_ssize_t* key = indices(keys)
    cdef Py_ssize_t i, n = len(keys)
    for i in range(n):
        start[key[i] + 2] += 1
    for i in range(n_keys):
        start[i + 2] += start[i + 1]
    for i in range(n):
        start[key[i] + 1] += 1
        key[i] = start[key[i] + 1] - 1
    return starts[: n_keys + 1]


cdef inline cnp.ndarray aligned_zeros(Py_ssize_t size):
    # Zeros that start on a cache line, so that no vector straddles two.
    cdef cnp.ndarray room = new_array(size + 8)
    cdef Py_ssize_t start = on_cache_line(floats(room)) - floats(room)
    return room[start : start + size]


cdef inline void sort_outcomes(Py_ssize_t* outcomes, Py_ssize_t n) noexcept nogil:
    qsort(outcomes, n, sizeof(Py_ssize_t), _compare)


cdef inline int _compare(const void* a, const void* b) noexcept nogil:
    return (<Py_ssize_t*>a)[0] - (<Py_ssize_t*>b)[0]
