from typing import Any

from numpy.typing import NDArray

class Reader:
    originals: NDArray
    faulty: int
    def __init__(
        self, data: NDArray, indptr: Any, indices: Any, ending: NDArray | None, n_columns: int
    ) -> None: ...
    def deduplicate(self, rows: NDArray) -> None: ...
    def copy(self, dropped: NDArray | None, tolerance: float, sparse: bool) -> Any: ...
