"""Exploring for a composite task: a learner's model of the world, planned at every stage."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.cells import merge
from fastelrl._kernels.stepping.layouts import Rules
from fastelrl.checks import Flags, Floats
from fastelrl.composite.exact import plan_stages
from fastelrl.composite.machine import unchanged
from fastelrl.composite.task import CompositeTask
from fastelrl.composite.verdicts import Verdicts, step_keys
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.exploration import HIGHEST_GAMMA, Evidence, Explorer, Plan, allowed
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import ENDING, Cells, check_cells, count_cells, row_starts, sum_by
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.model import MDP
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.runs import UNLIMITED
from fastelrl.mdp.transitions import Transitions
from fastelrl.storage import State
from fastelrl.tasks import Task

# In the rule for retries, the weights of a step and of one that missed the commonest outcome.
_STEP_WEIGHT, _SURPRISE_WEIGHT = 2.25, 180
# The least chance of ending for which a pair is tried, to see where the ending leads.
_ENDING_WORTH_SEEING = 0.02
# With more stages than this, plans between reads of the model have one table for all of them.
_MOST_STAGES_IN_A_ROUTE = 8
# Past this many stages, the time between reads grows in proportion.
_MANY_STAGES = 20


@dataclass(frozen=True)
class Payoffs:
    """What the agent knows of its task's rewards, apart from the verdicts.

    Attributes:
        last, repeated: The most that an edge pays, of those that end the episode and of the others.
    """

    last: float = 0.0
    repeated: float = 0.0
    world_rewards: bool = True
    discounts_handover: bool = False

    @classmethod
    def of(cls, task: CompositeTask) -> "Payoffs":
        machine = task._machine
        carries_on = (machine.target >= 0) & (machine.target < task.n_stages)
        return cls(
            max(task.reward, task.failure_reward),
            float(machine.reward[carries_on].max(initial=0)),
            task.world_rewards,
            task.discounts_handover,
        )


class StageExplorer(Explorer):
    """Explores until its plan for the task is good, whatever that costs on the way.

    Attributes:
        endings: The steps that ended an episode of the world, counted by their next state, which a
            learner does not keep.
        n_steps: The agent's own. A learner may also hold logs of this world.
        errand: The composite task, if it has been given since the agent was made or loaded.
    """

    def __init__(
        self,
        learner: Learner,
        world: Task,
        scheme: str,
        random_state: NDArray,
        n_stages: int,
        gamma: float,
    ) -> None:
        shape = learner.n_states, learner.n_actions
        super().__init__(learner, world, scheme, np.ones(shape, bool), random_state)
        self.gamma, self.payoffs = gamma, Payoffs()
        self.errand: CompositeTask | None = None
        self.endings: Cells = NO_CELLS
        self.n_steps = 0
        self.verdicts = Verdicts.of(shape, n_stages, np.zeros(0, np.int64), None)

    def adopt(self, task: CompositeTask) -> None:
        world, old = task._world, self.verdicts
        # A live environment has no table of actions, so the masks that it has shown are kept.
        is_table = isinstance(world.source, MDP)
        available = allowed(self.learner, world.available) if is_table else self.available
        verdicts, payoffs = Verdicts.of(old.shape, task.n_stages, old.keys, task), Payoffs.of(task)
        # After loading, the same task comes as a new object, and the plan must stay.
        is_same = payoffs == self.payoffs and np.array_equal(available, self.available)
        plan = self.plan if is_same and verdicts.agrees_with(old) else None
        vars(self).update(
            errand=task, available=available, verdicts=verdicts, payoffs=payoffs, plan=plan
        )

    def learn(self, rows: Transitions) -> None:
        super().learn(rows)
        self.n_steps += len(rows)
        if len(ends := np.flatnonzero(rows.terminated)):
            steps = rows.state[ends], rows.action[ends], np.zeros(len(ends)), rows.next_state[ends]
            arrivals = Transitions.from_parts(*steps, np.zeros(len(ends), bool))
            self.endings = merge(self.endings, count_cells(arrivals, *self.available.shape))

    def greedy_values(self) -> Floats:
        """Optimal in the learner's model, with the least possible value at an untried pair."""
        outcomes, rules = self._listed(self.fitted_model())
        untried = sum_by(outcomes.pair, outcomes.probability, self.available.size) == 0
        fixed = np.where(untried, -self._bound(outcomes, -1), np.nan)
        fixed = np.broadcast_to(fixed, (rules.verdicts.shape[1], len(fixed)))
        return plan_stages(outcomes, rules, self.available, self.gamma, fixed)

    # Exploring

    @property
    def _draws(self) -> bool:
        return self.scheme == "posterior"

    def _shared_tries(self, evidence: Evidence) -> int:
        weighted = _STEP_WEIGHT * evidence.n_steps + _SURPRISE_WEIGHT * evidence.n_surprises
        return 1 + evidence.tries_after(weighted)

    def _steps_taken(self, evidence: Evidence) -> int:
        return self.n_steps

    def _tries(self, evidence: Evidence) -> Floats:
        """A pair that ends in others' rows is tried until the agent sees where that leads."""
        tries = super()._tries(evidence)
        if self.learner._store.episodic:
            unseen = evidence.frequencies.ending > _ENDING_WORTH_SEEING
            unseen[self.endings["pair"]] = False
            tries = np.maximum(tries, unseen.reshape(tries.shape))
        return tries

    def _steps_between_reads(self, n_steps: int, is_seeking: bool) -> int:
        """A plan's cost grows with the stages, so with very many it is followed for longer."""
        return int((50 + n_steps / 10) * max(self.verdicts.table.shape[1] / _MANY_STAGES, 1))

    def _solve(self, model: Estimate, evidence: Evidence, sought: Flags) -> Floats:
        outcomes, rules = self._listed(model)
        is_fixed = np.tile(sought.ravel(), (rules.verdicts.shape[1], 1))
        if self.scheme != "none" and not self.verdicts.judged.all():
            unjudged, stages = np.nonzero(~self.verdicts.judged[rules.events])
            is_fixed[stages, outcomes.pair[unjudged]] = True
        fixed = np.where(is_fixed, self._bound(outcomes, 1) or 1.0, np.nan)
        return plan_stages(outcomes, rules, self.available, min(self.gamma, HIGHEST_GAMMA), fixed)

    def _route(self, evidence: Evidence, sought: Flags) -> Floats:
        """With many stages, one table that avoids failure in any. It is used if it leads to a
        sought pair from the states of most steps so far.
        """
        n_stages = self.verdicts.table.shape[1]
        if n_stages > _MOST_STAGES_IN_A_ROUTE:
            outcomes, rules = self._listed(evidence.frequencies)
            fails = rules.verdicts["done"] & (rules.verdicts["next_stage"] < n_stages)
            merged = np.tile(unchanged(1), (len(fails), 1))
            merged["done"] = fails.any(axis=1, keepdims=True)
            fixed = np.where(sought.reshape(1, -1), 1.0, np.nan)
            rules, gamma = Rules(rules.events, merged, False), min(self.gamma, HIGHEST_GAMMA)
            q = plan_stages(outcomes, rules, self.available, gamma, fixed)
            if 2 * evidence.own[q[0].max(axis=1) > 0].sum() > evidence.n_steps:
                return q
        return super()._route(evidence, sought)

    # From a learner's model to the planner's

    def fitted_model(self) -> Estimate:
        """Without the outcomes that no world has shown, unless a user's `estimate` lists them.

        A learner that generalises gives a chance of passing through a wall, and a plan would keep
        trying that until the model is read again.
        """
        model, learner = super().fitted_model(), self.learner
        if learner._has_own_estimate:
            return model
        dynamics, n_states, cells = model.dynamics, learner.n_states, learner._store.pooled()
        ends, ending = cells["outcome"] == ENDING, np.zeros(len(model.ending))
        ending[cells["pair"][ends]] = model.ending[cells["pair"][ends]]
        pair, to, chance = dynamics.entries()
        shown = step_keys(cells["pair"], cells["outcome"], n_states)[~ends]
        kept = np.isin(step_keys(pair, to, n_states), shown, assume_unique=True)
        entries = pair[kept], to[kept], chance[kept], dynamics.spread
        return model._replace(
            dynamics=Dynamics.from_entries(dynamics.shape, *entries), ending=ending
        )

    def _listed(self, model: Estimate) -> tuple[Outcomes, Rules]:
        """The outcomes that the model lists, and the verdicts on them. An untried pair has none.

        The model's even spread is left out. Its chance of ending is divided among the endings that
        the agent has seen; before it has seen any, an ending keeps the state.
        """
        (n_states, n_actions), dynamics = self.available.shape, model.dynamics
        n_pairs, ending, seen = self.available.size, model.ending, self.endings
        pair, to, weight = dynamics.entries()
        even = np.zeros(n_pairs) if dynamics.spread is None else dynamics.spread / n_states
        weight, ends = np.maximum(weight + even[pair], 0), np.zeros(len(pair), bool)
        n_seen = sum_by(seen["pair"], seen["count"], n_pairs)
        unseen = np.flatnonzero((n_seen == 0) & (ending > 2 * even + 1e-9))
        if len(seen) or len(unseen):
            shares = seen["count"] * (ending / n_seen.clip(1))[seen["pair"]]
            pair = np.concatenate([pair, seen["pair"], unseen])
            order = np.argsort(pair, kind="stable")
            to = np.concatenate([to, seen["outcome"], unseen // n_actions], dtype=np.int32)[order]
            weight = np.concatenate([weight, shares, ending[unseen]])[order]
            pair, ends = pair[order], order >= len(ends)
        totals = sum_by(pair, weight, n_pairs)
        chance = weight / np.where(totals > 0, totals, 1)[pair]
        outcomes = Outcomes(row_starts(pair, n_pairs), chance, to, model.rewards[pair], ends)
        self.verdicts, events = self.verdicts.including(step_keys(pair, to, n_states), self.errand)
        payoffs = self.payoffs
        rules = Rules(
            events, self.verdicts.table, payoffs.world_rewards, payoffs.discounts_handover
        )
        return outcomes, rules

    def _bound(self, outcomes: Outcomes, sign: int) -> float:
        """The most that `sign` times a value can be, if the world pays within twice what it has."""
        table, payoffs = self.verdicts.table, self.payoffs
        paid = sign * table["reward"]
        last = paid.max(where=table["done"], initial=max(sign * payoffs.last, 0))
        repeated = paid.max(where=~table["done"], initial=max(sign * payoffs.repeated, 0))
        if payoffs.world_rewards:
            repeated += 2 * (sign * outcomes.reward).max(initial=0)
        n_undiscounted = 0 if payoffs.discounts_handover else table.shape[1]
        return float(last + repeated * (1 / (1 - min(self.gamma, HIGHEST_GAMMA)) + n_undiscounted))

    # Saving

    def state(self) -> State:
        if self.errand is not None:  # The task is not saved, so it must judge the latest steps now.
            self._listed(self.fitted_model())
        return {
            "available": self.available,
            "payoffs": asdict(self.payoffs),
            "endings": self.endings,
            "n_steps": self.n_steps,
            "verdicts": self.verdicts.state(),
            "plan": self.plan and asdict(self.plan),
        }

    def restore(self, state: State) -> None:
        shape, n_stages = self.available.shape, self.verdicts.table.shape[1]
        self.available = allowed(
            self.learner, checks.flag_array("available", state["available"], shape)
        )
        self.payoffs = Payoffs(**state["payoffs"])
        self.n_steps = checks.whole_number("n_steps", state["n_steps"], 0, UNLIMITED)
        self.endings = check_cells(state["endings"], *shape)
        checks.index_array("endings", self.endings["outcome"], shape[0])
        self.verdicts = Verdicts.restore(shape, n_stages, state["verdicts"])
        if (plan := state["plan"]) is not None:
            size = (1 if len(plan["q"]) == 1 else n_stages, *shape)
            self.plan = Plan(
                checks.float_array("q", plan["q"], size, finite=False).copy(),
                checks.float_array("tries", plan["tries"], shape).copy(),
                checks.flag_array("under_sampled", plan["under_sampled"], shape),
                int(plan["steps_left"]),
                bool(plan["has_changed"]),
            )
