"""EQ-Learning, and the Q-learning that it extends.

Each stage of a composite task has its own table, the paper's knowledge module. After a step from x
to y, the entry of the stage k that took it moves by alpha towards

    r + gamma * max Q[k, y]     while the sub-task is unfinished      (equation 1)
    r + max Q[k', y]            when it finishes, and k' takes over   (equation 3)
    r                           when the episode ends; r includes the task's reward (equation 2)

A reward machine discounts the second case by gamma too.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from operator import index
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.stepping import layouts
from fastelrl._kernels.stepping.layouts import ALPHA, EPSILON, Learning
from fastelrl.checks import Floats, Seed
from fastelrl.composite import schedules
from fastelrl.composite.agent import Agent, world_side, world_surely_ends
from fastelrl.composite.schedules import Schedule
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.runs import Run, steps_per_call
from fastelrl.storage import PathLike, State

_OMITTED: Any = ...
_EPISODES_AT_ONCE = 2**14
_FLAG_TYPES = frozenset({bool, np.bool_})
_NUMBER_TYPES = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})


@cache
def _single() -> Any:
    """Importing the kernels loads Numba, so it waits until they are needed."""
    from fastelrl._kernels.stepping import single

    return single


class EQLearner(Agent):
    """Q-learning with one table for each stage of a composite task.

    Args:
        n_states, n_actions, n_stages: As the task has them.
        alpha: The learning rate. A number, a `Decay`, a list with a rate for each episode (the last
            one stays), or a function of the episode's number, which counts from 0 over all calls.
        gamma: The discount. It applies to a machine's edges, but not to handing over a sub-task.
        epsilon: The chance of a uniformly random action, in the same forms as alpha.
        initial_value: Of every entry. Above the task's reward, it makes the agent explore.
        share_experience: Each step teaches every stage what would have happened to it.
        rng: Fixes the agent, and the world that it trains in.

    `alpha`, `gamma`, `epsilon`, `share_experience` and `q_values` may be changed at any time.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        n_stages: int,
        *,
        alpha: Schedule | ArrayLike = 0.5,
        gamma: float = 0.9,
        epsilon: Schedule | ArrayLike = 0.1,
        initial_value: float = 0.0,
        share_experience: bool = False,
        rng: Seed = None,
    ) -> None:
        super().__init__(n_states, n_actions, n_stages, rng)
        self._episodes, self._settings = 0, np.zeros(layouts.N_SETTINGS)
        # The last one, which `update` need not check again.
        self._task: CompositeTask | None = None
        self.alpha, self.gamma, self.epsilon = alpha, gamma, epsilon
        self.share_experience = share_experience
        self._initial_value = checks.real_number("initial_value", initial_value)
        self._settings[layouts.INITIAL_VALUE] = self._initial_value
        self._settings[layouts.STAGE_LIMIT] = self._stage_limit
        self._tables = np.zeros((2, self._n_stages, *self._shape))
        self._q, self._visits = self._tables
        self._q[...] = self._initial_value

    @property
    def alpha(self) -> Any:
        return self._alpha

    @alpha.setter
    def alpha(self, alpha: Any) -> None:
        self._alpha = self._set_rate("alpha", ALPHA, alpha)

    @property
    def epsilon(self) -> Any:
        return self._epsilon

    @epsilon.setter
    def epsilon(self, epsilon: Any) -> None:
        self._epsilon = self._set_rate("epsilon", EPSILON, epsilon)

    @property
    def gamma(self) -> float:
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._gamma = checks.real_number("gamma", gamma, 0, 1)
        self._set_discounts(self._discounts_handover)

    @property
    def episodes(self) -> int:
        """How many episodes the agent has learned from: its place in the schedules."""
        return self._episodes

    @property
    def steps(self) -> int:
        """How many steps the agent has learned from."""
        return int(self._settings[layouts.STEPS])

    @property
    def q_values(self) -> Floats:
        """(n_stages, S, A) action values, not a copy; -inf at actions that are not available."""
        return self._q.view()

    @q_values.setter
    def q_values(self, q_values: ArrayLike) -> None:
        given = checks.float_array("q_values", q_values, self._q.shape, finite=False)
        checks.refuse_where(~(given < np.inf), "q_values", given, "finite or -inf")
        self._q[...] = given

    def module_order(self) -> NDArray[np.int64]:
        """The stages by their highest learned value, rising, which is how the paper orders them."""
        learned = np.where(self._q == self._initial_value, -np.inf, self._q)
        return np.argsort(learned.max(axis=(1, 2)), kind="stable")

    def _learn(self, run: Run, task: CompositeTask | None) -> None:
        # A function is asked only about episodes that will take place.
        is_function = schedules.is_function(self._alpha) or schedules.is_function(self._epsilon)
        while not run.finished:
            count = run.episodes_ahead if is_function else min(run.episodes_left, run.steps_left)
            count, first = min(count, _EPISODES_AT_ONCE), run.episode
            alpha = schedules.rates("alpha", self._alpha, self._episodes, count)
            epsilon = schedules.rates("epsilon", self._epsilon, self._episodes, count)
            self._adopt(task)
            try:
                run.train(Learning(self._tables, self._settings, alpha, epsilon), self._shares)
            finally:
                self._count_episodes(run.episode - first)

    def act(self, stage: int, state: int, *, greedy: bool = False) -> int:
        """An epsilon-greedy action, or a greedy one. Ties are broken at random."""
        if greedy:
            place = self._read_place(stage, state)
            return _single().single_step("choose")(self._q, self._random_state, True, *place)
        ask, actions = self._acting
        try:
            ask(stage, state)
            if (action := next(actions)) >= 0:
                return action
        except (TypeError, struct.error):
            pass
        return self.act(*self._read_place(stage, state))

    def update(
        self,
        stage: Any,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        next_stage: Any,
        terminated: Any,
        *,
        task: CompositeTask | None = None,
    ) -> None:
        """Learns from one step, or from arrays of steps in order.

        Args:
            reward: Includes that of `task.advance`.
            terminated: Whether the task or the world ended the episode. After an episode that was
                only cut short, call `end_episode` to move the schedules on.
            task: Needed with `share_experience`, and for a machine, whose handovers are discounted.
                Without it, they are treated as in the agent's last task, or else as between
                sub-tasks, where a loop of stages is refused.
        """
        try:
            start, end = index(stage), index(next_stage)
            if (
                type(terminated) not in _FLAG_TYPES
                or type(reward) not in _NUMBER_TYPES
                or (task is not None and task is not self._task)
                or (start != end and not terminated and not self._may_hand_over(start, end))
            ):
                learned = False
            elif self.share_experience and self._n_stages > 1:
                step = start, index(state), index(action), reward, index(next_state), end
                learned = task is not None and self._share_step(step, terminated, task)
            else:
                ask, answers = self._updating
                ask(start, state, action, reward, next_state, end, terminated)
                learned = next(answers)
        except (TypeError, OverflowError, struct.error):
            learned = False  # Arrays, or a mistake that `_replay` will name.
        if not learned:
            self._replay((stage, state, action, reward, next_state, next_stage, terminated), task)
        elif terminated or next_stage == self._stage_limit:
            self._count_episodes(1)

    def end_episode(self) -> None:
        """Moves the schedules on, after an episode of your own loop that was cut short."""
        self._count_episodes(1)

    @property
    def _shares(self) -> bool:
        return bool(self.share_experience) and self._n_stages > 1

    @cached_property
    def _acting(self) -> tuple[Callable[..., None], Iterator[int]]:
        return _single().stepper("act", self._tables, self._settings, self._random_state)

    @cached_property
    def _updating(self) -> tuple[Callable[..., None], Iterator[bool]]:
        return _single().stepper("update", self._tables, self._settings, self._random_state)

    def _may_hand_over(self, stage: int, next_stage: int) -> bool:
        return (
            self._discounts_handover
            or self._n_stages == 1
            or (stage, next_stage) in self._handovers
        )

    def _share_step(self, step: tuple, terminated: bool, task: CompositeTask) -> bool:
        """The quick way for one valid step; anything else is left to `_replay`."""
        stage, state, action, reward, next_state, next_stage = step
        expected, paid, done = task.advance(stage, state, action, next_state)
        reward = float(reward) - paid
        if not (
            next_stage == expected
            and abs(reward) <= checks.MAX_MAGNITUDE
            and self._q[stage, state, action] != -np.inf
        ):
            return False
        ends = world_surely_ends(task, state, action, next_state) if done else terminated
        verdicts, pair = task.verdicts(state, action, next_state), state * self.n_actions + action
        update_all = _single().single_step("update_all")
        update_all(self._tables, self._settings, verdicts, pair, reward, next_state, ends)
        return True

    def _replay(self, columns: tuple, task: CompositeTask | None) -> None:
        from fastelrl._kernels.stepping import loops

        experience = self._read_experience(*columns)
        stage, next_stage, rows = experience.stage, experience.next_stage, experience.rows
        if self._q.size > len(stage) or self._q.min() == -np.inf:  # The cheaper test first.
            taken = self._q[np.minimum(stage, self._n_stages - 1), rows.state, rows.action]
            checks.refuse_where(taken == -np.inf, "action", rows.action, "available")
        n_ended = int(np.count_nonzero(rows.terminated))
        if isinstance(self._alpha, float):
            alpha = np.full(len(stage), self._alpha)
        else:
            alpha = schedules.rates("alpha", self._alpha, self._episodes, n_ended + 1)
            alpha = alpha[rows.terminated.cumsum() - rows.terminated]
        if task is not None:
            checks.instance_of("task", task, CompositeTask)
            self._meet(task)
        if self._shares:
            if task is None:
                raise TypeError("with share_experience, update needs task=, a CompositeTask")
            rows, rules = world_side(experience, task)
        self._admit_handovers(experience, task)
        self._adopt(task)
        size = steps_per_call(self.n_actions * (self._n_stages if self._shares else 1))
        for first in range(0, len(stage), size):
            part = slice(first, first + size)
            learning = Learning(self._tables, self._settings, alpha[part], alpha[:0])
            some = rows.part(first, size)
            if self._shares:
                loops.replay_shared(learning, rules._replace(events=rules.events[part]), some)
            else:
                loops.replay(learning, stage[part], next_stage[part], some)
        self._count_episodes(n_ended)

    def _adopt(self, task: CompositeTask | None) -> None:
        if task is not None and task is not self._task:
            self._task = task
            self._set_discounts(task.discounts_handover)

    def _set_discounts(self, discounts_handover: bool) -> None:
        self._discounts_handover = discounts_handover
        self._settings[layouts.GAMMA] = self._gamma
        self._settings[layouts.HANDOVER] = self._gamma if discounts_handover else 1

    def _set_rate(self, name: str, first: int, given: Any) -> Schedule:
        schedule = schedules.read_schedule(name, given)
        now = schedules.rates(name, schedule, self._episodes, 1).item()
        self._settings[first : first + 5] = now, *schedules.decay_settings(schedule)
        return schedule

    def _count_episodes(self, count: int) -> None:
        self._episodes += count
        for name, first, rate in (
            ("alpha", ALPHA, self._alpha),
            ("epsilon", EPSILON, self._epsilon),
        ):
            if not isinstance(rate, float):
                self._settings[first] = schedules.rates(name, rate, self._episodes, 1).item()

    def save(self, path: PathLike) -> None:
        """Writes the tables, settings and random state to one file, which `fastelrl.load` reads."""
        for name, schedule in (("alpha", self._alpha), ("epsilon", self._epsilon)):
            if schedules.is_function(schedule):
                raise TypeError(f"{name} is a function, which no file holds: use a Decay or a list")
        super().save(path)

    def _state(self) -> State:
        return {
            "q_values": self._q.copy(),
            **self._shared_state(),
            "episodes": self._episodes,
            "steps": self.steps,
            "visits": self._visits.copy() if self._visits.any() else None,
            "alpha": schedules.to_state(self._alpha),
            "epsilon": schedules.to_state(self._epsilon),
            "gamma": self._gamma,
            "initial_value": self._initial_value,
            "share_experience": bool(self.share_experience),
        }

    @classmethod
    def _restore(cls, state: State) -> Self:
        n_stages, n_states, n_actions = np.shape(state["q_values"])
        size = (
            (n_states, n_actions) if issubclass(cls, QLearner) else (n_states, n_actions, n_stages)
        )
        settings = {name: state[name] for name in ("gamma", "initial_value", "share_experience")}
        agent = cls(*size, **settings)
        agent._episodes = checks.whole_number("episodes", state["episodes"], 0, 2**62)
        agent.alpha, agent.epsilon = (schedules.from_state(state[n]) for n in ("alpha", "epsilon"))
        agent.q_values = state["q_values"]
        agent._restore_shared(state)
        agent._set_discounts(agent._discounts_handover)
        agent._settings[layouts.STEPS] = checks.whole_number(
            "steps", state.get("steps", 0), 0, 2**62
        )
        if (visits := state.get("visits")) is not None:
            agent._visits[...] = checks.float_array("visits", visits, agent._q.shape).clip(0)
        return agent


class QLearner(EQLearner):
    """Plain Q-learning: one table, of shape (1, S, A), whatever the stage.

    It is the paper's baseline on a `CompositeTask`, and also trains on a plain `MDP` or Gymnasium
    environment. The keyword arguments are those of `EQLearner`. `act` and `update` need no stages.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        *,
        alpha: Schedule | ArrayLike = 0.5,
        gamma: float = 0.9,
        epsilon: Schedule | ArrayLike = 0.1,
        initial_value: float = 0.0,
        share_experience: bool = False,
        rng: Seed = None,
    ) -> None:
        super().__init__(
            *(n_states, n_actions, 1),
            alpha=alpha,
            gamma=gamma,
            epsilon=epsilon,
            initial_value=initial_value,
            share_experience=share_experience,
            rng=rng,
        )
        self._stage_limit = self._settings[layouts.STAGE_LIMIT] = checks.MAX_INDEX

    def act(self, stage: int = _OMITTED, state: int = _OMITTED, *, greedy: bool = False) -> int:
        """As `EQLearner.act`, or without the stage: `act(state)`."""
        if state is _OMITTED:
            stage, state = 0, stage
        elif type(state) is bool:
            raise TypeError("state must be a whole number; to act greedily, pass greedy=True")
        return super().act(0 if stage is _OMITTED else stage, state, greedy=greedy)

    def update(
        self,
        stage: Any = _OMITTED,
        state: Any = _OMITTED,
        action: Any = _OMITTED,
        reward: Any = _OMITTED,
        next_state: Any = _OMITTED,
        next_stage: Any = _OMITTED,
        terminated: Any = _OMITTED,
        *,
        task: CompositeTask | None = None,
    ) -> None:
        """As `EQLearner.update`, or `update(state, action, reward, next_state, terminated)`."""
        given = stage, state, action, reward, next_state, next_stage, terminated
        step = [value for value in given if value is not _OMITTED]
        if len(step) == 5 and next_stage is _OMITTED:
            step = [0, *step[:4], 0, step[4]]
        elif len(step) < 7:
            raise TypeError("update takes state, action, reward, next_state and terminated")
        super().update(*step, task=task)
