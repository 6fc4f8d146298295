"""Counting the rows of all tasks together, while their labels are still coming in."""

from collections.abc import Iterable

import numpy as np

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
from fastelrl.mdp.counts import ENDING, Counts, check_size
from fastelrl.mdp.labels import Label

KEYS = ("task", "state", "action", "outcome")


def tally(chunks: Iterable[Rows]) -> Rows:
    """For each task, state, action and outcome: the count, and the rewards' mean and scatter."""
    parts: list[Rows] = []
    for rows in chunks:
        part = {name: rows[name] for name in ("task", "state", "action")}
        part["outcome"] = np.where(rows["terminated"], ENDING, rows["next_state"])
        part["count"] = np.ones(length(rows))
        if "reward" in rows:
            part |= {"mean": rows["reward"], "scatter": np.zeros(length(rows))}
        parts.append(part)
        # Pooling only when the entries have doubled keeps the time linear however many differ.
        if len(parts) == 1 or sum(map(length, parts)) >= 2 * length(parts[0]):
            parts = [_pool(join(parts))]
    return parts[0] if len(parts) == 1 else _pool(join(parts))


def split_by_task(
    totals: Rows, tasks: Numbering, states: Numbering, actions: Numbering
) -> dict[Label, Counts]:
    n_states, n_actions = check_size(len(states.labels), len(actions.labels))
    totals = totals | {
        "task": tasks.codes[totals["task"]],
        "state": states.codes[totals["state"]],
        "action": actions.codes[totals["action"]],
        "outcome": np.append(states.codes, np.int32(ENDING))[totals["outcome"]],
    }
    pair = totals["state"].astype(np.int64) * n_actions + totals["action"]
    order = np.argsort(pair * (n_states + 1) + totals["outcome"])
    totals = select(totals, order[stable_order(totals["task"][order])])
    if np.logical_and.reduce([totals[name][1:] == totals[name][:-1] for name in KEYS]).any():
        totals = _pool(totals)  # two spellings of a label have become one
    totals["pair"] = totals["state"] * n_actions + totals["action"]
    cells = np.zeros(length(totals), CELL)
    for name in totals.keys() & set(CELL.names or ()):
        cells[name] = totals[name]
    labels = (states.labels, actions.labels)
    return {
        task: Counts(cells[span], n_states, n_actions, *labels, "mean" in totals)
        for task, span in zip(tasks.labels, spans(totals["task"], len(tasks.labels)), strict=True)
    }


def _pool(entries: Rows) -> Rows:
    """Merges the entries that have the same key."""
    *others, outcome = (entries[name] for name in KEYS)
    group = group_numbers(*others, outcome - ENDING)
    member = one_of_each(group)
    pooled = {name: entries[name][member] for name in KEYS}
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
