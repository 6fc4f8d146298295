from typing import Any

from numpy.typing import NDArray

def feasible_pairs(
    rewards: NDArray, available: NDArray | None, terminal: NDArray | None, limit: float
) -> tuple[NDArray, NDArray, NDArray, NDArray] | None: ...
def first_pairs(states: NDArray, actions: NDArray, n_states: int) -> Any: ...
