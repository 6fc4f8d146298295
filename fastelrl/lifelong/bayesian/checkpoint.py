"""When the basis is fitted anew.

That depends on the rows alone, and the fit waits for the first read. So reading never changes a
later result, and a basis that nobody reads costs nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple, Self

from fastelrl._kernels.panel import extent
from fastelrl.lifelong.bayesian.basis import Basis, fit_basis
from fastelrl.lifelong.ledger import NO_CELLS
from fastelrl.mdp.counts import Cells
from fastelrl.tasks import Task


class Progress(NamedTuple):
    """How much a learner has seen; `low` and `high` bound the mean rewards that cells have had."""

    n_tasks: int = 0
    n_rows: float = 0
    n_slots: int = 0
    low: float = inf
    high: float = -inf

    def after(self, old: Cells, new: Cells, n_slots: int) -> Self:
        """Once a task's cells have gone from `old` to `new`."""
        n_rows, low, high = extent(new)
        return type(self)(
            self.n_tasks + bool(len(new)) - bool(len(old)),
            self.n_rows + n_rows - extent(old)[0],
            n_slots,
            min(self.low, low),
            max(self.high, high),
        )

    def outgrows(self, earlier: Self) -> bool:
        """True for each of the first tasks; later only on growth by a share, so fits get rarer."""
        growth = min((earlier.n_tasks / 200) ** 2, 1)
        more = 1 + max(growth, 1 / 8)
        return (
            self.n_tasks > earlier.n_tasks * (1 + growth)
            or self.n_rows > earlier.n_rows * more
            or self.n_slots > earlier.n_slots * 9 / 8
            or self.high - self.low > (earlier.high - earlier.low) * 3 / 2
        )


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The ledger at one moment. It shares the arrays of the tasks that have not changed since."""

    cells: dict[Task, Cells]
    progress: Progress
    n_states: int
    n_actions: int
    max_rank: int

    def has_rows_of(self, task: Task) -> bool:
        return len(self.cells.get(task, NO_CELLS)) > 0

    @cached_property
    def basis(self) -> Basis | None:
        """None if there are no rows. Tasks go in by name, so their order of arrival is lost."""
        tasks = [
            self.cells[task] for task in sorted(self.cells, key=repr) if self.has_rows_of(task)
        ]
        return fit_basis(tasks, self.n_states, self.n_actions, self.max_rank) if tasks else None
