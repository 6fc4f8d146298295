"""How a learner takes in rows: it keeps each task's counts and labels, and updates atomically."""

import threading
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.cells import has_ending
from fastelrl.atomic import Step, commit
from fastelrl.lifelong.count_store import CountStore
from fastelrl.lifelong.intake import Coding, Experience, all_labels, has_rewards
from fastelrl.mdp.counts import Cells, Counts, StateSize, check_shape
from fastelrl.mdp.labels import Label, bins_of
from fastelrl.storage import Saveable, State
from fastelrl.tasks import Task, check_task, known_task


class Accumulator(Saveable):
    """The counts and labels of a `Learner`, without its models and plans."""

    def __init__(self, n_states: StateSize, n_actions: int) -> None:
        self._store = CountStore(n_states, n_actions)
        self._first_size = self._store.n_states, self._store.n_actions
        shape = check_shape(n_states)
        self._coding = Coding(*self._first_size, shape=shape if len(shape) > 1 else None)
        self._has_rewards: bool | None = None
        self._lock = threading.RLock()

    # For a subclass that keeps more than the counts

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """The built-in constructor's arguments, as they are now."""

    def _prepare(
        self, task: Task, cells: Cells, batch: Cells, experience: Experience, replace: bool
    ) -> list[Step]:
        """Steps that update the model for `cells`, all of the task's. The store still has the old.

        `batch` is the new rows' cells, and `experience` those rows in the user's own codes.
        """
        return []

    def _carry_over(self, fresh: Self) -> None:
        """Gives `fresh`, which has just learned the rows of `fit`, what else this one was given."""

    def _finish_fit(self) -> None:
        """Called once `fit` has added its last task."""

    def _check_size(self, coding: Coding) -> None:
        """Refuses new labels that would change the size in a way that the subclass cannot take."""

    @abstractmethod
    def _announce_endings(self) -> None:
        """Warns, once, of each state that is taken for an ending."""

    def _tidy(self) -> None:
        """Runs after an update. Ctrl-C may interrupt it, so it assigns only finished objects."""

    def _rebuild(self) -> None:
        """The store is a new, larger one: replaces, and never alters, whatever depends on it."""

    def _learned_state(self) -> State:
        """What is saved besides the counts."""
        return {}

    def _restore_learned(self, state: State) -> None:
        """The inverse of `_learned_state`, once the store is back."""

    # Contents

    @property
    def n_states(self) -> int:
        return self._store.n_states

    @property
    def n_actions(self) -> int:
        return self._store.n_actions

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The number of levels in each column of the state; `(n_states,)` if it has only one."""
        return self._coding.state_shape

    @property
    def bins(self) -> dict[str, tuple[float, ...]]:
        """The edges of each column that was read in bins, for `read_log` to use on later logs."""
        return bins_of(self.states, self.actions)

    @property
    def states(self) -> tuple[Label, ...] | None:
        """The label of each state code, or None if no labelled rows have come."""
        return None if self._coding.states is None else self._coding.states.names

    @property
    def actions(self) -> tuple[Label, ...] | None:
        """The label of each action code, or None if no labelled rows have come."""
        return None if self._coding.actions is None else self._coding.actions.names

    @property
    def has_rewards(self) -> bool:
        """False if the rows came without rewards."""
        return self._has_rewards is not False

    @property
    def tasks(self) -> list[Task]:
        """The tasks so far, in order of first arrival."""
        return list(self._store.cells)

    def visits(self, task: Task | None) -> NDArray[np.int64]:
        """(S, A) counts of the task's rows; with None, of all tasks' rows."""
        with self._lock:
            if task is None:
                return self._store.slots.visits.reshape(self.n_states, self.n_actions).copy()
            return self.counts(task).visits

    def counts(self, task: Task | None) -> Counts:
        """The `Counts` of the task's rows; with None, of all tasks' rows."""
        with self._lock:
            store, task = self._store, self._known(task)
            cells = checks.frozen(store.pooled()) if task is None else store.cells[task]
            size = store.n_states, store.n_actions
            return Counts(cells, *size, self.states, self.actions, self.has_rewards)

    def _known(self, task: Task | None) -> Task | None:
        return None if task is None else known_task(task, self._store.cells)

    # Learning

    def partial_fit(self, task: Task, transitions: Experience, *, replace: bool = False) -> Self:
        """Adds a task's rows, as `Transitions` or `Counts`. `replace` first drops its earlier ones.

        If it raises, the learner is as it was. After Ctrl-C it has all of these rows or none.
        """
        task = check_task(task)
        with self._lock:
            draft, batch = self._admit(transitions)
            slots = draft._store.slots
            n_slots = slots.n_slots
            try:
                cells, steps = draft._store.prepare(task, batch, replace)
                steps += draft._prepare(task, cells, batch, transitions, replace)
            except BaseException:
                slots.truncate(n_slots)
                raise
            if draft is not self:
                steps.append(partial(vars(self).update, vars(draft)))
            commit(steps)
            self._store.resum_if_inexact()
            self._tidy()
        return self

    def fit(self, tasks: Mapping[Task, Experience]) -> Self:
        """Starts afresh, and learns the tasks in order. If it raises, the learner is as it was."""
        checks.instance_of("tasks", tasks, Mapping)
        fresh = self._afresh(self._empty(self._arguments()))._admit(all_labels(tasks.values()))[0]
        for task, transitions in tasks.items():
            try:
                fresh.partial_fit(task, transitions)
            except ValueError as error:
                raise ValueError(f"task {task!r}: {error}") from None
        self._carry_over(fresh)
        fresh._finish_fit()
        fresh._announce_endings()
        with self._lock:
            vars(self).update(vars(fresh), _lock=self._lock)
        return self

    def _admit(self, experience: Experience) -> tuple[Self, Cells]:
        """The experience's cells, and this learner or a copy that is large enough for them."""
        store = self._store
        coding, batch = self._coding.admit(experience, store.slots.n_slots > 0)
        rewarded = has_rewards(experience) if len(batch) else self._has_rewards
        if self._has_rewards not in (None, rewarded):
            these, those = ("have", "had none") if rewarded else ("have no", "had them")
            raise ValueError(f"these rows {these} rewards, but the learner's earlier rows {those}")
        episodic = store.episodic or has_ending(batch)
        if coding is self._coding and episodic == store.episodic and rewarded == self._has_rewards:
            return self, batch
        self._check_size(coding)
        draft = object.__new__(type(self))
        vars(draft).update(vars(self), _coding=coding, _has_rewards=rewarded)
        shape = coding.n_states, coding.n_actions, episodic
        if shape != (store.n_states, store.n_actions, store.episodic):
            draft._store = store.grown(*shape)
            draft._rebuild()
        return draft, batch

    # Saving

    @classmethod
    def _empty(cls, arguments: dict[str, Any]) -> Self:
        """A new learner on which only the built-in constructor has run."""
        learner = cls.__new__(cls)
        cls._built_in_base().__init__(learner, **arguments)
        return learner

    @classmethod
    def _restore_base(cls, state: State) -> Self:
        return cls._restore(state)  # the base class may be `Learner`, which is abstract

    def _state(self) -> State:
        with self._lock:
            return {
                "arguments": self._arguments(),
                **self._coding.state(),
                "has_rewards": self._has_rewards,
                "ledger": self._store.state(),
                "learned": self._learned_state(),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        learner = cls._empty(state["arguments"])
        store = CountStore.restore(state["ledger"])
        learner._coding = learner._coding.restored(state, store.n_states, store.n_actions)
        learner._has_rewards = state["has_rewards"]
        learner._store = store
        learner._restore_learned(state["learned"])
        return learner

    def __repr__(self) -> str:
        size = f"n_states={self.n_states}, n_actions={self.n_actions}"
        return f"<{type(self).__name__}({size}) with {len(self._store.cells)} tasks>"
