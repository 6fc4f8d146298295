"""EQ-Learning by planning: one learned model of the world serves every stage."""

from typing import Any, Self

import numpy as np

from fastelrl import checks, lifelong
from fastelrl._kernels.stepping.layouts import VERDICT, Rows
from fastelrl.checks import Floats, Seed
from fastelrl.composite.agent import Agent, Experience, world_side
from fastelrl.composite.old_files import read_memory
from fastelrl.composite.stage_explorer import StageExplorer
from fastelrl.composite.task import CompositeTask
from fastelrl.composite.verdicts import step_keys
from fastelrl.lifelong import exploration
from fastelrl.lifelong.baselines import IndependentMLE
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.runs import UNLIMITED, Run
from fastelrl.mdp.transitions import Transitions
from fastelrl.storage import PathLike, State
from fastelrl.tasks import Task, check_task


class ModelBasedEQLearner(Agent):
    """Learns one model of the world from its steps, and fills the EQ tables by planning in it.

    It never reads the world's transitions, and asks the task only about steps that are possible in
    its own model.

    Args:
        n_states, n_actions, n_stages: As the task has them.
        gamma: The discount.
        learner: A lifelong learner to hold the model. It is given the world's side of every step,
            and a pair that it has seen often in other worlds is not explored again.
        world: This world's task name in `learner`; it may be new.
        explore: "auto" or "optimism" gives a pair with too few tries the highest possible value.
            "posterior" is greedy in models from `learner.sample_model`. None or "none" is greedy in
            the learned model.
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
        explore: str | None = "auto",
        rng: Seed = None,
    ) -> None:
        super().__init__(n_states, n_actions, n_stages, rng)
        if (learner is None) != (world is None):
            raise ValueError("learner and world go together: world is this world's name in learner")
        self._is_alone = learner is None
        holder = IndependentMLE(*self._shape) if learner is None else learner
        exploration.require_fit(holder, self._shape, "agent")
        self._explorer = StageExplorer(
            holder,
            0 if world is None else check_task(world),
            exploration.read_scheme(explore, learner),
            self._random_state,
            self._n_stages,
            checks.real_number("gamma", gamma, 0, 1),
        )
        self._q: Floats | None = None

    @property
    def gamma(self) -> float:
        return self._explorer.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._explorer.gamma = checks.real_number("gamma", gamma, 0, 1)
        self._q = None

    @property
    def explore(self) -> str:
        """The scheme of exploration. It may be changed at any time."""
        return self._explorer.scheme

    @explore.setter
    def explore(self, explore: str | None) -> None:
        scheme = exploration.read_scheme(explore, self.learner)
        if scheme != self._explorer.scheme:
            vars(self._explorer).update(scheme=scheme, plan=None)

    @property
    def learner(self) -> Learner | None:
        """The lifelong learner. A loaded agent has its own copy."""
        return None if self._is_alone else self._explorer.learner

    @property
    def q_values(self) -> Floats:
        """(n_stages, S, A), read-only: optimal in the model, and the worst case where untried."""
        if self._q is None:
            self._check_learner()
            self._q = self._explorer.greedy_values()
        return checks.frozen(self._q.view())

    def plan(self, task: CompositeTask) -> Self:
        """Takes on a task with any number of stages, and plans it in the model, without a step."""
        checks.instance_of("task", task, CompositeTask)
        task._world.require_shape("agent", self._shape)
        self._adopt(task)
        self.q_values  # noqa: B018
        return self

    def act(self, stage: int, state: int, *, greedy: bool = False) -> int:
        """The action that exploring calls for, or the best one in the model."""
        from fastelrl._kernels.stepping.single import single_step

        stage, state = self._read_place(stage, state)
        if greedy:
            values = self.q_values
        else:
            self._check_learner()
            plan = self._explorer.plan_for(state)
            values = plan.tries[None] if plan.tries[state].max() > 0 else plan.q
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
        experience, explorer = self._read_experience(*given), self._explorer
        whole = experience.rows
        allowed = explorer.available[whole.state, whole.action]
        checks.refuse_where(~allowed, "action", whole.action, "available")
        task = explorer.errand if task is None else task
        if task is None:
            self._check_learner()
            rows = self._observe_verdicts(experience)
        else:
            checks.instance_of("task", task, CompositeTask)
            self._meet(task)
            rows, _ = world_side(experience, task)
            self._adopt(task)
        self._q = None
        explorer.learn(Transitions.from_parts(*rows))
        if explorer.plan is not None:
            np.subtract.at(explorer.plan.tries, (rows.state, rows.action), 1)

    def save(self, path: PathLike) -> None:
        """Writes this object to exactly `path`, atomically. `load` reads it back."""
        if not _is_built_in(learner := self._explorer.learner):
            raise TypeError(
                f"cannot save an agent whose learner is your own {type(learner).__name__}: "
                "pickle it instead"
            )
        super().save(path)

    def _learn(self, run: Run, task: CompositeTask | None) -> None:
        if task is None:
            raise TypeError("task must be a CompositeTask")
        self._adopt(task)
        # A learner's fit and the rounding of mean rewards depend on where batches end. If they end
        # with each episode, a run that is split between episodes gives the same results.
        batch_matters = task.world_rewards or not self._is_alone
        self._explorer.follow(run, 1 if batch_matters else UNLIMITED)

    def _adopt(self, task: CompositeTask) -> None:
        self._check_learner()
        self._q = None
        if task is not self._explorer.errand:
            sizes = self._with_stages(task.n_stages)
            self._explorer.adopt(task)
            vars(self).update(sizes, _discounts_handover=task.discounts_handover)

    def _observe_verdicts(self, experience: Experience) -> Rows:
        """With no task to ask, notes what each row's own stage did; returns the world's side."""
        whole, stage, next_stage = experience.rows, experience.stage, experience.next_stage
        explorer, stays = self._explorer, next_stage == stage
        if not self._discounts_handover:
            hands_over = ~stays & ~whole.terminated
            self._handovers.admit(
                zip(stage[hands_over].tolist(), next_stage[hands_over].tolist(), strict=True)
            )
        pairs = whole.state * self.n_actions + whole.action
        keys = step_keys(pairs, whole.next_state, self.n_states)
        before, events = explorer.verdicts.including(keys, None)
        known = before.table[events, stage]
        still_holds = before.judged[events, stage] & (known["next_stage"] == next_stage)
        still_holds &= whole.terminated | ~known["done"]
        task_pays = (next_stage == self._n_stages) | (~stays & self._discounts_handover)
        seen = np.zeros(len(stage), VERDICT)
        seen["next_stage"], seen["done"] = next_stage, whole.terminated
        seen["reward"] = whole.reward * (task_pays | (not explorer.payoffs.world_rewards))
        seen[still_holds] = known[still_holds]
        if not still_holds.all():
            explorer.plan, explorer.verdicts = None, before.observed(keys, stage, seen)
        # A machine may fail in one stage only, so its endings are not put down to the world.
        may_be_worlds = np.where(
            still_holds, ~known["done"], stays & (not self._discounts_handover)
        )
        world_ends = whole.terminated & may_be_worlds
        return whole._replace(reward=whole.reward - seen["reward"], terminated=world_ends)

    def _check_learner(self) -> None:
        """A user's learner may have grown since the agent was made."""
        if not self._is_alone:
            exploration.require_fit(self._explorer.learner, self._shape, "agent")

    def _state(self) -> State:
        explorer, learner = self._explorer, self._explorer.learner
        named = {"kind": type(learner).__name__, "state": learner._state()}
        return {
            "size": [*self._shape, self._n_stages],
            "gamma": self.gamma,
            "explore": self.explore,
            **self._shared_state(),
            "explorer": explorer.state(),
            "world": None if self._is_alone else explorer.task,
            "learner": named
            if _is_built_in(learner)
            else learner,  # Only a pickle holds the latter.
        }

    @classmethod
    def _restore(cls, state: State) -> Self:
        learner, world = _restore_learner(state["learner"]), state["world"]
        agent = cls(
            *state["size"],
            gamma=state["gamma"],
            learner=None if world is None else learner,
            world=world,
            explore=state.get("explore", "auto"),
        )
        agent._restore_shared(state)
        explorer = agent._explorer
        explorer.random_state = agent._random_state
        if learner is not None:
            exploration.require_fit(learner, agent._shape, "agent")
            explorer.learner = learner
        if "memory" not in state:
            explorer.restore(state["explorer"])
            return agent
        counts, explorer_state = read_memory(state)
        if learner is None:
            explorer.learner.partial_fit(explorer.task, counts)
        explorer.restore(explorer_state)
        return agent


def _is_built_in(learner: Learner) -> bool:
    return vars(lifelong).get(type(learner).__name__) is type(learner)


def _restore_learner(saved: State | Learner | None) -> Learner | None:
    if not isinstance(saved, dict):
        return saved
    kind = vars(lifelong)[saved["kind"]]
    if not issubclass(kind, Learner):
        raise ValueError(f"its learner is a {saved['kind']}")
    return kind._restore(saved["state"])
