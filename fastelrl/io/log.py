"""A log, as rows or as counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from fastelrl.io.columns import Columns
from fastelrl.io.options import Bins, Missing, Options
from fastelrl.io.summary import Summary
from fastelrl.mdp import Counts, Transitions
from fastelrl.mdp.labels import Label, bins_of
from fastelrl.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from fastelrl.io.reader import Reader
    from fastelrl.io.rows import Rows

Experience = TypeVar("Experience", Transitions, Counts)
Table: TypeAlias = "PathLike | pd.DataFrame"


@dataclass(frozen=True, eq=False, repr=False)
class Log(Generic[Experience]):
    """The experience of each task, and the labels of the codes that they share.

    States and actions are in natural order (2 before 10), whatever the order of the rows. So are
    the tasks of a log with `time`; other logs' are in the order met.

    Attributes:
        n_rows: The number of steps.
        summary: The `columns` that were read and those `ignored`, `n_series`, `n_endings`, and the
            rows that were `left_out`, by cause.
    """

    tasks: dict[Label, Experience]
    states: tuple[Label, ...]
    actions: tuple[Label, ...]
    n_rows: int
    has_rewards: bool
    summary: Summary | None = None

    @property
    def bins(self) -> dict[str, tuple[float, ...]]:
        """The edges of each column that was read in bins."""
        return bins_of(self.states, self.actions)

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
    bins: Bins | None = None,
    missing: Missing | None = None,
    max_gap: float | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Log[Transitions]:
    """Reads a table of steps, and gives each task's `Transitions` in order.

    The columns are `task`, `state`, `action`, `next_state` and, if the log has them, `reward` and
    `terminated`. Without `next_state`, it is taken from the next row of the same task, `unit` and
    `episode`: in the order of `time` if that is named, and up to a `terminated` or `truncated` row.
    A `time` that runs on across a task's episodes is kept, and gives the rows their `periods`.

    Args:
        source: A DataFrame, or the path of an .xlsx workbook, a Parquet file or folder, or a text
            file. Text is separated by commas, tabs, semicolons or bars, and may be packed as .gz,
            .bz2, .xz or .zip.
        columns: {our name: the log's}, for columns that go by other names; None leaves one out.
            A list gives a state, action or task several columns, and its labels are then tuples.
        bins: {heading: a number of bins of equal count, or their edges}, for continuous columns
            of the state or action. For a later log, give `learner.bins`.
        missing: The texts that mark a missing value, besides an empty cell. Steps that touch one
            are left out, and counted in `summary`. By default they are refused.
        max_gap: The longest interval between two linked rows, in days if the times are dates. By
            default one and a half periods in a regular series, and otherwise no limit.
        date_format: Such as "%d/%m/%Y", for dates that do not show how they are written.
        sheet: Of a workbook that has several logs.
        encoding: Of a text file.
        decimal: "." or ",", for the rare log whose numbers could be read with either.
        progress: Called with the number of rows in each chunk that has been read.
    """
    reader = _open(**locals())
    from fastelrl.io.rows import join, select, spans, stable_order

    rows = reader.read(lambda steps: join(list(steps)), ordered=True)
    (tasks, states, actions), summary = reader.numberings(), reader.summary()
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
        rows["when"] if summary.is_timed else None,
    )
    parts = (everything[span] for span in spans(task, len(tasks.labels)))
    by_task = dict(zip(tasks.labels, parts, strict=True))
    return Log(by_task, states.labels, actions.labels, len(task), "reward" in rows, summary)


def count_log(
    source: Table,
    *,
    columns: Columns | None = None,
    bins: Bins | None = None,
    missing: Missing | None = None,
    max_gap: float | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Log[Counts]:
    """As `read_log`, but keeps only each task's `Counts`, so the log may be larger than memory.

    Learners take these in place of the rows, and learn the same from them. Only rows that are out
    of the order of their `time` are held in memory, to be sorted.
    """
    reader = _open(**locals())
    from fastelrl.io.tally import tally

    return _counted(reader, [reader.read(tally, ordered=False)], has_periods=True)[0]


def count_apart(source: Table, *, share: float, seed: int, **options: Any) -> list[Log[Counts]]:
    """As `count_log`, twice: of most steps, and of a random `share` that is held out from them."""
    from fastelrl.io.rows import length, select
    from fastelrl.io.tally import tally

    def marked(chunks: Iterator["Rows"]) -> Iterator["Rows"]:
        """Each task stands for two, and the odd one is held out. Neither has periods."""
        rng = np.random.default_rng(seed)
        for steps in chunks:
            steps.pop("when", None)
            yield steps | {"task": 2 * steps["task"] + (rng.random(length(steps)) < share)}

    reader = _open(source, **options)
    (totals,) = reader.read(lambda chunks: tally(marked(chunks)), ordered=False)
    totals["task"], held = np.divmod(totals["task"], 2)
    parts = [[select(totals, held == part)] for part in (0, 1)]
    return _counted(reader, parts, has_periods=False)


def _open(source: Table, **options: Any) -> "Reader":
    from fastelrl.io.reader import Reader

    return Reader(source, Options(**options))


def _counted(
    reader: "Reader", parts: list[list["Rows"]], *, has_periods: bool
) -> list[Log[Counts]]:
    """A log from each result of `tally`."""
    from fastelrl.io.tally import split_by_task

    (tasks, states, actions), summary = reader.numberings(), reader.summary()
    logs, is_timed = [], has_periods and summary.is_timed
    for shares in parts:
        n_rows = sum(int(totals["cell"]["count"].sum()) for totals in shares)
        by_task = split_by_task(shares, tasks, states, actions, reader.has_rewards, is_timed)
        logs.append(
            Log(by_task, states.labels, actions.labels, n_rows, reader.has_rewards, summary)
        )
    return logs
