"""Compiles every Cython kernel. FASTELRL_BOUNDSCHECK=1 builds them with index checks."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("fastelrl/_kernels")
CHECKED = os.environ.get("FASTELRL_BOUNDSCHECK") == "1"
# Cython repeats a return type on a local variable, where simd.pxd's attribute means nothing.
COMPILER_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-Wno-attributes"]

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[] if os.name == "nt" else COMPILER_FLAGS,
    )
    for source in sorted(KERNELS.rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
