"""The Bayesian learner's regression: a grouped precision P, and products with its design X.

Values come in groups, `starts[i]:starts[i + 1]`, and groups are independent. The precision of one
is P = diag(w) - (W - t) v v', where W = sum(w) and v = w / W: each value has weight w, and their
mean has precision t. A softmax has t = 0, since only differences within a group matter.
"""

import numpy as np

cimport cython
from libc.math cimport exp, log
from libc.stdint cimport int32_t

ctypedef fused Real:
    float
    double


cdef class Precision:
    """P, of all groups."""

    def __init__(self, Places starts, Vector w, Vector t):
        cdef Py_ssize_t group, i
        cdef double total
        self.starts, self.w, self.t = starts, w, t
        self.total, self.coupling = np.empty(len(t)), np.empty(len(t))
        self.weights, self.of_means, self.totals = w.base, t.base, self.total.base
        for group in range(len(t)):
            total = 0
            for i in range(starts[group], starts[group + 1]):
                total += w[i]
            self.total[group] = total
            self.coupling[group] = (total - t[group]) / total / total if total > 0 else 0

    def times(self, Vector x):
        """P x"""
        cdef double[::1] result = np.empty(len(x))
        cdef Py_ssize_t group, i
        cdef double centre
        for group in range(len(self.t)):
            centre = 0
            for i in range(self.starts[group], self.starts[group + 1]):
                centre += self.w[i] * x[i]
            centre *= self.coupling[group]
            for i in range(self.starts[group], self.starts[group + 1]):
                result[i] = self.w[i] * (x[i] - centre)
        return result.base

    def solve(self, Vector gradient):
        """An x with P x = gradient."""
        cdef double[::1] result = np.empty(len(gradient))
        cdef Py_ssize_t group, i
        cdef double shift
        for group in range(len(self.t)):
            shift = 0
            if self.t[group] > 0:
                for i in range(self.starts[group], self.starts[group + 1]):
                    shift += gradient[i]
                shift *= 1 / self.t[group] - 1 / self.total[group]
            for i in range(self.starts[group], self.starts[group + 1]):
                result[i] = gradient[i] / self.w[i] + shift
        return result.base

    def diagonal(self):
        cdef double[::1] result = np.empty(len(self.w))
        cdef Py_ssize_t group, i
        for group in range(len(self.t)):
            for i in range(self.starts[group], self.starts[group + 1]):
                result[i] = max(self.w[i] * (1 - self.w[i] * self.coupling[group]), 0.0)
        return result.base

    def widened(self, double each, double shared):
        """Once each value has more variance of its own, and more that its group shares."""
        cdef double[::1] w = np.empty(len(self.w)), t = np.zeros(len(self.t))
        cdef Py_ssize_t group, i
        cdef double total
        for group in range(len(t)):
            total = 0
            for i in range(self.starts[group], self.starts[group + 1]):
                w[i] = self.w[i] / (1 + each * self.w[i])
                total += w[i]
            if self.t[group] > 0:
                t[group] = 1 / (1 / self.t[group] - 1 / self.total[group] + 1 / total + shared)
        return Precision(self.starts, w.base, t.base)

    def overshoot(self, Vector step):
        """A softmax's loss from curvature along this step, over what its quadratic expects."""
        cdef Py_ssize_t group, i
        cdef double centre, gap, real = 1, expected = 1
        for group in range(len(self.t)):
            centre = 0
            for i in range(self.starts[group], self.starts[group + 1]):
                centre += self.w[i] * step[i]
            for i in range(self.starts[group], self.starts[group + 1]):
                gap = min(step[i] - centre * self.coupling[group], 30.0)
                expected += self.w[i] * gap * gap / 2
                real += self.w[i] * (exp(gap) - 1 - gap if gap > 0.5 else gap * gap / 2)
        return real / expected


@cython.final
cdef class Columns:
    """X, for some effects: in slot i, effect e has the value `values[i, value_of[e]]` in the
    column `offsets[e] + keys[i, key_of[e]]`."""

    cdef const int32_t[:, ::1] keys
    cdef const float[:, ::1] values
    cdef Places key_of, value_of, offset
    cdef readonly Py_ssize_t width
    cdef readonly object offsets

    def __init__(self, keys, values, key_of, value_of, offsets):
        self.keys, self.values, self.key_of, self.value_of = keys, values, key_of, value_of
        self.offset = self.offsets = offsets
        self.width = offsets[len(key_of)]

    cdef inline Py_ssize_t column(self, Py_ssize_t i, Py_ssize_t e) noexcept:
        return self.offset[e] + self.keys[i, self.key_of[e]]

    cdef inline double value(self, Py_ssize_t i, Py_ssize_t e) noexcept:
        return self.values[i, self.value_of[e]]

    def times(self, Vector weights):
        """X weights"""
        cdef double[::1] result = np.empty(self.keys.shape[0])
        cdef Py_ssize_t e, i
        cdef double total
        for i in range(len(result)):
            total = 0
            for e in range(len(self.key_of)):
                total += self.value(i, e) * weights[self.column(i, e)]
            result[i] = total
        return result.base

    def sums(self, Vector x):
        """X' x"""
        cdef double[::1] result = np.zeros(self.width)
        cdef Py_ssize_t e, i
        for i in range(len(x)):
            for e in range(len(self.key_of)):
                result[self.column(i, e)] += self.value(i, e) * x[i]
        return result.base

    def scores(self, Precision p, Vector gradient, Places slot=None, Places owner=None):
        """X' gradient and the diagonal of X' P X, with a row for each owner of groups.

        `slot` gives the slot of each of P's values, where those are not the slots themselves.
        """
        cdef Py_ssize_t n_owners = 1 if owner is None else owner[len(owner) - 1] + 1
        cdef double[:, :, ::1] sums = np.zeros((n_owners, self.width, 2))
        cdef double[::1] within = np.zeros(self.width)
        cdef Py_ssize_t e, group, row, i, at, column
        cdef double x, w, g, coupling, before
        for group in range(len(p.t)):
            row, coupling = 0 if owner is None else owner[group], p.coupling[group]
            for i in range(p.starts[group], p.starts[group + 1]):
                at, w, g = i if slot is None else slot[i], p.w[i], gradient[i]
                for e in range(len(self.key_of)):
                    column, x = self.column(at, e), self.value(at, e)
                    before = within[column]
                    within[column] = before + x * w
                    sums[row, column, 0] += x * g
                    sums[row, column, 1] += x * w * (x - coupling * (2 * before + x * w))
            for i in range(p.starts[group], p.starts[group + 1]):
                at = i if slot is None else slot[i]
                for e in range(len(self.key_of)):
                    within[self.column(at, e)] = 0
        return sums.base[:, :, 0].copy(), np.maximum(sums.base[:, :, 1], 0)

    cdef Py_ssize_t gather(
        self, Precision p, Py_ssize_t group, double[::1] within, Py_ssize_t[:, ::1] met
    ) noexcept:
        # Puts the group's X' w in `within`, lists its columns in met[0], and returns their number.
        # met[1] holds the last group in which each column was met.
        cdef Py_ssize_t i, e, column, n_met = 0
        for i in range(p.starts[group], p.starts[group + 1]):
            for e in range(len(self.key_of)):
                column = met[0, n_met] = self.column(i, e)
                within[column] *= met[1, column] == group
                within[column] += p.w[i] * self.value(i, e)
                n_met += met[1, column] != group
                met[1, column] = group
        return n_met

    def gram(self, Precision p):
        """X' P X"""
        cdef Py_ssize_t n = len(self.key_of), group, i, e, f, n_met
        cdef double[:, ::1] half = np.zeros((self.width, self.width))
        cdef double[::1] within = np.zeros(self.width), x = np.empty(n)
        cdef Py_ssize_t[::1] column = np.empty(n, np.intp)
        cdef Py_ssize_t[:, ::1] met = np.full((2, self.width + 1), -1, np.intp)
        cdef double scale
        for group in range(len(p.t)):
            for i in range(p.starts[group], p.starts[group + 1]):
                for e in range(n):
                    column[e], x[e] = self.column(i, e), self.value(i, e)
                    scale = p.w[i] * x[e]
                    half[column[e], column[e]] += scale * x[e] / 2
                    for f in range(e):
                        half[column[e], column[f]] += scale * x[f]
            n_met = self.gather(p, group, within, met)
            for e in range(n_met):
                scale = p.coupling[group] * within[met[0, e]]
                half[met[0, e], met[0, e]] -= scale * within[met[0, e]] / 2
                for f in range(e):
                    half[met[0, e], met[0, f]] -= scale * within[met[0, f]]
        return half.base + half.base.T

    def explained(self, Precision p, Matrix covariance):
        """With V = P X covariance X' P: the diagonal of V, and the sum of each group's block."""
        cdef Py_ssize_t n = len(self.key_of), group, i, e, f, n_met
        cdef double[::1] of_slot = np.empty(len(p.w)), of_group = np.empty(len(p.t))
        cdef double[::1] within = np.zeros(self.width), image = np.empty(self.width)
        cdef double[::1] x = np.empty(n)
        cdef Py_ssize_t[::1] column = np.empty(n, np.intp)
        cdef Py_ssize_t[:, ::1] met = np.full((2, self.width + 1), -1, np.intp)
        cdef double centre, total, row
        for group in range(len(p.t)):
            n_met, centre = self.gather(p, group, within, met), 0
            for e in range(n_met):
                total = 0
                for f in range(n_met):
                    total += covariance[met[0, e], met[0, f]] * within[met[0, f]]
                image[met[0, e]] = total * p.coupling[group]
                centre += total * within[met[0, e]]
            of_group[group] = centre * (p.t[group] / p.total[group]) ** 2
            for i in range(p.starts[group], p.starts[group + 1]):
                total = centre * p.coupling[group] ** 2
                for e in range(n):
                    column[e], x[e] = self.column(i, e), self.value(i, e)
                    row = covariance[column[e], column[e]] * x[e] / 2 - image[column[e]]
                    for f in range(e):
                        row += covariance[column[e], column[f]] * x[f]
                    total += 2 * row * x[e]
                of_slot[i] = total * p.w[i] * p.w[i]
        return of_slot.base, of_group.base


def best_variances(Matrix score, Matrix information, Places offsets):
    """For each effect, were it added alone: the prior variance of most evidence, and that evidence.

    A key with score q and information s adds (q^2 a / (1 + a s) - log(1 + a s)) / 2 at variance a.
    """
    cdef double[::1] variance = np.zeros(len(offsets) - 1), evidence = np.zeros(len(offsets) - 1)
    cdef Py_ssize_t e, row, i, _
    cdef double a, q, s, share, excess, size, growth
    for e in range(len(variance)):
        excess = size = 0
        for row in range(score.shape[0]):
            for i in range(offsets[e], offsets[e + 1]):
                q, s = score[row, i], information[row, i]
                if s > 1e-6:
                    excess, size = excess + q * q / s - 1, size + s
        a = excess / size if excess > 0 else 0
        for _ in range(3 if a > 0 else 0):
            excess = size = 0
            for row in range(score.shape[0]):
                for i in range(offsets[e], offsets[e + 1]):
                    q, s = score[row, i], information[row, i]
                    share = 1 / (1 + a * s)
                    excess += share * share * (q * q - s)
                    size += share * share * s * s
            a = max(a + excess / size, a / 8)
        variance[e], growth = a, 1
        for row in range(score.shape[0] if a > 0 else 0):
            for i in range(offsets[e], offsets[e + 1]):
                q, s = score[row, i], information[row, i]
                evidence[e] += q * q * a / (1 + a * s) / 2
                growth *= 1 + a * s
                if growth > 1e100:
                    evidence[e], growth = evidence[e] - log(growth) / 2, 1
        evidence[e] -= log(growth) / 2
    return variance.base, evidence.base


def add_rows(double[:, ::1] out, Places row, Vector weight, const Real[:, ::1] matrix):
    """out[row[i]] += weight[i] * matrix[i]"""
    cdef Py_ssize_t i, k
    for i in range(len(row)):
        if weight[i] != 0:
            for k in range(matrix.shape[1]):
                out[row[i], k] += weight[i] * matrix[i, k]
