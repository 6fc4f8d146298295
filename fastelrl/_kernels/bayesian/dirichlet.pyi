from typing import Any

from numpy.typing import NDArray

def dirichlet_evidence(panel: Any, grid: NDArray, blocks: NDArray) -> NDArray: ...
