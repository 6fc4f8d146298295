import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.planning.bellman import Model

class Iterate:
    values: NDArray[np.float64]
    backed_up: NDArray[np.float64]
    policy: NDArray[np.intp]
    n_backups: int
    n_changed: int
    done: bool
    bound: float
    residual: float
    noise: float
    shift: float
    def __init__(
        self, model: Model, values: NDArray[np.float64] | None, tol: float, goal: float
    ) -> None: ...
    def back_up(self) -> None: ...
    def repeat(self, max_backups: int) -> None: ...
    def finish(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]: ...

def induct(
    model: Model, values: NDArray[np.float64], steps: int, policy: NDArray[np.intp] | None = None
) -> float: ...
