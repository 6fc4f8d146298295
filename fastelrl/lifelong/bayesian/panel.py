"""All tasks' cells, regrouped by pair."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Floats
from fastelrl.mdp.counts import sum_by

Places: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Panel:
    """A *block* is a pair that some task has visited, and a *slot* an outcome reached from it.

    A *visit* is one task's rows at one block, and a *cell* those of them that reached one slot.
    Each `x_start` says where the x of a block (for cells, of a visit) begin, and ends with their
    number.
    """

    n_states: int
    n_actions: int
    pair: Places  # of each block
    slot_start: Places
    visit_start: Places
    outcome: Places  # of each slot
    task: Places  # of each visit
    rows: Floats
    cell_start: Places
    slot: Places  # of each cell
    count: Floats
    mean: Floats
    scatter: Floats

    @cached_property
    def n_slots(self) -> Places:
        return _lengths(self.slot_start)

    @cached_property
    def n_visits(self) -> Places:
        return _lengths(self.visit_start)

    @cached_property
    def visit_of_cell(self) -> Places:
        return np.arange(len(self.task)).repeat(_lengths(self.cell_start))

    @cached_property
    def frequency(self) -> Floats:
        """Each cell's share of its visit's rows."""
        return self.count / self.rows[self.visit_of_cell]

    @cached_property
    def slot_rows(self) -> Floats:
        return self.sum_to_slots(self.count)

    @cached_property
    def block_rows(self) -> Floats:
        return self.sum_visits(self.rows)

    @cached_property
    def pooled(self) -> Floats:
        """Each slot's share of its block's rows."""
        return self.slot_rows / self.block_rows.repeat(self.n_slots)

    def sum_to_slots(self, of_cells: Floats) -> Floats:
        return sum_by(self.slot, of_cells, len(self.outcome))

    def sum_cells(self, of_cells: Floats) -> Floats:
        """The total of each visit."""
        return np.add.reduceat(of_cells, self.cell_start[:-1])

    def sum_visits(self, of_visits: Floats) -> Floats:
        """The total of each block."""
        return np.add.reduceat(of_visits, self.visit_start[:-1])

    def sum_slots(self, of_slots: Floats) -> Floats:
        """The total of each block."""
        return np.add.reduceat(of_slots, self.slot_start[:-1])


def _lengths(start: Places) -> Places:
    return start[1:] - start[:-1]
