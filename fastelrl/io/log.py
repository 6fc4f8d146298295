"""A log, as rows or as counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import numpy as np

from fastelrl.io.columns import Columns
from fastelrl.mdp import Counts, Transitions
from fastelrl.mdp.labels import Label
from fastelrl.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

Experience = TypeVar("Experience", Transitions, Counts)
Table: TypeAlias = "PathLike | pd.DataFrame"


@dataclass(frozen=True, eq=False, repr=False)
class Log(Generic[Experience]):
    """The experience of each task, in the order met, and the labels of the codes that they share.

    States and actions are in natural order (2 before 10), whatever the order of the rows.
    """

    tasks: dict[Label, Experience]
    states: tuple[Label, ...]
    actions: tuple[Label, ...]
    n_rows: int
    has_rewards: bool

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return (
            f"Log({self.n_rows:,} rows, {len(self.tasks):,} tasks, "
            f"{self.n_states:,} states, {self.n_actions:,} actions)"
        )


def read_log(
    source: Table,
    *,
    columns: Columns | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Log[Transitions]:
    """Reads a table of steps, and gives each task's `Transitions` in the order of the rows.

    The columns are `task`, `state`, `action`, `next_state` and, if the log has them, `reward` and
    `terminated`. Without `next_state`, it is taken from the next row of the same `episode`.

    Args:
        source: A DataFrame, or the path of a Parquet file or a text file. Text is separated by
            commas, tabs, semicolons or bars, and may be packed as .gz, .bz2, .xz or .zip.
        columns: {our name: the log's}, for columns that go by other names; None leaves one out.
        encoding: Of a text file.
        decimal: "." or ",", for the rare log whose rewards could be read with either.
        progress: Called with the number of rows in each chunk that has been read.
    """
    from fastelrl.io.reader import Reader
    from fastelrl.io.rows import join, select, spans, stable_order

    reader = Reader(source, columns, encoding, decimal, progress)
    rows = join(list(reader))
    tasks, states, actions = reader.numberings()
    if "row" in rows:
        rows = select(rows, np.argsort(rows.pop("row"), kind="stable"))
    task = tasks.codes.take(rows.pop("task"))
    rows = select(rows, stable_order(task))
    everything = Transitions.from_parts(
        states.codes.take(rows["state"]),
        actions.codes.take(rows["action"]),
        rows.get("reward"),
        states.codes.take(rows["next_state"]),
        rows["terminated"],
        states.labels,
        actions.labels,
    )
    parts = (everything[span] for span in spans(task, len(tasks.labels)))
    by_task = dict(zip(tasks.labels, parts, strict=True))
    return Log(by_task, states.labels, actions.labels, len(task), "reward" in rows)


def count_log(
    source: Table,
    *,
    columns: Columns | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Log[Counts]:
    """As `read_log`, but keeps only each task's `Counts`, so the log may be larger than memory.

    Learners take these in place of the rows, and learn the same from them.
    """
    from fastelrl.io.reader import Reader
    from fastelrl.io.tally import split_by_task, tally

    reader = Reader(source, columns, encoding, decimal, progress)
    totals = tally(reader)
    tasks, states, actions = reader.numberings()
    by_task = split_by_task(totals, tasks, states, actions)
    n_rows = int(totals["count"].sum())
    return Log(by_task, states.labels, actions.labels, n_rows, "mean" in totals)
