"""Deriving `next_state` from the next row of the same series: a task's unit or episode."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from fastelrl.checks import Flags
from fastelrl.io.cells import EMPTY
from fastelrl.io.rows import Rows, join, length, select, stable_order
from fastelrl.io.spacing import Spacing

STEP = ("row", "task", "state", "action", "reward", "when")
# Why a row gives no step.
MISSING = "at or just before a missing value"
GAP = "just before a gap in time"
UNFINISHED = "with no next row to show the outcome"
FINAL = "with only a final state"


class OutOfOrder(Exception):
    """Time falls within a series."""


class Linker:
    """Gives rows their `next_state` and `terminated`, in one pass over a log.

    Series may be interleaved, so the last row of each waits until it is known to be the last.

    Args:
        has_episodes: Whether a series is an episode. Its last row then ends it, unless there is a
            `terminated` column to say otherwise. A last row that ends nothing is left out.
        allows_missing: Whether a row that lacks its action may lie within a series.
        refuse: Makes the error for a row's number and the role at fault.
        are_dates: Says whether the times are dates.
    """

    def __init__(
        self,
        spacing: Spacing,
        has_episodes: bool,
        allows_missing: bool,
        refuse: Callable[[int, str], ValueError],
        are_dates: Callable[[], bool],
    ) -> None:
        self._spacing, self._refuse, self._are_dates = spacing, refuse, are_dates
        self._has_episodes, self._allows_missing = has_episodes, allows_missing
        self.left_out: Counter[str] = Counter()
        self.n_series = 0
        self.falls: dict[str, int] = {}  # for each watched column, the first row where it falls
        self._closed: list[np.ndarray] = []

    def link(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        held: list[Rows] = []
        n_waiting = n_open = n_fresh = 0
        for rows in chunks:
            held.append(rows)
            n_fresh += length(rows)
            # Linking only when the rows have doubled keeps the time linear however many wait.
            if n_fresh >= n_open:
                steps, waiting, n_open = self._link(join(held), n_waiting, at_end=False)
                held, n_waiting, n_fresh = [waiting], length(waiting), 0
                yield steps
        if held:
            yield self._link(join(held), n_waiting, at_end=True)[0]

    def has_split_episodes(self) -> bool:
        """Whether an episode had more rows after it was closed, whose times were never compared."""
        keys = np.sort(np.concatenate([np.zeros(0, np.uint64), *self._closed]))
        return bool((keys[1:] == keys[:-1]).any())

    def _link(self, rows: Rows, n_old: int, *, at_end: bool) -> tuple[Rows, Rows, int]:
        """The steps, the rows that must wait, and how many of those may wait for long."""
        after, last = _following(rows["series"])
        no = np.zeros_like(last)
        terminated, truncated = rows.get("terminated", no), rows.get("truncated", no)
        flagged, bare = terminated | truncated, rows.get("bare", no)
        after_flag = no.copy()
        after_flag[after[flagged & ~last]] = True
        final = bare & (last | flagged | after_flag)
        if not self._allows_missing and (stray := bare & ~final).any():
            raise self._refuse(int(rows["row"][stray.argmax()]), "action")
        to_final = final[after] & ~last & ~final

        # A closed episode waits one round, in case its final state is in the next chunk.
        closed = last & (flagged | (final & (after_flag | (not self._allows_missing))))
        closed &= self._has_episodes
        waits = last & (not at_end)
        waits[:n_old] &= ~closed[:n_old]
        if "time" in rows and self._has_episodes:
            self._closed.append(rows["series"][last & ~waits])
        waits |= to_final & waits[after]
        done = ~waits

        linked = ~last & ~final & (~flagged | to_final)
        gap = self._check_times(rows, after, ~last, linked & done)
        if "terminated" in rows:
            ended = terminated | (to_final & ~gap & terminated[after])
        else:
            cut = truncated | (to_final & truncated[after])
            ended = (last | (to_final & ~gap)) & ~cut & self._has_episodes
        next_state = np.where(linked & ~gap, rows["state"][after], np.int32(EMPTY))
        lacks = rows.get("lacks", no)
        kept = done & ~lacks & (ended | (next_state != EMPTY))

        unexplained = done & ~kept
        for cause, marked in ((FINAL, final), (MISSING, lacks), (GAP, gap), (UNFINISHED, ~linked)):
            self.left_out[cause] += int(np.count_nonzero(unexplained & marked))
            unexplained &= ~marked
        self.left_out[MISSING] += int(np.count_nonzero(unexplained))
        self.n_series += int(np.count_nonzero(done & (last | flagged | final) & ~to_final))
        steps = {name: rows[name] for name in STEP if name in rows}
        steps |= {"next_state": next_state, "terminated": ended}
        n_open = int(np.count_nonzero(waits & last & ~closed))
        return select(steps, kept), select(rows, np.flatnonzero(waits)), n_open

    def _check_times(self, rows: Rows, after: np.ndarray, continues: Flags, linked: Flags) -> Flags:
        """Which of the linked rows come before a gap. Time must rise within a series."""
        for name in (name for name in rows if name.startswith("clock")):
            if (falls := linked & (rows[name][after] < rows[name])).any():
                self.falls.setdefault(name, int(rows["row"][after[falls.argmax()]]))
        gap = np.zeros_like(linked)
        if "time" in rows:
            now, then = rows["time"], rows["time"][after]
            if (then < now).any():
                raise OutOfOrder
            if (twice := continues & (then == now)).any():
                raise self._refuse(int(rows["row"][after[twice.argmax()]]), "time")
            gap[linked] = self._spacing.gaps(now[linked], then[linked], self._are_dates())
        return gap


def _following(series: np.ndarray) -> tuple[np.ndarray, Flags]:
    """The position of each row's successor in its series, or its own; and which rows have none."""
    group = pd.factorize(series)[0]
    after = np.arange(len(series))
    if (group[1:] >= group[:-1]).all():
        after[:-1] += group[1:] == group[:-1]
    else:
        order = stable_order(group)
        group = group[order]
        after[order[:-1]] = np.where(group[1:] == group[:-1], order[1:], order[:-1])
    return after, after == np.arange(len(series))


def in_time_order(rows: Rows) -> Rows:
    """Each series in one piece and in order; the series in the order of their first times."""
    group = pd.factorize(rows["series"])[0]
    first = np.full(group.max(initial=-1) + 1, np.inf)
    np.minimum.at(first, group, rows["time"])
    rank = np.argsort(np.argsort(first, kind="stable"))
    order = np.argsort(rows["time"], kind="stable")
    order = order[stable_order(rank[group[order]])]
    return {name: rows.pop(name)[order] for name in list(rows)}
