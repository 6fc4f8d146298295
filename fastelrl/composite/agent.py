"""What all agents share: their size, greedy routes, and the checks on experience."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Guide, Rows, Rules
from fastelrl.checks import Floats, Indices, Seed
from fastelrl.composite.evaluation import PolicyValue
from fastelrl.composite.handovers import Handovers
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.counts import check_size
from fastelrl.mdp.history import History
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import masked
from fastelrl.mdp.runs import UNLIMITED, Budget, Run, Unfinished, new_random_state
from fastelrl.mdp.worlds import World
from fastelrl.storage import Saveable, State

_STEPS_AT_ONCE = 2**16
_DEFAULT_EPISODES = 500


class Rollout(NamedTuple):
    """One greedy episode. `states` runs from the start to the end, so it has one entry more.

    Without a composite task, `solved` says whether the episode ended rather than being cut short.
    """

    states: NDArray[np.int64]
    actions: NDArray[np.int64]
    solved: bool


@dataclass(frozen=True)
class Experience:
    """The checked arguments of `update`. `rows` has the whole reward, and every kind of ending."""

    stage: Indices
    next_stage: Indices
    rows: Rows


class Agent(Saveable):
    """Has a table of action values for each stage, or one for them all."""

    _n_stages: int
    _stage_limit: int  # Stages that callers pass are below this; a single table takes any.

    def __init__(self, n_states: int, n_actions: int, n_stages: int, rng: Seed) -> None:
        self._shape = check_size(n_states, n_actions)
        vars(self).update(self._with_stages(checks.whole_number("n_stages", n_stages)))
        self._random_state = new_random_state(rng)
        self._discounts_handover = False  # As in the last task that the agent was given.
        self._handovers = Handovers()
        self._unfinished: Unfinished | None = None

    def _with_stages(self, n_stages: int) -> dict[str, int]:
        """The attributes that give the agent this many tables, if they fit in memory."""
        n_states, n_actions = self._shape
        what = f"{n_stages:,} tables of {n_states:,} states and {n_actions:,} actions"
        checks.require_memory(16 * n_stages * n_states * n_actions, what)
        return {"_n_stages": n_stages, "_stage_limit": n_stages}

    @property
    def n_states(self) -> int:
        return self._shape[0]

    @property
    def n_actions(self) -> int:
        return self._shape[1]

    @property
    def n_stages(self) -> int:
        return self._n_stages

    @property
    @abstractmethod
    def q_values(self) -> Floats:
        """(n_stages, S, A) action values; -inf at actions that are not available."""

    @property
    @abstractmethod
    def gamma(self) -> float:
        """The discount."""

    def policy(self) -> NDArray[np.int64]:
        """(n_stages, S) greedy actions. Among tied actions, the lowest wins."""
        return self.q_values.argmax(axis=2)

    def train(
        self,
        task: Any,
        *,
        episodes: int | None = None,
        steps: int | None = None,
        max_steps: int = 1000,
        evaluate_every: int | None = None,
    ) -> History:
        """Acts and learns. Further calls carry on as if they were one.

        Args:
            task: A `CompositeTask`. `QLearner` also takes a plain `MDP` or Gymnasium environment,
                and then learns from the world's rewards.
            episodes, steps: It stops at whichever comes first; with neither, after 500 episodes.
                An episode that `steps` cuts short goes on in the next call on the same task,
                unless the world is a live environment.
            max_steps: Cuts an episode short, as does an environment's own limit. Neither is an
                ending: the value of the last state still counts.
            evaluate_every: After each this many steps, the exact value of `policy()` from the
                start goes into `history.values`. The world must have a table.
        """
        world, referee = self._meet(task)
        episodes = _DEFAULT_EPISODES if episodes is None and steps is None else episodes
        run = world.run(Budget.read(episodes, steps, max_steps), self._random_state, referee)
        if self._unfinished is not None:
            run.resume(self._unfinished)
        if evaluate_every is None:
            self._learn(run, referee)
            return self._close(run)
        every = checks.whole_number("evaluate_every", evaluate_every, maximum=UNLIMITED)
        try:
            value_of, values = PolicyValue(world, referee, self.gamma), []
        except ValueError as error:
            raise ValueError(f"evaluate_every needs the world's table: {error}") from None
        for _ in run.legs(every):
            self._learn(run, referee)
            if run.steps % every == 0:
                values.append(value_of(self.q_values))
        times = every * np.arange(1, len(values) + 1)
        return replace(self._close(run), evaluated_at=times, values=np.array(values))

    def end_episode(self) -> None:
        """Moves any schedules on, after an episode of your own loop that was cut short."""

    def _close(self, run: Run) -> History:
        self._unfinished = run.unfinished()
        if run.is_in_an_episode and self._unfinished is None:
            self.end_episode()
        return run.history()

    @abstractmethod
    def _learn(self, run: Run, task: CompositeTask | None) -> None:
        """Acts and learns until the run is finished."""

    def rollout(
        self, task: Any, *, max_steps: int = 1000, start: int | None = None, rng: Seed = None
    ) -> Rollout:
        """One greedy episode, with ties broken at random. The agent does not change.

        Args:
            start: The first state; by default the world draws one.
            rng: By default, a copy of the agent's own random state.
        """
        world, referee = self._meet(task)
        random_state = self._random_state.copy() if rng is None else new_random_state(rng)
        run = world.run(Budget.read(1, None, max_steps), random_state, referee, start)
        q = self.q_values
        if not run.available.all():
            q = masked(q, True, run.available)
        legs = []
        while not run.finished:
            legs.append(run.walk(Guide(q, True), min(int(max_steps), _STEPS_AT_ONCE)))
        history = run.history()
        return Rollout(
            np.concatenate([legs[0].state[:1], *(leg.next_state for leg in legs)], dtype=np.int64),
            np.concatenate([leg.action for leg in legs], dtype=np.int64),
            bool((history.terminated if history.solved is None else history.solved)[0]),
        )

    def _meet(self, task: Any) -> tuple[World, CompositeTask | None]:
        """The world of a task, or a plain world, once it is seen to fit this agent."""
        if not isinstance(task, CompositeTask):
            if self._n_stages > 1:
                raise TypeError(f"task must be a CompositeTask, not {type(task).__name__}")
            world, task = World.of(task, "task"), None
        elif self._stage_limit not in (task.n_stages, checks.MAX_INDEX):
            raise ValueError(f"the agent has {self._n_stages} stages, but task has {task.n_stages}")
        else:
            world = task._world
        world.require_shape("agent", self._shape)
        return world, task

    def _read_place(self, stage: Any, state: Any) -> tuple[int, int]:
        return (
            checks.whole_number("stage", stage, 0, self._stage_limit - 1),
            checks.whole_number("state", state, 0, self.n_states - 1),
        )

    def _read_experience(self, *given: Any) -> Experience:
        """From the arguments of `update`, of which any may be one value for all the rows."""
        names = "stage", "state", "action", "reward", "next_state", "next_stage", "terminated"
        arrays = [checks.numeric_array(*named) for named in zip(names, given, strict=True)]
        shape = next((array.shape for array in arrays if array.ndim), (1,))
        for name, array in zip(names, arrays, strict=True):
            if array.ndim and array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, and an earlier argument {shape}")
        stage, state, action, reward, to, next_stage, over = (
            np.broadcast_to(array, shape) for array in arrays
        )
        limit = self._stage_limit
        stage = checks.index_array("stage", stage, limit)
        next_stage = checks.index_array("next_stage", next_stage, min(limit + 1, checks.MAX_INDEX))
        rows = Rows(
            checks.index_array("state", state, self.n_states),
            checks.index_array("action", action, self.n_actions),
            checks.float_array("reward", reward).copy(),
            checks.index_array("next_state", to, self.n_states),
            checks.flag_array("terminated", over, shape) | (next_stage == limit),
        )
        return Experience(stage, next_stage, rows)

    def _admit_handovers(self, experience: Experience, task: CompositeTask | None) -> None:
        """Refuses a loop of undiscounted handovers. It notes them, so other checks come first."""
        is_discounted = self._discounts_handover if task is None else task.discounts_handover
        if is_discounted or self._n_stages == 1:
            return
        stage, next_stage = experience.stage, experience.next_stage
        hands_over = (stage != next_stage) & ~experience.rows.terminated
        if task is not None:
            rule = "at least the stage, since sub-tasks form no loops"
            checks.refuse_where(hands_over & (next_stage < stage), "next_stage", next_stage, rule)
        keys = np.unique(
            stage[hands_over].astype(np.int64) * self._n_stages + next_stage[hands_over]
        )
        self._handovers.admit(divmod(key, self._n_stages) for key in keys.tolist())

    def _shared_state(self) -> State:
        return {
            "random_state": self._random_state.copy(),
            "discounts_handover": self._discounts_handover,
            "handovers": sorted(self._handovers),
            "unfinished": self._unfinished,
        }

    def _restore_shared(self, state: State) -> None:
        """Format versions 1 and 2 have only the random state."""
        seed = checks.numeric_array("random_state", state["random_state"], (1,))
        self._random_state = np.array(seed, np.uint64)
        self._discounts_handover = bool(state.get("discounts_handover"))
        self._handovers = Handovers(map(tuple, state.get("handovers", ())))
        if unfinished := state.get("unfinished"):
            numbers = (checks.whole_number("unfinished", n, 0, UNLIMITED) for n in unfinished)
            self._unfinished = Unfinished(*numbers)

    def __repr__(self) -> str:
        size = f"n_states={self.n_states}, n_actions={self.n_actions}, n_stages={self.n_stages}"
        return f"<{type(self).__name__}({size})>"


def world_side(experience: Experience, task: CompositeTask) -> tuple[Rows, Rules]:
    """The rows with the task's rewards and endings taken out, and the task's verdicts on them."""
    rows = experience.rows
    rules = task.judge(rows.state, rows.action, rows.next_state)
    verdict = rules.verdicts[rules.events, experience.stage]
    wrong = verdict["next_stage"] != experience.next_stage
    checks.refuse_where(wrong, "next_stage", experience.next_stage, "what task.advance gives")
    ends = rows.terminated & ~verdict["done"]
    last = verdict["done"]
    steps = zip(
        *(column[last].tolist() for column in (rows.state, rows.action, rows.next_state)),
        strict=True,
    )
    ends[last] = list(starmap(cache(partial(world_surely_ends, task)), steps))
    return rows._replace(reward=rows.reward - verdict["reward"], terminated=ends), rules


def world_surely_ends(task: CompositeTask, state: int, action: int, next_state: int) -> bool:
    """A step that ends the task hides whether the world ended too; an MDP's table can tell."""
    mdp = task._world.source
    if not isinstance(mdp, MDP):
        return False
    pair = int(state) * mdp.n_actions + int(action)
    listed = slice(*mdp.outcomes.starts[pair : pair + 2])
    ends = mdp.outcomes.ends[listed][mdp.outcomes.next_state[listed] == next_state]
    return bool(len(ends) and ends.all())
