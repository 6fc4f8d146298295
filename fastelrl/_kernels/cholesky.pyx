"""Positive definite systems. A matrix is given by its upper triangle, in rows of padded(n).

It needs room for padded(n) + 1 such rows, and whatever lies outside the triangle must be finite.
"""

from libc.math cimport sqrt
from scipy.linalg.cython_lapack cimport dposv

from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.vectors cimport axpy, dot


cdef bint solve_by_lapack(double* matrix, double* x, int n) noexcept nogil:
    """x = matrix^-1 x. False, with x as it was, if rounding has left the matrix indefinite."""
    cdef int stride = padded(n), one = 1, info
    dposv("L", &n, &one, matrix, &stride, x, &n, &info)
    return info == 0


cdef void solve_in_place(double* matrix, double* x, Py_ssize_t n) noexcept nogil:
    """x = matrix^-1 x, with 0 along directions whose curvature is lost in rounding."""
    _solve(matrix, x, n)


cdef wide_void _solve(double* U, double* x, Py_ssize_t n) noexcept nogil:
    """Factors U'U in place, four rows at a time, and keeps 1 / U[i, i] below the matrix."""
    cdef Py_ssize_t stride = padded(n), panel, top, i, k, left
    cdef double* inverse = U + stride * stride
    cdef double* row
    for i in range(n):
        inverse[i] = 1e-15 * U[i * stride + i]  # until row i is reached: its smallest real pivot
    for panel in range((n + 3) // 4):
        top = 4 * panel
        left = top // 8 * 8
        if top:
            _subtract_rows_above(U, stride, top, left)
        for i in range(top, min(top + 4, n)):
            row = U + i * stride
            for k in range(top, i):
                axpy(-U[k * stride + i], U + k * stride + left, row + left, stride - left)
            inverse[i] = 1 / sqrt(row[i]) if row[i] > inverse[i] else 0
            for k in range(left, stride):
                row[k] *= inverse[i] if k >= i else 0
    for i in range(n):
        x[i] *= inverse[i]
        axpy(-x[i], U + i * stride + i + 1, x + i + 1, n - i - 1)
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - dot(U + i * stride + i + 1, x + i + 1, n - i - 1)) * inverse[i]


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
