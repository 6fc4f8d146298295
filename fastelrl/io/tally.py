"""Counting the rows of all tasks together, while their labels are still coming in."""

from collections.abc import Iterable, Sequence

import numpy as np

from fastelrl import checks
from fastelrl._kernels.cells import CELL
from fastelrl.io.labels import Numbering
from fastelrl.io.rows import (
    Rows,
    group_numbers,
    join,
    length,
    one_of_each,
    select,
    spans,
    stable_order,
)
from fastelrl.io.timeline import Timeline
from fastelrl.mdp.counts import ENDING, Cells, Counts, PeriodCells, check_size
from fastelrl.mdp.labels import Label

KEYS = ("block", "state", "action", "outcome")


def tally(chunks: Iterable[Rows]) -> Rows:
    """For each block, state, action and outcome: the count, and the rewards' mean and scatter.

    A block is a `task`, or if the steps have times, one of its periods, in the order of time.
    """
    timeline, totals = Timeline(), None
    held: list[Rows] = []
    for steps in chunks:
        # Pooling only when the entries have doubled keeps the time linear however many differ.
        if held and (totals is None or sum(map(length, held)) >= length(totals)):
            totals, held = _add(totals, join(held), timeline, final=False), []
        held.append(steps)
    return _add(totals, join(held), timeline, final=True)


def _add(totals: Rows | None, steps: Rows, timeline: Timeline, *, final: bool) -> Rows:
    part = {name: steps[name] for name in ("task", "state", "action")}
    part["block"] = steps["task"]
    part["outcome"] = np.where(steps["terminated"], ENDING, steps["next_state"])
    part["count"] = np.ones(length(steps))
    if "reward" in steps:
        part |= {"mean": steps["reward"], "scatter": np.zeros(length(steps))}
    if "when" in steps:
        renumbered, part["block"] = timeline.add(steps["task"], steps["when"], final=final)
        totals = totals and totals | {"block": renumbered[totals["block"]]}
    return _pool(part if totals is None else join([totals, part]))


def split_by_task(
    totals: Rows, tasks: Numbering, states: Numbering, actions: Numbering, is_timed: bool
) -> dict[Label, Counts]:
    n_states, n_actions = check_size(len(states.labels), len(actions.labels))
    totals = totals | {
        "task": tasks.codes[totals["task"]],
        "state": states.codes[totals["state"]],
        "action": actions.codes[totals["action"]],
        "outcome": np.append(states.codes, np.int32(ENDING))[totals["outcome"]],
    }
    size, n_tasks = (n_states, n_actions), len(tasks.labels)
    by_period = _by_period(*_cells(totals, *size), n_tasks) if is_timed else [None] * n_tasks
    cells, entries = _cells(totals | {"block": totals["task"]}, *size)
    shared = (*size, states.labels, actions.labels, "mean" in totals)
    parts = zip(tasks.labels, spans(entries["task"], n_tasks), by_period, strict=True)
    return {task: Counts(cells[span], *shared, periods) for task, span, periods in parts}


def _by_period(cells: Cells, entries: Rows, n_tasks: int) -> Sequence[PeriodCells | None]:
    """For each task that has several periods."""
    ends = np.append(np.flatnonzero(np.diff(entries["block"])) + 1, len(cells))
    of_cells, of_ends = spans(entries["task"], n_tasks), spans(entries["task"][ends - 1], n_tasks)
    return [
        (cells[span], ends[own] - span.start) if own.stop - own.start > 1 else None
        for span, own in zip(of_cells, of_ends, strict=True)
    ]


def _cells(entries: Rows, n_states: int, n_actions: int) -> tuple[Cells, Rows]:
    """The cells of each block in turn, by task; and the entries in the same order."""
    entries = _pool(entries)
    entries["pair"] = entries["state"] * n_actions + entries["action"]
    order = np.argsort(entries["pair"].astype(np.int64) * (n_states + 1) + entries["outcome"])
    for name in ("block", "task"):
        order = order[stable_order(entries[name][order])]
    entries = select(entries, order)
    cells = np.zeros(length(entries), CELL)
    for name in entries.keys() & set(CELL.names or ()):
        cells[name] = entries[name]
    return checks.frozen(cells), entries


def _pool(entries: Rows) -> Rows:
    """Merges the entries that have the same key."""
    *others, outcome = (entries[name] for name in KEYS)
    group = group_numbers(*others, outcome - ENDING)
    member = one_of_each(group)
    pooled = {name: entries[name][member] for name in ("task", *KEYS)}
    pooled["count"] = np.bincount(group, entries["count"])
    if "mean" in entries:
        # Measured from one member, equal rewards have no scatter and large ones lose no digits.
        origin = entries["mean"][member]
        gap = entries["mean"] - origin[group]
        shift = np.bincount(group, entries["count"] * gap) / pooled["count"]
        gap -= shift[group]
        pooled["mean"] = origin + shift
        pooled["scatter"] = np.bincount(group, entries["scatter"] + entries["count"] * gap**2)
    return pooled
