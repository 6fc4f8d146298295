"""Single passes that copy or summarise users' arrays."""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastelrl._kernels.simd cimport wide_int, wide_void
from fastelrl._kernels.vectors cimport dot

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


def row_totals(const double[:, ::1] rows, double[::1] totals, double[::1] squares):
    """Sums each row, to NaN if it has a negative entry, and its squares. Counts the non-zeros."""
    cdef Py_ssize_t row, n_entries = 0
    with nogil:
        for row in range(rows.shape[0]):
            n_entries += _row_total(&rows[row, 0], rows.shape[1], &totals[row])
            _sum_squares(&rows[row, 0], rows.shape[1], &squares[row])
    return n_entries


def sparse_row_totals(const int32_t[::1] indptr, const double[::1] data, double[::1] totals):
    """The totals of row_totals, for CSR."""
    cdef Py_ssize_t row = 0
    with nogil:
        for row in range(totals.shape[0]):
            totals[row] = 0
            if indptr[row + 1] > indptr[row]:
                _row_total(&data[indptr[row]], indptr[row + 1] - indptr[row], &totals[row])


cdef wide_void _sum_squares(const double* row, Py_ssize_t n, double* squares) noexcept nogil:
    squares[0] = dot(row, row, n)


cdef wide_int _row_total(const double* row, Py_ssize_t n, double* total) noexcept nogil:
    cdef double[16] lanes  # separate sums, which the compiler may vectorise without reordering
    cdef Py_ssize_t i, lane, whole = n - n % 16, n_entries = 0, negative = 0
    cdef double result = 0
    for i in range(n):
        n_entries += row[i] != 0
        negative |= row[i] < 0
    if whole:
        for lane in range(16):
            lanes[lane] = 0
        for i in range(0, whole, 16):
            for lane in range(16):
                lanes[lane] += row[i + lane]
        for lane in range(16):
            result += lanes[lane]
    for i in range(whole, n):
        result += row[i]
    total[0] = NAN if negative else result
    return n_entries


def compress(const double[:, ::1] rows, int32_t[::1] indptr, int32_t[::1] indices, double[::1] data):
    """Writes the non-zeros of rows as CSR; indices and data have room for exactly those."""
    cdef Py_ssize_t row, column, filled = 0, room = data.shape[0]
    with nogil:
        indptr[0] = 0
        for row in range(rows.shape[0]):
            for column in range(rows.shape[1]):
                if rows[row, column] != 0 and filled < room:
                    indices[filled] = column
                    data[filled] = rows[row, column]
                    filled += 1
            indptr[row + 1] = filled
