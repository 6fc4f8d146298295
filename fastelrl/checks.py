"""Checks on users' arguments. Each returns a clean value, or raises and names the cause."""

from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl._kernels.arrays import freeze, narrow

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int32]
Flags: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None

MAX_INDEX = 2**31 - 1
# Squares and sums of larger numbers would overflow inside the kernels.
MAX_MAGNITUDE = 1e100
# Wide enough for float32 input, and too narrow for a probability that was left out.
PROBABILITY_TOLERANCE = 1e-5
# Reading the memory limit takes 0.3 ms, which would slow smaller jobs.
_UNCHECKED_BYTES = 2**28


def whole_number(name: str, value: Any, minimum: int = 1, maximum: int = MAX_INDEX) -> int:
    """`value` as a Python int, so that small NumPy types cannot overflow later."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not isinstance(value, Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value}")
    number = int(value)  # type: ignore[call-overload]
    if not minimum <= number <= maximum:
        raise ValueError(f"{name} must be between {minimum} and {maximum}, not {value}")
    return number


def real_number(
    name: str,
    value: Any,
    minimum: float = -MAX_MAGNITUDE,
    maximum: float = MAX_MAGNITUDE,
    *,
    positive: bool = False,
) -> float:
    """`value` as a float within the bounds, and above zero if `positive`."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if positive and not number > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    if not minimum <= number <= maximum:
        raise ValueError(f"{name} must be between {minimum:g} and {maximum:g}, not {value}")
    return number


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def instance_of(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")


def numeric_array(name: str, value: ArrayLike, shape: tuple[int, ...] | None = None) -> NDArray:
    """`value` as an array of real numbers, of whatever type it has; not copied."""
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError(f"{name} is masked at {place_of(np.ma.getmaskarray(value))}")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def float_array(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None, *, finite: bool = True
) -> Floats:
    """`value` as C-ordered float64. It may be the caller's own array: copy before writing."""
    array = np.asarray(numeric_array(name, value, shape), np.float64, order="C")
    if finite and array.size and not -MAX_MAGNITUDE <= array.min() <= array.max() <= MAX_MAGNITUDE:
        rule = f"finite and at most {MAX_MAGNITUDE:g} in size"
        refuse_where(~(np.abs(array) <= MAX_MAGNITUDE), name, array, rule)
    return array


def flag_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Flags:
    """A new bool array, from bools or from zeros and ones."""
    array = numeric_array(name, value, shape)
    if array.dtype != bool:
        refuse_where((array != 0) & (array != 1), name, array, "true or false")
    return np.array(array, dtype=bool, order="C")


def index_array(name: str, value: ArrayLike, size: int = MAX_INDEX) -> Indices:
    """A new one-dimensional int32 array of whole numbers from 0 to `size - 1`."""
    array = numeric_array(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if array.dtype.kind == "f":
        whole = (array == np.floor(array)) & (np.abs(array) <= np.float64(MAX_INDEX))
        refuse_where(~whole, name, array, f"a whole number from 0 to {size - 1}")
    indices = np.empty(len(array), np.int32)
    row = narrow(np.ascontiguousarray(array, np.int64), size, indices)
    if row >= 0:
        raise ValueError(f"{name} is {array[row]} at row {row}; it must be from 0 to {size - 1}")
    return indices


def distribution(name: str, value: ArrayLike, size: int) -> Floats:
    """A new probability vector, renormalised in float64."""
    weights = float_array(name, value, (size,))
    refuse_where(weights < 0, name, weights, "at least 0")
    total = weights.sum()
    if abs(total - 1) > PROBABILITY_TOLERANCE:
        raise ValueError(f"{name} must sum to 1, not {total:.9g}")
    # One that is already normalised is not divided, so that saving and loading changes nothing.
    return weights / (total if abs(total - 1) > 1e-14 else 1)


def refuse_where(bad: Flags, name: str, array: NDArray, rule: str) -> None:
    """Raises for the first entry of `array` that `bad` marks."""
    if bad.any():
        raise ValueError(f"{name} is {array[bad][0]} at {place_of(bad)}; it must be {rule}")


def place_of(marked: Flags) -> str:
    index = tuple(int(i) for i in np.unravel_index(marked.argmax(), marked.shape))
    return f"row {index[0]}" if len(index) == 1 else f"index {index}"


def frozen(array: NDArray) -> NDArray:
    """Makes an array of our own read-only, so that it can be handed out without a copy."""
    freeze(array)
    return array


def require_memory(n_bytes: float, what: str) -> None:
    """Refuses, before anything is allocated, a job larger than the process can have."""
    if n_bytes < _UNCHECKED_BYTES:
        return
    import proclimits

    budget = proclimits.get_memory_budget()  # of a container, or of a Windows job
    limit = proclimits.get_machine_memory_bytes() if budget is None else budget.limit
    if limit is not None and n_bytes > limit:
        holder = "this machine has" if budget is None else "this process is limited to"
        raise ValueError(
            f"{what} would need about {n_bytes / 2**30:,.1f} GiB of memory, "
            f"and {holder} {limit / 2**30:,.1f} GiB"
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {module.partition('.')[0]}; install it with: "
            f'pip install "fastelrl[{extra}]"',
            name=error.name,
        ) from error
