"""EQ-Learning by planning: one learned model of the world serves every stage."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any, Self

import numpy as np

from fastelrl import checks, lifelong
from fastelrl._kernels.stepping.layouts import Guide, Rows
from fastelrl.checks import Floats, Seed
from fastelrl.composite.agent import Agent, world_side
from fastelrl.composite.exact import plan_stages
from fastelrl.composite.memory import Memory
from fastelrl.composite.task import CompositeTask
from fastelrl.lifelong import exploration
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.model import require_an_action
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.runs import UNLIMITED, Run, steps_per_call
from fastelrl.mdp.transitions import Transitions
from fastelrl.storage import State
from fastelrl.tasks import Task, check_task

# A step that surprises calls for as much further trying as this many ordinary ones.
_SURPRISE_WEIGHT = 80
# Other worlds' visits to a pair stand in for at most this many of the agent's own.
_MOST_BORROWED = 10
_ENDING_WORTH_SEEING = 0.02


@dataclass(frozen=True)
class _Stakes:
    """What the agent knows of its errand, apart from the verdicts."""

    available: checks.Flags
    best: float
    world_rewards: bool


@dataclass
class _Expedition:
    """The exploring plan. It is out of date after `steps_left`, or once a wanted pair is known."""

    q: Floats
    wanted: Floats
    n_wanted: int
    steps_left: int

    @property
    def is_stale(self) -> bool:
        return self.steps_left <= 0 or bool(np.count_nonzero(self.wanted > 0) < self.n_wanted)


class ModelBasedEQLearner(Agent):
    """Learns one model of the world from its steps, and fills the EQ tables by planning in it.

    It explores by optimism: a pair that it has tried too few times is taken to be worth the whole
    reward. It never reads the world's transitions, and asks the task only about steps that it, or
    its learner, has seen happen.

    Args:
        n_states, n_actions, n_stages: As the task has them.
        gamma: The discount within a sub-task.
        learner: A lifelong learner to hold the model. It is given the world's side of every step,
            and what it knows of other worlds spares the agent from exploring this one afresh.
        world: This world's task name in `learner`; it may be new.
        rng: Fixes the agent, and the world that it trains in.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        n_stages: int,
        *,
        gamma: float = 0.9,
        learner: Learner | None = None,
        world: Task | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(n_states, n_actions, n_stages, rng)
        if (learner is None) != (world is None):
            raise ValueError("learner and world go together: world is this world's name in learner")
        self._learner, self._name = learner, None if world is None else check_task(world)
        self._check_learner()
        self.gamma = gamma
        self._memory = Memory.blank(self._shape, self._n_stages)
        self._stakes = _Stakes(self._allowed(np.ones(self._shape, bool)), 0.0, True)
        self._task: CompositeTask | None = None
        self._expedition: _Expedition | None = None

    @property
    def gamma(self) -> float:
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._gamma = checks.real_number("gamma", gamma, 0, 1)
        self._q: Floats | None = None

    @property
    def learner(self) -> Learner | None:
        """The lifelong learner. A loaded agent has its own copy."""
        return self._learner

    @property
    def q_values(self) -> Floats:
        """(n_stages, S, A), read-only: optimal in the model, and the worst case where untried."""
        if self._q is None:
            outcomes = self._believed_outcomes()
            untried = self._memory.sum_by_pair(outcomes.probability) == 0
            lure = np.where(untried, -self._bound(outcomes, -1), np.nan)
            self._q = self._plan(outcomes, np.tile(lure, (self._n_stages, 1)), self._gamma)
        return checks.frozen(self._q.view())

    def plan(self, task: CompositeTask) -> Self:
        """Takes on an errand of any length, and plans it from its goals alone, without a step."""
        checks.instance_of("task", task, CompositeTask)
        task._world.require_shape("agent", self._shape)
        self._adopt(task)
        self._q = None
        self.q_values  # noqa: B018
        return self

    def _learn(self, run: Run, task: CompositeTask | None) -> None:
        if task is None:
            raise TypeError("task must be a CompositeTask")
        self._adopt(task)
        self._explore(run)

    def act(self, stage: int, state: int, *, greedy: bool = False) -> int:
        """The action that exploring calls for, or the best one in the model."""
        from fastelrl._kernels.stepping.single import single_step

        stage, state = self._read_place(stage, state)
        if greedy:
            values = self.q_values
        else:
            expedition = self._expedition
            if expedition is None or (
                expedition.is_stale and expedition.wanted[0, state].max() <= 0
            ):
                expedition = self._expedition = self._plan_expedition()
            values = expedition.wanted if expedition.wanted[0, state].max() > 0 else expedition.q
        return single_step("choose")(values, self._random_state, True, stage, state)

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
        """Adds one step to the model, or arrays of steps; the arguments are `EQLearner.update`'s.

        Without a task, here or from an earlier call, the agent learns what finishes a stage only
        from steps taken in that stage.
        """
        given = stage, state, action, reward, next_state, next_stage, terminated
        experience = self._read_experience(*given)
        whole = experience.rows
        allowed = self._stakes.available[whole.state, whole.action]
        checks.refuse_where(~allowed, "action", whole.action, "available")
        task = self._task if task is None else task
        if task is not None:
            checks.instance_of("task", task, CompositeTask)
            self._meet(task)
            rows, _ = world_side(experience, task)
            self._adopt(task)
            self._absorb(rows)
        else:
            succeeds = experience.next_stage == self._n_stages
            stays = experience.next_stage == experience.stage
            rows = whole._replace(
                reward=whole.reward * ~succeeds, terminated=whole.terminated & stays
            )
            n_judged = np.count_nonzero(self._memory.judged)
            self._absorb(rows)
            self._memory = self._memory.with_verdicts(rows, experience)
            if np.count_nonzero(self._memory.judged) > n_judged:
                self._expedition = None
        if self._expedition is not None:
            np.subtract.at(self._expedition.wanted[0], (rows.state, rows.action), 1)

    def _adopt(self, task: CompositeTask) -> None:
        if task is self._task:
            return
        best = max(task.reward, task.failure_reward)
        stakes = _Stakes(self._allowed(task._world.available), best, task.world_rewards)
        memory = self._memory.judged_by(task)
        # The same errand comes as a new object after loading, and must not upset the plan.
        new = (*astuple(stakes), memory.verdicts)
        is_same = all(map(np.array_equal, new, (*astuple(self._stakes), self._memory.verdicts)))
        vars(self).update(
            self._with_stages(task.n_stages),
            _task=task,
            _discounts_handover=task.discounts_handover,
            _stakes=stakes,
            _memory=memory,
            _q=None,
            _expedition=self._expedition if is_same else None,
        )

    def _explore(self, run: Run) -> None:
        while not run.finished:
            if self._expedition is None or self._expedition.is_stale:
                self._expedition = self._plan_expedition()
            expedition = self._expedition
            guide = Guide(expedition.q, True, expedition.wanted.ravel())
            # A learner's fit may depend on how rows are batched, so a batch ends with the episode.
            n_episodes = UNLIMITED if self._learner is None else 1
            steps = run.walk(guide, expedition.steps_left, n_episodes)
            self._absorb(Rows(*(getattr(steps, column) for column in Rows._fields)))

    def _absorb(self, rows: Rows) -> None:
        memory = self._memory.with_rows(rows, self._task)
        if self._learner is not None:
            self._check_learner()
            self._learner.partial_fit(self._name, Transitions.from_parts(*rows))  # type: ignore[arg-type]
        vars(self).update(_memory=memory, _q=None)
        if self._expedition is not None:
            self._expedition.steps_left -= len(rows.state)

    def _believed_outcomes(self) -> Outcomes:
        memory = self._memory
        if self._learner is None:
            return memory.outcomes(memory.counts, memory.reward_sums / memory.counts.clip(1))
        self._check_learner()
        model = exploration.fitted_model(self._learner, self._name)
        self._memory, weights, rewards = memory.with_model(model, self._task)
        return self._memory.outcomes(weights, rewards)

    def _plan_expedition(self) -> _Expedition:
        outcomes = self._believed_outcomes()
        memory = self._memory
        visits = memory.sum_by_pair(memory.counts)
        n_steps = int(visits.sum())
        doubt = n_steps + _SURPRISE_WEIGHT * exploration.surprises(memory.pair, memory.counts)
        needed = exploration.tries_needed(doubt, int(np.count_nonzero(visits)))
        if self._learner is not None:
            own, shared = exploration.evidence(self._learner, self._name)
            borrowed = np.minimum(shared, own + _MOST_BORROWED).ravel()
            # Only its own steps show where an ending leads: enough of them to expect it thrice.
            unmet = memory.sum_by_pair(outcomes.probability * outcomes.ends * (memory.counts == 0))
            visits = np.where(unmet > _ENDING_WORTH_SEEING, np.floor(visits * unmet / 3), borrowed)
        wanted = np.maximum(needed - visits, 0) * self._stakes.available.ravel()
        is_lure = np.tile(wanted > 0, (self._n_stages, 1))
        stages, unjudged = np.nonzero(~memory.judged.T)
        is_lure[stages, outcomes.pair[unjudged]] = True
        lure = np.where(is_lure, self._bound(outcomes, 1) or 1.0, np.nan)
        q = self._plan(outcomes, lure, min(self._gamma, exploration.HIGHEST_GAMMA))
        steps_left = min(50 + n_steps // 10, steps_per_call(self.n_actions))
        n_wanted = int(np.count_nonzero(wanted))
        return _Expedition(q, wanted.reshape(1, *self._shape), n_wanted, steps_left)

    def _plan(self, outcomes: Outcomes, lure: Floats, gamma: float) -> Floats:
        rules = self._memory.rules(self._stakes.world_rewards, self._discounts_handover)
        return plan_stages(outcomes, rules, self._stakes.available, gamma, lure)

    def _bound(self, outcomes: Outcomes, sign: int) -> float:
        """The most that `sign` times any value can be, if rewards are within twice those seen."""
        bound = (sign * self._memory.verdicts["reward"]).max(
            initial=max(sign * self._stakes.best, 0)
        )
        if self._stakes.world_rewards:
            horizon = 1 / (1 - min(self._gamma, exploration.HIGHEST_GAMMA)) + self._n_stages
            bound += 2 * horizon * (sign * outcomes.reward).max(initial=0)
        return float(bound)

    def _allowed(self, available: checks.Flags) -> checks.Flags:
        return available if self._learner is None else exploration.allowed(self._learner, available)

    def _check_learner(self) -> None:
        if self._learner is not None:
            exploration.require_fit(self._learner, self._shape, "agent")

    def _state(self) -> State:
        learner = self._learner
        return {
            "size": [*self._shape, self._n_stages],
            "gamma": self._gamma,
            **self._shared_state(),
            "memory": self._memory.state(),
            "stakes": asdict(self._stakes),
            "expedition": self._expedition and asdict(self._expedition),
            "world": self._name,
            "learner": learner and {"kind": type(learner).__name__, "state": learner._state()},
        }

    @classmethod
    def _restore(cls, state: State) -> Self:
        learner = None
        if state["learner"] is not None:
            kind = getattr(lifelong, state["learner"]["kind"])
            if not issubclass(kind, Learner):
                raise ValueError(f"its learner is a {state['learner']['kind']}")
            learner = kind._restore(state["learner"]["state"])
        agent = cls(*state["size"], gamma=state["gamma"], learner=learner, world=state["world"])
        shape, n_stages = agent._shape, agent._n_stages
        agent._restore_shared(state)
        agent._memory = Memory.restore(shape, n_stages, state["memory"])
        stakes = _Stakes(**state["stakes"])
        available = checks.flag_array("available", stakes.available, shape)
        require_an_action(available)
        agent._stakes = replace(stakes, available=available)
        if (saved := state["expedition"]) is not None:
            agent._expedition = _Expedition(
                checks.float_array("q", saved["q"], (n_stages, *shape), finite=False).copy(),
                checks.float_array("wanted", saved["wanted"], (1, *shape)).copy(),
                int(saved["n_wanted"]),
                int(saved["steps_left"]),
            )
        return agent
