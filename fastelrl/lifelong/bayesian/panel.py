"""All tasks' cells, regrouped into blocks."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.bayesian.panel import gather, regroup
from fastelrl.checks import Floats
from fastelrl.mdp.counts import Cells

Places: TypeAlias = NDArray[np.intp]


@dataclass(eq=False)
class Visits:
    """A *block* is the cells that have one key, and a *visit* one task's cells in a block.

    Each `x_start` says where the x of a block (for cells, of a visit) begin, and ends with their
    number. A key's remainder by `n_actions` is its action.
    """

    n_tasks: int
    n_actions: int
    key: Places  # of each block
    visit_start: Places
    block_rows: Floats
    task: Places  # of each visit
    rows: Floats
    cell_start: Places
    visit: Places  # of each cell
    slot: Places  # in the panel
    count: Floats
    mean: Floats
    scatter: Floats

    def __post_init__(self) -> None:
        self.n_visits = lengths(self.visit_start)


@dataclass(eq=False)
class Panel(Visits):
    """The visits whose keys are pairs. A *slot* is an outcome that a task has reached from one."""

    n_states: int
    slot_start: Places
    outcome: Places  # of each slot
    slot_rows: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_slots = lengths(self.slot_start)
        self.pooled = self.slot_rows / self.to_slots(self.block_rows)

    @classmethod
    def of(cls, tasks: list[Cells], n_states: int, n_actions: int) -> Self:
        return cls(*gather(tasks, n_states, n_actions))

    def regrouped(self, key_of_slot: Places) -> Visits:
        keys, block_of_slot = np.unique(key_of_slot, return_inverse=True)
        return Visits(self.n_tasks, self.n_actions, keys, *regroup(self, block_of_slot))

    def to_slots(self, of_blocks: NDArray) -> NDArray:
        return of_blocks.repeat(self.n_slots)

    def sum_slots(self, of_slots: Floats) -> Floats:
        """The total of each block."""
        return np.add.reduceat(of_slots, self.slot_start[:-1])

    def centred(self, of_slots: Floats) -> Floats:
        """Less its mean over the block's rows."""
        return of_slots - self.to_slots(self.sum_slots(self.pooled * of_slots))


def lengths(start: Places) -> Places:
    return start[1:] - start[:-1]
