"""What a log's `time` says of the order of each task's steps, found in one pass."""

import numpy as np

from fastelrl.checks import Floats, Indices
from fastelrl.io.columns import Layout, plain
from fastelrl.io.rows import Rows, join, length, select, stable_order
from fastelrl.mdp.periods import EVEN_ROWS, periods_back

STEP_NAMES = ("step", "steps", "timestep")
SKETCH_SIZE = 1024  # which gives the number of episodes within about 3%


class Timeline:
    """Groups each task's steps into blocks, which are disjoint intervals of its time.

    Steps may come in any order. A task has a bounded number of blocks: neighbours are joined once
    they lie within one period, and the latest steps have a block for each time.

    Attributes:
        blocks: Their `task`, `first` and `last` time and `count` of steps, by task and time.
    """

    def __init__(self) -> None:
        self.blocks: Rows = {name: np.zeros(0) for name in ("first", "last", "count")}
        self.blocks["task"] = np.zeros(0, np.int32)

    def add(self, task: Indices, time: Floats, *, final: bool) -> tuple[Indices, Indices]:
        """The new number of each earlier block, and the block of each of these steps.

        If they are the `final` steps, the blocks become the periods.
        """
        n_old = length(self.blocks)
        fresh: Rows = {"task": task, "first": time, "last": time, "count": np.ones(len(time))}
        blocks = join([self.blocks, fresh])
        order = np.argsort(blocks["first"], kind="stable")
        order = order[stable_order(blocks["task"][order])]
        blocks = select(blocks, order)
        blocks, disjoint = _joined(blocks, _overlaps_previous(blocks))
        self.blocks, coarse = _joined(blocks, _in_period_of_previous(blocks, final))
        number = np.empty(len(order), np.int32)
        number[order] = coarse[disjoint]
        return number[:n_old], number[n_old:]


def _overlaps_previous(blocks: Rows) -> np.ndarray:
    """For each block but the first. Only single times can lie within another block."""
    task, first, last = blocks["task"], blocks["first"], blocks["last"]
    wide = np.maximum.accumulate(np.where(last > first, np.arange(len(task)), 0))[:-1]
    within = (task[1:] == task[wide]) & (first[1:] <= last[wide])
    return within | ((task[1:] == task[:-1]) & (first[1:] == first[:-1]))


def _in_period_of_previous(blocks: Rows, final: bool) -> np.ndarray:
    """For each block but the first."""
    task, count = blocks["task"], blocks["count"]
    totals = np.bincount(task, count)
    n_rows, n_later = totals[task], np.cumsum(totals)[task] - np.cumsum(count)
    latest = periods_back(n_later, n_rows)
    # Until the end, a block must lie wholly in the period, or it could grow without bound.
    earliest = latest if final else periods_back(n_later + count - 1, n_rows)
    same = (task[1:] == task[:-1]) & (latest[1:] == earliest[:-1])
    return same if final else same & (n_later[1:] >= EVEN_ROWS)


def _joined(blocks: Rows, joins_previous: np.ndarray) -> tuple[Rows, Indices]:
    """The joined blocks, and the new number of each old one."""
    if not joins_previous.any():
        return blocks, np.arange(length(blocks), dtype=np.int32)
    is_start = np.append(True, ~joins_previous)
    starts = np.flatnonzero(is_start)
    joined = {
        "task": blocks["task"][starts],
        "first": blocks["first"][starts],
        "last": np.maximum.reduceat(blocks["last"], starts),
        "count": np.add.reduceat(blocks["count"], starts),
    }
    return joined, np.cumsum(is_start, dtype=np.int32) - 1


class Starts:
    """Tells a time that restarts in each episode from one that runs on across them.

    It restarts if most of a task's episodes start at the task's earliest time.
    """

    def __init__(self, layout: Layout, position: int) -> None:
        self._has_episodes = "episode" in layout.roles
        self._is_named_step = plain(layout.header[position]) in STEP_NAMES
        self._earliest, self._n_at_earliest = np.zeros(0), np.zeros(0)
        # The smallest keys, which are hashes: how small they are shows how many there are.
        self._sketch = np.zeros(0, np.uint64)

    def note(self, rows: Rows) -> None:
        task, time = rows["task"], rows["when"]
        n_new = (0, max(task.max(initial=-1) + 1 - len(self._earliest), 0))
        before = np.pad(self._earliest, n_new, constant_values=np.inf)
        self._earliest = before.copy()
        np.minimum.at(self._earliest, task, time)
        self._n_at_earliest = np.pad(self._n_at_earliest, n_new) * (self._earliest == before)
        np.add.at(self._n_at_earliest, task[time == self._earliest[task]], 1.0)
        if self._has_episodes:
            keys = rows["series"]
            if len(self._sketch) == SKETCH_SIZE:
                keys = keys[keys < self._sketch[-1]]
            self._sketch = np.union1d(self._sketch, keys)[:SKETCH_SIZE]

    def time_restarts(self, n_endings: int, are_dates: bool) -> bool:
        # Durations and times of day are read as dates that are not after the first day of 1970.
        if are_dates and self._earliest.min() > 1:
            return False
        n_tasks = np.count_nonzero(self._n_at_earliest)
        n_restarts = self._n_at_earliest.sum() - n_tasks
        n_episodes: float = len(self._sketch)
        if n_episodes == SKETCH_SIZE:
            n_episodes *= 2.0**64 / float(self._sketch[-1])
        n_later_episodes = max(n_episodes, n_endings) - n_tasks
        has_episodes = n_later_episodes > 0 or self._is_named_step
        return bool(has_episodes and n_restarts > max(n_later_episodes / 2, 0))


class Rises:
    """Whether a column never falls within a task, so that it is a time and not, say, a duration."""

    def __init__(self) -> None:
        self.holds = True
        self._latest = np.zeros(0)

    def times(self, task: Indices, column: Floats) -> Floats:
        """The column for these next rows; zeros once it has fallen, or had a gap."""
        if self.holds and len(task):
            n_new = max(task.max() + 1 - len(self._latest), 0)
            self._latest = np.pad(self._latest, (0, n_new), constant_values=-np.inf)
            order = stable_order(task)
            task, time = task[order], column[order]
            is_first = np.append(True, task[1:] != task[:-1])
            self.holds = bool(
                (time >= np.where(is_first, self._latest[task], np.roll(time, 1))).all()
            )
            is_last = np.roll(is_first, -1)
            self._latest[task[is_last]] = time[is_last]
        return column if self.holds else np.zeros(len(column))
