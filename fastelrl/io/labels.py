"""The labels of a log: codes while it is read, and their final order once it has been."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from fastelrl.checks import Indices
from fastelrl.io.cells import EMPTY, UNREADABLE, as_label, distinct
from fastelrl.lifelong.labels import natural_order
from fastelrl.mdp.labels import Label

WHOLE_NUMBER = re.compile(r"-?[0-9]+(?P<point>[.,]0)?")


@dataclass(frozen=True)
class Numbering:
    """Labels in their final order, and the final code for each of the reader's codes."""

    labels: tuple[Label, ...]
    codes: Indices


class Labels:
    """Codes for labels, in the order met. Labels with the same text share a code."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self._codes: dict[str, int] = {"": EMPTY}

    def code(self, value: Any) -> int:
        label = as_label(value)
        code = self._codes.setdefault(str(label), len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
        return code

    def encode(self, column: pd.Series) -> np.ndarray:
        positions, values = distinct(column)
        texts = map(str, values[:-1])
        codes = np.fromiter(map(self._codes.get, texts, repeat(UNREADABLE)), np.int32)
        new = np.flatnonzero(codes == UNREADABLE).tolist()
        codes[new] = [self.code(values[position]) for position in new]
        return np.append(codes, np.int32(EMPTY)).take(positions)

    def find(self, value: Any) -> int | None:
        return self._codes.get(str(as_label(value)))

    def numbering(self, columns: list[list[int]], *, in_order_met: bool) -> Numbering:
        """Of the codes that occur in these columns."""
        same = self._without_points(columns)
        order = list(dict.fromkeys(same.get(code, code) for code in chain(*columns)))
        if not in_order_met:
            order.sort(key=lambda code: natural_order(str(self.labels[code])))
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


def warn_of_lookalikes(labels: Iterable[Label], noun: str) -> None:
    """Points out two labels that differ only in case, width, or a point or `.0` at the end."""
    seen: dict[str, Label] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", str(label)).casefold()
        if (twin := seen.setdefault(key.removesuffix(".0").rstrip("."), label)) != label:
            warnings.warn(f"{twin!r} and {label!r} are read as two {noun}s", stacklevel=5)
            return
