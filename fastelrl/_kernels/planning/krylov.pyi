from numpy.typing import NDArray

from fastelrl._kernels.model import Model

class PolicySystem:
    single: bool
    residual: float
    n_passes: int
    n_entries: int
    def __init__(self, model: Model, allow_float32: bool) -> None: ...
    def solve(
        self,
        policy: NDArray,
        target: NDArray,
        values: NDArray,
        goal: float,
        max_passes: int,
        slow: float,
    ) -> None: ...
    def add_to(self, values: NDArray) -> float: ...
