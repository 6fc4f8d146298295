"""A column of numbers or dates, as numbers in the order of time. Dates count days from 1970."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from itertools import product, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import Floats
from fastelrl.io.cells import CellError, Numbers, as_label, distinct

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
NAMED_MONTHS = [
    form.replace("%b", month).replace("%Y", year)
    for form in (
        "%d %b %Y",
        "%d-%b-%Y",
        "%d%b%Y",
        "%d. %b %Y",
        "%b %d, %Y",
        "%b %d %Y",
        "%b %Y",
        "%b-%Y",
    )
    for month, year in product(("%b", "%B"), ("%Y", "%y"))
]
BEYOND_DOUBT = [*NAMED_MONTHS, "%Y/%m/%d", "%m/%Y", "%m-%Y", "%G-W%V-%u", "%H:%M", "%H:%M:%S"]
ORDERS = {
    "day first": [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")],
    "month first": [f"%m{mark}%d{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")],
    "year first": ["%y-%m-%d"],
}
WEEK = re.compile(r"(\d{4})-?W(\d\d?)", re.IGNORECASE)
SUFFIX = re.compile(r" UTC$|(?<=-\d\d)/\d{4}-\d\d-\d\d$")  # the latter ends a pandas period
QUARTER = re.compile(r"(\d{4})[ -]?Q([1-4])", re.IGNORECASE)
MOST_REMEMBERED = 20_000
FORMAT_OPTION = "the `date_format` option (--date-format on the command line), such as %d/%m/%Y"

Reading = Callable[[Any], Floats]


class Reread(Exception):
    """What was assumed from the first rows is wrong, and is now put right: start again."""


class Clock:
    """Reads a column in the first of the ways that fit all its cells so far.

    Raises `Reread` when later cells rule that way out.
    """

    def __init__(self, numbers: Numbers, date_format: str | None) -> None:
        self._numbers, self._date_format = numbers, date_format
        self._readings: dict[str, Reading] = {}
        self._undecided: set[str] = set()  # the texts so far, while they fit several readings
        self._known: dict[
            object, float
        ] = {}  # the dates of earlier chunks, which later ones repeat

    @property
    def has_dates(self) -> bool:
        return next(iter(self._readings), None) != "number"

    def read(self, column: pd.Series) -> Floats:
        """NaN where a cell is empty."""
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.start_time
        if getattr(column.dtype, "ordered", False) and column.cat.categories.dtype.kind == "O":
            self._readings = {"number": np.asarray}
            return np.where(column.isna(), np.nan, column.cat.codes)
        if column.dtype.kind in "Mm":
            return _days(column)
        faults = []
        if self._date_format is None and self._readings.keys() <= NUMERIC.keys():
            try:
                return self._choose(self._numbers.read(column), NUMERIC)
            except CellError as error:
                faults.append(error.args)
        if not (faults and self._readings):
            try:
                return self._read_dates(column)
            except CellError as error:
                faults.append(error.args)
        raise CellError(*max(reversed(faults), key=itemgetter(0)))  # of whichever read further

    def settle(self) -> None:
        """Once all cells are known: refuses dates whose order is in doubt."""
        if len(self._readings) < 2 or not self._undecided:
            return
        texts = np.array(sorted(self._undecided), object)
        days = {name: reading(texts) for name, reading in self._readings.items()}
        (first, order), *others = ((n, np.argsort(d, kind="stable")) for n, d in days.items())
        for name, other in others:
            if (differ := order != other).any():
                raise ValueError(
                    f"{texts[order[differ][0]]!r} comes before {texts[other[differ][0]]!r} with "
                    f"the {first}, but not with the {name}; say which with {FORMAT_OPTION}"
                )
        # The order is the same. Which rows have a gap between them may not be.
        best = min(days, key=lambda name: _unevenness(days[name]))
        self._readings = {best: self._readings[best]}
        if best != first and not np.array_equal(days[best], days[first]):
            self._known.clear()
            raise Reread

    def require_one_reading(self) -> None:
        """In place of `settle`, where the dates themselves matter and not only their order."""
        if len(self._readings) > 1 and self._undecided:
            readings = " or with the ".join(self._readings)
            raise ValueError(
                f"{min(self._undecided)!r} may be read with the {readings}; say which with "
                f"{FORMAT_OPTION}"
            )

    def _read_dates(self, column: pd.Series) -> Floats:
        codes, values = distinct(column)
        days = np.fromiter(map(self._known.get, values, repeat(np.nan)), np.float64)
        new = np.flatnonzero(np.isnan(days))
        texts = np.array([self._text(values[at]) for at in new], object)
        try:
            days[new] = self._choose(texts, self._date_readings())
        except CellError as error:
            raise CellError(int((codes == new[error.args[0]]).argmax()), error.args[1]) from None
        if len(self._known) < MOST_REMEMBERED:
            self._known.update(zip(values, days.tolist(), strict=True))
        return days.take(codes)

    def _text(self, value: Any) -> str:
        text = value.isoformat() if isinstance(value, date) else str(as_label(value))
        if text in self._numbers.missing:
            return ""
        return text if self._date_format else SUFFIX.sub("", text)

    def _date_readings(self) -> dict[str, Reading]:
        if self._date_format is not None:
            return {"given": partial(_in_format, self._date_format)}
        return {name: partial(_dates, [*forms, *BEYOND_DOUBT]) for name, forms in ORDERS.items()}

    def _choose(self, cells: np.ndarray, readings: dict[str, Reading]) -> Floats:
        is_text = cells.dtype == object
        given = cells != "" if is_text else ~np.isnan(cells)
        if not given.any():
            return np.full(len(cells), np.nan)
        before = self._readings or readings
        results = {name: reading(cells) for name, reading in before.items()}
        faults = {name: given & np.isnan(days) for name, days in results.items()}
        fitting = [name for name, fault in faults.items() if not fault.any()]
        if not fitting:
            position = max(int(fault.argmax()) for fault in faults.values())
            raise CellError(
                position,
                f"{cells[position]!r} is not a number or a date like the column's others; give "
                f"the form of the dates with {FORMAT_OPTION}",
            )
        assumed = next(iter(self._readings), fitting[0])
        self._readings = {name: before[name] for name in fitting}
        days = results[fitting[0]]
        if is_text and any(not np.array_equal(days, results[n], equal_nan=True) for n in fitting):
            self._undecided.update(cells[given].tolist())
        if fitting[0] != assumed:
            self._known.clear()
            raise Reread
        return days


def _days(times: Any) -> Floats:
    """Of dates, in UTC if they have a zone, or of durations."""
    if times.dtype.kind == "m":
        return pd.TimedeltaIndex(times).to_numpy() / np.timedelta64(1, "D")
    since = pd.DatetimeIndex(times).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return since / np.timedelta64(1, "D")


def _in_format(form: str, texts: np.ndarray) -> Floats:
    return _days(pd.to_datetime(texts, format=form, errors="coerce", utc=True))


def _dates(forms: Sequence[str], texts: np.ndarray) -> Floats:
    """Each text in ISO 8601 or any of the forms. It stops at the first that is in none."""
    days = _in_format("ISO8601", texts)
    unread = np.flatnonzero(np.isnan(days) & (texts != ""))
    rest = np.array(list(map(_spelt_out, texts[unread])), object)
    while len(unread):
        form = next((d + c for d, c in product(forms, CLOCKS) if _fits(rest[0], d + c)), None)
        if form is None:
            break
        days[unread] = _in_format(form, rest)
        if (left := np.isnan(days[unread]))[0]:
            break
        unread, rest = unread[left], rest[left]
    return days


def _spelt_out(text: str) -> str:
    """A week or a quarter as its first day."""
    if week := WEEK.fullmatch(text):
        return f"{week[1]}-W{week[2]:0>2}-1"
    if quarter := QUARTER.fullmatch(text):
        return f"{quarter[1]}/{3 * int(quarter[2]) - 2}/1"
    return " ".join(text.split())


def _fits(text: str, form: str) -> bool:
    with suppress(ValueError, re.error):  # a form may hold the hour twice
        return bool(datetime.strptime(text, form))
    return False


def _calendar(year: Floats, month: Floats, day: Floats | float) -> Floats:
    valid = (year >= 1900) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
    return np.where(valid, months.astype("datetime64[D]").astype(float) + day - 1, np.nan)


def _compact(numbers: Floats) -> Floats:
    """20240131."""
    return _calendar(numbers // 10_000, numbers // 100 % 100, numbers % 100)


def _year_and_month(numbers: Floats) -> Floats:
    """202401."""
    return _calendar(numbers // 100, numbers % 100, 1)


def _month_point_year(numbers: Floats) -> Floats:
    """01.2024."""
    return _calendar(np.round(numbers % 1 * 10_000), numbers // 1, 1)


def _unevenness(days: Floats) -> float:
    gaps = np.diff(np.unique(days))
    return float(gaps.max() / gaps.min()) if len(gaps) else 1


NUMERIC: dict[str, Reading] = {
    "compact": _compact,
    "year and month": _year_and_month,
    "month and year": _month_point_year,
    "number": np.asarray,
}
