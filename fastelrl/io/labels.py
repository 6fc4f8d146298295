"""The labels of a log: codes while it is read, and their final order once it has been."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import Indices
from fastelrl.io.bins import bin_labels
from fastelrl.io.cells import EMPTY, UNREADABLE, as_label, distinct
from fastelrl.io.rows import group_numbers, one_of_each
from fastelrl.lifelong.labels import order_key
from fastelrl.mdp.labels import Column, ColumnLabels, Label, Level, levels_of

WHOLE_NUMBER = re.compile(r"-?[0-9]+(?P<point>[.,]0)?")
SIGNS_OF_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"}


@dataclass(frozen=True)
class Numbering:
    """Labels in their final order, and the final code for each of the reader's codes."""

    labels: tuple[Label, ...]
    codes: Indices


class Levels:
    """Codes for the values of one column, in the order met. Those with the same text share one."""

    def __init__(self, name: str, missing: Collection[str] = ()) -> None:
        self.column = Column(name)
        self.labels: list[Level] = []
        self._codes: dict[str, int] = dict.fromkeys(["", *missing], EMPTY)

    def code(self, value: Any) -> int:
        label = as_label(value)
        code = self._codes.setdefault(str(label), len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
        return code

    def encode(self, column: pd.Series) -> np.ndarray:
        if getattr(column.dtype, "ordered", False):
            texts = (str(as_label(value)) for value in column.cat.categories.tolist())
            order = tuple(dict.fromkeys([*(self.column.order or ()), *texts]))
            self.column = self.column._replace(order=order)
        positions, values = distinct(column)
        codes = np.fromiter(
            map(self._codes.get, map(str, values[:-1]), repeat(UNREADABLE)), np.int32
        )
        new = np.flatnonzero(codes == UNREADABLE).tolist()
        codes[new] = [self.code(values[position]) for position in new]
        return np.append(codes, np.int32(EMPTY)).take(positions)

    def set_edges(self, edges: tuple[float, ...]) -> None:
        """Makes the levels those of bins, for `encode_numbers`."""
        self.column = Column(self.column.name, bin_labels(edges), edges)
        self.labels = list(bin_labels(edges))

    def encode_numbers(self, numbers: np.ndarray) -> np.ndarray:
        bins = np.searchsorted(self.column.edges or (), numbers, side="right")
        return np.where(np.isnan(numbers), EMPTY, bins).astype(np.int32)

    def numbering(self, columns: list[list[int]], *, in_order_met: bool) -> Numbering:
        """Of the codes that occur in these columns."""
        same = self._without_points(columns)
        order = list(dict.fromkeys(same.get(code, code) for code in chain(*columns)))
        if not in_order_met:
            key = order_key(self.column.order)
            order.sort(key=lambda code: key(self.labels[code]))
        codes = np.zeros(len(self.labels), np.int32)
        codes[order] = np.arange(len(order))
        codes[list(same)] = codes[list(same.values())]
        return Numbering(tuple(self.labels[code] for code in order), codes)

    def _without_points(self, columns: list[list[int]]) -> dict[int, int]:
        """The code of 3 for that of 3.0, where a column of whole numbers was saved as floats.

        That shows in all labels having the point, or in one column having it and the other not,
        which is how pandas saves a log whose `next_state` has empty cells.
        """
        wholes = list(map(WHOLE_NUMBER.fullmatch, map(str, self.labels)))
        spelling = [whole and ("pointed" if whole["point"] else "plain") for whole in wholes]
        spellings = [{spelling[code] for code in column} for column in columns]
        all_pointed = set(chain(*spellings)) == {"pointed"}
        columns_differ = sorted([*filter(None, some)] for some in spellings) == [
            ["plain"],
            ["pointed"],
        ]
        if not (all_pointed or columns_differ):
            return {}
        pointed = (code for code in chain(*columns) if spelling[code] == "pointed")
        return {code: self.code(str(self.labels[code])[:-2]) for code in pointed}


class Labels:
    """Codes for the combinations of some columns' levels, in the order met."""

    def __init__(self, columns: Sequence[Levels]) -> None:
        self.columns = columns
        self._codes: dict[tuple[int, ...], int] = {}

    def __len__(self) -> int:
        return len(self._codes) if len(self.columns) > 1 else len(self.columns[0].labels)

    def combine(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """One code for each row's levels; `EMPTY` if any of them is."""
        if len(levels) == 1:
            return levels[0]
        group = group_numbers(*(column - EMPTY for column in levels))
        member, known = one_of_each(group), self._codes
        combinations = zip(*(column[member].tolist() for column in levels), strict=True)
        codes = [EMPTY if EMPTY in c else known.setdefault(c, len(known)) for c in combinations]
        return np.array(codes, np.int32).take(group)

    def numbering(self, used: list[np.ndarray], *, in_order_met: bool) -> Numbering:
        """Of the codes that occur in each of one or two roles, such as state and next state."""
        columns = [levels.column for levels in self.columns]
        if len(columns) == 1:
            sole = self.columns[0].numbering([u.tolist() for u in used], in_order_met=in_order_met)
            return Numbering(ColumnLabels(sole.labels, [c for c in columns if c.name]), sole.codes)
        table = np.array(list(self._codes), np.intp).reshape(-1, len(columns))
        parts = [
            levels.numbering([np.unique(of[u]).tolist() for u in used], in_order_met=False)
            for levels, of in zip(self.columns, table.T, strict=True)
        ]
        met = np.unique(np.concatenate(used))
        places = np.column_stack([p.codes[of[met]] for p, of in zip(parts, table.T, strict=True)])
        places, first, code = np.unique(places, return_index=True, return_inverse=True, axis=0)
        order = np.argsort(first) if in_order_met else np.arange(len(first))
        codes = np.zeros(len(table), np.int32)
        codes[met] = np.argsort(order)[code.ravel()]
        cells = (
            [p.labels[i] for i in of] for p, of in zip(parts, places[order].T.tolist(), strict=True)
        )
        return Numbering(ColumnLabels(zip(*cells, strict=True), columns), codes)


def _columns(labels: Iterable[Label]) -> list[dict[Level, None]]:
    return [dict.fromkeys(cells) for cells in zip(*map(levels_of, labels), strict=False)]


def warn_of_lookalikes(labels: Iterable[Label], noun: str) -> None:
    """Points out two levels that differ only in case, width, or a point or `.0` at the end."""
    for levels in _columns(labels):
        seen: dict[str, Level] = {}
        for level in levels:
            key = unicodedata.normalize("NFKC", str(level)).casefold()
            if (twin := seen.setdefault(key.removesuffix(".0").rstrip("."), level)) != level:
                warnings.warn(f"{twin!r} and {level!r} are read as two {noun}s", stacklevel=5)
                return


def warn_of_missing(labels: Iterable[Label], noun: str) -> None:
    """Points out a level that programs write for a missing value."""
    for level in chain(*_columns(labels)):
        if isinstance(level, str) and level.casefold() in SIGNS_OF_MISSING:
            warnings.warn(
                f"{level!r} is read as a label of the {noun}; if it marks a missing value, say so "
                f"with missing=[{level!r}] (--missing {level} on the command line)",
                stacklevel=5,
            )
            return
