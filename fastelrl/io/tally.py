"""Counting the rows of all tasks together, while their labels are still coming in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap

import numpy as np

from fastelrl import checks
from fastelrl._kernels.cells import CELL, pool
from fastelrl.io import sources
from fastelrl.io.labels import Numbering
from fastelrl.io.rows import Rows, join, length, select, sort_by, spans, stable_order
from fastelrl.io.timeline import Timeline
from fastelrl.mdp.counts import CELL_BYTES, ENDING, Counts, PeriodCells, check_size
from fastelrl.mdp.labels import Label

# Periods multiply the cells. Taking a share of the tasks at a time keeps the work arrays small.
_SHARES = 16


def tally(chunks: Iterable[Rows]) -> list[Rows]:
    """A `cell` for each `block`, `state`, `action` and `outcome`, in shares of the tasks.

    A block is a `task`, or if the steps have times, one of its periods, in the order of time.
    """
    shares: defaultdict[int, _Share] = defaultdict(_Share)
    for steps in chunks:
        if "when" not in steps:
            shares[0].hold(steps)
            continue
        number = steps["task"] % _SHARES
        order = stable_order(number)
        for share, span in enumerate(spans(number, _SHARES)):
            if span.stop > span.start:
                shares[share].hold(select(steps, order[span]))
    return [shares.pop(number).finish() for number in list(shares)]


class _Share:
    def __init__(self) -> None:
        self._timeline, self._held, self._n_held = Timeline(), list[Rows](), 0
        self._totals: Rows | None = None

    def hold(self, steps: Rows) -> None:
        # Pooling only when the entries have doubled keeps the time linear however many differ.
        n_pooled = length(self._totals) if self._totals else 0
        if self._n_held > max(n_pooled, sources.CHUNK_CELLS // 32):
            self._totals = _add(self._totals, join(self._held), self._timeline, final=False)
            self._held, self._n_held = [], 0
        self._held.append(steps)
        self._n_held += length(steps)

    def finish(self) -> Rows:
        return _add(self._totals, join(self._held), self._timeline, final=True)


def _add(totals: Rows | None, steps: Rows, timeline: Timeline, *, final: bool) -> Rows:
    part = {name: steps[name] for name in ("task", "state", "action")}
    part["block"] = steps["task"]
    part["outcome"] = np.where(steps["terminated"], np.int32(ENDING), steps["next_state"])
    if "when" in steps:
        renumbered, part["block"] = timeline.add(steps["task"], steps["when"], final=final)
        totals = totals and totals | {"block": renumbered[totals["block"]]}
    n_old = length(totals) if totals else 0
    cells = np.zeros(n_old + length(steps), CELL)
    cells["count"][n_old:], cells["mean"][n_old:] = 1, steps.get("reward", 0)
    if totals:
        cells.view(CELL_BYTES)[:n_old] = totals["cell"].view(CELL_BYTES)
        part = {name: np.concatenate([totals[name], column]) for name, column in part.items()}
    return _pooled(part | {"cell": cells})


def _pooled(entries: Rows) -> Rows:
    """In order of block, state, action and outcome, with one cell for each."""
    key = entries["block"], entries["state"], entries["action"], entries["outcome"] - ENDING
    cells, members = pool(*sort_by(*key), entries["cell"])
    return select({n: c for n, c in entries.items() if n != "cell"}, members) | {"cell": cells}


def split_by_task(
    shares: list[Rows],
    tasks: Numbering,
    states: Numbering,
    actions: Numbering,
    has_rewards: bool,
    is_timed: bool,
) -> dict[Label, Counts]:
    """It empties `shares`, so that each is freed in turn."""
    n_states, n_actions = check_size(len(states.labels), len(actions.labels))
    shared = n_states, n_actions, states.labels, actions.labels, has_rewards
    counts = [Counts(checks.frozen(np.empty(0, CELL)), *shared)] * len(tasks.labels)
    while shares:
        totals = shares.pop()
        totals["state"], totals["action"] = (
            states.codes[totals["state"]],
            actions.codes[totals["action"]],
        )
        totals["outcome"] = np.append(states.codes, np.int32(ENDING))[totals["outcome"]]
        by_period = _by_period(_finished(totals, n_actions)) if is_timed else {}
        totals = _finished(totals | {"block": totals["task"]}, n_actions)
        for task, span in _runs(totals["task"]):
            counts[tasks.codes[task]] = Counts(totals["cell"][span], *shared, by_period.get(task))
    return dict(zip(tasks.labels, counts, strict=True))


def _by_period(totals: Rows) -> dict[int, PeriodCells]:
    """For each task that has several periods."""
    ends = np.flatnonzero(np.diff(totals["block"], append=-1)) + 1
    runs = zip(_runs(totals["task"]), _runs(totals["task"][ends - 1]), strict=True)
    return {
        task: (totals["cell"][span], ends[own] - span.start)
        for (task, span), (_, own) in runs
        if own.stop - own.start > 1
    }


def _runs(codes: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each code of a sorted array, and where it lies."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    places = starmap(slice, pairwise([*starts.tolist(), len(codes)]))
    return zip(codes[starts].tolist(), places, strict=True)


def _finished(totals: Rows, n_actions: int) -> Rows:
    """Pooled anew, with the codes written into the cells."""
    totals = _pooled(totals)
    cells = totals["cell"]
    cells["pair"] = totals["state"] * n_actions + totals["action"]
    cells["outcome"] = totals["outcome"]
    checks.frozen(cells)
    return totals
