"""When the basis is fitted anew.

That depends on the rows alone, and the fit waits for the first read. So reading never changes a
later result, and a basis that nobody reads costs nothing.
"""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Self

from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.bayesian.constants import FIRST_TASKS
from fastelrl.lifelong.bayesian.layout import Layout
from fastelrl.lifelong.count_store import NO_CELLS, CountStore, pack_cells, unpack_cells
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import Cells
from fastelrl.storage import State
from fastelrl.tasks import Task, known_task


class Progress(NamedTuple):
    """How much a learner has seen; `low` and `high` bound the mean rewards that cells have had."""

    n_tasks: float = 0.0
    n_rows: float = 0.0
    n_slots: float = 0.0
    low: float = inf
    high: float = -inf

    def after(self, old: Cells, new: Cells, n_slots: int) -> "Progress":
        """Once a task's cells have gone from `old` to `new`."""
        n_tasks = self.n_tasks + (len(new) > 0) - (len(old) > 0)
        n_rows = self.n_rows + float(new["count"].sum() - old["count"].sum())
        bounds = float(new["mean"].min(initial=self.low)), float(new["mean"].max(initial=self.high))
        return Progress(n_tasks, n_rows, float(n_slots), *bounds)

    def has_outgrown(self, then: "Progress", most_growth: float) -> bool:
        """Each of the first tasks does; later on growth by a share, so that fits get rarer."""
        growth = most_growth * (then.n_tasks >= FIRST_TASKS)
        return (
            self.n_tasks > then.n_tasks * (1 + growth)
            or self.n_rows > then.n_rows * (1 + max(growth, 1 / 8))
            or self.n_slots > then.n_slots * (1 + max(growth, 1 / 8))
            or self.high - self.low > (then.high - then.low) * 3 / 2
        )


@dataclass(eq=False)
class Checkpoint:
    """The counts at one moment: the store's, but for the tasks that have been updated since.

    Attributes:
        earlier: The cells that those tasks had then.
    """

    progress: Progress
    coding: Coding
    episodic: bool
    earlier: dict[Task, Cells] = field(default_factory=dict)
    _fit: tuple[Layout, dict[Task, int]] | None = None

    def fitted(
        self, store: CountStore, has_rewards: bool, max_rank: int
    ) -> tuple[Layout, dict] | None:
        """The basis' layout, and each task's place in its fit; None if there were no rows."""
        if self._fit is None:
            cells = store.cells | self.earlier
            # In order of their rows, so that neither their names nor their order of arrival matter.
            tasks = sorted((t for t in cells if len(cells[t])), key=lambda t: _content(cells[t]))
            if tasks:
                levels = self.coding.levels, self.coding.action_levels
                basis = Basis([cells[task] for task in tasks], *levels, has_rewards, max_rank)
                self._fit = Layout(basis), {task: number for number, task in enumerate(tasks)}
        return self._fit

    def state(self) -> State:
        changed = {"changed": list(self.earlier), **pack_cells(self.earlier.values())}
        return {"progress": self.progress, **changed}

    @classmethod
    def restore(cls, state: State, store: CountStore, coding: Coding) -> Self:
        # Format 1 counts the tasks that there were, in place of listing the later ones.
        earlier = dict.fromkeys(
            list(store.cells)[state.get("n_tasks", len(store.cells)) :], NO_CELLS
        )
        parts = unpack_cells(state, store.n_states, store.n_actions)
        for task, cells in zip(state["changed"], parts, strict=True):
            earlier[known_task(task, store.cells)] = cells
        return cls(Progress(*map(float, state["progress"])), coding, store.episodic, earlier)


def _content(cells: Cells) -> tuple:
    """Orders tasks in a way that the unit of reward does not change."""
    return (
        cells["pair"].tobytes(),
        cells["outcome"].tobytes(),
        cells["count"].tobytes(),
        cells["mean"].sum(),
    )
