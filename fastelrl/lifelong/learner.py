"""Models, plans and scores of all lifelong learners, which differ only in their estimates."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.cells import has_ending
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.lifelong import dead_ends, estimate
from fastelrl.lifelong.accumulator import Accumulator
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.intake import Coding, Experience, has_rewards
from fastelrl.lifelong.table import Plan, PolicyTable
from fastelrl.mdp.counts import Cells, StateSize, sum_by
from fastelrl.mdp.model import MDP, require_an_action
from fastelrl.planning import UnboundedValueError, solve
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd

Rewards: TypeAlias = "ArrayLike | pd.DataFrame | None"

UNTRIED = ("avoid", "allow")


class Learner(Accumulator):
    """Learns a model of each task from logged experience, one task at a time, and plans in it.

    A task is a str, an int or a tuple of them. Tasks come in any order and may come back. Labelled
    rows are matched by label, and the learner grows when new labels come. For a learner of one's
    own, subclass this and define `estimate`.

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
        if not self._has_own_estimate and type(self)._estimate is Learner._estimate:
            raise TypeError(f"{type(self).__name__} is abstract: a learner defines estimate(task)")
        super().__init__(n_states, n_actions)
        size = self._first_size
        if initial is not None:
            initial = checks.frozen(checks.distribution("initial", initial, size[0]))
        if available is not None:
            available = checks.frozen(checks.flag_array("available", available, size))
            require_an_action(available)
        self.gamma = gamma
        self.untried = untried
        self._initial, self._available = initial, available
        self._announced: set[int] = set()

    # What a subclass provides

    def estimate(self, task: Task | None) -> MDP:
        """The task's transitions and rewards, before `untried` and the rules for dead ends apply.

        A learner of one's own defines this from `counts(task)`, for `n_states` and `n_actions` as
        they are now. None stands for a task not yet seen. Models and plans use the learner's gamma,
        whatever that of the result.
        """
        with self._lock:
            task = self._known(task)
            return self._model_as_fitted(self._estimate(task), task, None, "allow")

    def _estimate(self, task: Task | None) -> Estimate:
        """A built-in learner defines this in place of `estimate`. It changes no later result."""
        return self._own_estimate(task)

    def _settings(self) -> dict[str, Any]:
        """A built-in subclass's further keyword arguments."""
        return {}

    def _estimate_for_scoring(self, task: Task | None, episodic: bool) -> Estimate:
        """`episodic` says whether the learned rows or those to be scored have an ending."""
        return self._estimate(task)

    def _current_cells(self, task: Task) -> Cells:
        """The cells that a known task's model uses: all of its own, unless the task has changed."""
        return self._store.cells[task]

    def _current_visits(self, task: Task | None) -> NDArray[np.int64]:
        """(S, A) rows in `_current_cells`; zeros for a new task."""
        cells = NO_CELLS if task is None else self._current_cells(task)
        visits = sum_by(cells["pair"], cells["count"], self._store.n_pairs)
        return visits.astype(np.int64).reshape(self.n_states, self.n_actions)

    def _supporting_visits(self, task: Task | None) -> NDArray[np.int64]:
        """(S, A) counts of the rows, of any task, that the task's model uses. Do not modify it."""
        return self._store.slots.visits.reshape(self.n_states, self.n_actions)

    def _plan(self, task: Task | None, rewards: Floats | None) -> Plan:
        """What `policy` advises for a known task. `rewards` come from `_reward_table`."""
        # The tolerance is relative to the rewards, so their unit does not change a policy.
        return solve(self.model(task, rewards=rewards), tol=None)

    def _usual_actions(self, task: Task) -> NDArray[np.intp]:
        """(S,) the task's commonest action in each state. All tasks' rows break ties."""
        own = self._current_visits(task)
        return np.where(own == own.max(axis=1, keepdims=True), self.visits(None), -1).argmax(axis=1)

    # Settings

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
    def available(self) -> Flags:
        """(S, A) bool, as given; states and actions that came later are available."""
        available = np.ones((self.n_states, self.n_actions), bool)
        if self._available is not None:
            available[: self._first_size[0], : self._first_size[1]] = self._available
        return available

    def _check_size(self, coding: Coding) -> None:
        if coding.n_states < self.n_states and not (self._initial is self._available is None):
            raise ValueError(
                f"initial or available is for {self.n_states} states, but the labels have "
                f"{coding.n_states} combinations: give the learner n_states=log.n_states"
            )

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
            return self._build_model(self._task_estimate(task), task, rewards, untried)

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
        """`policy_table` in one or more parts of about `n_rows`. No update may run meanwhile."""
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
            if self._has_own_estimate:
                fitted = self._own_estimate(task)
            else:
                fitted = self._estimate_for_scoring(task, self._store.episodic or has_ending(cells))
            return estimate.score(fitted, cells, coding.n_actions, part)

    @property
    def _has_own_estimate(self) -> bool:
        return type(self).estimate is not Learner.estimate

    def _own_estimate(self, task: Task | None) -> Estimate:
        name = f"{type(self).__name__}.estimate({task!r})"
        return Estimate.from_model(name, self.estimate(task), self.available)

    def _task_estimate(self, task: Task | None) -> Estimate:
        """A user's `estimate` comes first, also in a subclass of a built-in learner."""
        return self._own_estimate(task) if self._has_own_estimate else self._estimate(task)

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
            # A built-in subclass's own `_plan` would ignore the user's estimate.
            plan = Learner._plan if self._has_own_estimate else type(self)._plan
            return plan(self, task, rewards)

    @contextmanager
    def _naming(self, task: Task | None) -> Iterator[None]:
        """Restates the refusal of unbounded values with the task and the state's label."""
        try:
            yield
        except UnboundedValueError as error:
            state = self._coding.names("states")[error.state]
            raise ValueError(
                f"task {task!r}: at gamma = 1 the value of state {state!r} is unbounded or "
                f"undefined: {error.reason}. Use a lower gamma (--gamma on the command line), or "
                "mark the rows that end an episode"
            ) from None

    def _announce_endings(self) -> None:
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
        if untried is None:  # exploration passes its own setting, and needs no warning
            self._announce_endings()
        model = dead_ends.with_endings(model, self._store.dead_ends)
        if (untried or self._untried) == "avoid":
            model = dead_ends.with_stops(model, self._store.dead_ends)
        return model

    def _model_as_fitted(
        self, fitted: Estimate, task: Task | None, rewards: Rewards, untried: str | None
    ) -> MDP:
        """The estimate as an `MDP` with the learner's settings, and with no dead ends."""
        shape = self._store.n_states, self._store.n_actions
        available = fitted.available
        if available is None and self._available is not None:
            available = self.available
        if checks.one_of("untried", untried or self._untried, UNTRIED) == "avoid":
            available = _without_untried(available, self._supporting_visits(task))
        own = self._reward_table(rewards)
        initial = fitted.initial if self._initial is None else self._initial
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


def _without_untried(available: Flags | None, visits: NDArray[np.int64]) -> Flags | None:
    """Drops the actions without rows, in states where another has some. None means all actions."""
    if np.count_nonzero(visits) == visits.size:
        return available
    if available is None:
        available = np.ones(visits.shape, bool)
    tried = (visits > 0) & available
    return available & (tried | ~tried.any(axis=1, keepdims=True))
