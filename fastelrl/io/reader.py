"""A table to steps: decoded, put in order and linked."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fastelrl.io import cautions, sources
from fastelrl.io.cells import EMPTY
from fastelrl.io.columns import advice
from fastelrl.io.decoding import EMPTY_CELL, Decoder
from fastelrl.io.episodes import MISSING, STEP, Linker, OutOfOrder, in_time_order
from fastelrl.io.labels import Numbering, warn_of_lookalikes, warn_of_missing
from fastelrl.io.options import Options
from fastelrl.io.rows import Rows, join, length, select
from fastelrl.io.sources import Chunk, ExcelSource, FrameSource, ParquetSource, Source
from fastelrl.io.spacing import Spacing
from fastelrl.io.summary import Summary
from fastelrl.io.text import TextSource
from fastelrl.io.timeline import Rises, Starts
from fastelrl.io.times import Reread

Result = TypeVar("Result")
# Before the end of a log, only this many levels show a column to be an id.
LEVELS_FOR_EARLY_REFUSAL = 2**20


def open_source(source: Any, options: Options) -> Source:
    if isinstance(source, pd.DataFrame):
        return FrameSource(source, options)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return ExcelSource(path, options)
    if options.sheet is not None:
        raise ValueError(f"sheet is {options.sheet!r}, but {path} is not an .xlsx workbook")
    if path.suffix.lower() in (".parquet", ".pq") or path.is_dir():
        return ParquetSource(path, options)
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise ValueError(f"{path} is a kind of workbook that is not read: save it as .xlsx or CSV")
    return TextSource(path, options)


class Reader:
    """Streams a log's steps to a consumer. Afterwards `numberings` names their codes.

    Steps may have `when`, their time, which counts only if the `summary` then says `is_timed`.

    It assumes that the rows are in order of time, and that the first of them show how dates are
    written and spaced. Where a later row says otherwise, it starts again.
    """

    def __init__(self, source: Any, options: Options) -> None:
        self._source, self._options = open_source(source, options), options
        self._n_reported = 0
        chunks = self._source.chunks()
        if (first := next(chunks, None)) is None:
            raise self._no_rows()
        self._layout = self._source.layout
        self._unread: Iterable[Chunk] | None = chain([first], chunks)
        self._kept: list[Chunk] | None = None
        counts_bins = any(isinstance(bins, int) for bins in options.bins.values())
        if not self._source.can_rewind and ("time" in self._layout.roles or counts_bins):
            self._kept = list(self._unread)
        self._decoder, self._spacing = Decoder(self._source), Spacing(options.max_gap)
        self._decoder.set_bins(lambda: self._chunks(report=False))
        self._sorts = False

    def read(self, consume: Callable[[Iterator[Rows]], Result], *, ordered: bool) -> Result:
        """`consume` may be called again. If `ordered`, steps come in order, or else have `row`."""
        layout = self._layout
        self._sorts = ordered and "time" in layout.roles and not layout.links_rows
        while True:
            try:
                result = consume(self._steps())
                self._settle()
                break
            except OutOfOrder:
                self._sorts = True
            except Reread:
                continue
        self._check_repeats(0)
        if not self._n_steps:
            causes = ", ".join(f"{n:,} {cause}" for cause, n in self.summary().left_out.items())
            raise ValueError(
                f"{self._source.name} gives no step, as all its rows are left out: {causes}"
            )
        falls = {int(name.split()[1]): row for name, row in self._linker.falls.items()}
        cautions.warn_of_ignored(self._source, falls)
        return result

    @property
    def has_rewards(self) -> bool:
        return "reward" in self._layout.roles

    def numberings(self) -> tuple[Numbering, Numbering, Numbering]:
        """Of the tasks, states and actions. Only tasks without times are in the order met."""
        return self._number("task"), self._number("state", "next_state"), self._number("action")

    def summary(self) -> Summary:
        layout = self._layout
        timed = [
            at
            for at, starts in self._starts.items()
            if self._rises.holds
            and not starts.time_restarts(self._n_endings, self._decoder.clocks[at].has_dates)
        ]
        used = layout.positions(*layout.roles) + timed
        left_out = self._linker.left_out + Counter({MISSING: self._decoder.n_unplaced})
        return Summary(
            {role: layout.headings(role) for role in layout.roles},
            [name for at, name in enumerate(layout.header) if at not in used and str(name).strip()],
            self._linker.n_series if layout.links_rows else None,
            self._n_endings,
            {cause: int(n_rows) for cause, n_rows in left_out.items()},
            bool(timed),
        )

    def _has_dates(self) -> bool:
        return self._decoder.clocks[self._layout.roles["time"][0]].has_dates

    def _number(self, role: str, *others: str) -> Numbering:
        used = [np.flatnonzero(self._used[name]) for name in (role, *others)]
        in_order_met = role == "task" and "time" not in self._layout.roles
        numbering = self._decoder.labels[role].numbering(used, in_order_met=in_order_met)
        warn_of_lookalikes(numbering.labels, role)
        if self._options.missing is None:
            warn_of_missing(numbering.labels, role)
        return numbering

    def _chunks(self, *, report: bool = True) -> Iterator[Chunk]:
        chunks, self._unread = self._kept or self._unread or self._source.chunks(), None
        n_rows = 0
        for chunk in chunks:
            yield chunk
            n_rows += len(next(iter(chunk.values())))
            if report and self._options.progress and n_rows > self._n_reported:
                self._options.progress(n_rows - self._n_reported)
                self._n_reported = n_rows

    def _steps(self) -> Iterator[Rows]:
        layout = self._layout
        self._used = {role: np.zeros(0, bool) for role in self._decoder.labels}
        self._n_rows = self._n_steps = self._n_endings = 0
        self._origins: np.ndarray | None = None
        time = layout.positions("time") or layout.unnamed_time(layout.clocks)
        self._starts = {at: Starts(layout, at) for at in time}  # one at most
        self._rises = Rises()
        self._spacing.restart()
        self._linker = Linker(
            self._spacing,
            "episode" in layout.roles,
            bool(self._options.missing),
            self._refusal,
            self._has_dates,
        )
        chunks = self._sorted(self._rows()) if self._sorts else self._rows()
        for steps in self._linker.link(chunks) if layout.links_rows else map(self._whole, chunks):
            self._note_labels(steps, "state", "action", "next_state")
            if (unknown := steps["next_state"] == EMPTY).any():
                steps["next_state"] = np.where(unknown, steps["state"], steps["next_state"])
            self._n_steps += length(steps)
            self._n_endings += int(np.count_nonzero(steps["terminated"]))
            yield steps

    def _rows(self) -> Iterator[Rows]:
        for rows in self._decoder.decode(self._chunks()):
            self._n_rows += length(rows)
            self._note_labels(rows, "task")
            for at, starts in self._starts.items():
                rows["when"] = (
                    rows["time"]
                    if "time" in rows
                    else self._rises.times(rows["task"], rows[f"clock {at}"])
                )
                starts.note(rows)
            self._check_repeats(LEVELS_FOR_EARLY_REFUSAL)
            yield rows
        if not self._n_rows + self._decoder.n_unplaced:
            raise self._no_rows()

    def _sorted(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        rows = in_time_order(join(list(chunks)))
        self._origins, rows["row"] = rows["row"], np.arange(length(rows))
        for start in range(0, length(rows) or 1, sources.CHUNK_CELLS):
            yield select(rows, slice(start, start + sources.CHUNK_CELLS))

    def _whole(self, rows: Rows) -> Rows:
        """The steps of rows that need no other row. With no state, each is an episode."""
        steps = {name: rows[name] for name in STEP if name in rows and name != "row"}
        steps["next_state"] = rows.get("next_state", rows["state"])
        is_bandit = "state" not in self._layout.roles
        steps["terminated"] = rows.get("terminated", np.full(length(rows), is_bandit))
        n_lacking = np.count_nonzero(rows["lacks"])
        self._linker.left_out[MISSING] += int(n_lacking)
        return select(steps, ~rows["lacks"]) if n_lacking else steps

    def _settle(self) -> None:
        """Checks, against the whole log, what was assumed from its first rows."""
        for at in self._layout.positions("time"):
            try:
                self._decoder.clocks[at].settle()
            except ValueError as error:
                heading = self._layout.header[at]
                raise ValueError(f"{self._source.name}, column {heading!r}: {error}") from None
        if not self._sorts and self._linker.has_split_episodes():
            raise OutOfOrder
        self._spacing.settle()

    def _check_repeats(self, least_levels: int) -> None:
        exempt = self._source.binned()
        for at, levels in self._decoder.levels("state", "action"):
            if at not in exempt and len(levels.labels) > least_levels:
                cautions.require_repeats(levels, self._n_rows, self._source.name)

    def _note_labels(self, rows: Rows, *roles: str) -> None:
        for role in roles:
            used = np.zeros(len(self._decoder.labels[role]) + 1, bool)  # the last is for EMPTY
            used[: len(self._used[role])] = self._used[role]
            used[rows[role]] = True
            self._used[role] = used[:-1]

    def _refusal(self, row: int, role: str) -> ValueError:
        """For a time that comes twice, or a row that lacks its action within a series."""
        row = row if self._origins is None else int(self._origins[row])
        if role != "time":
            return self._source.refusal(row, self._layout.positions(role, "reward")[0], EMPTY_CELL)
        cause = (
            "an earlier row of this task has the same time, so their order is not known. If they "
            f"are of different units or episodes, name that column with {advice('unit', 'NAME')} "
            f"or {advice('episode', 'NAME')}"
        )
        return self._source.refusal(row, self._layout.roles["time"][0], cause)

    def _no_rows(self) -> ValueError:
        return ValueError(f"{self._source.name} has a header, but no rows")
