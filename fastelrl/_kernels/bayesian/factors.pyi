from numpy.typing import NDArray

def blank_moments(n_tasks: int, rank: int) -> NDArray: ...
def orthonormalise(moments: NDArray, priors: NDArray, rank: int) -> None: ...
def update_codes(
    precision: NDArray,
    moments: NDArray,
    priors: NDArray,
    rank: int,
    evidence: NDArray | None = None,
) -> None: ...
