import numpy as np
from numpy.typing import NDArray

def solve(
    transitions: NDArray[np.float64],
    rewards: NDArray[np.float64],
    ending: NDArray[np.float64] | None,
    gamma: NDArray[np.float64],
    tol: float,
    sum_tolerance: float,
    max_reward: float,
    max_contraction: float,
    *results: NDArray,
) -> None: ...
