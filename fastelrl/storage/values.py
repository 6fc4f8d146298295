"""Users' own values in a file. JSON alone would turn tuples into lists, and keys into text."""

from typing import Any

import numpy as np

_ARRAY_KINDS = "biufcSUMm"
_SCALAR_KINDS = "biufU"


def is_storable(value: Any) -> bool:
    """Whether `decode(encode(value))` equals `value`. Subclasses would lose their type."""
    if type(value) in (list, tuple):
        return all(map(is_storable, value))
    if type(value) is dict:
        return all(map(is_storable, value.items()))
    if type(value) is np.ndarray:
        return value.dtype.kind in _ARRAY_KINDS
    if isinstance(value, np.generic):
        return value.dtype.kind in _SCALAR_KINDS
    return value is None or type(value) in (bool, int, float, str)


def encode(value: Any) -> Any:
    """Tags each tuple and dict with its type."""
    if isinstance(value, list):
        return list(map(encode, value))
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": encode(list(map(list, value.items())))}
    return value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    if isinstance(value, dict):
        return tuple(decode(value["tuple"])) if "tuple" in value else dict(decode(value["dict"]))
    return value
