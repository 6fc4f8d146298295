from numpy.typing import NDArray

from fastelrl._kernels.model import Model

N_SHARED: int

def solve(
    arrays: object,
    shared: Model | None,
    part: slice,
    horizon: int,
    limits: tuple[float, float, float, float],
    results: tuple[NDArray, ...],
) -> None: ...
