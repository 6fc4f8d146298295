"""What each stage of a task makes of the steps that an agent knows to be possible."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import VERDICT
from fastelrl.checks import Flags
from fastelrl.composite.machine import unchanged
from fastelrl.composite.task import CompositeTask
from fastelrl.storage import State

_FIELDS = "next_stage", "reward", "done"


def step_keys(pair: NDArray, next_state: NDArray, n_states: int) -> NDArray[np.int64]:
    return pair.astype(np.int64) * n_states + next_state


@dataclass(frozen=True, eq=False)
class Verdicts:
    """It is replaced whole, so that Ctrl-C leaves it consistent.

    Attributes:
        keys: The steps, in order, as `step_keys` numbers them.
        events: For each step, its row in `table` and `judged`.
        table, judged: (events, stages). Until it is judged, a step is taken to change nothing.
    """

    shape: tuple[int, int]
    keys: NDArray[np.int64]
    events: NDArray[np.int32]
    table: NDArray
    judged: Flags

    @classmethod
    def of(
        cls, shape: tuple[int, int], n_stages: int, keys: NDArray, task: CompositeTask | None
    ) -> Self:
        """The task's verdicts on these steps; without a task, none is judged."""
        if task is None:
            events, table = np.zeros(len(keys), np.int32), unchanged(n_stages)[None]
        else:
            pair, next_state = np.divmod(keys, shape[0])
            events, table, *_ = task.judge(*np.divmod(pair, shape[1]), next_state)
        return cls(shape, keys, events, table, np.full(table.shape, task is not None))

    def including(self, keys: NDArray, task: CompositeTask | None) -> tuple[Self, NDArray]:
        """These verdicts with any further steps, and the event of each key."""
        places = np.searchsorted(self.keys, keys)
        unknown = np.append(self.keys, -1)[places] != keys
        if not unknown.any():
            return self, self.events[places]
        new = self.of(self.shape, self.table.shape[1], np.unique(keys[unknown]), task)
        at = np.searchsorted(self.keys, new.keys)
        joined = type(self)(
            self.shape,
            np.insert(self.keys, at, new.keys),
            np.insert(self.events, at, len(self.table) + new.events),
            np.concatenate([self.table, new.table]),
            np.concatenate([self.judged, new.judged]),
        )
        return joined, joined.events[np.searchsorted(joined.keys, keys)]

    def observed(self, keys: NDArray, stage: NDArray, verdicts: NDArray) -> Self:
        """With what one stage was seen to make of each of these steps."""
        known = self.including(keys, None)[0]
        checks.require_memory(50 * known.keys.size * self.table.shape[1], "the steps' verdicts")
        table, judged = known.table[known.events], known.judged[known.events]
        places = np.searchsorted(known.keys, keys), stage
        table[places], judged[places] = verdicts, True
        events = np.arange(len(table), dtype=np.int32)
        return type(self)(self.shape, known.keys, events, table, judged)

    def agrees_with(self, other: Self) -> bool:
        """For verdicts on the same steps."""
        pairs = np.unique([self.events, other.events], axis=1)
        return np.array_equal(self.table[pairs[0]], other.table[pairs[1]])

    def state(self) -> State:
        fields = {name: self.table[name].copy() for name in _FIELDS}
        return {"keys": self.keys, "events": self.events, "judged": self.judged, **fields}

    @classmethod
    def restore(cls, shape: tuple[int, int], n_stages: int, state: State) -> Self:
        keys = np.array(state["keys"], np.int64).ravel()
        if (np.diff(keys, prepend=-1, append=shape[0] ** 2 * shape[1]) <= 0).any():
            raise ValueError("its steps are out of order or out of range")
        size = len(state["judged"]), n_stages
        events = checks.numeric_array("events", state["events"], keys.shape)
        table = np.zeros(size, VERDICT)
        next_stage = checks.index_array("next_stage", np.ravel(state["next_stage"]), n_stages + 1)
        table["next_stage"] = next_stage.reshape(size)
        table["reward"] = checks.float_array("reward", state["reward"], size)
        table["done"] = checks.flag_array("done", state["done"], size)
        judged = checks.flag_array("judged", state["judged"], size)
        return cls(shape, keys, checks.index_array("events", events, size[0]), table, judged)
