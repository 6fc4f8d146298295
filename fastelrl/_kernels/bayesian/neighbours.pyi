from typing import Any

from numpy.typing import NDArray

class Neighbours:
    def __init__(self, panel: Any, line: NDArray) -> None: ...
    def evidence(
        self, strengths: NDArray, novelty: float, n_outcomes: int
    ) -> tuple[NDArray, NDArray, NDArray]: ...
    def blend(
        self, shares: NDArray, levels: NDArray, loadings: NDArray, steps: NDArray
    ) -> tuple[NDArray, ...]: ...
