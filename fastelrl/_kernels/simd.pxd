# Return types that compile a function once for each vector width; the loader picks the widest
# that the processor has. Elsewhere than x86-64 with GCC and glibc they are the plain types.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
    #define FE_WIDE __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
    #define FE_SUMMING __attribute__((optimize("associative-math", "no-signed-zeros", "no-trapping-math")))
    #else
    #define FE_WIDE
    #define FE_SUMMING
    #endif
    """
    ctypedef void wide_void "FE_WIDE void"
    ctypedef int wide_int "FE_WIDE int"
    ctypedef double wide_double "FE_WIDE double"
    # Also lets the compiler reorder sums, which a loop with several dot products needs.
    ctypedef void summing_void "FE_WIDE FE_SUMMING void"
