# A sum that is updated by subtraction accumulates cancellation error, in proportion to what has
# been removed from it. It is recomputed once that is 1,000 times what remains.

cdef struct Cancellation:  # the magnitudes of a sum's terms
    double present
    double removed


cdef inline void record(Cancellation* terms, double magnitude, double sign) noexcept nogil:
    terms.present += sign * magnitude
    if sign < 0:
        terms.removed += magnitude


cdef inline bint is_inaccurate(const Cancellation* terms) noexcept nogil:
    return terms.removed > 1000 * terms.present
