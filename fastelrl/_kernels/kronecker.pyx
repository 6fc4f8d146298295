"""The product of one block of A with a candidate basis, for conjugate gradients."""

import numpy as np

from fastelrl._kernels.simd cimport summing_void
from fastelrl._kernels.vectors cimport triangle


def add_product(
    const double[:, ::1] A, const int[::1] used, const double[:, ::1] x, double[:, ::1] y
):
    """y[c] += sum_d A[c, d] x[d], over the columns in use. A is read once."""
    cdef Py_ssize_t c, d
    cdef double[::1] unused = np.zeros(x.shape[1])
    with nogil:
        for c in range(used.shape[0]):
            for d in range(c + 1):
                _add_both(
                    &A[triangle(used[c]) + used[d], 0], x.shape[1],
                    &x[c, 0], &y[d, 0], &x[d, 0], &y[c, 0] if c > d else &unused[0],
                )


cdef summing_void _add_both(
    const double* row, Py_ssize_t m,
    const double* x, double* y, const double* u, double* v,
) noexcept nogil:
    """y += M x and v += M u, for a packed symmetric M."""
    cdef double x_sum, u_sum, x_i, u_i, entry
    cdef Py_ssize_t i, j
    for i in range(m):
        x_i, u_i = x[i], u[i]
        x_sum, u_sum = row[i] * x[i], row[i] * u[i]
        for j in range(i):
            entry = row[j]
            x_sum += entry * x[j]
            u_sum += entry * u[j]
            y[j] += entry * x_i
            v[j] += entry * u_i
        y[i] += x_sum
        v[i] += u_sum
        row += i + 1
