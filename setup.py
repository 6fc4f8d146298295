"""Compiles every Cython kernel. FASTELRL_BOUNDSCHECK=1 builds them with index checks."""

import gc
import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("fastelrl/_kernels")
CHECKED = os.environ.get("FASTELRL_BOUNDSCHECK") == "1"
FLAGS = [
    "-g0",
    "-fno-math-errno",  # lets sqrt be one instruction
    "-fno-inline-functions",  # but for those declared inline: Cython's helpers need not be
    "-Wno-attributes",  # Cython repeats simd.pxd's return types on local variables
]
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    # Cython's shortcuts for Python objects lengthen the build, and no hot loop has any.
    ("CYTHON_FAST_THREAD_STATE", "0"),
    ("CYTHON_USE_DICT_VERSIONS", "0"),
    ("CYTHON_USE_PYLONG_INTERNALS", "0"),
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    # These generate code that the kernels do not need.
    "auto_pickle": False,
    "binding": False,
    "optimize.unpack_method_calls": False,
}


def extension(source: Path, optimisation: str) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include()],
        define_macros=MACROS,
        extra_compile_args=[] if os.name == "nt" else [optimisation, *FLAGS],
    )


# Cython generates this module, so that its memoryview support is compiled once for all kernels.
utilities = extension(KERNELS / "_cyutility.c", "-O1")
kernels = [extension(source, "-O3") for source in sorted(KERNELS.rglob("*.pyx"))]
gc.set_threshold(100_000)  # by default, garbage collection takes a quarter of Cython's time
setup(
    ext_modules=cythonize(
        [utilities, *kernels],
        build_dir="build/cython",
        shared_utility_qualified_name=utilities.name,
        compiler_directives=DIRECTIVES,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
