# distutils: define_macros=FE_LINE=8
# loadings.pyx with vectors of eight doubles. GCC splits those so badly for other processors that
# they would be six times slower there, so the choice cannot be left to simd.pxd.

include "loadings.pyx"
