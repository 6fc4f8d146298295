"""When the basis is fitted anew.

That depends on the rows alone, and the fit waits for the first read. So reading never changes a
later result, and a basis that nobody reads costs nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastelrl._kernels.bayesian.panel import extent
from fastelrl.lifelong.bayesian.basis import Basis, fit_basis
from fastelrl.lifelong.labels import Labels
from fastelrl.lifelong.ledger import NO_CELLS, Ledger, pack_cells, unpack_cells
from fastelrl.mdp.counts import Cells
from fastelrl.storage import State
from fastelrl.tasks import Task, known_task

# The most that the tasks may grow by before a fit: for a task that is being learned, which is
# read after every update, and for the others.
ONLINE_GROWTH, SETTLED_GROWTH = 1 / 2, 1 / 16

# The most tasks, rows, slots and spread of rewards that a basis is good for.
Limits: TypeAlias = tuple[float, float, float, float]


class Progress(NamedTuple):
    """How much a learner has seen; `low` and `high` bound the mean rewards that cells have had."""

    n_tasks: float = 0.0
    n_rows: float = 0.0
    n_slots: float = 0.0
    low: float = inf
    high: float = -inf

    def after(self, old: Cells, new: Cells, n_slots: int) -> "Progress":
        """Once a task's cells have gone from `old` to `new`."""
        n_tasks, n_rows, _, low, high = self
        added, new_low, new_high = extent(new)
        if len(old):
            n_tasks, added = n_tasks - 1, added - extent(old)[0]
        bounds = min(low, new_low), max(high, new_high)
        return Progress(n_tasks + (len(new) > 0), n_rows + added, float(n_slots), *bounds)

    def limits(self, most_growth: float) -> Limits:
        """Each of the first 34 tasks passes them; later on growth by a share, so fits get rarer."""
        growth = min((self.n_tasks / 200) ** 2, most_growth)
        n_rows, spread = self.n_rows * (1 + max(growth, 1 / 8)), (self.high - self.low) * 3 / 2
        return self.n_tasks * (1 + growth), n_rows, self.n_slots * 9 / 8, spread

    def passes(self, limits: Limits) -> bool:
        n_tasks, n_rows, n_slots, low, high = self
        return (
            n_tasks > limits[0]
            or n_rows > limits[1]
            or n_slots > limits[2]
            or high - low > limits[3]
        )


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The ledger at one moment. It shares the arrays of the tasks that have not changed since."""

    cells: dict[Task, Cells]
    progress: Progress
    n_states: int
    n_actions: int
    max_rank: int
    labels: Labels | None  # of the states

    @cached_property
    def online_limits(self) -> Limits:
        return self.progress.limits(ONLINE_GROWTH)

    @cached_property
    def settled_limits(self) -> Limits:
        return self.progress.limits(SETTLED_GROWTH)

    def has_rows_of(self, task: Task) -> bool:
        return len(self.cells.get(task, NO_CELLS)) > 0

    @cached_property
    def basis(self) -> Basis | None:
        """None if there are no rows. Tasks go in by name, so their order of arrival is lost."""
        tasks = [*filter(len, map(self.cells.__getitem__, sorted(self.cells, key=repr)))]
        if not tasks:
            return None
        order = np.arange(self.n_states) if self.labels is None else self.labels.in_order
        return fit_basis(tasks, self.n_states, self.n_actions, self.max_rank, order)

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
    def restore(cls, state: State, ledger: Ledger, max_rank: int, labels: Labels | None) -> Self:
        size = ledger.n_states, ledger.n_actions
        cells = dict(islice(ledger.cells.items(), state["n_tasks"]))
        for task, part in zip(state["changed"], unpack_cells(state, *size), strict=True):
            cells[known_task(task, cells)] = part
        return cls(cells, Progress(*map(float, state["progress"])), *size, max_rank, labels)
