"""A task made of sub-tasks, and the paper's transition module, which sees them finish."""

from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from itertools import chain, compress
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import VERDICT, Rules
from fastelrl.checks import Flags, Indices
from fastelrl.composite import stages
from fastelrl.composite.goals import read_goal
from fastelrl.composite.reach import furthest_stage
from fastelrl.mdp.model import MDP
from fastelrl.mdp.worlds import World


class CompositeTask:
    """Sub-tasks to finish in a world, with one reward at the very end. It cannot be changed.

    A sub-task is finished by a step, never by standing still, and one step finishes at most one:
    the lowest-numbered that is open. So a goal that holds at the start, or that the sub-task before
    shares, takes a further step that meets it. On one step, failure counts first, then finishing,
    then the world's own ending. In an `MDP`, a task that no route finishes is refused.

    Args:
        world: An `MDP`, whose gamma is not used, or a Gymnasium environment with finite spaces,
            whose states and actions are numbered from 0 as `record` describes.
        subtasks: Each is a list of states to reach, an (S, A) bool mask of actions to take, or a
            function `(state, action, next_state) -> bool` that depends on nothing else.
        reward: Paid for finishing the last sub-task.
        failure: States whose entry ends the episode; or a mask or function, as for a sub-task.
        failure_reward: Paid for that.
        requires: `{subtask: [subtasks that come first]}`, by position; `{}` allows any order. By
            default the order is the one given.
        world_rewards: Adds the world's own. Where steps cost, failing early may then pay.

    Attributes:
        stages: For each stage, the set of sub-tasks finished so far. The start is stage 0.
        n_stages: Their number, which also stands for success.
    """

    n_states: int
    n_actions: int
    n_stages: int
    reward: float
    failure_reward: float
    world_rewards: bool
    world: Any
    _world: World
    _goals: list
    _masks: list[int]
    _following: Indices
    _terminal: Flags
    _verdicts_by_goals: dict[tuple[int, ...], NDArray]
    _verdicts_by_step: dict[tuple[int, int, int], NDArray]

    def __init__(
        self,
        world: Any,
        subtasks: Iterable[Any],
        *,
        reward: float = 1.0,
        failure: Any = None,
        failure_reward: float = 0.0,
        requires: Mapping[int, Iterable[int]] | None = None,
        world_rewards: bool = False,
    ) -> None:
        stepped = World.of(with_listed_outcomes(world), "world")
        if not isinstance(subtasks, Iterable) or isinstance(subtasks, Set | Mapping | str):
            raise TypeError(f"subtasks must be a list, not {type(subtasks).__name__}")
        shape, subtasks = stepped.shape, list(subtasks)
        masks, following = stages.list_stages(len(subtasks), requires)
        goals = [read_goal(f"subtasks[{i}]", given, shape) for i, given in enumerate(subtasks)]
        goals.append(read_goal("failure", [] if failure is None else failure, shape, optional=True))
        mdp = stepped.source if isinstance(stepped.source, MDP) else None
        terminal = None if mdp is None else mdp.outcomes.terminal
        vars(self).update(
            n_states=shape[0],
            n_actions=shape[1],
            n_stages=len(masks),
            reward=checks.real_number("reward", reward),
            failure_reward=checks.real_number("failure_reward", failure_reward),
            world_rewards=bool(world_rewards),
            world=world,
            _world=stepped,
            _goals=goals,
            _masks=masks,
            _following=following,
            _terminal=np.zeros(shape[0], bool) if terminal is None else terminal,
            _verdicts_by_goals={},
            _verdicts_by_step={},
        )
        if mdp is not None:
            self.require_route(mdp, self.rules())

    @cached_property
    def stages(self) -> tuple[frozenset[int], ...]:
        return tuple(map(stages.members, self._masks))

    def advance(
        self, stage: int, state: int, action: int, next_state: int
    ) -> tuple[int, float, bool]:
        """The next stage, the task's reward, and whether the episode is over, after one step.

        The reward leaves out the world's own. The episode is over on success, on failure, which
        leaves the stage as it was, and on entering a terminal state of an `MDP`. Other endings of
        the world are the caller's to add.
        """
        try:
            verdicts = self._verdicts_by_step[state, action, next_state]
            if not 0 <= index(stage) < self.n_stages:
                raise KeyError
        except (KeyError, TypeError):
            stage = checks.whole_number("stage", stage, 0, self.n_stages - 1)
            verdicts = self.verdicts(state, action, next_state)
        return verdicts.item(stage)

    def verdicts(self, state: int, action: int, next_state: int) -> NDArray:
        """Internal. What each stage makes of one step."""
        try:
            return self._verdicts_by_step[state, action, next_state]
        except (KeyError, TypeError):
            step = (
                checks.whole_number("state", state, 0, self.n_states - 1),
                checks.whole_number("action", action, 0, self.n_actions - 1),
                checks.whole_number("next_state", next_state, 0, self.n_states - 1),
            )
        _, goals_met = self._classify(*np.array(step)[:, None])
        verdicts = self._verdicts_by_step[step] = self._verdicts_on(goals_met[-1])
        return verdicts

    def judge(self, state: Indices, action: Indices, next_state: Indices) -> Rules:
        """Internal. An event for each of many steps, and what each stage makes of each event."""
        events, goals_met = self._classify(state, action, next_state)
        n_bytes = 2 * VERDICT.itemsize * len(goals_met) * self.n_stages
        checks.require_memory(n_bytes, f"{len(goals_met):,} kinds of step at every stage")
        return Rules(events, np.array(list(map(self._verdicts_on, goals_met))), self.world_rewards)

    def judge_model(self, mdp: MDP) -> Rules:
        """Internal. As `judge`, for the outcomes of a model."""
        state, action = np.divmod(mdp.outcomes.pair, mdp.n_actions)
        asked = np.flatnonzero(mdp.available[state, action])
        rules = self.judge(state[asked], action[asked], mdp.outcomes.next_state[asked])
        events = np.zeros(len(state), np.int32)
        events[asked] = rules.events
        return rules._replace(events=events)

    def rules(self) -> Rules:
        """Internal. The verdicts on every outcome of a world that the kernels step."""
        if "_rules" not in vars(self):
            vars(self)["_rules"] = self.judge_model(self._world.source)  # type: ignore[arg-type]
        return vars(self)["_rules"]

    def require_route(self, mdp: MDP, rules: Rules) -> None:
        """Internal. Refuses a task that cannot be finished in this model of its world."""
        stage = furthest_stage(mdp, rules)
        if stage < self.n_stages:
            blocked = np.flatnonzero(self._following[stage] >= 0).tolist()
            done = sorted(stages.members(self._masks[stage]))
            raise ValueError(
                f"no route reaches subtasks{blocked} "
                f"{f'after subtasks{done}' if done else 'from the start'} "
                "without failing or ending first"
            )

    def _classify(self, *step: Indices) -> tuple[Indices, list[tuple[int, ...]]]:
        """Each step's event, and the goals that each event meets; event 0 meets none.

        The goals after the sub-tasks are failure, and then the world's being over.
        """
        live = np.flatnonzero(~self._terminal[step[0]])
        columns = [column[live] for column in step]
        hits = chain((live[goal(*columns)] for goal in self._goals), [self._terminal[step[2]]])
        events = np.zeros(len(step[0]), np.int32)
        goals_met: list[tuple[int, ...]] = [()]
        for goal, hit in enumerate(hits):
            if len(before := events[hit]):
                earlier, places = np.unique(before, return_inverse=True)
                events[hit] = len(goals_met) + places
                goals_met += [(*goals_met[event], goal) for event in earlier.tolist()]
        used = np.bincount(events, minlength=len(goals_met)) > 0
        used[0] = True
        return (used.cumsum(dtype=np.int32) - 1)[events], list(compress(goals_met, used))

    def _verdicts_on(self, goals_met: tuple[int, ...]) -> NDArray:
        if goals_met in self._verdicts_by_goals:
            return self._verdicts_by_goals[goals_met]
        failure = self._following.shape[1]
        verdicts = np.zeros(self.n_stages, VERDICT)
        next_stage = np.arange(self.n_stages)
        if failure in goals_met:
            verdicts["reward"] = self.failure_reward
        else:
            for subtask in reversed(goals_met):
                if subtask < failure:
                    following = self._following[:, subtask]
                    next_stage = np.where(following >= 0, following, next_stage)
            verdicts["reward"][next_stage == self.n_stages] = self.reward
        verdicts["next_stage"] = next_stage
        verdicts["done"] = (next_stage == self.n_stages) | (max(goals_met, default=0) >= failure)
        self._verdicts_by_goals[goals_met] = verdicts
        return verdicts

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a CompositeTask cannot be changed: build one with the new {name}")

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_rules"}
        return kept | {"_verdicts_by_goals": {}, "_verdicts_by_step": {}}

    def __repr__(self) -> str:
        return f"CompositeTask({len(self._goals) - 1} sub-tasks, {self.n_stages} stages)"


def with_listed_outcomes(world: Any) -> Any:
    """A learned model's evenly spread weight may meet any goal, so it is spelled out."""
    if not isinstance(world, MDP) or world.dynamics.spread is None:
        return world
    return MDP(
        *world.to_sparse(),
        world.gamma,
        initial=world.initial,
        ending=world.ending,
        available=world.available,
        reward_noise=world.reward_noise,
    )
