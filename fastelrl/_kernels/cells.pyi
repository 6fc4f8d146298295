import numpy as np
from numpy.typing import NDArray

CELL: np.dtype

def tally(
    state: NDArray,
    action: NDArray,
    reward: NDArray | None,
    next_state: NDArray,
    terminated: NDArray,
    n_states: int,
    n_actions: int,
) -> NDArray | None: ...
def merge(first: NDArray, second: NDArray) -> NDArray: ...
def tabulate(cells: NDArray, n_pairs: int) -> tuple[tuple, NDArray, NDArray, NDArray]: ...
def has_ending(cells: NDArray) -> bool: ...
