"""Which steps meet a sub-task, a failure or a machine's event."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastelrl import checks
from fastelrl.checks import Flags, Indices

# From the states, actions and next states of some steps, to whether each step counts.
Goal: TypeAlias = Callable[[Indices, Indices, Indices], Flags]


@dataclass(frozen=True, eq=False)
class _Arrival:
    states: Flags

    def __call__(self, state: Indices, action: Indices, next_state: Indices) -> Flags:
        return self.states[next_state]


@dataclass(frozen=True, eq=False)
class _Action:
    pairs: Flags

    def __call__(self, state: Indices, action: Indices, next_state: Indices) -> Flags:
        return self.pairs[state, action]


@dataclass(frozen=True, eq=False)
class _Function:
    name: str
    function: Callable[[int, int, int], Any]

    def __call__(self, *columns: Indices) -> Flags:
        steps = zip(*(column.tolist() for column in columns), strict=True)
        answers = [self.function(*step) for step in steps]
        for answer in answers:
            if not isinstance(answer, int | np.bool_ | np.integer):
                raise TypeError(f"{self.name} must return true or false, not {answer!r}")
        return np.array(answers, bool)


def read_goal(name: str, given: Any, shape: tuple[int, int], *, optional: bool = False) -> Goal:
    """From states or an (S,) mask of them, an (S, A) mask, or a function of a step."""
    if callable(given):
        return _Function(name, given)
    array = checks.numeric_array(name, list(given) if isinstance(given, Set | Iterator) else given)
    if array.ndim >= 2:
        marked = checks.flag_array(name, array, shape)
    elif _is_mask(array, shape[0]):
        marked = checks.flag_array(name, array, shape[:1])
    else:
        marked = np.zeros(shape[0], bool)
        marked[checks.index_array(name, array.ravel(), shape[0])] = True
    if not optional and not marked.any():
        raise ValueError(f"{name} is empty, so no route can finish it")
    return _Action(marked) if marked.ndim == 2 else _Arrival(marked)


def _is_mask(array: np.ndarray, n_states: int) -> bool:
    """Zeros and ones for more than two states would repeat themselves as a list of states."""
    if array.dtype == bool:
        return array.size > 0
    return array.size == n_states > 2 and bool(np.isin(array, (0, 1)).all())
