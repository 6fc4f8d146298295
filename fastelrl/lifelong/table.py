"""Tasks' plans as one labelled table."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Floats
from fastelrl.lifelong.count_store import CountStore
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import sum_by
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd


class Plan(Protocol):
    """(S,) actions, and their values in the task's model."""

    @property
    def policy(self) -> NDArray[np.intp]: ...

    @property
    def values(self) -> Floats: ...


class PolicyTable:
    """Builds the table for any subset of tasks. What all tasks share is computed once."""

    def __init__(self, store: CountStore, coding: Coding) -> None:
        self._store = store
        self._n_named = len(coding.states) if coding.states else coding.n_states
        states = coding.names("states")[: self._n_named]
        headings = coding.headings("states")
        if len(headings) == 1:
            self._state_columns = {"state": label_index(states)}
        else:
            self._state_columns = dict(
                zip(headings, map(label_index, zip(*states, strict=True)), strict=True)
            )
        self._actions = label_index(coding.names("actions"))
        self._pooled = store.slots.visits.reshape(store.n_states, store.n_actions)
        # Labels such as "won", which no row left or carried on to, are terminal states.
        self._terminal = np.zeros(store.n_states, bool)
        if coding.states is not None and store.episodic:
            self._terminal = ~store.dead_ends.known & ~store.dead_ends.stops

    def rows(self, tasks: Sequence[Task], plans: Iterable[tuple[Plan, NDArray]]) -> "pd.DataFrame":
        """One row for each task and state, from each task's plan and usual actions."""
        import pandas as pd

        store, shown = self._store, slice(self._n_named)
        actions, usual, visits = np.empty((3, len(tasks), self._n_named), np.int64)
        values = np.empty(actions.shape)
        for row, (task, (plan, usual_actions)) in enumerate(zip(tasks, plans, strict=True)):
            cells = store.cells[task]
            actions[row], usual[row], values[row] = (
                plan.policy[shown],
                usual_actions[shown],
                plan.values[shown],
            )
            visits[row] = sum_by(cells["pair"] // store.n_actions, cells["count"], self._n_named)[
                shown
            ]
        values[:, self._terminal[shown]] = 0
        state = np.tile(np.arange(self._n_named), len(tasks))
        n_tried = np.count_nonzero(self._pooled, axis=1)[state]
        usual_action = self._actions[usual.ravel()]
        if not n_tried.all():
            usual_action = usual_action.astype(object).where(n_tried > 0, None)
        columns: dict[str, Any] = {
            "action": self._actions[actions.ravel()],
            "value": values.ravel(),
            "visits": visits.ravel(),
            "usual_action": usual_action,
            "action_rows": self._pooled[state, actions.ravel()],
            "only_action_tried": n_tried == 1,
        }
        states = {
            f"state_{name}" if name in {"task", *columns} else name: levels[state]
            for name, levels in self._state_columns.items()
        }
        return pd.DataFrame({"task": label_index(tasks).repeat(self._n_named), **states, **columns})


def label_index(labels: Iterable[Any]) -> "pd.Index":
    """Labels as a table's column; tuples stay whole."""
    import pandas as pd

    return pd.Index(list(labels), tupleize_cols=False)
