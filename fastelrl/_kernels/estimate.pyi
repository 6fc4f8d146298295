from numpy.typing import NDArray

def sparse_rows(
    cells: NDArray, chances: NDArray, elsewhere: NDArray, n_states: int, episodic: bool
) -> tuple[NDArray, NDArray, NDArray, NDArray | None, NDArray]: ...
def settle(
    cells: NDArray,
    weights: NDArray,
    offsets: NDArray,
    rewards: NDArray,
    elsewhere: NDArray,
    n_outcomes: int,
) -> None: ...
