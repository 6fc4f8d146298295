"""How the kernels are compiled and cached.

Each kernel is called with one signature only. Numba numbers a function's cached signatures without
a lock, so processes that compiled different ones at once could load each other's.
"""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

# Nothing here allocates, so reference counting, which would dominate a step, is switched off.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's cache watches only a kernel's own file, so its name carries a checksum of its callees'.
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

# An unsigned index spares the test for counting from the end.
unsigned = np.uint64
inline: Any = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)  # type: ignore


def kernel(function: Any, *, nogil: bool = True) -> Any:
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    try:
        return njit(function, cache=True, nogil=nogil, **_OPTIONS)
    except RuntimeError:  # No folder is writable, so each process compiles its own.
        return njit(function, nogil=nogil, **_OPTIONS)
