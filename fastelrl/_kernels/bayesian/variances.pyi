from numpy.typing import NDArray

def median(values: NDArray) -> float: ...
def with_median(values: NDArray) -> NDArray: ...
def shrink_variances(
    mean_square: NDArray,
    noise: NDArray | None,
    dof: NDArray,
    *,
    least: float,
    default: float,
    sceptical: bool = False,
) -> NDArray: ...
def posterior_means(
    logs: NDArray,
    blocks: NDArray,
    n_blocks: int,
    grid: NDArray,
    noise: NDArray | None,
    sceptical: bool,
) -> NDArray: ...
