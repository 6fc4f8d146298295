# What one part of a basis predicts for a task, and how far the task's own rows overrule that.

from fastelrl._kernels.bayesian.codes cimport MAX_WIDTH, add, add_outer, area_of, inner, multiply
from fastelrl._kernels.bayesian.formulas cimport weight_of


# The transitions' or the rewards' share of a basis. Variances end with those of a new block.
cdef struct Side:
    Py_ssize_t n_blocks, width
    const double* levels
    const double* loadings
    const double* metric
    const double* level_variance
    const double* covariance
    const double* rows
    const double* dof
    const double* noise
    const double* variety
    const double* departure


# What is believed of one block, as variances: of a row about the task's truth, of that truth about
# the shared prediction, and of the prediction itself.
cdef struct Belief:
    double noise
    double departure
    double doubt


# The chance that 0.2%, 10% or 60% of a task's blocks are odd: that they follow no other task.
cdef struct Oddness:
    double shares[3]
    double chances[3]


cdef inline double inform(
    const Side* side, Py_ssize_t block, Py_ssize_t first, Py_ssize_t end, double rows, double* sums,
    Py_ssize_t width,
) noexcept nogil:
    # sums += w E[gram] for the block's slots, as in tiles.pxd. Returns w.
    cdef double w = weight_of(rows, side.departure[block], side.noise[block])
    cdef Py_ssize_t j
    add(w * side.dof[block], side.covariance + block * area_of(width), sums, area_of(width))
    for j in range(first, end):
        add(w * side.metric[j] * side.levels[j], side.loadings + j * width, sums, width)
        add_outer(w * side.metric[j], side.loadings + j * width, sums + width, width)
    return w


cdef inline void observe(
    const Side* side, Py_ssize_t slot, double wy, double* sums, Py_ssize_t width
) noexcept nogil:
    add(-wy * side.metric[slot], side.loadings + slot * width, sums, width)


cdef inline double predict(
    const Side* side, Py_ssize_t slot, const double* code, Py_ssize_t width
) noexcept nogil:
    return side.levels[slot] + inner(side.loadings + slot * width, code, width)


cdef inline Belief belief_at(
    const Side* side, Py_ssize_t block, const double* code, Py_ssize_t width, double new_doubt
) noexcept nogil:
    if block == side.n_blocks:
        return Belief(side.noise[block], side.variety[block], new_doubt)
    cdef const double* covariance = side.covariance + block * area_of(width)
    cdef double[MAX_WIDTH] slope
    multiply(covariance + width, code, slope, width)
    add(2, covariance, slope, width)
    cdef double doubt = side.level_variance[block] + inner(slope, code, width)
    return Belief(side.noise[block], side.departure[block], max(doubt, 0.0))


cdef inline void hear_late_rows(Belief* belief, double share, double scatter) noexcept nogil:
    belief.doubt = (1 - share) * (1 - share) * belief.doubt + share * share * scatter


cdef inline Oddness usual_oddness() noexcept nogil:
    cdef Oddness oddness
    oddness.shares[:] = [0.002, 0.1, 0.6]
    oddness.chances[:] = [0.97, 0.02, 0.01]
    return oddness


cdef inline void learn_oddness(Oddness* oddness, double odds) noexcept nogil:
    # `odds` is the Bayes factor for one block's being odd.
    cdef double total = 0
    cdef Py_ssize_t g
    for g in range(3):
        oddness.chances[g] *= 1 + oddness.shares[g] * (odds - 1)
        total += oddness.chances[g]
    for g in range(3):
        oddness.chances[g] = oddness.chances[g] * (1 / total) + 1e-200


cdef inline double trust_own_rows(
    Belief* belief, double rows, double vague, double odds, const Oddness* oddness
) noexcept nogil:
    # The weight of the task's own mean against the prediction. An odd block has variance `vague`.
    cdef double odd = 0, error = belief.noise / rows
    cdef Py_ssize_t g
    for g in range(3):
        odd += oddness.chances[g] * oddness.shares[g] * odds / (1 + oddness.shares[g] * (odds - 1))
    cdef double trust = belief.departure / (belief.departure + error)
    trust += odd * max(vague / (vague + error) - trust, 0.0)
    belief.departure = trust * error
    belief.doubt *= (1 - trust) * (1 - trust)
    return trust
