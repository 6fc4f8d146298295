"""A task in a world: a reward machine, whose events are kinds of step."""

from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from itertools import chain, compress
from operator import index
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import VERDICT, Rules
from fastelrl.checks import Flags, Indices
from fastelrl.composite import stages
from fastelrl.composite.goals import Goal, read_goal
from fastelrl.composite.machine import FAILURE, Machine, unchanged
from fastelrl.composite.product import product_mdp
from fastelrl.composite.reach import furthest_stage
from fastelrl.mdp.model import MDP
from fastelrl.mdp.worlds import World


class CompositeTask:
    """Sub-tasks to finish in a world, with one reward at the very end. It cannot be changed.

    A sub-task is finished by a step, never by standing still, and one step finishes at most one:
    the lowest-numbered that is open. So a goal that holds at the start, or that the sub-task before
    shares, takes a further step that meets it. On one step, failure counts first, then finishing,
    then the world's own ending. In an `MDP`, a task that no route finishes is refused.
    For loops, branches and rewards along the way, see `from_machine`.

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
        stages: For each stage, the set of sub-tasks finished so far. The start is stage 0. For a
            machine, the stages' numbers.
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
    _machine: Machine
    _goals: list[Goal]
    _finished: list[int] | None  # For each stage, its finished sub-tasks as a bit mask.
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
        reward = checks.real_number("reward", reward)
        failure_reward = checks.real_number("failure_reward", failure_reward)
        machine = Machine.of_subtasks(following, reward, failure_reward)
        self._assemble(world, stepped, goals, machine, world_rewards, masks)
        if isinstance(stepped.source, MDP):
            self._require_route(stepped.source, self.rules())

    @classmethod
    def from_machine(
        cls,
        world: Any,
        events: Mapping[str, Any],
        edges: Iterable[tuple[int, str, int | str, float]],
        *,
        world_rewards: bool = False,
    ) -> Self:
        """A reward machine, which may loop, branch, pay on any edge, and fail in some stages only.

        After each step, the first of the stage's edges whose condition holds is taken. If none
        holds, the stage stays and pays 0. Every step is discounted, also one that changes the
        stage. The machine need not be able to succeed.

        Args:
            world: As for `CompositeTask`.
            events: `{name: states, an (S, A) mask or a function}`, each as for a sub-task.
            edges: `(stage, condition, next_stage, reward)`. Stages count from 0, the start, and
                `next_stage` may be "success" or "failure". A condition is a formula of names with
                `!`, `&`, `|` and brackets, such as "mud & !home"; "true" always holds.
            world_rewards: Adds the world's own. By default only edges pay.
        """
        stepped = World.of(with_listed_outcomes(world), "world")
        checks.instance_of("events", events, Mapping)
        machine = Machine.of_edges(events, edges)
        goals = [
            read_goal(f"events[{name!r}]", given, stepped.shape, optional=True)
            for name, given in events.items()
        ]
        task = cls.__new__(cls)
        task._assemble(world, stepped, goals, machine, world_rewards, None)
        if isinstance(stepped.source, MDP):
            task.rules()  # An event's function is checked now, not in the middle of training.
        return task

    def _assemble(
        self,
        world: Any,
        stepped: World,
        goals: list[Goal],
        machine: Machine,
        world_rewards: bool,
        finished: list[int] | None,
    ) -> None:
        n_states, n_actions = stepped.shape
        terminal = stepped.source.outcomes.terminal if isinstance(stepped.source, MDP) else None
        vars(self).update(
            n_states=n_states,
            n_actions=n_actions,
            n_stages=machine.n_stages,
            reward=machine.best_reward(machine.n_stages),
            failure_reward=machine.best_reward(FAILURE),
            world_rewards=bool(world_rewards),
            world=world,
            _world=stepped,
            _machine=machine,
            _goals=goals,
            _finished=finished,
            _terminal=np.zeros(n_states, bool) if terminal is None else terminal,
            _verdicts_by_goals={},
            _verdicts_by_step={},
        )

    @cached_property
    def stages(self) -> tuple[frozenset[int], ...] | tuple[int, ...]:
        if self._finished is None:
            return tuple(range(self.n_stages))
        return tuple(map(stages.members, self._finished))

    @property
    def discounts_handover(self) -> bool:
        """Whether a step that changes the stage is discounted: true for `from_machine` only."""
        return self._machine.discounts_handover

    def to_mdp(self, gamma: float) -> MDP:
        """The product of the world and the stages: stage k in state s is its state `k * S + s`.

        The world must be an `MDP`, or an environment that `MDP.from_gymnasium` accepts. An `MDP`
        discounts every step, so for sub-tasks its values are not those of `solve_composite`: a
        reward is worth a factor of gamma less for each handover before it.
        """
        gamma = checks.real_number("gamma", gamma, 0, 1)
        return product_mdp(*self.tabulate(), gamma)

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
        events, goals_met = self._classify(*np.array(step)[:, None])
        verdicts = self._verdicts_by_step[step] = self._verdicts_on(goals_met[events[0]])
        return verdicts

    def judge(self, state: Indices, action: Indices, next_state: Indices) -> Rules:
        """Internal. An event for each of many steps, and what each stage makes of each event."""
        events, goals_met = self._classify(state, action, next_state)
        n_bytes = 2 * VERDICT.itemsize * len(goals_met) * self.n_stages
        checks.require_memory(n_bytes, f"{len(goals_met):,} kinds of step at every stage")
        verdicts = list(map(self._verdicts_on, goals_met))
        if not self._machine.needs_events:  # The kernels take event 0 to change nothing.
            events, verdicts = events + 1, [unchanged(self.n_stages), *verdicts]
        return Rules(events, np.array(verdicts), self.world_rewards, self.discounts_handover)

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

    def tabulate(self) -> tuple[MDP, Rules, Flags]:
        """Internal. The world's table, the verdicts on its outcomes, and the available actions."""
        mdp, available = self._world.table()
        if mdp is self._world.source:
            return mdp, self.rules(), available
        rules = self.judge_model(mdp)
        self._require_route(mdp, rules)
        return mdp, rules, available

    def _require_route(self, mdp: MDP, rules: Rules) -> None:
        """Refuses sub-tasks that cannot be finished in this model of their world."""
        if self._finished is None:
            return
        stage, machine = furthest_stage(mdp, rules), self._machine
        if stage < self.n_stages:
            edges = (machine.source == stage) & (machine.target != FAILURE)
            blocked = machine.condition[edges].tolist()
            done = sorted(stages.members(self._finished[stage]))
            raise ValueError(
                f"no route reaches subtasks{blocked} "
                f"{f'after subtasks{done}' if done else 'from the start'} "
                "without failing or ending first"
            )

    def _classify(self, *step: Indices) -> tuple[Indices, list[tuple[int, ...]]]:
        """Each step's event, and the goals that each event meets; event 0 meets none.

        Two further goals follow the task's own: to enter a terminal state, and to start in one.
        """
        live = np.flatnonzero(~self._terminal[step[0]])
        columns = [column[live] for column in step]
        terminal: Iterable[NDArray] = self._terminal[step[2]], self._terminal[step[0]]
        hits = chain((live[goal(*columns)] for goal in self._goals), terminal)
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
        enters, starts = len(self._goals), len(self._goals) + 1
        machine = self._machine
        verdicts = unchanged(self.n_stages) if starts in goals_met else machine.verdicts(goals_met)
        verdicts["done"] |= enters in goals_met
        self._verdicts_by_goals[goals_met] = verdicts
        return verdicts

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a CompositeTask cannot be changed: build one with the new {name}")

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_rules"}
        return kept | {"_verdicts_by_goals": {}, "_verdicts_by_step": {}}

    def __repr__(self) -> str:
        if self._finished is None:
            return f"CompositeTask({len(self._machine.source)} edges, {self.n_stages} stages)"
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
