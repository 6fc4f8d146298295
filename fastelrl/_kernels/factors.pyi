from typing import Any

from numpy.typing import NDArray

class Solver:
    def __init__(self, part: Any) -> None: ...
    def sweep(
        self,
        moments: NDArray,
        prior: NDArray,
        precision: NDArray,
        evidence: NDArray,
        misfit: NDArray | None = None,
    ) -> None: ...
    def solve(
        self, moments: NDArray, prior: NDArray
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]: ...

def aligned_zeros(shape: tuple[int, ...]) -> NDArray: ...
def update_codes(precision: NDArray, priors: NDArray, evidence: NDArray) -> None: ...
