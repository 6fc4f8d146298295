"""When the basis is fitted anew.

That depends on the rows alone, and the fit waits for the first read. So reading never changes a
later result, and a basis that nobody reads costs nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf
from typing import NamedTuple, Self

from fastelrl._kernels.panel import extent
from fastelrl.lifelong.bayesian.basis import Basis, fit_basis
from fastelrl.lifelong.ledger import NO_CELLS, Ledger, pack_cells, unpack_cells
from fastelrl.mdp.counts import Cells
from fastelrl.storage import State
from fastelrl.tasks import Task, known_task

# The most that the tasks may grow by before a fit: for a task that is being learned, which is
# read after every update, and for the others.
ONLINE_GROWTH, SETTLED_GROWTH = 1 / 2, 1 / 16


class Progress(NamedTuple):
    """How much a learner has seen; `low` and `high` bound the mean rewards that cells have had."""

    n_tasks: float = 0.0
    n_rows: float = 0.0
    n_slots: float = 0.0
    low: float = inf
    high: float = -inf

    def after(self, old: Cells, new: Cells, n_slots: int) -> Self:
        """Once a task's cells have gone from `old` to `new`."""
        n_rows, low, high = extent(new)
        return type(self)(
            self.n_tasks + bool(len(new)) - bool(len(old)),
            self.n_rows + n_rows - extent(old)[0],
            float(n_slots),
            min(self.low, low),
            max(self.high, high),
        )

    def outgrows(self, earlier: Self, most_growth: float) -> bool:
        """True for each of the first 34 tasks; later on growth by a share, so fits get rarer."""
        growth = min((earlier.n_tasks / 200) ** 2, most_growth)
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

    def state(self, ledger: Ledger) -> State:
        """How the counts differed from the ledger's. The basis follows from them."""
        changed = {t: cells for t, cells in self.cells.items() if cells is not ledger.cells[t]}
        return {
            "progress": self.progress,
            "n_tasks": len(self.cells),
            "changed": list(changed),
            **pack_cells(changed.values()),
        }

    @classmethod
    def restore(cls, state: State, ledger: Ledger, max_rank: int) -> Self:
        size = ledger.n_states, ledger.n_actions
        cells = dict(islice(ledger.cells.items(), state["n_tasks"]))
        for task, part in zip(state["changed"], unpack_cells(state, *size), strict=True):
            cells[known_task(task, cells)] = part
        return cls(cells, Progress(*map(float, state["progress"])), *size, max_rank)
