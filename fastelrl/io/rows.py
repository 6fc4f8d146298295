"""Equal-length columns, by name."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

Rows = dict[str, np.ndarray]
FEW = 1024  # a hash table that starts small stays in cache


def select(rows: Rows, which: np.ndarray | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def join(parts: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def length(rows: Rows) -> int:
    return len(rows["task"])


def group_numbers(*columns: np.ndarray) -> np.ndarray:
    """A number for each combination of these columns' codes, from 0 in the order met."""
    return pd.factorize(_keys(columns)[0], size_hint=FEW)[0]


def sort_by(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A rising key for each combination of these columns' codes, and the stable order to it."""
    key, n_keys = _keys(columns)
    row_bits = len(key).bit_length()
    if n_keys << row_bits >= 2**63:
        order = np.argsort(key, kind="stable")
        return key[order], order
    # NumPy sorts plain numbers several times as fast as it finds their order.
    key <<= row_bits
    key |= np.arange(len(key))
    key.sort()
    return key >> row_bits, (key & (2**row_bits - 1)).astype(np.intp, copy=False)


def _keys(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """One number for each row's codes, in their order; and a bound on these numbers."""
    key, n_keys = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if n_keys * size >= 2**63:
            key, n_keys = np.unique(key, return_inverse=True)[1], len(key)
        key *= size
        key += column
        n_keys *= size
    return key, n_keys


def one_of_each(group: np.ndarray) -> np.ndarray:
    """The position of a member of each group."""
    member = np.empty(group.max(initial=-1) + 1, np.intp)
    member[group] = np.arange(len(group))
    return member


def stable_order(codes: np.ndarray) -> np.ndarray:
    """`np.argsort`, by NumPy's radix sort where the codes are small enough for it."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def spans(codes: np.ndarray, n_codes: int) -> Iterator[slice]:
    """Where the rows of each code lie, once they are sorted."""
    ends = np.cumsum(np.bincount(codes, minlength=n_codes)).tolist()
    return (slice(start, stop) for start, stop in pairwise([0, *ends]))
