"""Finds the distinct rows of a user's matrix by hashing, then checks and copies them."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastelrl._kernels.arrays cimport data_of, doubles, empty, empty_ints, ints
from fastelrl._kernels.lanes cimport prefetch, scalar
from fastelrl._kernels.model cimport LONG
from fastelrl._kernels.simd cimport wide_int, widest_void
from fastelrl._kernels.vectors cimport dot, sum_of

cdef enum:
    BATCH = 256  # rows that are hashed, and their buckets fetched, before any is looked up

# With a smaller share of non-zeros, a backup over CSR is faster than one over the dense matrix.
cdef double DENSE_SHARE = 0.4

ctypedef fused index:
    int32_t
    int64_t


cdef struct Source:
    const double* data
    const void* indptr  # NULL if dense
    const void* indices
    const double* ending  # of each row; may be NULL
    Py_ssize_t n_columns, n_entries


cdef struct Distinct:
    uint64_t* table  # the top half of a row's hash, and 1 + its number; 0 where free
    Py_ssize_t bits  # of a bucket's number
    int32_t* originals
    Py_ssize_t n, n_nonzero  # the latter counts the stored zeros of a sparse matrix too


cdef struct Row:
    const double* data
    Py_ssize_t start, size
    double ending


cdef class Reader:
    """A matrix of the user's: C-ordered float64, dense or CSR. Its indices are not yet checked.

    Row -1 is empty, and ends at once.

    Attributes:
        originals: For each distinct row, its number in the user's matrix.
        faulty: The first of those that is no distribution, or -1.
    """

    cdef Source source
    cdef bint wide
    cdef tuple owned
    cdef Py_ssize_t n_nonzero
    cdef readonly object originals
    cdef readonly Py_ssize_t faulty

    def __cinit__(self, data, indptr, indices, ending, Py_ssize_t n_columns):
        self.owned, self.faulty = (data, indptr, indices, ending), -1
        self.wide = indptr is not None and indptr.itemsize == 8
        self.source = Source(
            doubles(data), data_of(indptr), data_of(indices), doubles(ending), n_columns, data.size
        )

    def deduplicate(self, rows):
        """Replaces each row's number by that of the distinct row that equals it."""
        cdef Py_ssize_t n = len(rows), done = 0, size, most, capacity
        cdef int32_t* row = ints(rows)
        originals, buckets = empty_ints(n), None
        cdef Distinct found = Distinct(NULL, 0, ints(originals), 0, 0)
        while done < n:
            size, most = min(n - done, 8 * BATCH), found.n + n - done
            capacity = 0 if buckets is None else len(buckets)
            if 2 * (found.n + size) > capacity and 3 * most > 2 * capacity:
                buckets = grow(&found, buckets, min(9 * (found.n + size), 3 * most) // 2)
            with nogil:
                if self.wide:
                    look_up[int64_t](&self.source, NULL, &found, row + done, size)
                else:
                    look_up[int32_t](&self.source, NULL, &found, row + done, size)
            done += size
            PyErr_CheckSignals()
        self.originals = originals[: found.n].copy() if found.n < n else originals
        self.n_nonzero = found.n_nonzero

    def copy(self, dropped, double tolerance, bint sparse):
        """The distinct rows, scaled to sum to 1 with their endings, as the fields of a `Matrix`.

        The chance of entering a column that is flagged in `dropped` is moved to the ending.
        """
        cdef Py_ssize_t n = len(self.originals), width = self.source.n_columns, done = 0, size
        cdef bint dense = not sparse and self.n_nonzero > min(DENSE_SHARE * n * width, 2**31 - 1)
        data = np.zeros((n, width)) if dense else empty(self.n_nonzero + 1)
        indptr = None if dense else np.zeros(n + 1, np.int32)
        indices = None if dense else empty_ints(self.n_nonzero + 1)
        squares = empty(n) if dense else None
        ending = empty(n) if self.source.ending != NULL or dropped is not None else None
        cdef Target target = Target(
            doubles(data), ints(indptr), ints(indices), doubles(ending), doubles(squares),
            <const char*>data_of(dropped), tolerance, self.n_nonzero, True,
        )
        cdef const int32_t* original = ints(self.originals)
        while done < n:
            size = min(n, done + 8 * BATCH)
            with nogil:
                if self.wide:
                    done = copy_rows[int64_t](&self.source, NULL, &target, original, done, size)
                else:
                    done = copy_rows[int32_t](&self.source, NULL, &target, original, done, size)
            if done < size:
                self.faulty = done
                return None
            PyErr_CheckSignals()
        if not dense:
            data, indices = data[: target.indptr[n]], indices[: target.indptr[n]]
        return data, indptr, indices, None, ending, squares, target.is_sorted or dense


cdef object grow(Distinct* found, old, Py_ssize_t n_buckets):
    """A hash table with at least so many buckets, and the entries of the old one."""
    cdef const uint64_t* entries = found.table
    cdef Py_ssize_t i, bucket
    found.bits = max(1, int(n_buckets).bit_length())
    buckets = np.zeros(<Py_ssize_t>1 << found.bits, np.uint64)
    found.table = <uint64_t*>data_of(buckets)
    for i in range(0 if old is None else len(old)):
        bucket = entries[i] >> (64 - found.bits)
        while entries[i] and found.table[bucket]:
            bucket = (bucket + 1) & ((<Py_ssize_t>1 << found.bits) - 1)
        found.table[bucket] |= entries[i]
    return buckets


cdef struct Target:
    double* data
    int32_t* indptr  # NULL if dense
    int32_t* indices
    double* ending
    double* squares
    const char* dropped
    double tolerance
    Py_ssize_t capacity
    bint is_sorted


cdef inline Row row_at(const Source* source, const index* kind, Py_ssize_t row) noexcept nogil:
    """A row whose bounds are invalid is returned empty, and so is no distribution."""
    cdef Py_ssize_t start = row * source.n_columns, stop = start + source.n_columns
    if row < 0:
        return Row(source.data, 0, 0, 1)
    if source.indptr != NULL:
        start, stop = (<const index*>source.indptr)[row], (<const index*>source.indptr)[row + 1]
        if not 0 <= start <= stop <= source.n_entries:
            return Row(source.data, 0, 0, 0)
    return Row(source.data + start, start, stop - start, source.ending[row] if source.ending else 0)


cdef inline uint64_t mix(const double* chance, uint64_t column) noexcept nogil:
    cdef uint64_t x
    memcpy(&x, chance, 8)
    x = (x ^ (x >> 32) ^ column) * 0x9E3779B97F4A7C15ULL
    return x ^ (x >> 29)


# AVX-512 multiplies 64-bit integers, and builds a dense model 1.5 times as fast.
cdef widest_void look_up(
    const Source* source, const index* kind, Distinct* found, int32_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef uint64_t* table = found.table
    cdef int32_t* originals = found.originals
    cdef Py_ssize_t bits = found.bits, n_distinct = found.n
    cdef const index* columns = <const index*>source.indices
    cdef uint64_t[BATCH] hashes
    cdef uint64_t h
    cdef Py_ssize_t first = 0, stop, i, k, bucket, size, count = 0
    cdef Row row, other
    while first < n:
        stop, size = first, 0
        while stop < min(n, first + BATCH) and size < 2048:  # entries that fit the cache
            row = row_at(source, kind, rows[stop])
            h = mix(&row.ending, 0)
            if columns == NULL:
                for k in range(row.size):
                    h += mix(row.data + k, k)
            elif row.size >= LONG:
                for k in range(row.size):
                    h += mix(row.data + k, columns[row.start + k])
            else:
                for k in range(row.size):
                    h += mix(row.data + k, columns[row.start + k])
                    scalar()
            hashes[stop - first] = h = h * 0xD6E8FEB86659FD93ULL >> 32 << 32
            prefetch(table + (h >> (64 - bits)))
            stop, size = stop + 1, size + row.size
        for i in range(first, stop):
            row, h = row_at(source, kind, rows[i]), hashes[i - first]
            bucket = h >> (64 - bits)
            while table[bucket]:
                if table[bucket] >> 32 == h >> 32:
                    other = row_at(source, kind, originals[<int32_t>table[bucket] - 1])
                    if same(row, other, columns):
                        break
                bucket = (bucket + 1) & ((<Py_ssize_t>1 << bits) - 1)
            if not table[bucket]:
                originals[n_distinct], table[bucket] = rows[i], h + n_distinct + 1
                n_distinct += 1
                count += row.size if columns != NULL else 0
                for k in range(row.size if columns == NULL else 0):
                    count += row.data[k] != 0
            rows[i] = <int32_t>table[bucket] - 1
        first = stop
    found.n, found.n_nonzero = n_distinct, found.n_nonzero + count


cdef inline bint same(Row a, Row b, const index* columns) noexcept nogil:
    if a.size != b.size or a.ending != b.ending:
        return False
    if a.size == 1 and columns != NULL:
        return a.data[0] == b.data[0] and columns[a.start] == columns[b.start]
    return memcmp(a.data, b.data, 8 * a.size) == 0 and (
        columns == NULL or memcmp(columns + a.start, columns + b.start, sizeof(index) * a.size) == 0
    )


cdef inline bint any_negative(Row row) noexcept nogil:
    cdef Py_ssize_t k, found = 0
    for k in range(row.size):
        found |= row.data[k] < 0
    return found


cdef inline bint is_plain(Row row, const index* columns, Py_ssize_t width) noexcept nogil:
    """Whether a row is long, with no zeros, and its columns ascend within the matrix."""
    cdef Py_ssize_t k
    cdef int odd = 0
    if row.size < LONG // 2:
        return False
    columns += row.start
    for k in range(1, row.size):
        odd |= (columns[k] <= columns[k - 1]) | (row.data[k] == 0)
    return not odd and row.data[0] != 0 and columns[0] >= 0 and columns[row.size - 1] < width


cdef wide_int copy_rows(
    const Source* source, const index* kind, Target* shared, const int32_t* originals,
    Py_ssize_t first, Py_ssize_t stop,
) noexcept nogil:
    """Returns where it stopped, which is early if that row is faulty."""
    cdef const index* columns = <const index*>source.indices
    cdef Target target = shared[0]
    cdef Py_ssize_t i, k, column, previous, filled = 0, width = source.n_columns
    cdef double total, ending
    cdef double* out
    cdef Row row
    for i in range(first, stop):
        row = row_at(source, kind, originals[i])
        total, ending, previous = sum_of(row.data, row.size) + row.ending, row.ending, -1
        if not fabs(total - 1) <= target.tolerance or any_negative(row):
            return i
        out = target.data + i * width if target.indptr == NULL else NULL
        if out != NULL and columns == NULL and target.dropped == NULL:
            for k in range(row.size):
                out[k] = row.data[k] / total
        elif not out and columns and not target.dropped and is_plain(row, columns, width):
            filled = target.indptr[i]
            for k in range(min(row.size, target.capacity - filled)):
                target.data[filled + k] = row.data[k] / total
                target.indices[filled + k] = columns[row.start + k]
            filled = min(filled + row.size, target.capacity)
        else:
            filled = 0 if out != NULL else target.indptr[i]
            for k in range(row.size):
                column = k if columns == NULL else columns[row.start + k]
                if <size_t>column >= <size_t>width:
                    return i
                target.is_sorted &= column > previous
                previous = column
                if target.dropped != NULL and target.dropped[column]:
                    ending += row.data[k]
                elif out != NULL:
                    out[column] += row.data[k] / total
                else:
                    target.data[filled], target.indices[filled] = row.data[k] / total, column
                    filled = min(filled + (row.data[k] != 0), target.capacity)
        if out != NULL:
            target.squares[i] = dot(out, out, width)
        else:
            target.indptr[i + 1] = filled
        if target.ending != NULL:
            target.ending[i] = min(ending / total, 1.0)
    shared.is_sorted = target.is_sorted
    return stop
