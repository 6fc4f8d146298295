"""How the kernels are compiled and cached. Under `NUMBA_DISABLE_JIT=1` they run as Python.

Each kernel is called with one signature only. Numba numbers a function's cached signatures without
a lock, so processes that compiled different ones at once could load each other's.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

_INLINE: Any = {"forceinline": True, "error_model": "numpy"}
# Numba's cache watches only a kernel's own file, so its name carries a checksum of its callees'.
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

# An unsigned index spares the test for counting from the end.
unsigned = np.uint64
inline: Any = njit(**_INLINE)
# Slower to compile, but a loop in the function is unrolled where its caller knows the length.
expand: Any = njit(inline="always")


def kernel(function: Any, signature: tuple | None = None) -> Any:
    """One with a signature takes a single step, which is too short to release the GIL for."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    options: dict[str, Any] = {"nogil": signature is None, "error_model": "numpy"}
    try:
        return njit(signature, cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, so each process compiles its own.
        return njit(signature, **options)(function)


def compiled_as(function: Callable) -> Callable[[Callable], Any]:
    """Registers the body that kernels use for a Python function. Its parameters are types."""
    return overload(function, jit_options=_INLINE, strict=False)


def borrow(array: NDArray) -> NDArray:
    """A flat view of a kernel's argument, which its caller keeps alive.

    Numba counts no references to it. Counting them would make a step two to five times as slow.
    """
    return array.reshape(-1)


@intrinsic
def _pointer(_typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@compiled_as(borrow)
def _borrow(array: Any) -> Any:
    if array.layout == "C":
        return lambda array: carray(_pointer(array.ctypes.data), array.size, array.dtype)  # type: ignore
    return None
