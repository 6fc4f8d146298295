"""Chunks of cells to checked rows of codes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl.io import cells
from fastelrl.io.cells import EMPTY, UNREADABLE, CellError
from fastelrl.io.columns import Columns, check_columns
from fastelrl.io.episodes import link_steps
from fastelrl.io.labels import Labels, Numbering, warn_of_lookalikes
from fastelrl.io.rows import Rows, select
from fastelrl.io.sources import Chunk, open_source

SOLE_TASK = "task"


class Reader:
    """Iterates over a log's rows, a chunk at a time; afterwards `numberings` names their codes."""

    def __init__(
        self,
        source: Any,
        columns: Columns | None,
        encoding: str,
        decimal: str | None,
        progress: Callable[[int], object] | None,
    ) -> None:
        if decimal is not None:
            checks.one_of("decimal", decimal, (".", ","))
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"encoding: {encoding!r} is not a known text encoding") from None
        self._source = open_source(source, check_columns(columns), encoding, decimal)
        self._progress = progress
        self._rewards = cells.Numbers(decimal)
        self._labels = {role: Labels() for role in ("task", "state", "action")}
        self._labels["next_state"] = self._labels["state"]
        self._used = {role: np.zeros(0, bool) for role in self._labels}

    def __iter__(self) -> Iterator[Rows]:
        return link_steps(self._checked_rows())

    def numberings(self) -> tuple[Numbering, Numbering, Numbering]:
        """Of the tasks in the order met, and of the states and actions in natural order."""
        return self._number("task"), self._number("state", "next_state"), self._number("action")

    def _number(self, role: str, *others: str) -> Numbering:
        columns = [np.flatnonzero(self._used[name]).tolist() for name in (role, *others)]
        numbering = self._labels[role].numbering(columns, in_order_met=role == "task")
        warn_of_lookalikes(numbering.labels, role)
        return numbering

    def _checked_rows(self) -> Iterator[Rows]:
        start = n_rows = 0
        for chunk in self._source.chunks():
            size = len(chunk["state"])
            rows = self._decode(chunk, np.arange(start, start + size))
            start += size
            if self._progress:
                self._progress(size)
            if len(rows["state"]):
                n_rows += len(rows["state"])
                yield rows
        if not n_rows:
            raise ValueError(f"{self._source.name} has a header, but no rows")

    def _decode(self, chunk: Chunk, numbers: np.ndarray) -> Rows:
        rows = {"row": numbers}
        for role, column in chunk.items():
            if role in self._labels:
                rows[role] = self._labels[role].encode(column)
            elif role in ("terminated", "truncated"):
                rows[role] = cells.translate(column, cells.as_flag)
            elif role == "episode":
                episodes = Labels()
                codes = episodes.encode(column)
                rows[role] = np.array([*map(str, episodes.labels), ""], object).take(codes)
        wanted = self._rows_with_data(chunk, rows)
        rows = select(rows, wanted)

        def refuse(bad: np.ndarray, role: str, cause: str) -> None:
            if bad.any():
                position = int(bad.argmax())
                value = chunk[role].iloc[wanted].iloc[position : position + 1].tolist()[0]
                raise self._source.refusal(int(rows["row"][position]), role, cause.format(value))

        for role in ("task", "state", "action", "terminated", "truncated", "episode"):
            if role in rows:
                refuse(_is_empty(rows[role]), role, "a value is needed, but the cell is empty")
        for role in ("terminated", "truncated"):
            if role in rows:
                refuse(rows[role] == UNREADABLE, role, "{!r} is not true, false, yes, no, 1 or 0")
                rows[role] = rows[role] == 1
        if "next_state" in rows:
            ended = rows.setdefault("terminated", np.zeros(len(rows["row"]), bool))
            cause = "the cell is empty, but the row is not marked as terminated"
            refuse((rows["next_state"] == EMPTY) & ~ended, "next_state", cause)
        if "reward" in chunk:
            presumed = "," if self._source.separator == ";" else "."
            try:
                rows["reward"] = self._rewards.read(chunk["reward"].iloc[wanted], presumed)
            except CellError as error:
                position, cause = error.args
                raise self._source.refusal(int(rows["row"][position]), "reward", cause) from None
        if "task" not in rows:
            rows["task"] = np.full(len(rows["row"]), self._labels["task"].code(SOLE_TASK), np.int32)
        self._note_labels(rows)
        if "next_state" in rows and (unknown := rows["next_state"] == EMPTY).any():
            rows["next_state"][unknown] = rows["state"][unknown]
        return rows

    def _rows_with_data(self, chunk: Chunk, rows: Rows) -> np.ndarray | slice:
        """All but blank rows, and the header that comes again where files were joined."""
        skipped = rows["state"] == EMPTY
        if skipped.any():
            for column in chunk.values():
                blank = cells.translate(column[skipped], lambda value: cells.as_label(value) == "")
                skipped[skipped] = blank == 1
        headings = {
            role: self._labels[role].find(heading)
            for role, heading in self._source.headings.items()
            if role in self._labels and isinstance(heading, str) and not heading.isdigit()
        }
        if {"state", "action"} <= headings.keys() and None not in headings.values():
            skipped |= np.all([rows[role] == code for role, code in headings.items()], axis=0)
        return np.flatnonzero(~skipped) if skipped.any() else slice(None)

    def _note_labels(self, rows: Rows) -> None:
        for role in self._labels.keys() & rows.keys():
            used = np.zeros(len(self._labels[role].labels) + 1, bool)  # the last is for EMPTY
            used[: len(self._used[role])] = self._used[role]
            used[rows[role]] = True
            self._used[role] = used[:-1]


def _is_empty(column: np.ndarray) -> np.ndarray:
    return column == ("" if column.dtype == object else EMPTY)
