"""Sums by task and by slot, for the Bayesian learner's basis. `effects` defines the precision P."""

import numpy as np

from fastelrl._kernels.effects cimport Matrix, Places, Precision, Vector
from fastelrl._kernels.simd cimport summing_void


cdef class Visits:
    """Each task's rows in each context, with an entry for each of the context's slots."""

    cdef Places first, slots, tasks, contexts
    cdef readonly object starts, slot, task, context

    def __init__(self, starts, slot, task, context):
        self.first, self.slots, self.tasks, self.contexts = starts, slot, task, context
        self.starts, self.slot, self.task, self.context = starts, slot, task, context

    def predict(self, Matrix basis, Matrix latents):
        """basis[slot] . latents[task], for each entry."""
        cdef double[::1] result = np.empty(len(self.slots))
        _predict(self, basis, latents, result)
        return result.base

    def by_task(self, Precision p, Vector gradient, Matrix basis, Py_ssize_t n_tasks):
        """Each task's B' P B, where B holds its entries' rows of the basis, with B' gradient in
        place of the first row and column; and each visit's trace of P."""
        cdef Py_ssize_t n = basis.shape[1]
        system, trace = np.zeros((n_tasks, n, n)), np.zeros(len(self.tasks))
        _by_task(self, p, gradient, basis, system, trace, np.empty(n))
        return system, trace

    def leverages(self, Precision p, Matrix basis, const double[:, :, ::1] covariances):
        """The share of each visit's mean that the tasks' latents fit."""
        cdef double[::1] result = np.zeros(len(self.tasks))
        _leverages(self, p, basis, covariances, result, np.empty(basis.shape[1]))
        return result.base

    def by_slot(
        self, Precision p, Vector gradient, Vector mean, Vector square, Vector spread, Places starts
    ):
        """The gradient and precision of one column of the basis, with slots grouped by `starts`.

        Its weight in each task has this mean and mean square, and `spread` is that weight's
        covariance with each entry's prediction.
        """
        cdef Py_ssize_t n_contexts = len(starts) - 1, visit, task, i
        cdef double[::1] pooled = np.zeros(starts[n_contexts]), t = np.zeros(n_contexts)
        cdef double[::1] w = np.full(starts[n_contexts], 1e-12)
        cdef double centre
        for visit in range(len(self.tasks)):
            task, centre = self.tasks[visit], 0
            t[self.contexts[visit]] += square[task] * p.t[visit]
            for i in range(self.first[visit], self.first[visit + 1]):
                centre += p.w[i] * spread[i] * p.coupling[visit]
            for i in range(self.first[visit], self.first[visit + 1]):
                pooled[self.slots[i]] += mean[task] * gradient[i] - p.w[i] * (spread[i] - centre)
                w[self.slots[i]] += square[task] * p.w[i]
        return pooled.base, Precision(starts, w.base, t.base)

    def shift(self, Precision p, double[::1] gradient, Vector step, Vector weight):
        """Brings the gradient to where each prediction is step[slot] * weight[task] higher."""
        cdef Py_ssize_t visit, i
        cdef double centre, scale
        for visit in range(len(self.tasks)):
            centre, scale = 0, weight[self.tasks[visit]]
            for i in range(self.first[visit], self.first[visit + 1]):
                centre += p.w[i] * step[self.slots[i]]
            centre *= p.coupling[visit]
            for i in range(self.first[visit], self.first[visit + 1]):
                gradient[i] -= scale * p.w[i] * (step[self.slots[i]] - centre)


cdef summing_void _predict(Visits visits, Matrix basis, Matrix latents, double[::1] out) noexcept:
    cdef Py_ssize_t visit, task, i, k
    cdef double total
    for visit in range(len(visits.tasks)):
        task = visits.tasks[visit]
        for i in range(visits.first[visit], visits.first[visit + 1]):
            total = 0
            for k in range(basis.shape[1]):
                total += basis[visits.slots[i], k] * latents[task, k]
            out[i] = total


cdef summing_void _by_task(
    Visits visits, Precision p, Vector gradient, Matrix basis, double[:, :, ::1] system,
    double[::1] trace, double[::1] within,
) noexcept:
    cdef Py_ssize_t n = basis.shape[1], visit, task, slot, i, j, k
    cdef double scale
    for visit in range(len(visits.tasks)):
        task = visits.tasks[visit]
        for j in range(n):
            within[j] = 0
        for i in range(visits.first[visit], visits.first[visit + 1]):
            slot = visits.slots[i]
            trace[visit] += p.w[i] * (1 - p.w[i] * p.coupling[visit])
            for j in range(n):
                scale = p.w[i] * basis[slot, j] if j else gradient[i]
                if scale != 0:
                    within[j] += scale
                    for k in range(n):
                        system[task, j, k] += scale * basis[slot, k]
        for j in range(1, n):
            if within[j] != 0:
                scale = p.coupling[visit] * within[j]
                for k in range(n):
                    system[task, j, k] -= scale * within[k]
    for task in range(system.shape[0]):
        for j in range(n):
            system[task, j, 0] = system[task, 0, j] if j else 0


cdef summing_void _leverages(
    Visits visits, Precision p, Matrix basis, const double[:, :, ::1] covariances,
    double[::1] out, double[::1] within,
) noexcept:
    cdef Py_ssize_t n = basis.shape[1], visit, i, j, k
    cdef double total
    for visit in range(len(visits.tasks)):
        total = 0
        for j in range(n):
            within[j] = 0
        for i in range(visits.first[visit], visits.first[visit + 1]):
            for j in range(n):
                within[j] += p.w[i] * basis[visits.slots[i], j]
        for j in range(n):
            for k in range(n if within[j] != 0 else 0):
                total += within[j] * covariances[visits.tasks[visit], j, k] * within[k]
        out[visit] = total * p.t[visit] / p.total[visit] ** 2
