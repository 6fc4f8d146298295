from typing import Any

from numpy.typing import NDArray

class Side:
    def __init__(
        self,
        solution: Any,
        metric: NDArray,
        dof: NDArray,
        noise: NDArray,
        variety: NDArray,
        departure: NDArray,
    ) -> None: ...

class Reader:
    def __init__(
        self, panel: Any, moves: Side, pays: Side, table: Any, pool_is_in_units: bool
    ) -> None: ...
    def code(self, cells: NDArray) -> NDArray: ...
    def posterior(
        self,
        pooled: NDArray,
        cells: NDArray,
        code: NDArray,
        offsets: NDArray,
        n_pairs: int,
        shared_only: bool = False,
    ) -> tuple[NDArray, ...]: ...
