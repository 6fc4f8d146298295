from numpy.typing import NDArray

from fastelrl._kernels.model import Model

class Iterate:
    values: NDArray
    backed_up: NDArray
    policy: NDArray
    enough: float
    done: bool
    bound: float
    residual: float
    noise: float
    shift: float
    n_backups: int
    n_changed: int
    def __init__(
        self, model: Model, values: NDArray | None, tol: float, goal: float, enough: float = 0
    ) -> None: ...
    def back_up(self) -> None: ...
    def sweep(self) -> None: ...
    def repeat(self, max_backups: int) -> None: ...

def induct(model: Model, values: NDArray, steps: int, actions: NDArray | None = None) -> float: ...
def follow(model: Model, policy: NDArray, values: NDArray) -> NDArray: ...
