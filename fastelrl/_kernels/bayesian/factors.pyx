"""The tasks' codes: their moments, as codes.pxd keeps them, from what the parts say of them."""

cimport numpy as cnp
from libc.math cimport log, sqrt

from fastelrl._kernels.bayesian.codes cimport (
    BATCH, MAX_WIDTH, add, add_times, area_of, assign, clear, inner, solve_codes,
)
from fastelrl._kernels.buffers cimport aligned_zeros, floats, listen, new_array
from fastelrl._kernels.simd cimport wide_int

cnp.import_array()


def blank_moments(Py_ssize_t n_tasks, Py_ssize_t rank):
    """Zeros of shape (tasks, 1 + width, width)."""
    cdef Py_ssize_t width = (rank + 3) // 4 * 4
    return aligned_zeros(n_tasks * area_of(width)).reshape(n_tasks, 1 + width, width)


def orthonormalise(cnp.ndarray moments, double[:, :, ::1] priors, Py_ssize_t rank):
    """Makes the codes' means orthonormal over tasks, by Gram-Schmidt, and takes them as exact.

    The patterns' weights in `priors` change to match, and all relevances become 1 / rank.
    """
    cdef Py_ssize_t n_tasks = len(moments), width = moments.shape[2], part, row, k
    cdef cnp.ndarray means = moments[:, 0].copy(), steps = new_array(width * width)
    cdef double* step = floats(steps)
    cdef double[MAX_WIDTH] mix
    _gram_schmidt(floats(means), n_tasks, rank, width, step, floats(moments))
    for part in range(priors.shape[0]):
        for k in range(rank):
            priors[part, 0, k] = 1.0 / rank
        for row in range(1, priors.shape[1]):
            assign(1, &priors[part, row, 0], mix, width)
            for k in range(rank):
                priors[part, row, k] = inner(step + k * width, mix, width)


cdef wide_int _gram_schmidt(
    double* codes, Py_ssize_t n_tasks, Py_ssize_t rank, Py_ssize_t width, double* steps,
    double* moments,
) except -1 nogil:
    if width == 8:
        return _orthonormalise(codes, n_tasks, rank, 8, steps, moments)
    return _orthonormalise(codes, n_tasks, rank, width, steps, moments)


cdef inline int _orthonormalise(
    double* codes, Py_ssize_t n_tasks, Py_ssize_t rank, Py_ssize_t width, double* steps,
    double* moments,
) except -1 nogil:
    """codes = Q steps, where `steps` is upper triangular. `moments` become those of Q."""
    cdef double[MAX_WIDTH] overlap, change
    cdef Py_ssize_t task, k, j, work = 0
    cdef double length
    cdef double* code
    for k in range(rank):
        clear(overlap, width)
        for task in range(n_tasks):
            add(codes[task * width + k], codes + task * width, overlap, width)
        assign(1.0 / n_tasks, overlap, steps + k * width, width)
        length = sqrt(max(steps[k * width + k], 1e-12))
        for j in range(width):
            steps[k * width + j] = steps[k * width + j] / length if j > k else length * (j == k)
        assign(-1 / length, steps + k * width, change, width)
        change[k] = 1 / length - 1
        for task in range(n_tasks):
            add(codes[task * width + k], change, codes + task * width, width)
        listen(&work, n_tasks * width)
    for task in range(n_tasks):
        code = codes + task * width
        assign(1, code, moments, width)
        for j in range(width):
            assign(code[j], code, moments + (1 + j) * width, width)
        moments += area_of(width)
    return 0


def update_codes(
    cnp.ndarray precision, cnp.ndarray moments, cnp.ndarray priors, Py_ssize_t rank, evidence=None
):
    """Uses up `precision` to give the `moments` of codes with mean 0 and variance 1 over tasks.

    Rescales `priors` to match, and takes the codes' divergence from N(0, I) off `evidence`.
    """
    cdef Py_ssize_t n_tasks = len(moments), width = moments.shape[2], n_rows = priors.shape[1]
    cdef Py_ssize_t row, k
    cdef double[MAX_WIDTH] variance
    cdef double* sums = floats(precision)
    cdef double* result = floats(moments)
    cdef double* logs = NULL if evidence is None else floats(evidence)
    cdef double* prior = floats(priors)
    with nogil:
        _update(sums, result, n_tasks, rank, width, variance, logs)
    for row in range(len(priors) * n_rows):
        for k in range(rank):
            prior[row * width + k] *= sqrt(variance[k]) if row % n_rows else variance[k]


cdef wide_int _update(
    double* sums, double* moments, Py_ssize_t n_tasks, Py_ssize_t rank, Py_ssize_t width,
    double* variance, double* evidence,
) except -1 nogil:
    if width == 4:  # the usual cases, compiled apart
        return _standardise(sums, moments, n_tasks, rank, 4, variance, evidence)
    if width == 8:
        return _standardise(sums, moments, n_tasks, rank, 8, variance, evidence)
    return _standardise(sums, moments, n_tasks, rank, width, variance, evidence)


cdef inline int _standardise(
    double* sums, double* moments, Py_ssize_t n_tasks, Py_ssize_t rank, Py_ssize_t width,
    double* variance, double* evidence,
) except -1 nogil:
    cdef Py_ssize_t area = area_of(width), task, i, k, work = 0
    cdef double[MAX_WIDTH] mean, shrink, product, code
    cdef double* own
    for k in range(width):
        mean[k], variance[k], product[k] = 0, 0, 1
    for task in range(n_tasks):
        own = sums + task * area
        if task % BATCH == 0:
            solve_codes(own, min(n_tasks - task, <Py_ssize_t>BATCH), width)
            listen(&work, BATCH * (width * area + 100))
        add(1.0 / n_tasks, own, mean, width)
        for k in range(width):
            variance[k] += own[k] * own[k] + own[(1 + k) * width + k]
        for k in range(width if evidence != NULL else 0):
            product[k] *= own[(1 + k) * width + k]
            if product[k] < 1e-200:
                evidence[k], product[k] = evidence[k] + log(product[k]) / 2, 1
    for k in range(width):
        variance[k] = max(variance[k] / n_tasks - mean[k] * mean[k], 1e-12)
        shrink[k] = 1 / sqrt(variance[k]) if k < rank else 0
        if evidence != NULL:
            evidence[k] += (log(product[k]) - n_tasks * log(variance[k])) / 2
    for task in range(n_tasks):
        own = moments + task * area
        add(-1, mean, sums, width)
        clear(code, width)
        add_times(1, sums, shrink, code, width)
        assign(1, code, own, width)
        for i in range(width):
            own += width
            assign(code[i], code, own, width)
            add_times(shrink[i], sums + (1 + i) * width, shrink, own, width)
        clear(sums, area)
        sums += area
    return 0
