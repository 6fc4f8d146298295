# A sum that is updated by subtraction for ever gathers rounding. This says when to add it up anew:
# rarely enough to cost nothing on average, and at once when what left dwarfs what remains.

cdef struct Wear:
    double present
    double removed


cdef inline void record(Wear* wear, double magnitude, double sign) noexcept nogil:
    wear.present += sign * magnitude
    if sign < 0:
        wear.removed += magnitude


cdef inline bint is_worn(const Wear* wear) noexcept nogil:
    return wear.removed > 1000 * wear.present
