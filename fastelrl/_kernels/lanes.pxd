# Vectors of WIDTH doubles, for the loops that compilers do not reliably vectorise by themselves.
# Without GCC's vector types, which Clang shares, WIDTH is 1.

from libc.stdint cimport int32_t

cdef extern from *:
    """
    #ifdef __GNUC__
    typedef double fe_lanes __attribute__((vector_size(32), aligned(8), may_alias));
    typedef long long fe_mask __attribute__((vector_size(32)));
    #define FE_WIDTH 4
    #define FE_LANE(x, i) (x)[i]
    #define FE_IF_ABOVE(a, b, x, y) \
        ((fe_lanes)((((a) > (b)) & (fe_mask)(x)) | (~((a) > (b)) & (fe_mask)(y))))
    #define FE_TRANSPOSED(rows, i) ((fe_lanes){rows[0][i], rows[1][i], rows[2][i], rows[3][i]})
    #define FE_GATHERED(v, at) ((fe_lanes){v[(at)[0]], v[(at)[1]], v[(at)[2]], v[(at)[3]]})
    #define FE_PREFETCH(address) __builtin_prefetch(address)
    #define FE_SCALAR() __asm__("")
    #else
    typedef double fe_lanes;
    #define FE_WIDTH 1
    #define FE_LANE(x, i) (x)
    #define FE_IF_ABOVE(a, b, x, y) ((a) > (b) ? (x) : (y))
    #define FE_TRANSPOSED(rows, i) (rows[0][i])
    #define FE_GATHERED(v, at) (v[(at)[0]])
    #define FE_PREFETCH(address)
    #define FE_SCALAR()
    #endif
    #define FE_ZEROS ((fe_lanes){0})
    #define FE_LOAD(address) (*(const fe_lanes*)(address))
    #define FE_STORE(address, x) (*(fe_lanes*)(address) = (x))
    #define FE_TOTAL(x) \
        (FE_WIDTH == 1 ? FE_LANE(x, 0) \
                       : (FE_LANE(x, 0) + FE_LANE(x, 2)) + (FE_LANE(x, 1) + FE_LANE(x, 3)))
    """
    ctypedef double Lanes "fe_lanes"
    enum: WIDTH "FE_WIDTH"
    Lanes ZEROS "FE_ZEROS"
    Lanes load "FE_LOAD" (const double* address) noexcept nogil
    void store "FE_STORE" (double* address, Lanes x) noexcept nogil
    double lane_of "FE_LANE" (Lanes x, int lane) noexcept nogil
    double total_of "FE_TOTAL" (Lanes x) noexcept nogil
    # x in the lanes where a > b, and y in the others
    Lanes if_above "FE_IF_ABOVE" (Lanes a, Lanes b, Lanes x, Lanes y) noexcept nogil
    # entry i of each of WIDTH rows
    Lanes transposed "FE_TRANSPOSED" (const double** rows, Py_ssize_t i) noexcept nogil
    # v at each of WIDTH places
    Lanes gathered "FE_GATHERED" (const double* v, const int32_t* at) noexcept nogil
    void prefetch "FE_PREFETCH" (const void* address) noexcept nogil
    # Keeps a loop of a few steps from being vectorised, which would make it three times as slow.
    void scalar "FE_SCALAR" () noexcept nogil
