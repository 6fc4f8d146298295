"""Numbers the members of a finite Gymnasium space from 0."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from math import prod
from operator import index, itemgetter
from typing import Any

import numpy as np

from fastelrl import checks


@dataclass(frozen=True)
class Numbering:
    """`encode` turns a member into its code, or raises ValueError; `decode` is its inverse.

    The parts of a compound space are the digits of the code, the last one varying fastest. A
    `OneOf` numbers the members of its first space, then those of its second, and so on.
    """

    size: int
    encode: Callable[[Any], int]
    decode: Callable[[int], Any]
    is_identity: bool = False


def numbering(name: str, space: Any) -> Numbering:
    spaces = checks.import_extra("gymnasium.spaces", "gym")
    advice = (
        f"Wrap env in gymnasium.wrappers.Transform{name.title()}, with a function to a few whole "
        "numbers, such as a position and a heading, and a Discrete or MultiDiscrete space for them"
    )
    if isinstance(space, spaces.Discrete):
        return _of_range(int(space.start), int(space.n))
    if isinstance(space, spaces.Tuple):
        return _of_parts([numbering(name, part) for part in space.spaces], tuple, tuple)
    if isinstance(space, spaces.OneOf):
        return _of_options([numbering(name, option) for option in space.spaces])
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
    elif isinstance(space, spaces.Box) and space.dtype.kind in "iub":
        lows, highs = space.low, space.high
    else:
        raise TypeError(f"env's {name} space must be finite, and it is {space}. {advice}")
    if lows.size > 64:
        raise ValueError(
            f"env's {name} space has {lows.size:,} parts, too many for a table. {advice}"
        )
    bounds = zip(map(int, lows.flat), map(int, highs.flat), strict=True)
    digits = _of_parts(
        [_of_range(low, high - low + 1) for low, high in bounds],
        np.ravel,
        lambda parts: np.array(parts, space.dtype).reshape(space.shape),
    )
    decoded = cache(digits.decode)
    return Numbering(digits.size, digits.encode, lambda code: decoded(code).copy())


def _of_range(start: int, size: int) -> Numbering:
    def encode(member: Any) -> int:
        code = (int(member) if type(member) is np.bool_ else index(member)) - start
        if not 0 <= code < size:
            raise ValueError(f"{member} is not from {start} to {start + size - 1}")
        return code

    return Numbering(size, encode, partial(int.__add__, start), start == 0)


def _of_options(options: list[Numbering]) -> Numbering:
    firsts = [0, *accumulate(option.size for option in options)]
    choice = _of_range(0, len(options))

    def encode(member: Any) -> int:
        chosen, value = member
        chosen = choice.encode(chosen)
        return firsts[chosen] + options[chosen].encode(value)

    def decode(code: int) -> Any:
        chosen = bisect_right(firsts, code) - 1
        return np.int64(chosen), options[chosen].decode(code - firsts[chosen])

    return Numbering(firsts[-1], encode, decode)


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


def key_function(member: Any) -> Callable[[Any], Hashable] | None:
    """A quick way to a dict key, from members of this one's form; None if they are hashable.

    On a member of another form, it gives a key that is as good, or raises a TypeError.
    """
    if isinstance(member, np.ndarray):
        return np.ndarray.tobytes
    if not isinstance(member, Mapping | tuple | list):
        return None
    places = list(member) if isinstance(member, Mapping) else range(len(member))
    parts = [(place, key_function(member[place])) for place in places]
    if any(key for _, key in parts):
        return lambda given: tuple([key(given[at]) if key else given[at] for at, key in parts])
    return itemgetter(*places) if isinstance(member, Mapping) and places else tuple
