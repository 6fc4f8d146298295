from numpy.typing import NDArray

from fastelrl._kernels.model import Model

def eliminate(
    chain: Model, order: NDArray, d: NDArray, budget: float
) -> tuple[NDArray | None, int]: ...
