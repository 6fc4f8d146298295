"""Deriving `next_state` from the next row of the same episode."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from fastelrl.io.rows import Rows, group_numbers, join, length, select, stable_order


def link_steps(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Gives rows their `next_state` and `terminated`, unless they have them.

    Episodes may be interleaved, so the last row of each waits until the log ends. If the log has no
    `terminated` column, that row then counts as an ending. Otherwise the episode was cut short,
    nobody knows where the step led, and the row is left out.
    """
    waiting: list[Rows] = []
    for rows in chunks:
        if "next_state" in rows:
            del rows["row"]  # only linked rows come out of order
            yield rows
            continue
        waiting.append(rows)
        # Linking only when the rows have doubled keeps the time linear however many wait.
        if sum(map(length, waiting)) >= 2 * length(waiting[0]):
            linked, unfinished = _link(join(waiting), final=False)
            waiting = [unfinished]
            yield linked
    if waiting:
        yield _link(join(waiting), final=True)[0]


def _link(rows: Rows, *, final: bool) -> tuple[Rows, Rows]:
    episode = group_numbers(rows["task"], pd.factorize(rows["episode"])[0])
    order = stable_order(episode)
    continued = episode[order[:-1]] == episode[order[1:]]
    following = np.full(length(rows), -1)
    following[order[:-1][continued]] = order[1:][continued]

    last = following < 0
    cut = rows.get("truncated", np.zeros_like(last))
    ended = rows.get("terminated", last & ~cut & final)
    next_state = np.where(ended, rows["state"], rows["state"][following])
    steps = {name: rows[name] for name in rows if name not in ("episode", "truncated")}
    steps |= {"next_state": next_state, "terminated": ended}
    return select(steps, ended | ~(last | cut)), select(rows, last & ~ended & ~cut)
