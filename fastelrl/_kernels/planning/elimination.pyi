import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.planning.bellman import Model

class Elimination:
    work: float
    def __init__(self, model: Model) -> None: ...
    def solve(
        self, policy: NDArray[np.intp], d: NDArray[np.float64], budget: float
    ) -> NDArray[np.float64] | None: ...
