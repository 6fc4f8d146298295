from numpy.typing import NDArray

from fastelrl._kernels.model import Model

def solve(model: Model, start: NDArray | None, tol: float, max_backups: int) -> tuple | None: ...
