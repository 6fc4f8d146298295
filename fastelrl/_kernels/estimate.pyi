from numpy.typing import NDArray

from fastelrl._kernels.slots import Slots

def pooled_cells(slots: Slots) -> NDArray: ...
def sparse_rows(
    cells: NDArray, chances: NDArray, elsewhere: NDArray, n_states: int, episodic: bool
) -> tuple[NDArray, NDArray, NDArray, NDArray | None, NDArray]: ...
