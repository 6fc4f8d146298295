"""Cells to labels, numbers and flags. Each distinct value is looked at once."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import MAX_MAGNITUDE
from fastelrl.io.rows import FEW, one_of_each
from fastelrl.mdp.labels import Label

EMPTY, UNREADABLE = -1, -2
FLAGS = {
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), 0),
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), 1),
    "": EMPTY,
}


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
MINUS = str.maketrans("\u2212\u2013", "--")


class CellError(Exception):
    """A cell that cannot be read: its position in the column, and the cause."""


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """`values[codes]` is the column, with None for what is missing."""
    if column.dtype != object:
        codes, values = pd.factorize(column, size_hint=FEW)
        return codes, [*values.tolist(), None]
    # The parser gives equal cells one object, and addresses are quicker to hash than text.
    objects = column.to_numpy()
    by_address, _ = pd.factorize(np.frombuffer(objects.tobytes(), np.intp), size_hint=FEW)
    try:
        codes, values = pd.factorize(objects[one_of_each(by_address)])
    except TypeError as error:
        raise TypeError(f"column {column.name!r} must hold single values: {error}") from None
    return codes.take(by_address), [*values.tolist(), None]


def as_label(value: Any) -> Label:
    """Whole numbers become ints, and all else text, trimmed and with its accents composed."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.rstrip("\0").strip())
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return int(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    return "" if value is None else str(value)


def translate(column: pd.Series, convert: Callable[[Any], int]) -> np.ndarray:
    codes, values = distinct(column)
    return np.fromiter(map(convert, values), np.int32, len(values)).take(codes)


def as_flag(value: Any) -> int:
    return FLAGS.get(str(as_label(value)).lower(), UNREADABLE)


def _value(text: str, mark: str) -> float:
    return float(re.sub(rf"[^\deE+{mark}-]", "", text).replace(",", "."))


class Numbers:
    """Reads a column of numbers, all with one decimal mark: the first that is beyond doubt."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark

    def read(self, column: pd.Series, presumed: str) -> np.ndarray:
        """Finite floats. `presumed` is the mark for a number like 1.234 until one is known."""
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(np.float64, na_value=np.nan)
        else:
            codes, values = distinct(column)
            numbers = np.array(self._parse(values, presumed)).take(codes)
        if not (finite := np.abs(numbers) <= MAX_MAGNITUDE).all():
            position = int(finite.argmin())
            raise CellError(position, self._fault(column.iloc[position : position + 1]))
        if self.mark is None and (numbers != np.rint(numbers)).any():
            self.mark = presumed
        return numbers

    def _parse(self, values: list[Any], presumed: str) -> list[float]:
        if self.mark is None:
            texts = map(_number_text, values)
            readable = ([m for m in NUMBER if NUMBER[m].fullmatch(text)] for text in texts)
            self.mark = next((marks[0] for marks in readable if len(marks) == 1), None)
        mark = self.mark or presumed
        other = "," if mark == "." else "."
        with suppress(TypeError, ValueError):  # the usual case, all at once
            joined = "|".join(values[:-1])
            if re.fullmatch(rf"[0-9{mark}eE|+-]+", joined) and joined.count("|") == len(values) - 2:
                return [*map(float, joined.replace(mark, ".").split("|")), math.nan]
        numbers = []
        for value in values:
            text = _number_text(value)
            if isinstance(value, float):
                numbers.append(value)
            elif not NUMBER[mark].fullmatch(text) or (other in text and self.mark is None):
                numbers.append(math.nan)
            else:
                numbers.append(_value(text, mark))
        return numbers

    def _fault(self, cell: pd.Series) -> str:
        codes, values = distinct(cell)
        value = values[codes[0]]
        text = _number_text(value)
        marks = [mark for mark in NUMBER if NUMBER[mark].fullmatch(text)]
        if not text:
            return "a number is needed, but the cell is empty or NaN"
        if self.mark is None and len({_value(text, mark) for mark in marks}) == 2:
            return (
                f"{value!r} could be {_value(text, '.'):g} or {_value(text, ','):g}; "
                "give the decimal mark with the `decimal` option (--decimal on the command line)"
            )
        if marks and self.mark is not None and self.mark not in marks:
            return f"{value!r} does not fit the column's decimal mark, {self.mark!r}"
        return (
            f"{value!r} is not a number of at most {MAX_MAGNITUDE:g} in size"
            if marks
            else f"{value!r} is not a finite number"
        )


def _number_text(value: Any) -> str:
    if value is None:
        return ""
    text = str(value).strip()
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(MINUS)
