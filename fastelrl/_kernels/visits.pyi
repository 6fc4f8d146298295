from numpy.typing import NDArray as Array

from fastelrl._kernels.effects import Precision

class Visits:
    starts: Array
    slot: Array
    task: Array
    context: Array
    def __init__(self, starts: Array, slot: Array, task: Array, context: Array) -> None: ...
    def predict(self, basis: Array, latents: Array) -> Array: ...
    def by_task(
        self, p: Precision, gradient: Array, basis: Array, n_tasks: int
    ) -> tuple[Array, Array]: ...
    def leverages(self, p: Precision, basis: Array, covariances: Array) -> Array: ...
    def by_slot(
        self,
        p: Precision,
        gradient: Array,
        mean: Array,
        square: Array,
        spread: Array,
        starts: Array,
    ) -> tuple[Array, Precision]: ...
    def shift(self, p: Precision, gradient: Array, step: Array, weight: Array) -> None: ...
