from typing import Any

from numpy.typing import NDArray

from fastelrl._kernels.slots import Slots

class Reader:
    def __init__(
        self, reach: Any, moves: Any, pays: Any, table: Any, pool_is_in_units: bool
    ) -> None: ...

class Reading:
    cells: NDArray
    code: NDArray
    def __init__(self, reader: Reader, pool: Slots, own: NDArray) -> None: ...
    def predict(self, code: NDArray, offsets: NDArray) -> tuple[NDArray, NDArray, NDArray]: ...
    def expose(self, exposure: NDArray, novelty: float) -> NDArray: ...
    def doubts(self, shared_only: bool) -> tuple[NDArray, NDArray]: ...
    def settle(
        self, weights: NDArray, levels: NDArray, elsewhere: NDArray, n_outcomes: int
    ) -> NDArray: ...
