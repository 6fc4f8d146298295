from typing import Any

from numpy.typing import NDArray

has_avx512: bool

class Solver:
    def __init__(self, part: Any) -> None: ...
    def sweep(
        self,
        moments: NDArray,
        prior: NDArray,
        rank: int,
        precision: NDArray,
        evidence: NDArray | None = None,
    ) -> None: ...
    def solve(
        self, moments: NDArray, prior: NDArray
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]: ...
    def residuals(self) -> tuple[NDArray, NDArray, NDArray]: ...
    def unexplained(self) -> float: ...
