"""Positive definite systems. A matrix is given by its upper triangle, in rows of padded(n).

It needs room for padded(n) + 1 such rows, and x for one. All of that padding must be zero.
Below 200 unknowns, `solve_in_place` makes an MB-ELRL update 1.3 to 1.7 times as fast as LAPACK.
"""

from libc.math cimport sqrt
from scipy.linalg.cython_lapack cimport dposv

from fastelrl._kernels.simd cimport widest_void
from fastelrl._kernels.vectors cimport axpy, dot


cdef bint solve_by_lapack(double* matrix, double* x, int n) noexcept nogil:
    """x = matrix^-1 x. False, with x as it was, if rounding has left the matrix indefinite."""
    cdef int stride = padded(n), one = 1, info
    dposv("L", &n, &one, matrix, &stride, x, &n, &info)
    return info == 0


cdef void solve_in_place(double* matrix, double* x, Py_ssize_t n) noexcept nogil:
    """x = matrix^-1 x, with 0 along directions whose curvature is lost in rounding."""
    _solve(matrix, x, n)


# AVX-512 makes a whole MB-ELRL update 1.2 times as fast.
cdef widest_void _solve(double* U, double* x, Py_ssize_t n) noexcept nogil:
    """Factors U'U in place, four rows at a time, and keeps 1 / U[i, i] in the spare row."""
    cdef Py_ssize_t stride = padded(n), panel, top, i, k, left
    cdef double* inverse = U + stride * stride
    cdef double* row
    cdef double scale
    for i in range(n):
        inverse[i] = 1e-15 * U[i * stride + i]  # until row i is reached: its least pivot
    for panel in range((n + 3) // 4):
        top = 4 * panel
        left = top // 8 * 8
        if top:
            _subtract_rows_above(U, stride, top, left)
        for i in range(top, min(top + 4, n)):
            row = U + i * stride
            inverse[i] = 1 / sqrt(row[i]) if row[i] > inverse[i] else 0
            scale = inverse[i]
            for k in range(left, stride):
                row[k] *= scale if k > i else 0
            for k in range(i + 1, top + 4):
                axpy(-row[k], row + left, U + k * stride + left, stride - left)
            x[i] *= scale
            axpy(-x[i], row + left, x + left, stride - left)
    for panel in range(stride // 8 - 1, -1, -1):
        left = 8 * panel
        for i in range(left, min(left + 8, n)):
            x[i] -= dot(U + i * stride + left + 8, x + left + 8, stride - left - 8)
        for i in range(min(left + 8, n) - 1, left - 1, -1):
            scale = x[i]
            for k in range(min(left + 8, n) - 1, i, -1):
                scale -= U[i * stride + k] * x[k]
            x[i] = scale * inverse[i]


cdef inline void _subtract_rows_above(
    double* U, Py_ssize_t stride, Py_ssize_t top, Py_ssize_t left
) noexcept nogil:
    """U[top:top+4, left:] -= U[:top, top:top+4]' U[:top, left:], in tiles held in registers."""
    cdef double[4][8] tile
    cdef Py_ssize_t chunk, k, i, lane
    cdef const double* above
    for chunk in range(left // 8, stride // 8):
        for i in range(4):
            for lane in range(8):
                tile[i][lane] = U[(top + i) * stride + 8 * chunk + lane]
        for k in range(top):
            above = U + k * stride
            for i in range(4):
                for lane in range(8):
                    tile[i][lane] -= above[top + i] * above[8 * chunk + lane]
        for i in range(4):
            for lane in range(8):
                U[(top + i) * stride + 8 * chunk + lane] = tile[i][lane]
