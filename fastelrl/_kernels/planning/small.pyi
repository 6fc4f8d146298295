import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.planning.bellman import Model

def solve(
    model: Model, start: NDArray[np.float64] | None, tol: float, max_backups: int
) -> tuple[NDArray[np.float64], NDArray[np.intp], float, int, NDArray[np.float64]]: ...
