"""EQ-Learning, and the Q-learning that it extends.

Each stage of a composite task has its own table, the paper's knowledge module. After a step from x
to y, the entry of the stage k that took it moves by alpha towards

    r + gamma * max Q[k, y]     while the sub-task is unfinished      (equation 1)
    r + max Q[k', y]            when it finishes, and k' takes over   (equation 3)
    r                           when the episode ends; r includes the task's reward (equation 2)
"""

from collections.abc import Callable
from functools import cached_property
from operator import index
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Learning
from fastelrl.checks import Floats, Seed
from fastelrl.composite import schedules
from fastelrl.composite.agent import Agent, world_side, world_surely_ends
from fastelrl.composite.schedules import Decay, Schedule
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.runs import Run, steps_per_call
from fastelrl.storage import PathLike, State

_EPISODES_AT_ONCE = 2**14
_FLAG_TYPES = frozenset({bool, np.bool_})
_NUMBER_TYPES = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})


def _single_step(name: str) -> Any:
    """An attribute that loads Numba and a kernel when it is first read."""

    def load(_agent: Any) -> Callable[..., Any]:
        from fastelrl._kernels.stepping.single import single_step

        return single_step(name)

    return cached_property(load)


class EQLearner(Agent):
    """Q-learning with one table for each stage of a composite task.

    Args:
        n_states, n_actions, n_stages: As the task has them.
        alpha: The learning rate. A number, a `Decay`, a list with a rate for each episode (the last
            one stays), or a function of the episode's number, which counts from 0 over all calls.
        gamma: The discount within a sub-task. Handing over to the next is not discounted.
        epsilon: The chance of a uniformly random action, in the same forms as alpha.
        initial_value: Of every entry. Above the task's reward, it makes the agent explore.
        share_experience: Each step teaches every stage what would have happened to it.
        rng: Fixes the agent, and the world that it trains in.

    `alpha`, `gamma`, `epsilon`, `share_experience` and `q_values` may be changed at any time.
    """

    _act, _update, _update_all = map(_single_step, ("act", "update", "update_all"))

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
        self._episodes = 0
        self.alpha, self.gamma, self.epsilon = alpha, gamma, epsilon
        self.share_experience = share_experience
        self._initial_value = checks.real_number("initial_value", initial_value)
        self._q = np.full((self._n_stages, *self._shape), self._initial_value)

    @property
    def alpha(self) -> Any:
        return self._alpha

    @alpha.setter
    def alpha(self, alpha: Any) -> None:
        schedule = schedules.read_schedule("alpha", alpha)
        self._alpha_now, self._alpha = self._rate_now("alpha", schedule), schedule

    @property
    def epsilon(self) -> Any:
        return self._epsilon

    @epsilon.setter
    def epsilon(self, epsilon: Any) -> None:
        schedule = schedules.read_schedule("epsilon", epsilon)
        self._epsilon_now, self._epsilon = self._rate_now("epsilon", schedule), schedule

    @property
    def gamma(self) -> float:
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._gamma = checks.real_number("gamma", gamma, 0, 1)

    @property
    def episodes(self) -> int:
        """How many episodes the agent has learned from: its place in the schedules."""
        return self._episodes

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
        while not run.finished:
            count, first = min(run.episodes_left, run.steps_left, _EPISODES_AT_ONCE), run.episode
            alpha = schedules.rates("alpha", self._alpha, self._episodes, count)
            epsilon = schedules.rates("epsilon", self._epsilon, self._episodes, count)
            self._discounts_handover = task is not None and task.discounts_handover
            if run.steps == 0:
                self._mask(run.available)
            try:
                run.train(
                    Learning(self._q, alpha, epsilon, self._gamma, self._handover), self._shares
                )
            finally:
                self._count_episodes(run.episode - first)

    @property
    def _handover(self) -> float:
        return self._gamma if self._discounts_handover else 1.0

    def act(self, stage: int, state: int, *, greedy: bool = False) -> int:
        """An epsilon-greedy action, or a greedy one. Ties are broken at random."""
        try:
            action = self._act(
                self._q,
                self._random_state,
                0.0 if greedy else self._epsilon_now,
                self._stage_limit,
                index(stage),
                index(state),
            )
            if action >= 0:
                return action
        except (TypeError, OverflowError):
            pass
        return self.act(*self._read_place(stage, state), greedy=greedy)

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
            task: Needed with `share_experience`.
        """
        try:
            if type(terminated) not in _FLAG_TYPES or type(reward) not in _NUMBER_TYPES:
                learned = False
            elif self.share_experience and self._n_stages > 1:
                step = stage, state, action, reward, next_state, next_stage, terminated
                learned = self._share_step(step, task)
            else:
                learned = self._update(
                    self._q,
                    self._alpha_now,
                    self._gamma,
                    self._handover,
                    self._stage_limit,
                    index(stage),
                    index(state),
                    index(action),
                    reward,
                    index(next_state),
                    index(next_stage),
                    terminated,
                )
        except (TypeError, OverflowError):  # Arrays, or a mistake that `_replay` will name.
            learned = False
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

    def _share_step(self, step: tuple, task: Any) -> bool:
        """The quick way for one sound step; anything else is left to `_replay`."""
        stage, state, action, reward, next_state, next_stage, terminated = step
        if not isinstance(task, CompositeTask):
            return False
        self._meet(task)
        expected, paid, done = task.advance(stage, state, action, next_state)
        reward = float(reward) - paid
        if not (
            index(next_stage) == expected
            and abs(reward) <= checks.MAX_MAGNITUDE
            and self._q[stage, index(state), index(action)] != -np.inf
        ):
            return False
        ends = world_surely_ends(task, state, action, next_state) if done else terminated
        pair = index(state) * self.n_actions + index(action)
        step = task.verdicts(state, action, next_state), pair, reward, index(next_state), ends
        self._update_all(self._q, self._alpha_now, self._gamma, self._handover, *step)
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
        if self._shares:
            if not isinstance(task, CompositeTask):
                raise TypeError("with share_experience, update needs task=, a CompositeTask")
            self._meet(task)
            rows, rules = world_side(experience, task)
        size = steps_per_call(self.n_actions * (self._n_stages if self._shares else 1))
        for first in range(0, len(stage), size):
            part = slice(first, first + size)
            learning = Learning(self._q, alpha[part], alpha[:0], self._gamma, self._handover)
            some = rows.part(first, size)
            if self._shares:
                loops.replay_shared(learning, rules._replace(events=rules.events[part]), some)
            else:
                loops.replay(learning, stage[part], next_stage[part], some)
        self._count_episodes(n_ended)

    def _mask(self, available: checks.Flags) -> None:
        """Marks the world's unavailable actions with -inf, and frees those of an earlier world."""
        if np.count_nonzero(masked := self._q == -np.inf):
            self._q[masked] = self._initial_value
        if np.count_nonzero(available) < available.size:
            self._q[:, ~available] = -np.inf

    def _rate_now(self, name: str, schedule: Schedule) -> float:
        if isinstance(schedule, float):
            return schedule
        return schedules.rates(name, schedule, self._episodes, 1).item()

    def _count_episodes(self, count: int) -> None:
        self._episodes += count
        self._alpha_now = self._rate_now("alpha", self._alpha)
        self._epsilon_now = self._rate_now("epsilon", self._epsilon)

    def save(self, path: PathLike) -> None:
        """Writes the tables, settings and random state to one file, which `fastelrl.load` reads."""
        for name, schedule in (("alpha", self._alpha), ("epsilon", self._epsilon)):
            if callable(schedule) and not isinstance(schedule, Decay):
                raise TypeError(f"{name} is a function, which no file holds: use a Decay or a list")
        super().save(path)

    def _state(self) -> State:
        return {
            "q_values": self._q.copy(),
            **self._shared_state(),
            "episodes": self._episodes,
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
        return agent


class QLearner(EQLearner):
    """Plain Q-learning: one table, of shape (1, S, A), whatever the stage.

    It is the paper's baseline on a `CompositeTask`, and also trains on a plain `MDP` or Gymnasium
    environment. The keyword arguments are those of `EQLearner`.
    """

    def __init__(self, n_states: int, n_actions: int, **settings: Any) -> None:
        super().__init__(n_states, n_actions, 1, **settings)
        self._stage_limit = checks.MAX_INDEX
