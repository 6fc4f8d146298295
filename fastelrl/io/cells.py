"""Cells to labels, numbers and flags. Each distinct value is looked at once."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import MAX_MAGNITUDE
from fastelrl.io.rows import FEW
from fastelrl.mdp.labels import Level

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
# How `np.savetxt` writes every number, whole ones too.
SAVETXT = re.compile(r"-?[0-9]\.[0-9]{18}e[+-][0-9]{2,3}")
# How accountants write a negative number.
NEGATIVE = re.compile(r"\(\s*([0-9.,][^()]*?)\s*\)|([0-9.,][^-]*?)\s*-")
MINUS = str.maketrans("\u2212\u2013", "--")


class CellError(Exception):
    """A cell that cannot be read: its position in the column, and the cause."""


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """`values[codes]` is the column, with None for what is missing."""
    if column.dtype != object:
        codes, values = pd.factorize(column, size_hint=FEW)
        if (array := np.asarray(values)).dtype in (np.float16, np.float32):
            values = array.astype(str).astype(np.float64)  # so that 0.1 stays 0.1
        return codes, [*values.tolist(), None]
    try:
        codes, values = pd.factorize(column.to_numpy(), size_hint=FEW)
    except TypeError as error:
        raise TypeError(f"column {column.name!r} must hold single values: {error}") from None
    return codes, [*values.tolist(), None]


def as_label(value: Any) -> Level:
    """Whole numbers become ints, and all else text, trimmed and with its accents composed."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.rstrip("\0").strip().replace("\xa0", " "))
        return str(as_label(float(text))) if len(text) >= 24 and SAVETXT.fullmatch(text) else text
    if isinstance(value, float | np.floating | Decimal):
        if math.isnan(value):
            return ""
        if math.isfinite(value) and value == int(value):
            return int(value)
        return str(float(value) if isinstance(value, Decimal) else value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    return "" if value is None else str(value)


def translate(column: pd.Series, convert: Callable[[Any], int]) -> np.ndarray:
    codes, values = distinct(column)
    return np.fromiter(map(convert, values), np.int32, len(values)).take(codes)


def as_flag(value: Any, missing: Collection[str] = ()) -> int:
    text = str(as_label(value))
    return EMPTY if text in missing else FLAGS.get(text.lower(), UNREADABLE)


def _value(text: str, mark: str) -> float:
    return float(re.sub(rf"[^\deE+{mark}-]", "", text).replace(",", "."))


class Numbers:
    """Reads a column of numbers, all with one decimal mark: the first that is beyond doubt.

    `presumed` is the mark for a number like 1.234 until one is known.
    """

    def __init__(self, mark: str | None, presumed: str, missing: Collection[str]) -> None:
        self.mark, self.presumed, self.missing = mark, presumed, missing
        self._missing_numbers = [
            _value(text, ".") for text in missing if NUMBER["."].fullmatch(text)
        ]

    def read(self, column: pd.Series) -> np.ndarray:
        """Finite floats, and NaN where a cell is empty or missing."""
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(np.float64, na_value=np.nan)
        else:
            codes, values = distinct(column)
            parsed = np.array(self._parse(values))
            for at in np.flatnonzero(~np.isfinite(parsed)):
                text = str(as_label(values[at]))
                parsed[at] = np.inf if text and text not in self.missing else np.nan
            numbers = parsed.take(codes)
        if self._missing_numbers:
            numbers = np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)
        if (unreadable := np.abs(numbers) > MAX_MAGNITUDE).any():
            position = int(unreadable.argmax())
            raise CellError(position, self._fault(column.iloc[position : position + 1]))
        if self.mark is None and (np.abs(numbers - np.rint(numbers)) > 0).any():
            self.mark = self.presumed
        return numbers

    def _parse(self, values: list[Any]) -> list[float]:
        if self.mark is None:
            texts = (_number_text(value) for value in values if isinstance(value, str))
            readable = ([m for m in NUMBER if NUMBER[m].fullmatch(text)] for text in texts)
            self.mark = next((marks[0] for marks in readable if len(marks) == 1), None)
        mark = self.mark or self.presumed
        other = "," if mark == "." else "."
        with suppress(TypeError, ValueError):  # the usual case, all at once
            joined = "|".join(values[:-1])
            if re.fullmatch(rf"[0-9{mark}eE|+-]+", joined) and joined.count("|") == len(values) - 2:
                return [*map(float, joined.replace(mark, ".").split("|")), math.nan]
        numbers = []
        for value in values:
            text = _number_text(value)
            if isinstance(value, float | Decimal):
                numbers.append(float(value))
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
            else f"{value!r} is not a finite number, nor named by the `missing` option"
        )


def _number_text(value: Any) -> str:
    if value is None:
        return ""
    text = str(value).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(MINUS)
    if text.endswith((")", "-")) and (negative := NEGATIVE.fullmatch(text)):
        return f"-{negative[1] or negative[2]}"
    return text
