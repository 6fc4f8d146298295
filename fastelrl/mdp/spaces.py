"""Numbers the members of a finite Gymnasium space from 0."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import index
from typing import Any

import numpy as np

from fastelrl import checks


@dataclass(frozen=True)
class Numbering:
    """`encode` turns a member into its code, or raises ValueError; `decode` is its inverse.

    The parts of a compound space are the digits of the code, the last one varying fastest.
    """

    size: int
    encode: Callable[[Any], int]
    decode: Callable[[int], Any]


def numbering(name: str, space: Any) -> Numbering:
    spaces = checks.import_extra("gymnasium.spaces", "gym")
    if isinstance(space, spaces.Discrete):
        return _of_range(int(space.start), int(space.n))
    if isinstance(space, spaces.Tuple):
        return _of_parts([numbering(name, part) for part in space.spaces], tuple, tuple)
    if isinstance(space, spaces.Dict):
        keys = list(space.spaces)
        return _of_parts(
            [numbering(name, space[key]) for key in keys],
            lambda member: [member[key] for key in keys],
            lambda parts: dict(zip(keys, parts, strict=True)),
        )
    if isinstance(space, spaces.MultiDiscrete):
        lows, highs = space.start, space.start.astype(object) + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        lows, highs = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box) and space.dtype.kind in "iu":
        lows, highs = space.low, space.high
    else:
        raise TypeError(f"env's {name} space must be finite, like Discrete, and it is {space}")
    if lows.size > 64:
        raise ValueError(f"env's {name} space has {lows.size:,} parts, too many for a table")
    bounds = zip(map(int, lows.flat), map(int, highs.flat), strict=True)
    return _of_parts(
        [_of_range(low, high - low + 1) for low, high in bounds],
        np.ravel,
        lambda parts: np.array(parts, space.dtype).reshape(space.shape),
    )


def _of_range(start: int, size: int) -> Numbering:
    def encode(member: Any) -> int:
        code = (int(member) if type(member) is np.bool_ else index(member)) - start
        if not 0 <= code < size:
            raise ValueError(f"{member} is not from {start} to {start + size - 1}")
        return code

    return Numbering(size, encode, partial(int.__add__, start))


def _of_parts(parts: list[Numbering], split: Callable, join: Callable) -> Numbering:
    def encode(member: Any) -> int:
        code = 0
        for part, value in zip(parts, split(member), strict=True):
            code = code * part.size + part.encode(value)
        return code

    def decode(code: int) -> Any:
        values = []
        for part in reversed(parts):
            code, digit = divmod(code, part.size)
            values.append(part.decode(digit))
        return join(values[::-1])

    return Numbering(prod(part.size for part in parts), encode, decode)
