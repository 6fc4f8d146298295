"""Whether a log's rows come at regular times, and so which of them have a gap between them."""

from typing import NamedTuple

import numpy as np

from fastelrl.checks import Flags, Floats
from fastelrl.io.times import Reread

BANDS = 4  # to each doubling of an interval; months of all lengths then lie in adjacent ones
RANGE = 400 * BANDS
TOLERANCE = 1.5  # periods, beyond which a row is missing
THURSDAY = 3  # the weekday of day 0


class Rule(NamedTuple):
    """The longest interval between linked rows, unless only closed weekdays lie between them."""

    limit: float
    open_days: tuple[bool, ...] | None = None


class Spacing:
    """Takes its rule from the first intervals that it sees, and checks it against all of them.

    A series is regular if at least half of the intervals are about the same.
    """

    def __init__(self, max_gap: float | None) -> None:
        self._rule = None if max_gap is None else Rule(max_gap)
        self._is_settled = max_gap is not None
        self.restart()

    def restart(self) -> None:
        self._counts = np.zeros(2 * RANGE + 1, np.int64)
        self._weekdays = np.zeros(7, bool)
        self._first, self._last, self._longest = np.inf, -np.inf, 0.0
        if not self._is_settled:
            self._rule = None

    def gaps(self, start: Floats, stop: Floats, are_dates: bool) -> Flags:
        """Which of these intervals are too long to be one step."""
        lengths = stop - start
        if not len(lengths):
            return np.zeros(0, bool)
        if not self._is_settled:
            self._note(start, stop, lengths, are_dates)
        self._rule = self._rule or self._find_rule()
        too_long = lengths > self._rule.limit
        if self._rule.open_days is not None:
            days = (np.floor(times[too_long]).astype("datetime64[D]") for times in (start, stop))
            too_long[too_long] = np.busday_count(*days, self._rule.open_days) > 1  # type: ignore[call-overload]
        return too_long

    def settle(self) -> None:
        """Once all intervals are known: raises `Reread` if they call for another rule."""
        if self._is_settled or self._rule is None:
            return
        assumed, self._rule, self._is_settled = self._rule, self._find_rule(), True
        if assumed != self._rule and self._longest > min(assumed.limit, self._rule.limit):
            raise Reread

    def _note(self, start: Floats, stop: Floats, lengths: Floats, are_dates: bool) -> None:
        bands = np.rint(BANDS * np.log2(lengths)).clip(-RANGE, RANGE).astype(np.intp)
        self._counts += np.bincount(bands + RANGE, minlength=len(self._counts))
        self._longest = max(self._longest, lengths.max())
        if are_dates:
            self._first, self._last = min(self._first, start.min()), max(self._last, stop.max())
            for times in (start, stop):
                self._weekdays[(np.floor(times).astype(np.intp) + THURSDAY) % 7] = True

    def _find_rule(self) -> Rule:
        band = int(self._counts.argmax())
        if 2 * self._counts[max(band - 1, 0) : band + 2].sum() < self._counts.sum():
            return Rule(np.inf)
        period = 2 ** ((band - RANGE) / BANDS)
        # In three weeks of daily rows, a weekday or two that never occur are days of rest.
        if period == 1 and self._last - self._first >= 18 and 5 <= self._weekdays.sum() < 7:
            return Rule(TOLERANCE, tuple(self._weekdays.tolist()))
        return Rule(TOLERANCE * period)
