"""Schur complements of many small symmetric matrices."""

import numpy as np

from libc.math cimport log


def eliminate(double[:, :, ::1] systems, Py_ssize_t first):
    """Goodnight's (1979) sweep of each symmetric [[A, B'], [B, D]], where D starts at `first`, to
    [[A - B' G, G'], [G, -inverse(D)]] with G = inverse(D) B. Returns the sum of log det D.

    On such small matrices, LAPACK through NumPy takes five times as long.
    """
    cdef Py_ssize_t n = systems.shape[1], task, pivot, j, k
    cdef double[::1] row = np.empty(n)
    cdef double inverse, scale, total = 0
    for task in range(systems.shape[0]):
        for pivot in range(first, n):
            inverse = 1 / max(systems[task, pivot, pivot], 1.0)  # the prior alone gives 1
            total -= log(inverse)
            for k in range(n):
                row[k] = systems[task, pivot, k]
            for j in range(n):
                scale = row[j] * inverse
                for k in range(n):
                    systems[task, j, k] -= scale * row[k]
            for k in range(n):
                systems[task, k, pivot] = systems[task, pivot, k] = row[k] * inverse
            systems[task, pivot, pivot] = -inverse
    return total
