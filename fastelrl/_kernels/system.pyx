"""ELLA's sums A and b, and the basis L = mat((A/K + penalty I)^-1 b/K), block by block.

D is block-diagonal, so (s s') kron D is too, and it is never formed. A block of L is solved when
it is needed. That changes no result, so it is the only part that Ctrl-C may interrupt.
"""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fastelrl._kernels.arrays cimport doubles
from fastelrl._kernels.cancellation cimport is_inaccurate, record
from fastelrl._kernels.cholesky cimport padded, solve_by_lapack, solve_in_place
from fastelrl._kernels.interrupts cimport check_interrupt
from fastelrl._kernels.lasso cimport STALLED, minimise
from fastelrl._kernels.simd cimport wide_void
from fastelrl._kernels.terms cimport terms_length
from fastelrl._kernels.vectors cimport add_packed_product, axpy, dot, on_cache_line

cdef Py_ssize_t LAPACK_FROM = 200


cdef class System:
    def __cinit__(self, Py_ssize_t n_blocks, Py_ssize_t rank, double penalty):
        self.blocks = <Block*>calloc(n_blocks, sizeof(Block))
        if self.blocks == NULL:
            raise MemoryError()
        self.n_blocks, self.rank, self.penalty, self.epoch = n_blocks, rank, penalty, 1
        self.users = np.zeros(rank, np.int64)
        self.used = np.zeros(rank, np.intc)

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.n_blocks):
            free(self.blocks[index].A)
        free(self.blocks)

    cdef Block exchange(self, Py_ssize_t index, Py_ssize_t size) except *:
        """Gives a block `size` parameters, all zero. The caller frees the old one's A."""
        cdef Block old = self.blocks[index]
        cdef Py_ssize_t length = block_length(size, self.rank)
        cdef double* A = <double*>calloc(length, sizeof(double))
        if A == NULL:
            raise MemoryError()
        cdef double* L = A + length - self.rank * size
        self.blocks[index] = Block(size, 0, A, L - self.rank * size, L)
        self.largest = max(self.largest, size)
        self.n_bytes += (length - block_length(old.size, self.rank)) * sizeof(double)
        return old

    def reserve(self, Terms terms):
        """Makes the blocks that these terms are the first to use."""
        cdef Py_ssize_t i
        for i in range(terms.n_blocks):
            if self.blocks[terms.block[i]].size == 0:
                self.exchange(terms.block[i], terms.size[i])
            assert self.blocks[terms.block[i]].size == terms.size[i]

    def solve(self, Terms terms=None):
        """Brings L up to date, everywhere or only where the terms need it."""
        cdef Py_ssize_t i, size, work = 0, n = self.n_blocks if terms is None else terms.n_blocks
        cdef Py_ssize_t stride = padded(self.largest * self.n_used)
        cdef const int* listed = NULL
        cdef Block* block
        cdef double* scratch = NULL
        if terms is not None:
            listed = <const int*>terms.block
        try:
            with nogil:
                for i in range(n):
                    block = &self.blocks[listed[i] if listed else i]
                    if block.size == 0 or block.solved_in == self.epoch:
                        continue
                    if scratch == NULL:
                        scratch = <double*>calloc((stride + 3) * stride + 8, sizeof(double))
                    if scratch == NULL:
                        raise MemoryError()
                    _solve_block(
                        block, self.rank, &self.used[0], self.n_used, self.n_tasks * self.penalty,
                        scratch,
                    )
                    block.solved_in, size = self.epoch, block.size * self.n_used
                    check_interrupt(&work, 100 + size * size * size // 8)
        finally:
            free(scratch)

    def encode(self, Terms terms, double sparsity, bint relative):
        """argmin_s |theta - L s|_D^2 + sparsity |s|_1, with theta as L's first all-zero column.

        A relative sparsity is a share of theta' D theta.
        """
        cdef Py_ssize_t n = min(self.n_used + 1, self.rank), fresh = 0, c
        while fresh < self.rank and self.users[fresh]:
            fresh += 1
        self.reserve(terms)
        self.solve(terms)
        code = np.zeros(self.rank)
        cdef double* s = doubles(code)
        cdef double theta_norm = 0
        cdef double* G = <double*>calloc(n * n + 2 * n + self.largest, sizeof(double))
        if G == NULL:
            raise MemoryError()
        cdef double* q = G + n * n
        cdef double* found = q + n
        try:
            with nogil:
                _add_gram(self, terms, G, q, &theta_norm, found + n)
                status = minimise(G, q, sparsity * theta_norm if relative else sparsity, n, found)
            for c in range(n):
                s[self.used[c] if c < self.n_used else fresh] = found[c]
        finally:
            free(G)
        if status == STALLED:
            raise RuntimeError("the Lasso for this task's code did not reach its optimum")
        return code

    def update(self, Terms terms, code, Terms old_terms=None, old_code=None):
        """Adds a task, in place of its old terms if it has any. Nothing here can fail."""
        if old_terms is None:
            self.n_tasks += 1
            self.epoch += 1
        else:
            self.accumulate(old_terms, doubles(old_code), -1)
        self.accumulate(terms, doubles(code), 1)
        self.list_used()

    cdef void accumulate(self, Terms terms, const double* code, double sign) noexcept:
        cdef Py_ssize_t c
        cdef double squares = dot(code, code, self.rank), trace = 0, size_of_b = 0
        for c in range(self.rank):
            self.users[c] += <int>sign * (code[c] != 0)
        with nogil:
            _add_terms(self, terms, code, sign, &trace, &size_of_b)
        record(&self.cancellation_in_A, squares * trace, sign)
        record(&self.cancellation_in_b, sqrt(squares) * size_of_b, sign)

    cdef void list_used(self) noexcept:
        """A column that no code uses is left out of the solves, so it is exactly zero."""
        cdef int c, n_used = 0
        for c in range(self.rank):
            if self.users[c]:
                self.epoch += n_used >= self.n_used or self.used[n_used] != c
                self.used[n_used] = c
                n_used += 1
        self.epoch += n_used != self.n_used
        self.n_used = n_used

    @property
    def needs_resumming(self):
        """Whether A and b should be summed anew."""
        return is_inaccurate(&self.cancellation_in_A) or is_inaccurate(&self.cancellation_in_b)

    def sizes(self):
        cdef int64_t[::1] sizes = np.empty(self.n_blocks, np.int64)
        cdef Py_ssize_t index
        for index in range(self.n_blocks):
            sizes[index] = self.blocks[index].size
        return sizes.base

    def basis(self):
        """L, with one row for each parameter of each block that exists."""
        self.solve()
        cdef double[:, ::1] L = np.empty((self.sizes().sum(), self.rank))
        cdef Py_ssize_t index, i, c, row = 0
        for index in range(self.n_blocks):
            for i in range(self.blocks[index].size):
                for c in range(self.rank):
                    L[row, c] = self.blocks[index].L[c * self.blocks[index].size + i]
                row += 1
        return L.base

    def unsolved_block(self, Py_ssize_t index):
        """Views of A, b and L, and the columns in use, for a solver of the caller's; or None."""
        cdef Block block = self.blocks[index]
        if block.size == 0 or block.solved_in == self.epoch:
            return None
        return (
            np.asarray(<double[:triangle(self.rank), :slab_length(block.size)]>block.A),
            np.asarray(<double[:self.rank, :block.size]>block.b),
            np.asarray(<double[:self.rank, :block.size]>block.L),
            np.array(self.used[:self.n_used]),
        )

    def accept(self, Py_ssize_t index, const double[:, ::1] L):
        memcpy(self.blocks[index].L, &L[0, 0], L.size * sizeof(double))
        self.blocks[index].solved_in = self.epoch

    def state(self):
        self.solve()
        cdef double[::1] numbers = np.empty(<Py_ssize_t>(self.n_bytes / sizeof(double)))
        cdef Py_ssize_t index, start = 0, length
        for index in range(self.n_blocks):
            length = block_length(self.blocks[index].size, self.rank)
            if length:
                memcpy(&numbers[start], self.blocks[index].A, length * sizeof(double))
                start += length
        cancellation = [self.cancellation_in_A, self.cancellation_in_b]
        return {"sizes": self.sizes(), "numbers": numbers.base, "wear": cancellation}

    def restore(self, state, codes):
        """Fills a new system from `state()` and the tasks' (K, rank) codes."""
        cdef const int64_t[::1] sizes = state["sizes"]
        cdef const double[::1] numbers = state["numbers"]
        cdef Py_ssize_t index, start = 0, length
        cdef Py_ssize_t n_numbers = len(numbers)
        if len(sizes) != self.n_blocks or codes.shape[1] != self.rank:
            raise ValueError("the basis has the wrong shape")
        self.users, self.n_tasks = np.count_nonzero(codes, axis=0).astype(np.int64), len(codes)
        self.list_used()
        self.cancellation_in_A, self.cancellation_in_b = state["wear"]
        for index in range(self.n_blocks):
            length = block_length(sizes[index], self.rank)
            if not (0 <= sizes[index] <= 2**20 and start + length <= n_numbers):
                raise ValueError("the basis is cut short")
            if length:
                self.exchange(index, sizes[index])
                memcpy(self.blocks[index].A, &numbers[start], length * sizeof(double))
                self.blocks[index].solved_in = self.epoch
                start += length


cdef wide_void _add_terms(
    System system, Terms terms, const double* s, double sign, double* trace, double* size_of_b
) noexcept nogil:
    """A += sign (s s') kron D;  b += sign vec(D theta s')."""
    cdef Py_ssize_t index, i, c, d, m, slab
    cdef const double* data = terms.data
    cdef Block* block
    for index in range(terms.n_blocks):
        block = &system.blocks[terms.block[index]]
        m, slab = block.size, slab_length(block.size)
        block.solved_in = 0
        for c in range(system.rank):
            if s[c] == 0:
                continue
            axpy(sign * s[c], data + m, block.b + c * m, m)
            for d in range(c + 1):
                if s[d] != 0:
                    axpy(sign * s[c] * s[d], data + 2 * m, block.A + (triangle(c) + d) * slab, slab)
        for i in range(m):
            trace[0] += data[2 * m + triangle(i) + i]
            size_of_b[0] += fabs(data[m + i])
        data += terms_length(m)


cdef wide_void _add_gram(
    System system, Terms terms, double* G, double* q, double* theta_norm, double* DL
) noexcept nogil:
    """G = L'DL and q = L'D theta over the columns in use, and then theta if there is room."""
    cdef Py_ssize_t n_used = system.n_used, n = min(n_used + 1, system.rank), index, c, d, m
    cdef const double* data = terms.data
    cdef const double* L
    for index in range(terms.n_blocks):
        L, m = system.blocks[terms.block[index]].L, terms.size[index]
        theta_norm[0] += dot(data, data + m, m)
        for c in range(n_used):
            memset(DL, 0, m * sizeof(double))
            add_packed_product(data + 2 * m, L + system.used[c] * m, DL, m)
            q[c] += dot(L + system.used[c] * m, data + m, m)
            for d in range(c + 1):
                G[c * n + d] += dot(L + system.used[d] * m, DL, m)
        data += terms_length(m)
    if n > n_used:
        q[n_used] = theta_norm[0]
        memcpy(G + n_used * n, q, n * sizeof(double))
    for c in range(n):
        for d in range(c):
            G[d * n + c] = G[c * n + d]


cdef void _solve_block(
    Block* block, Py_ssize_t rank, const int* used, int n_used, double ridge, double* scratch
) noexcept nogil:
    cdef Py_ssize_t m = block.size, n = m * n_used, c
    cdef double* x = on_cache_line(scratch)
    cdef double* matrix = x + padded(n)
    memset(x, 0, padded(n) * sizeof(double))
    for c in range(n_used):
        memcpy(x + c * m, block.b + used[c] * m, m * sizeof(double))
    if n >= LAPACK_FROM:
        _assemble(block, used, n_used, ridge, matrix)
    if n < LAPACK_FROM or not solve_by_lapack(matrix, x, n):
        _assemble(block, used, n_used, ridge, matrix)
        solve_in_place(matrix, x, n)
    memset(block.L, 0, rank * m * sizeof(double))
    for c in range(n_used):
        memcpy(block.L + used[c] * m, x + c * m, m * sizeof(double))


cdef void _assemble(
    const Block* block, const int* used, int n_used, double ridge, double* matrix
) noexcept nogil:
    """Unpacks the upper triangle of A + ridge I."""
    cdef Py_ssize_t m = block.size, stride = padded(m * n_used), c, d, i, j
    cdef const double* packed
    cdef double* corner
    memset(matrix, 0, stride * stride * sizeof(double))
    for c in range(n_used):
        for d in range(c + 1):
            packed = block.A + (triangle(used[c]) + used[d]) * slab_length(m)
            corner = matrix + d * m * stride + c * m
            for i in range(m):
                for j in range(i + 1):
                    corner[i * stride + j] = corner[j * stride + i] = packed[j]
                packed += i + 1
    for i in range(m * n_used):
        matrix[i * stride + i] += ridge
