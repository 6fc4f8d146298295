"""Rows of experience."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Flags, Floats, Indices
from fastelrl.mdp.labels import Label
from fastelrl.mdp.periods import PERIOD_ROWS, period_ends

_COLUMNS = ("state", "action", "reward", "next_state", "terminated", "time")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Transitions:
    """Steps of experience, one a row. The columns are checked, copied and read-only.

    Args:
        state, action, next_state: Codes from 0 upwards.
        reward: One number a row, or None for a log without rewards.
        terminated: Whether the step ended its episode; running out of time is not an ending.
        states, actions: The label of each code. Learners then match rows by label. A label of
            several columns is a tuple.
        time: When each step was taken: NumPy or pandas dates, or numbers that run on from one
            episode to the next. Learners can then find a change within these rows.

    `len(transitions)` is the number of rows, and `transitions[rows]` selects some by a slice,
    a mask or an array of row numbers.
    """

    state: Indices
    action: Indices
    reward: Floats | None
    next_state: Indices
    terminated: Flags
    states: tuple[Label, ...] | None
    actions: tuple[Label, ...] | None
    time: Floats | None = None

    def __init__(
        self,
        state: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike | None,
        next_state: ArrayLike,
        terminated: ArrayLike | None = None,
        *,
        states: Sequence[Label] | None = None,
        actions: Sequence[Label] | None = None,
        time: ArrayLike | None = None,
    ) -> None:
        n_states = checks.MAX_INDEX if states is None else len(states)
        n_actions = checks.MAX_INDEX if actions is None else len(actions)
        state = checks.index_array("state", state, n_states)
        action = checks.index_array("action", action, n_actions)
        next_state = checks.index_array("next_state", next_state, n_states)
        if reward is not None:
            reward = checks.float_array("reward", reward).copy()
        if terminated is None:
            terminated = np.zeros(len(state), bool)
        else:
            terminated = checks.flag_array("terminated", terminated, np.shape(terminated))
        if time is not None:
            if (dates := np.asarray(time)).dtype.kind == "M":
                time = (dates - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            time = checks.float_array("time", time).copy()
        columns = (state, action, reward, next_state, terminated, time)
        for name, column in zip(_COLUMNS, columns, strict=True):
            if column is not None and column.shape != state.shape:
                raise ValueError(
                    f"{name} has shape {column.shape} but state has {len(state)} rows; the columns "
                    f"must be equal in length, and differ from row {min(column.size, len(state))}"
                )
        self._fill(columns, _as_tuple(states), _as_tuple(actions))

    @classmethod
    def from_parts(
        cls,
        state: Indices,
        action: Indices,
        reward: Floats | None,
        next_state: Indices,
        terminated: Flags,
        states: tuple[Label, ...] | None = None,
        actions: tuple[Label, ...] | None = None,
        time: Floats | None = None,
    ) -> Self:
        """Internal. Takes over columns that the package made and knows to be of equal length."""
        transitions = cls.__new__(cls)
        transitions._fill((state, action, reward, next_state, terminated, time), states, actions)
        return transitions

    def _fill(self, columns: Sequence[Any], states: tuple | None, actions: tuple | None) -> None:
        types = (np.int32, np.int32, np.float64, np.int32, np.bool_, np.float64)
        for name, dtype, column in zip(_COLUMNS, types, columns, strict=True):
            if column is not None:
                column = checks.frozen(np.ascontiguousarray(column, dtype))
            self.__dict__[name] = column
        self.__dict__.update(states=states, actions=actions)

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: slice | ArrayLike) -> Self:
        if np.ndim(self.state[rows]) != 1:  # type: ignore[index]
            raise TypeError("select rows by a slice, a mask or an array of row numbers")
        columns = (getattr(self, name) for name in _COLUMNS)
        chosen = [None if column is None else column[rows] for column in columns]
        part = object.__new__(type(self))
        part._fill(chosen, self.states, self.actions)
        return part

    def periods(self) -> list[Self]:
        """These rows in consecutive periods of `time`, the earliest first; all in one without it.

        There are at most 64, of about 20 rows or more, and the latest are the shortest. Rows of
        equal time are in one period.
        """
        if self.time is None or len(self) < 2 * PERIOD_ROWS:
            return [self]
        if (self.time[1:] < self.time[:-1]).any():
            return self[np.argsort(self.time, kind="stable")].periods()
        return [self[start:end] for start, end in pairwise([0, *period_ends(self.time)])]

    def __repr__(self) -> str:
        return f"Transitions({len(self)} rows, {int(self.terminated.sum())} terminated)"


def _as_tuple(labels: Sequence[Label] | None) -> tuple[Label, ...] | None:
    """A log's own tuple is kept, as it knows its columns."""
    return labels if labels is None or isinstance(labels, tuple) else tuple(labels)
