"""When the basis is fitted anew.

That depends on the rows alone, and the fit waits for the first read. So reading never changes a
later result, and a basis that nobody reads costs nothing.
"""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Self

from fastelrl.lifelong.bayesian.constants import FIRST_TASKS
from fastelrl.lifelong.bayesian.snapshot import Snapshot
from fastelrl.lifelong.bayesian.timeline import Timeline, pack_timelines, unpack_timelines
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
    """The counts at one moment: the learner's, but for the tasks that have been updated since.

    Attributes:
        earlier: The timelines that those tasks had then.
        snapshot: The fit to those counts, once it has been read.
    """

    progress: Progress
    coding: Coding
    episodic: bool
    earlier: dict[Task, Timeline] = field(default_factory=dict)
    snapshot: Snapshot | None = None

    def state(self) -> State:
        cells = pack_cells([timeline.cells for timeline in self.earlier.values()])
        changed = {"changed": list(self.earlier), **cells, **pack_timelines(self.earlier)}
        return {"progress": self.progress, **changed}

    @classmethod
    def restore(cls, state: State, store: CountStore, coding: Coding) -> Self:
        # Format 1 counts the tasks that there were, in place of listing the later ones.
        cells = dict.fromkeys(list(store.cells)[state.get("n_tasks", len(store.cells)) :], NO_CELLS)
        parts = unpack_cells(state, store.n_states, store.n_actions)
        for task, part in zip(state["changed"], parts, strict=True):
            cells[known_task(task, store.cells)] = part
        earlier = unpack_timelines(state, cells, coding)
        return cls(Progress(*map(float, state["progress"])), coding, store.episodic, earlier)
