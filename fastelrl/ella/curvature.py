"""The three forms in which users give D, as packed blocks."""

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Floats

# Wide enough for a Hessian that was computed in float32.
_TOLERANCE = 1e-5


def packed_blocks(curvature: ArrayLike, d: int) -> Floats:
    """A new array with the lower triangle of one block in each row."""
    D = checks.float_array("curvature", curvature)
    if D.shape == (d,):
        D = D.reshape(d, 1, 1)
    elif D.shape == (d, d):
        D = D[None]
    elif D.ndim != 3 or D.shape[1] != D.shape[2] or len(D) * D.shape[1] != d:
        raise ValueError(
            f"curvature must be ({d},), ({d}, {d}) or (blocks, m, m) with blocks * m = {d}, "
            f"not {D.shape}"
        )
    slack = _TOLERANCE * np.abs(D.diagonal(axis1=1, axis2=2)).max() or np.finfo(float).tiny
    if (D - D.mT).max() > slack:
        raise ValueError("curvature must be symmetric")
    try:
        np.linalg.cholesky(D + slack * np.eye(D.shape[1]))
    except np.linalg.LinAlgError:
        raise ValueError("curvature must be positive semi-definite") from None
    return _pack(D)


def block_size(packed: Floats) -> int:
    return int(np.sqrt(2 * packed.shape[1]))


def regrouped(packed: Floats, size: int) -> Floats:
    """The same matrix in larger blocks, whose size is a multiple of the present one."""
    m = block_size(packed)
    if m == size:
        return packed
    grouped = packed.reshape(-1, size // m, packed.shape[1])
    row, column = np.tril_indices(m)
    corner = m * np.arange(size // m)[:, None]
    blocks = np.zeros((len(grouped), size, size))
    blocks[:, corner + row, corner + column] = grouped
    return _pack(blocks)


def _pack(blocks: Floats) -> Floats:
    lower = np.tri(blocks.shape[1], dtype=bool).ravel()
    return blocks.reshape(len(blocks), -1).compress(lower, axis=1)
