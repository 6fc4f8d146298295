"""The interface that all lifelong learners share. They differ only in how counts become a model."""

import re
import sys
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.cells import has_ending
from fastelrl.atomic import Step, commit
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.lifelong import dead_ends, estimate
from fastelrl.lifelong.count_store import NO_CELLS, CountStore
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.intake import Coding, Experience, all_labels, has_rewards
from fastelrl.lifelong.table import Plan, PolicyTable
from fastelrl.mdp.counts import Cells, Counts, StateSize, check_shape, sum_by
from fastelrl.mdp.labels import Label, bins_of
from fastelrl.mdp.model import MDP, require_an_action
from fastelrl.planning import solve
from fastelrl.storage import Saveable, State
from fastelrl.tasks import Task, check_task, known_task

if TYPE_CHECKING:
    import pandas as pd

Rewards: TypeAlias = "ArrayLike | pd.DataFrame | None"

UNTRIED = ("avoid", "allow")


class Learner(Saveable):
    """Learns a model of each task from logged experience, one task at a time, and plans in it.

    A task is a str, an int or a tuple of them. Tasks come in any order and may come back. Labelled
    rows are matched by label, and the learner grows when new labels come.

    Args:
        n_states, n_actions: The size to start with. `n_states` may be a shape, the sizes of the
            state's columns; codes are then those of `np.ravel_multi_index`. Labels that are tuples
            give the columns too.
        gamma, initial: As for `MDP`. States that come later have no chance of being the start.
        available: (S, A) bool, honoured by models, policies and exploration.
        untried: With "avoid", a model offers no action that the learner has no data on, in a state
            where it has data on another, and a state where logs only stop is worth as little as
            the worst known one. With "allow", it offers them all, as the paper does.

    Attributes:
        has_posterior: Whether the learner has `sample_model`, by which `interact` can explore.
    """

    has_posterior = False

    def __init__(
        self,
        n_states: StateSize,
        n_actions: int,
        *,
        gamma: float = 0.95,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        untried: str = "avoid",
    ) -> None:
        self._store = CountStore(n_states, n_actions)
        size = self._store.n_states, self._store.n_actions
        if initial is not None:
            initial = checks.frozen(checks.distribution("initial", initial, size[0]))
        if available is not None:
            available = checks.frozen(checks.flag_array("available", available, size))
            require_an_action(available)
        self.gamma = gamma
        self.untried = untried
        self._first_size = size
        self._initial, self._available = initial, available
        shape = check_shape(n_states)
        self._coding = Coding(*size, shape=shape if len(shape) > 1 else None)
        self._has_rewards: bool | None = None
        self._announced: set[int] = set()
        self._lock = threading.RLock()

    # What a subclass provides

    @abstractmethod
    def _estimate(self, task: Task | None) -> Estimate:
        """The model of a known task, or with None of a new one. It changes no later result."""

    def _settings(self) -> dict[str, Any]:
        """The subclass's own keyword arguments."""
        return {}

    def _prepare(
        self, task: Task, cells: Cells, batch: Cells, experience: Experience, replace: bool
    ) -> list[Step]:
        """The steps that give `task` these cells, all that it has. The store still has the old.

        `batch` is the new rows' cells, and `experience` those rows in the user's own codes.
        """
        return []

    def _carry_over(self, fresh: Self) -> None:
        """Gives `fresh`, which has just learned the rows of `fit`, what else this one was given."""

    def _tidy(self) -> None:
        """Upkeep after an update. Ctrl-C may cut it short, so it swaps in finished objects."""

    def _rebuild(self) -> None:
        """The store is a new, larger one: replaces, and never alters, whatever depends on it."""

    def _learned_state(self) -> State:
        return {}

    def _restore_learned(self, state: State) -> None:
        """The inverse of `_learned_state`, once the store is back."""

    def _estimate_for_scoring(self, task: Task | None, episodic: bool) -> Estimate:
        """`episodic` says whether the learned rows or those to be scored have an ending."""
        return self._estimate(task)

    def _current_cells(self, task: Task) -> Cells:
        """The cells on which a known task's model rests: all of its own, unless it has changed."""
        return self._store.cells[task]

    def _current_visits(self, task: Task | None) -> NDArray[np.int64]:
        """(S, A) rows in `_current_cells`; zeros for a new task."""
        cells = NO_CELLS if task is None else self._current_cells(task)
        visits = sum_by(cells["pair"], cells["count"], self._store.n_pairs)
        return visits.astype(np.int64).reshape(self.n_states, self.n_actions)

    def _supporting_visits(self, task: Task | None) -> NDArray[np.int64]:
        """(S, A) rows, of any task, on which the task's model rests. It must not be changed."""
        return self._store.slots.visits.reshape(self.n_states, self.n_actions)

    def _plan(self, task: Task | None, rewards: Floats | None) -> Plan:
        """What `policy` advises for a known task. `rewards` come from `_reward_table`."""
        # This tolerance follows the rewards, so their unit does not change a policy.
        return solve(self.model(task, rewards=rewards), tol=None)

    def _usual_actions(self, task: Task) -> NDArray[np.intp]:
        """(S,) the task's commonest action in each state. All tasks' rows break ties."""
        own = self._current_visits(task)
        return np.where(own == own.max(axis=1, keepdims=True), self.visits(None), -1).argmax(axis=1)

    # Settings and contents

    @property
    def gamma(self) -> float:
        """The discount of models and plans. It may be changed at any time."""
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._gamma = checks.real_number("gamma", gamma, 0, 1)

    @property
    def untried(self) -> str:
        """Either "avoid" or "allow". It may be changed at any time."""
        return self._untried

    @untried.setter
    def untried(self, untried: str) -> None:
        self._untried = checks.one_of("untried", untried, UNTRIED)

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
    def available(self) -> Flags:
        """(S, A) bool, as given; states and actions that came later are available."""
        available = np.ones((self.n_states, self.n_actions), bool)
        if self._available is not None:
            available[: self._first_size[0], : self._first_size[1]] = self._available
        return available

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
            self._store.tidy()
            self._tidy()
        return self

    def fit(self, tasks: Mapping[Task, Experience]) -> Self:
        """Starts afresh, and learns the tasks in order. If it raises, the learner is as it was."""
        checks.instance_of("tasks", tasks, Mapping)
        fresh = type(self)(**self._arguments())._admit(all_labels(tasks.values()))[0]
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

    def _finish_fit(self) -> None:
        """For a subclass that can do better once it knows that no more tasks are waiting."""

    def _admit(self, experience: Experience) -> tuple[Self, Cells]:
        """The experience's cells, and this learner or a draft of it that has room for them."""
        store = self._store
        coding, batch = self._coding.admit(experience, store.slots.n_slots > 0)
        rewarded = has_rewards(experience) if len(batch) else self._has_rewards
        if self._has_rewards not in (None, rewarded):
            these, those = ("have", "had none") if rewarded else ("have no", "had them")
            raise ValueError(f"these rows {these} rewards, but the learner's earlier rows {those}")
        episodic = store.episodic or has_ending(batch)
        if coding is self._coding and episodic == store.episodic and rewarded == self._has_rewards:
            return self, batch
        if coding.n_states < store.n_states and not (self._initial is self._available is None):
            raise ValueError(
                f"initial or available is for {store.n_states} states, but the labels have "
                f"{coding.n_states} combinations: give the learner n_states=log.n_states"
            )
        draft = object.__new__(type(self))
        vars(draft).update(vars(self), _coding=coding, _has_rewards=rewarded)
        shape = coding.n_states, coding.n_actions, episodic
        if shape != (store.n_states, store.n_actions, store.episodic):
            draft._store = store.grown(*shape)
            draft._rebuild()
        return draft, batch

    # Models and plans

    def model(
        self, task: Task | None, *, rewards: Rewards = None, untried: str | None = None
    ) -> MDP:
        """The task's learned `MDP`; with None, that of a task not yet seen.

        Args:
            rewards: In place of the learned ones, which are 0 if the rows had none. An (S, A)
                array; a DataFrame with states as its index and actions as its columns; or one
                with the columns state, action and reward. DataFrames are matched by label.
            untried: In place of the learner's own setting.
        """
        with self._lock:
            task = self._known(task)
            return self._build_model(self._estimate(task), task, rewards, untried)

    def sample_model(self, task: Task | None, rng: Seed = None) -> MDP:
        """An `MDP` drawn from the task's posterior. Only a learner that `has_posterior` has one."""
        raise TypeError(f"{type(self).__name__} has no posterior to draw from: use BayesianMBELRL")

    def policy(self, task: Task | None, *, rewards: Rewards = None) -> NDArray[np.int64]:
        """(S,) advised actions: those that are optimal in `model(task, rewards=rewards)`.

        The Bayesian learners are more cautious, unless their `confidence` is None.
        """
        with self._lock:
            return self._named_plan(self._known(task), self._planning_rewards(rewards)).policy

    def policies(self, *, rewards: Rewards = None) -> dict[Task, NDArray[np.int64]]:
        """The policy of every task."""
        with self._lock:
            table = self._planning_rewards(rewards)
            return {task: self._named_plan(task, table).policy for task in self._store.cells}

    def policy_table(self, *, rewards: Rewards = None) -> "pd.DataFrame":
        """Every task's policy, with labels: a row for each task and state.

        Returns:
            task, state: With several state columns, those stand in place of `state`.
            action, value: The advice, and the state's value under it in the task's model. A label
                that is only ever the next state of terminated rows has the value 0.
            visits: The task's rows from the state.
            usual_action: What the task did there most, or else all tasks; missing if no rows.
            action_rows: All tasks' rows for the advised action in the state.
            only_action_tried: Whether all those rows took one action, so that there is no choice.
        """
        with self._lock:
            return next(self._policy_tables(rewards, sys.maxsize))

    def _policy_tables(self, rewards: Rewards, n_rows: int) -> Iterator["pd.DataFrame"]:
        """`policy_table` in one or more parts of about `n_rows`. Nothing may learn meanwhile."""
        own, table = self._planning_rewards(rewards), PolicyTable(self._store, self._coding)
        tasks, step = self.tasks, max(n_rows // self.n_states, 1)
        for first in range(0, len(tasks) or 1, step):
            part = tasks[first : first + step]
            yield table.rows(
                part, ((self._named_plan(t, own), self._usual_actions(t)) for t in part)
            )

    def score(
        self, task: Task | None, transitions: Experience, *, part: str = "transitions"
    ) -> float:
        """How well the task's model predicts these rows; higher is better. Nothing is learned.

        With `part="transitions"`, the mean log-likelihood of the successors and endings; with
        "rewards", minus the mean squared error. It is always finite, and 0 for no rows.
        """
        checks.one_of("part", part, ("transitions", "rewards"))
        with self._lock:
            task = self._known(task)
            coding, cells = self._coding.admit(transitions, self._store.slots.n_slots > 0)
            if part == "rewards" and not (self.has_rewards and has_rewards(transitions)):
                raise ValueError("rewards cannot be scored: the rows have no reward column")
            fitted = self._estimate_for_scoring(task, self._store.episodic or has_ending(cells))
            return estimate.score(fitted, cells, coding.n_actions, part)

    def _known(self, task: Task | None) -> Task | None:
        return None if task is None else known_task(task, self._store.cells)

    def _reward_table(self, rewards: Rewards) -> Floats | None:
        """A user's rewards as a new (S, A) array."""
        if rewards is None:
            return None
        shape = self.n_states, self.n_actions
        pandas = sys.modules.get("pandas")  # unless it is loaded, this is not one of its tables
        if pandas is None or not isinstance(rewards, pandas.DataFrame | pandas.Series):
            return checks.float_array("rewards", rewards, shape).copy()
        from fastelrl.lifelong.rewards import match_rewards

        tried = self.visits(None) > 0
        needed = tried if self._untried == "avoid" else tried.any(axis=1, keepdims=True)
        return match_rewards(rewards, self._coding, needed & self.available)

    def _planning_rewards(self, rewards: Rewards) -> Floats | None:
        """As `_reward_table`, but refuses None if no rewards were learned."""
        if rewards is None and not self.has_rewards:
            raise ValueError(
                "planning needs rewards, and the rows had none: add a reward column, or pass "
                f"rewards= (--rewards on the command line), by label or with shape "
                f"({self.n_states}, {self.n_actions})"
            )
        return self._reward_table(rewards)

    def _named_plan(self, task: Task | None, rewards: Floats | None) -> Plan:
        with self._naming(task):
            return self._plan(task, rewards)

    @contextmanager
    def _naming(self, task: Task | None) -> Iterator[None]:
        """Puts the planner's refusal of unbounded values in the user's own labels."""
        try:
            yield
        except ValueError as error:
            found = re.search(r"the value of state (\d+) (is unbounded[^.]*)", str(error))
            if found is None or str(error).startswith("task "):
                raise
            state = self._coding.names("states")[int(found[1])]
            raise ValueError(
                f"task {task!r}: at gamma = 1 the value of state {state!r} {found[2]}. Use a lower "
                "gamma (--gamma on the command line), or mark the rows that end an episode"
            ) from None

    def _announce_endings(self) -> None:
        """Warns, once, of each state that is taken for an ending."""
        new = sorted({*np.flatnonzero(self._store.dead_ends.endings).tolist()} - self._announced)
        if new:
            self._announced = self._announced | {*new}
            names = self._coding.names("states")
            dead_ends.warn_of_endings([names[code] for code in new])

    def _build_model(
        self,
        fitted: Estimate,
        task: Task | None,
        rewards: Rewards = None,
        untried: str | None = None,
    ) -> MDP:
        """The estimate as an `MDP`, with new rows for the states that are never left."""
        model = self._model_as_fitted(fitted, task, rewards, untried)
        if np.count_nonzero(self._store.slots.visits) == self._store.n_pairs:
            return model
        if untried is None:  # a sampling explorer names its own, and is about to leave such states
            self._announce_endings()
        model = dead_ends.with_endings(model, self._store.dead_ends)
        if (untried or self._untried) == "avoid":
            model = dead_ends.with_stops(model, self._store.dead_ends)
        return model

    def _model_as_fitted(
        self, fitted: Estimate, task: Task | None, rewards: Rewards, untried: str | None
    ) -> MDP:
        shape = self._store.n_states, self._store.n_actions
        available = None if self._available is None else self.available
        if checks.one_of("untried", untried or self._untried, UNTRIED) == "avoid":
            visits = self._supporting_visits(task)
            if np.count_nonzero(visits) < visits.size:
                available = self.available
                tried = (visits > 0) & available
                available &= tried | ~tried.any(axis=1, keepdims=True)
        own = self._reward_table(rewards)
        initial = self._initial
        if initial is not None and len(initial) < shape[0]:
            initial = np.pad(initial, (0, shape[0] - len(initial)))
        return MDP.from_parts(
            fitted.dynamics,
            fitted.rewards.reshape(shape) if own is None else own,
            self._gamma,
            initial=initial,
            ending=fitted.ending.reshape(shape),
            available=available,
        )

    # Saving

    def _arguments(self) -> dict[str, Any]:
        return {
            "n_states": self._coding.shape or self._first_size[0],
            "n_actions": self._first_size[1],
            "gamma": self._gamma,
            "initial": self._initial,
            "available": self._available,
            "untried": self._untried,
            **self._settings(),
        }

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
        learner = cls(**state["arguments"])
        store = CountStore.restore(state["ledger"])
        learner._coding = learner._coding.restored(state, store.n_states, store.n_actions)
        learner._has_rewards = state["has_rewards"]
        learner._store = store
        learner._restore_learned(state["learned"])
        return learner

    def __repr__(self) -> str:
        size = f"n_states={self.n_states}, n_actions={self.n_actions}"
        return f"<{type(self).__name__}({size}) with {len(self._store.cells)} tasks>"
