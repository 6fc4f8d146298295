from numpy.typing import NDArray

class Terms:
    n_blocks: int

def uniform_terms(theta: NDArray, packed: NDArray) -> Terms: ...
