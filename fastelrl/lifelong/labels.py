"""The labels of a learner's states or actions."""

import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastelrl.mdp.transitions import Label

DIGITS = re.compile("[0-9]+")
DECIMAL = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?")


class Labels:
    """Names in order of code. They match by their text, so 7 from Parquet is "7" from a CSV."""

    def __init__(self, names: Iterable[Label] = ()) -> None:
        self.names = tuple(int(name) if isinstance(name, Integral) else str(name) for name in names)
        self._code_of = {str(name): code for code, name in enumerate(self.names)}
        self._last_match: tuple[object, NDArray | None] = (self, None)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def in_order(self) -> NDArray[np.intp]:
        """The codes in the natural order of their names, whichever of those came first."""
        return np.array(
            sorted(range(len(self)), key=lambda n: natural_order(self.names[n])), np.intp
        )

    def match(self, labels: tuple[Label, ...], what: str) -> tuple[Self, NDArray | None]:
        """These names with any new ones added, and the labels' codes, or None if those are 0, 1...

        The tasks of a log share one tuple of labels, so the last answer is remembered.
        """
        if labels is self._last_match[0]:
            return self, self._last_match[1]
        given = type(self)(labels)
        if len(given._code_of) < len(given):
            twice = next(n for i, n in enumerate(given.names) if given._code_of[str(n)] != i)
            raise ValueError(f"{what} holds the label {twice!r} twice")
        new = [name for name in given.names if str(name) not in self._code_of]
        result = type(self)([*self.names, *new]) if new else self
        codes = np.array([result._code_of[text] for text in given._code_of], np.int64)
        in_order = np.array_equal(codes, np.arange(len(codes)))
        result._last_match = (labels, None if in_order else codes)
        return result, result._last_match[1]


def natural_order(label: Label) -> tuple:
    """Numbers by value, then text with its runs of digits by value: -1, 2, 10, s2, s10."""
    text = str(label)
    if DECIMAL.fullmatch(text):
        return 0, float(text.replace(",", ".")), text
    return 1, DIGITS.sub(lambda digits: digits[0].zfill(20), text), text
