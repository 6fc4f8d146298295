"""How each episode of a run went."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Flags, Floats


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """One entry for each episode; `len(history)` is their number.

    A budget in steps may cut the last episode short, so that `steps` sums to the budget.

    Attributes:
        steps: How many steps it took.
        returns: The sum of its rewards, undiscounted.
        terminated: Whether it ended, rather than being cut short by a limit on steps.
        solved: Whether it finished the composite task; None where there was no such task.
        evaluated_at: With `evaluate_every`, how many steps had been taken at each evaluation.
        values: The exact value of the greedy policy at those times, from the start distribution.
    """

    steps: NDArray[np.int64]
    returns: Floats
    terminated: Flags
    solved: Flags | None = None
    evaluated_at: NDArray[np.int64] | None = None
    values: Floats | None = None

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        solved = "" if self.solved is None else f", {self.solved.sum()} solved"
        return f"History({len(self)} episodes, {self.steps.sum()} steps{solved})"
