from cpython.exc cimport PyErr_CheckSignals


cdef inline int check_interrupt(Py_ssize_t* work, Py_ssize_t more) except -1 nogil:
    """Counts `more` operations into `work`, and checks for Ctrl-C after every ten million."""
    work[0] += more
    if work[0] > 10_000_000:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0
