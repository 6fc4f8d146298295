"""Chunks of cells to checked rows of codes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import Flags
from fastelrl.io import cells
from fastelrl.io.bins import Histogram
from fastelrl.io.cells import EMPTY, UNREADABLE, CellError, Numbers
from fastelrl.io.columns import FLAGS, REQUIRED, plain
from fastelrl.io.labels import Labels, Levels
from fastelrl.io.rows import Rows, select
from fastelrl.io.sources import Chunk, Source
from fastelrl.io.times import Clock, Reread

MISSING_OPTION = (
    "to leave out such steps, use the `missing` option (--missing '' on the command line)"
)
EMPTY_CELL = f"a value is needed, but the cell is empty; {MISSING_OPTION}"
MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses nothing


class Decoder:
    """Rows have `row`, their number in the table, and a column for each role. Besides:

    - `series`: a key for the task, unit and episode together;
    - `lacks`: a cell that the step needs is missing;
    - `bare`: the row has a state, no action, and no reward but 0;
    - `clock N`: the time in the ignored column at position N.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._layout, options = source, source.layout, source.options
        self._missing = options.missing or frozenset()
        presumed = "," if source.separator == ";" else "."
        self._numbers = {
            at: Numbers(options.decimal, presumed, self._missing) for at in self._layout.positions()
        }
        self.labels = {role: self._new_labels(role) for role in REQUIRED}
        self.labels["next_state"] = self.labels["state"]
        self.clocks = {at: Clock(self._numbers[at], None) for at in self._layout.clocks}
        for at in self._layout.positions("time"):
            self.clocks[at] = Clock(self._numbers[at], options.date_format)
        self.n_unplaced = 0

    def _new_labels(self, role: str) -> Labels:
        columns = [Levels(str(name).strip(), self._missing) for name in self._layout.headings(role)]
        if not columns:  # the log has only one, which goes by the name of its role
            columns = [Levels("")]
            columns[0].code(role)
        return Labels(columns)

    def levels(self, *roles: str) -> Iterator[tuple[int, Levels]]:
        """The position and the levels of each column of these roles."""
        for role in roles:
            yield from zip(
                self._layout.roles.get(role, []), self.labels[role].columns, strict=False
            )

    def set_bins(self, chunks: Callable[[], Iterable[Chunk]]) -> None:
        """Reads the whole log for those that are to be of equal count."""
        wanted = self._source.binned()
        histograms = {at: Histogram() for at, bins in wanted.items() if isinstance(bins, int)}
        for chunk, numbers in self.with_data(chunks()) if histograms else ():
            for at, histogram in histograms.items():
                histogram.add(self._read(self._numbers[at].read, chunk, at, numbers))
        for at, levels in self.levels("state", "action"):
            if (bins := wanted.get(at)) is not None:
                levels.set_edges(histograms[at].edges(bins) if isinstance(bins, int) else bins)

    def decode(self, chunks: Iterable[Chunk]) -> Iterator[Rows]:
        self.n_unplaced = 0
        for chunk, numbers in self.with_data(chunks):
            yield self._decode(chunk, numbers)

    def with_data(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """All but blank rows, and the header that comes again where files were joined."""
        start = 0
        for chunk in chunks:
            numbers = np.arange(start, start + len(next(iter(chunk.values()))))
            start += len(numbers)
            kept = ~(self._rows_like(chunk, lambda _: "") | self._rows_like(chunk, self._heading))
            if not kept.all():
                chunk, numbers = {at: column[kept] for at, column in chunk.items()}, numbers[kept]
            if len(numbers):
                yield chunk, numbers

    def _heading(self, at: int) -> str | None:
        heading = self._layout.header[at]
        return plain(heading) if isinstance(heading, str) and not heading.isdigit() else None

    def _rows_like(self, chunk: Chunk, text_at: Callable[[int], str | None]) -> Flags:
        """Which rows have the given text in every column, case and spacing aside."""
        like = np.zeros(len(next(iter(chunk.values()))), bool)
        if any(
            column.dtype.kind in "biu" or (column.dtype.kind == "f" and not column.hasnans)
            for column in chunk.values()
            if isinstance(column.dtype, np.dtype)
        ):
            return like
        rows: Any = slice(None)
        for at in sorted(chunk, key=lambda at: at not in self._layout.positions("action")):
            like[rows] = cells.translate(chunk[at].iloc[rows], _is_text(text_at(at)))
            if not len(rows := np.flatnonzero(like)):
                break
        return like

    def _read(self, read: Callable, chunk: Chunk, at: int, numbers: np.ndarray) -> np.ndarray:
        try:
            return read(chunk[at])
        except CellError as error:
            position, cause = error.args
            raise self._source.refusal(int(numbers[position]), at, cause) from None

    def _decode(self, chunk: Chunk, numbers: np.ndarray) -> Rows:
        layout, rows = self._layout, {"row": numbers}
        empty: dict[str, dict[int, Flags]] = {role: {} for role in layout.roles}
        for role, labels in self.labels.items():
            columns = []
            for at, levels in self.levels(role):
                if levels.column.edges is None:
                    columns.append(levels.encode(chunk[at]))
                else:
                    values = self._read(self._numbers[at].read, chunk, at, numbers)
                    columns.append(levels.encode_numbers(values))
                empty[role][at] = columns[-1] == EMPTY
            if columns or role in REQUIRED:
                rows[role] = labels.combine(columns or [np.zeros(len(numbers), np.int32)])
        for role, readers in (("reward", self._numbers), ("time", self.clocks)):
            for at in layout.positions(role):
                rows[role] = self._read(readers[at].read, chunk, at, numbers)
                empty[role][at] = np.isnan(rows[role])
        for role in FLAGS:
            for at in layout.positions(role):
                flags = self._read(self._flags, chunk, at, numbers)
                rows[role], empty[role][at] = flags == 1, flags == EMPTY
        if layout.flags_timeouts_too and "truncated" in rows:
            rows["terminated"] &= ~rows["truncated"]
        if layout.links_rows or "time" in rows:
            rows["series"] = rows["task"].astype(np.uint64)
            for role in ("unit", "episode"):
                for at in layout.positions(role):
                    keys, empty[role][at] = self._keys(chunk[at])
                    rows["series"] = rows["series"] * MIXER + keys
        for at in layout.clocks:
            rows[f"clock {at}"] = self._watch(at, chunk[at])
        return self._mark_missing(rows, empty)

    def _flags(self, column: pd.Series) -> np.ndarray:
        flags = cells.translate(column, lambda value: cells.as_flag(value, self._missing))
        if (unreadable := flags == UNREADABLE).any():
            (value,) = column[unreadable][:1].tolist()
            cause = f"{value!r} is not true, false, yes, no, 1 or 0"
            raise CellError(int(unreadable.argmax()), cause)
        return flags

    def _keys(self, column: pd.Series) -> tuple[np.ndarray, Flags]:
        """64-bit hashes, as a long log has too many episodes to keep their names; and the gaps."""
        codes, values = cells.distinct(column)
        texts = [str(cells.as_label(value)) for value in values]
        keys, absent = (
            pd.util.hash_array(np.array(some, object), categorize=False)
            for some in (texts, ["", *self._missing])
        )
        return keys.take(codes), np.isin(keys, absent).take(codes)

    def _watch(self, at: int, column: pd.Series) -> np.ndarray:
        """An ignored column need not hold times at all."""
        with suppress(CellError, Reread, TypeError, KeyError):
            clock = self.clocks.pop(at)
            times = clock.read(column)
            self.clocks[at] = clock
            return times
        return np.full(len(column), np.nan)

    def _mark_missing(self, rows: Rows, empty: dict[str, dict[int, Flags]]) -> Rows:
        """Refuses a missing cell, unless the user has said that there are some."""
        layout, no = self._layout, np.zeros(len(rows["row"]), bool)
        empty.pop("truncated", None)  # Gym sets it only on the step where time ran out
        bare = no
        if layout.links_rows and (decision := empty.get("action") or empty.get("reward")):
            bare = np.logical_and.reduce([*decision.values(), rows["state"] != EMPTY])
            rows["bare"] = bare = bare & ~(np.abs(rows.get("reward", 0)) > 0)
        excused = dict.fromkeys(("action", "reward", "terminated"), bare)
        excused["next_state"] = rows.get("terminated", no)
        lacks, unplaced = bare.copy(), no.copy()
        for role, columns in empty.items():
            places = role in ("task", "unit", "episode", "time")
            for at, absent in columns.items():
                if not (absent := absent & ~excused.get(role, no)).any():
                    continue
                # Without times, the rows on either side of an unplaced one would be linked.
                if not self._missing or (places and layout.links_rows and "time" not in rows):
                    cause = _cause(role, bool(self._missing))
                    raise self._source.refusal(int(rows["row"][absent.argmax()]), at, cause)
                lacks |= absent
                unplaced |= absent & places
        rows["lacks"] = lacks
        self.n_unplaced += int(unplaced.sum())
        return select(rows, ~unplaced) if unplaced.any() else rows


def _is_text(text: str | None) -> Callable[[Any], bool]:
    if text:
        return lambda value: isinstance(value, str) and plain(value) == text
    return lambda value: cells.as_label(value) == text


def _cause(role: str, allows_missing: bool) -> str:
    if allows_missing:
        return f"the {role} is missing, so it is not known which rows this one lies between"
    if role == "next_state":
        return f"the cell is empty, but the row is not marked as terminated; {MISSING_OPTION}"
    if role == "reward":
        return f"a number is needed, but the cell is empty or NaN; {MISSING_OPTION}"
    return EMPTY_CELL
