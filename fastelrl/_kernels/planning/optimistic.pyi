from numpy.typing import NDArray

class Intervals:
    def __init__(
        self,
        starts: NDArray,
        outcomes: NDArray,
        low: NDArray,
        high: NDArray,
        unlisted: NDArray,
        rewards: NDArray,
    ) -> None: ...
    def backup(self, outcome_values: NDArray, first_action: NDArray) -> tuple[NDArray, NDArray]: ...
