"""The likelihood of counts of options, in groups `starts[i]:starts[i + 1]`."""

import numpy as np

from libc.math cimport exp, fabs, log, log1p

ctypedef const double[::1] Vector
ctypedef const Py_ssize_t[::1] Places


def softmax(Places starts, Vector logits):
    cdef double[::1] chance = np.empty(len(logits))
    cdef Py_ssize_t group, i
    cdef double top, total
    for group in range(len(starts) - 1):
        top, total = -1e300, 0
        for i in range(starts[group], starts[group + 1]):
            top = max(top, logits[i])
        for i in range(starts[group], starts[group + 1]):
            chance[i] = exp(max(logits[i] - top, -30.0))
            total += chance[i]
        total = 1 / total
        for i in range(starts[group], starts[group + 1]):
            chance[i] *= total
    return chance.base


cdef inline (double, double) _rising(double x, double n) noexcept:
    # log(Gamma(x + n) / Gamma(x)), and its derivative by log x: term by term, then by Stirling.
    cdef double product = 1, slope = 0, low = x, high = x + n
    while high - low > 0.5 and (low < 8 or n < 8):
        product, slope, low = product * low, slope + 1 / low, low + 1
    if fabs(high - low) < 0.5:
        return log(product), x * slope
    cdef double ratio = log1p((high - low) / low), gap = 1 / high - 1 / low
    slope += ratio - gap / 2 - gap * (1 / high + 1 / low) / 12
    return log(product) + (low - 0.5) * ratio + (high - low) * (log(high) - 1) + gap / 12, x * slope


def dirichlet_multinomial(
    Places starts, Vector chance, Vector count, strengths, double odd_share,
):
    """Counts whose own chances are Dirichlet about `chance`, with the first strength, or in a
    share of odd groups with the second.

    Returns the log-likelihood; its gradient by the logits, and their weights in P; and for each
    group its chance of being odd, and its derivative by the log of the first strength.
    """
    cdef double strength = strengths[0], odd_strength = strengths[1]
    cdef Py_ssize_t n_groups = len(starts) - 1, group, i
    cdef double[::1] gradient = np.zeros(len(chance)), w = np.empty(len(chance))
    cdef double[::1] odd = np.full(n_groups, odd_share), by_strength = np.zeros(n_groups)
    cdef double n, usual_fit, odd_fit, term, slope, tables, mixed, fit = 0
    cdef double prior_odds = log(odd_share / (1 - odd_share)), usual_share = log1p(-odd_share)
    for group in range(n_groups):
        n = 0
        for i in range(starts[group], starts[group + 1]):
            n += count[i]
        if n <= 1:  # The likelihood of one row does not depend on the strength.
            for i in range(starts[group], starts[group + 1]):
                w[i] = n * chance[i]
                gradient[i] = count[i] - w[i]
                fit += log(chance[i]) if count[i] > 0 else 0
            continue
        term, slope = _rising(strength, n)
        usual_fit, odd_fit = -term, prior_odds - _rising(odd_strength, n)[0]
        by_strength[group] = -slope
        for i in range(starts[group], starts[group + 1]):
            w[i] = 0
            if count[i] > 0:
                term, gradient[i] = _rising(strength * chance[i], count[i])
                usual_fit, by_strength[group] = usual_fit + term, by_strength[group] + gradient[i]
                term, w[i] = _rising(odd_strength * chance[i], count[i])
                odd_fit += term
        term = exp(-fabs(usual_fit - odd_fit))
        odd[group] = (term if usual_fit > odd_fit else 1) / (1 + term)
        fit += usual_share + max(usual_fit, odd_fit) + log1p(term)
        by_strength[group] *= 1 - odd[group]
        tables, mixed = 0, strength + odd[group] * (odd_strength - strength)
        for i in range(starts[group], starts[group + 1]):
            gradient[i] += odd[group] * (w[i] - gradient[i])
            tables += gradient[i]
        for i in range(starts[group], starts[group + 1]):
            gradient[i] -= tables * chance[i]
            w[i] = n * chance[i] * (mixed * chance[i] + 1) / ((mixed + n - 1) * chance[i] + 1)
    return fit, gradient.base, w.base, odd.base, by_strength.base
