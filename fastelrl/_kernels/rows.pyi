from typing import Any

from numpy.typing import NDArray

def feasible_pairs(
    rewards: NDArray, available: NDArray | None, terminal: NDArray | None, limit: float
) -> tuple[NDArray, NDArray, NDArray, NDArray] | None: ...
def first_pairs(states: NDArray, actions: NDArray, n_states: int) -> Any: ...

class Reader:
    originals: NDArray
    faulty: int
    def __init__(
        self, data: NDArray, indptr: Any, indices: Any, ending: NDArray | None, n_columns: int
    ) -> None: ...
    def deduplicate(self, rows: NDArray) -> None: ...
    def copy(self, dropped: NDArray | None, tolerance: float, sparse: bool) -> Any: ...
