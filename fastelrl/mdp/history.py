"""How each episode of a run went."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping.layouts import Log
from fastelrl.checks import Flags, Floats


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """One entry for each episode; `len(history)` is their number.

    Attributes:
        steps: How many steps it took.
        returns: The sum of its rewards, undiscounted.
        terminated: Whether it ended, rather than being cut short by a limit on steps.
        solved: Whether it finished the composite task; None where there was no such task.
    """

    steps: NDArray[np.int64]
    returns: Floats
    terminated: Flags
    solved: Flags | None = None

    @classmethod
    def of_log(cls, log: Log, n_stages: int | None = None) -> Self:
        """Internal. From the kernels' record."""
        solved = None if n_stages is None else log.stages == n_stages
        return cls(log.steps, log.returns, log.terminated, solved)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        solved = "" if self.solved is None else f", {self.solved.sum()} solved"
        return f"History({len(self)} episodes, {self.steps.sum()} steps{solved})"
