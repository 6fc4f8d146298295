"""How each episode of a run went."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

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
    def of_logs(cls, logs: Sequence[NDArray], n_stages: int | None) -> Self:
        """Internal. From the kernels' records, in one or more blocks."""
        steps, returns, terminated, stage = (
            np.concatenate([log[field] for log in logs])
            for field in ("steps", "total", "terminated", "stage")
        )
        return cls(steps, returns, terminated, None if n_stages is None else stage == n_stages)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        solved = "" if self.solved is None else f", {self.solved.sum()} solved"
        return f"History({len(self)} episodes, {self.steps.sum()} steps{solved})"
