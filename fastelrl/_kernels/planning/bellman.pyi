from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CONTRACTION: float

def is_small(n_states: int, n_actions: int) -> bool: ...

class Model:
    n_states: int
    n_actions: int
    n_entries: int
    rewards: NDArray[np.float64]
    gamma: float
    has_spread: bool
    is_dense: bool
    is_discounted: bool
    is_small: bool
    continuing: bool
    contraction: float
    reward_range: float
    rounding: float
    def __init__(self, *parts_and_gamma: Any) -> None: ...
    def q_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]: ...
    def system(self, policy: NDArray[np.intp]) -> NDArray[np.float64]: ...
    def weights_of(self, policy: NDArray) -> NDArray[np.float64] | None: ...
    def chain(self, weights: NDArray[np.float64], gamma: float) -> Model: ...
    def parts(self) -> tuple[Any, ...]: ...
