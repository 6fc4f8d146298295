# Making and reading small arrays without Python calls, and hearing Ctrl-C between them.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals


# The data of C-ordered arrays that the package made. They may be empty, unlike a memoryview's.
cdef inline double* floats(cnp.ndarray array) except? NULL:
    assert cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_IS_C_CONTIGUOUS(array)
    return <double*>cnp.PyArray_DATA(array)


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
