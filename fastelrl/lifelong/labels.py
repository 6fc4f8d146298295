"""The labels of a learner's states or actions."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.mdp.labels import Column, ColumnLabels, Label, Level, columns_of, levels_of, text_of

DIGITS = re.compile("[0-9]+")
DECIMAL = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?")


class Labels:
    """Names in order of code. They match by their text."""

    def __init__(self, names: Iterable[Any] = (), columns: Iterable[Column] = ()) -> None:
        self.columns = tuple(columns)
        self.names = ColumnLabels(map(plain_label, names), self.columns)
        self.code_of = {text_of(name): code for code, name in enumerate(self.names)}
        self._last_match: tuple[object, NDArray | None] = (self, None)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def n_columns(self) -> int:
        return len(levels_of(self.names[0])) if self.names else 1

    @cached_property
    def column_levels(self) -> list[list[Level]]:
        """The distinct levels of each column, in its own order or else in natural order."""
        orders = [column.order for column in self.columns] or [None] * self.n_columns
        return [
            sorted({str(level): level for level in column}.values(), key=order_key(order))
            for column, order in zip(self._by_column, orders, strict=True)
        ]

    @cached_property
    def levels(self) -> NDArray[np.intp]:
        """(columns, names): the place of each name among the `column_levels`."""
        places = np.empty((self.n_columns, len(self)), np.intp)
        for row, column, levels in zip(places, self._by_column, self.column_levels, strict=True):
            place_of = {str(level): place for place, level in enumerate(levels)}
            row[:] = [place_of[str(level)] for level in column]
        return checks.frozen(places)

    @cached_property
    def in_order(self) -> NDArray[np.intp]:
        """The codes sorted by their levels, and not by arrival."""
        return np.lexsort(self.levels[::-1])

    @property
    def _by_column(self) -> list[Sequence[Level]]:
        return list(zip(*map(levels_of, self.names), strict=True)) or [()]

    def match(self, labels: tuple[Label, ...], what: str) -> tuple[Self, NDArray | None]:
        """These names with any new ones added, and the labels' codes, or None if those are 0, 1...

        The tasks of a log share one tuple of labels, so the last result is cached.
        """
        if labels is self._last_match[0]:
            return self, self._last_match[1]
        given = type(self)(labels, columns_of(labels))
        given.check(what, self.names[:1])
        new = [
            name
            for text, name in zip(given.code_of, given.names, strict=True)
            if text not in self.code_of
        ]
        columns = _joined_columns(self.columns, given.columns, what)
        result = self._extended(new, columns) if new or columns != self.columns else self
        codes = np.array([result.code_of[text] for text in given.code_of], np.int64)
        in_order = np.array_equal(codes, np.arange(len(codes)))
        result._last_match = (labels, None if in_order else codes)
        return result, result._last_match[1]

    def check(self, what: str, earlier: tuple[Label, ...] = ()) -> None:
        """Refuses a name that comes twice, or that has other columns than the rest."""
        if len(self.code_of) < len(self):
            twice = next(n for i, n in enumerate(self.names) if self.code_of[text_of(n)] != i)
            raise ValueError(f"{what} holds the label {twice!r} twice")
        examples = {len(levels_of(name)): name for name in (*earlier, *self.names[::-1])}
        if len(examples) > 1:
            one, other, *_ = examples.values()
            raise ValueError(
                f"the labels of {what} must all have the same columns, unlike {one!r} and {other!r}"
            )

    def _extended(self, new: list[Label], columns: tuple[Column, ...]) -> Self:
        result = type(self)((), columns)
        result.names = ColumnLabels((*self.names, *new), columns)
        result.code_of = self.code_of | {text_of(n): i for i, n in enumerate(new, len(self))}
        return result


def plain_label(name: Any) -> Label:
    """An int or a str, or a tuple of two or more of them."""
    if not isinstance(name, tuple | list):
        return _plain_level(name)
    return tuple(map(_plain_level, name)) if len(name) > 1 else _plain_level(*name or [""])


def _plain_level(level: Any) -> Level:
    return (
        level if type(level) is str else int(level) if isinstance(level, Integral) else str(level)
    )


def _joined_columns(
    known: tuple[Column, ...], given: tuple[Column, ...], what: str
) -> tuple[Column, ...]:
    """The known columns, with the order that a later log gives if that holds all their levels."""
    if not known or not given:
        return known or given
    old_names, new_names = ([column.name for column in columns] for columns in (known, given))
    if old_names != new_names and sorted(old_names) == sorted(new_names):
        raise ValueError(
            f"the columns of these {what} are {new_names}: name them in the learner's order, "
            f"{old_names}"
        )
    for old, new in zip(known, given, strict=True):
        if old.edges != new.edges:
            raise ValueError(
                f"column {new.name!r} is not in the bins that the learner has for {old.name!r}: "
                "read the log with bins=learner.bins"
            )
    return tuple(
        old._replace(order=new.order) if {*(old.order or ())} < {*(new.order or ())} else old
        for old, new in zip(known, given, strict=True)
    )


def order_key(order: Sequence[str] | None) -> Callable[[Level], tuple]:
    """Sorts the levels in `order` as it does, and then any others in natural order."""
    if order is None:
        return natural_order
    place_of = {text: place for place, text in enumerate(order)}
    return lambda level: (place_of.get(str(level), len(place_of)), natural_order(level))


def natural_order(level: Level) -> tuple:
    """Numbers by value, then text with its runs of digits by value: -1, 2, 10, s2, s10."""
    text = str(level)
    if DECIMAL.fullmatch(text):
        return 0, float(text.replace(",", ".")), text
    return 1, DIGITS.sub(lambda digits: digits[0].zfill(20), text), text
