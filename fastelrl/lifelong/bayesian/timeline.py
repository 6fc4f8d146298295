"""A task's counts in order of time, in a bounded number of periods."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from fastelrl import checks
from fastelrl._kernels.cells import merge
from fastelrl.lifelong.bayesian.changes import Scorer, find_changes
from fastelrl.lifelong.bayesian.constants import (
    KEPT_PERIODS,
    MOST_PERIODS,
    MOST_REGIMES,
    OLD_PERIODS,
    SETTLED_PERIODS,
)
from fastelrl.lifelong.count_store import NO_CELLS, pack_cells, unpack_cells
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import Cells
from fastelrl.mdp.periods import PERIOD_ROWS
from fastelrl.storage import State
from fastelrl.tasks import Task, known_task


class Regimes(NamedTuple):
    """The number of a task's rows before each change, and its cells between changes."""

    changes: tuple[int, ...]
    past: tuple[Cells, ...]
    current: Cells


@dataclass(frozen=True, eq=False)
class Timeline:
    """Attributes:
    cells: Of all the task's rows.
    periods: Of those since the last settled change, the earliest first. None is empty.
    changes, past: As in `Regimes`, of the settled changes. Past a limit, the oldest are joined.
    n_tested: The rows in `periods` when all were last tested for a change to settle.
    """

    cells: Cells
    periods: tuple[Cells, ...] = ()
    changes: tuple[int, ...] = ()
    past: tuple[Cells, ...] = ()
    n_tested: int = 0

    def extended(self, cells: Cells, batches: Iterable[Cells], coding: Coding) -> "Timeline":
        """With these later periods, which bring all its rows to `cells`."""
        kept = self._compacted(coding) if len(self.periods) >= MOST_PERIODS else self
        periods = list(kept.periods)
        for batch in filter(len, batches):
            if periods and _is_short(periods[-1], batch):
                batch = joined([periods.pop(), batch])
            periods.append(batch)
        return Timeline(cells, tuple(periods), kept.changes, kept.past, kept.n_tested)

    def regimes(self, places: Sequence[int] = ()) -> Regimes:
        """With a change before each of these periods, besides the settled ones."""
        if not places and not self.changes:
            return Regimes((), (), self.cells)
        *past, current = (joined(self.periods[a:b]) for a, b in pairwise([0, *places, None]))
        ends = np.cumsum([0, *self.changes[-1:]][-1:] + [int(each["count"].sum()) for each in past])
        return Regimes((*self.changes, *ends[1:].tolist()), (*self.past, *past), current)

    def reviewed(self, coding: Coding, scorer: Scorer) -> Regimes:
        return self.regimes(find_changes(self.periods, coding, scorer))

    def recoded(self, recode: Callable[[Cells], Cells]) -> Self:
        periods, past = (tuple(map(recode, each)) for each in (self.periods, self.past))
        return replace(self, cells=recode(self.cells), periods=periods, past=past)

    def _compacted(self, coding: Coding) -> "Timeline":
        """Settles the older changes, and joins the periods that are shortest for their age.

        Nothing may wait for a basis here, so only the plain tests are used.
        """
        sizes = [each["count"].sum() for each in self.periods]
        ages = np.cumsum([0, *sizes[::-1]])[::-1]
        # The oldest periods have the most cells, and are seldom joined.
        is_due = ages[0] > 1.25 * self.n_tested
        first = 0 if is_due else OLD_PERIODS
        places = [first + each for each in find_changes(self.periods[first:], coding, None)]
        settled = [place for place in places if place <= len(sizes) - SETTLED_PERIODS]
        changes, past = self.regimes(settled)[:2] if settled else (self.changes, self.past)
        if len(past) > MOST_REGIMES:
            past = joined(past[: 1 - MOST_REGIMES]), *past[1 - MOST_REGIMES :]
        # This scale is bounded, so the number of old periods does not grow with the rows.
        scale = ((ages + 10 * np.median(sizes[-SETTLED_PERIODS:])) ** -0.5).tolist()
        edges = list(range(max(settled, default=0), len(ages)))
        spans = [np.inf if e in places else scale[e + 1] - scale[e - 1] for e in edges[1:-1]]
        while len(edges) > KEPT_PERIODS + 1:
            at = spans.index(min(spans))
            del edges[at + 1], spans[at]
            for n in range(max(at - 1, 0), min(at + 1, len(spans))):
                spans[n] = max(spans[n], scale[edges[n + 2]] - scale[edges[n]])
        periods = tuple(joined(self.periods[a:b]) for a, b in pairwise(edges))
        n_tested = 0 if settled else int(ages[0]) if is_due else self.n_tested
        return Timeline(self.cells, periods, changes, past, n_tested)


def joined(parts: Sequence[Cells]) -> Cells:
    return checks.frozen(reduce(merge, parts))


def _is_short(first: Cells, second: Cells) -> bool:
    if len(first) + len(second) > PERIOD_ROWS:  # a quicker way to the same answer
        return False
    return first["count"].sum() + second["count"].sum() <= PERIOD_ROWS


def pack_timelines(timelines: Mapping[Task, Timeline]) -> State:
    """For saving, those that say more than their `cells`."""
    long = {task: each for task, each in timelines.items() if len(each.periods) > 1 or each.changes}
    parts = [cells for each in long.values() for cells in (*each.past, *each.periods)]
    lines = [
        (task, each.changes, each.n_tested, len(each.past), len(each.periods))
        for task, each in long.items()
    ]
    return {"timelines": {"tasks": lines, **pack_cells(parts)}} if long else {}


def unpack_timelines(
    state: State, cells: Mapping[Task, Cells], coding: Coding
) -> dict[Task, Timeline]:
    """The inverse of `pack_timelines`, for all the tasks whose cells these are."""
    timelines = {task: Timeline(own, (own,) if len(own) else ()) for task, own in cells.items()}
    if saved := state.get("timelines"):
        parts = iter(unpack_cells(saved, coding.n_states, coding.n_actions))
        for name, changes, n_tested, *sizes in saved["tasks"]:
            past, periods = (tuple(next(parts, NO_CELLS) for _ in range(n)) for n in sizes)
            task = known_task(name, cells)
            if not periods or not all(map(len, past + periods)):
                raise ValueError(f"task {task!r} has a period without rows")
            timelines[task] = Timeline(
                cells[task], periods, tuple(map(int, changes)), past, int(n_tested)
            )
    return timelines
