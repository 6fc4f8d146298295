# Return types that compile a function once for each vector width; the loader picks the widest
# that the processor has. Elsewhere than x86-64 with GCC and glibc they are the plain types.
# `flatten` inlines the function's helpers, which would otherwise be compiled for the baseline only.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
    #define FE_WIDE __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
    #define FE_WIDEST \
        __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
    #define FE_SUMMING \
        __attribute__((optimize("associative-math", "no-signed-zeros", "no-trapping-math")))
    #else
    #define FE_WIDE
    #define FE_WIDEST
    #define FE_SUMMING
    #endif
    """
    # AVX2 and the baseline.
    ctypedef void wide_void "FE_WIDE void"
    ctypedef int wide_int "FE_WIDE int"
    ctypedef double wide_double "FE_WIDE double"
    # Also AVX-512. Each copy lengthens the build, so the gain is noted at each use.
    # A wide caller would call the AVX2 copy.
    ctypedef void widest_void "FE_WIDEST void"
    ctypedef int widest_int "FE_WIDEST int"
    # Also lets the compiler reorder sums, which a loop with several dot products needs.
    ctypedef void summing_void "FE_WIDE FE_SUMMING void"
