import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.planning.bellman import Model

def reach(model: Model, start: int, n_steps: int, limit: int) -> int: ...
def order_by_distance(model: Model, goals: NDArray[np.intp]) -> tuple[NDArray[np.int32], int]: ...
def prune(
    kept: NDArray[np.uint8], n_actions: int, starts: NDArray[np.intp], entering: NDArray[np.intp]
) -> None: ...
