import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.planning.bellman import Model

class Sweeps:
    def __init__(self, model: Model, order: NDArray[np.int32]) -> None: ...
    def run(
        self, values: NDArray[np.float64], threshold: float, budget: float, patience: float
    ) -> bool: ...

def repeated_rewards(model: Model) -> NDArray[np.float64]: ...
