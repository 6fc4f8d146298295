# A part's prior on loadings: a padded column for each factor.
#
# The first row is each column's variance, its *relevance*, in units of the block's variety. Then
# come two rows for each action, which weigh the slot's two patterns to give the column's mean.

from libc.math cimport log


cdef inline void update_prior(
    double* prior, Py_ssize_t n_rows, Py_ssize_t rank, Py_ssize_t width, double* sums,
    double* evidence,
) noexcept nogil:
    # A damped Newton step for the patterns' weights, and MacKay's rule for the relevance. `sums`
    # has two rows for each of the prior's, whose ratio is its step or its value.
    cdef double damping = 1.5
    cdef double common_mix = 0.2, own_mix = 0.05  # a weight's variance: all actions', one's own
    cdef Py_ssize_t k, f, row
    cdef double total_pull, total_firmness, common, own, looseness
    cdef double* pull
    cdef double* firmness
    for k in range(rank):
        for f in range(2):
            total_pull, total_firmness = 0, 1 / common_mix
            for row in range(1 + f, n_rows, 2):
                pull, firmness = sums + 2 * row * width + k, sums + (2 * row + 1) * width + k
                firmness[0] = damping * max(firmness[0], 0.0) / prior[k]
                pull[0] = pull[0] / prior[k] + firmness[0] * prior[row * width + k]
                total_pull += pull[0] / (1 + own_mix * firmness[0])
                total_firmness += firmness[0] / (1 + own_mix * firmness[0])
            common = total_pull / total_firmness
            if evidence != NULL:
                evidence[k] -= (common * common / common_mix + log(common_mix * total_firmness)) / 2
            for row in range(1 + f, n_rows, 2):
                pull, firmness = sums + 2 * row * width + k, sums + (2 * row + 1) * width + k
                looseness = 1 + own_mix * firmness[0]
                own = (pull[0] - firmness[0] * common) * own_mix / looseness
                prior[row * width + k] = common + own
                if evidence != NULL:
                    evidence[k] -= (own * own / own_mix + log(looseness)) / 2
        prior[k] = min(max(sums[k] / (sums[width + k] + 1e-9), 1e-4), 10.0)
