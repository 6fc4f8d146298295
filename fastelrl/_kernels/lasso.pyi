from enum import IntEnum

from numpy.typing import NDArray

class Status(IntEnum):
    OPTIMAL = 0
    UNBOUNDED = 1
    INDEFINITE = 2
    STALLED = 3
    MALFORMED = 4

def solve_stack(
    gram: NDArray, linear: NDArray, penalty: NDArray, out: NDArray
) -> tuple[int, int]: ...
