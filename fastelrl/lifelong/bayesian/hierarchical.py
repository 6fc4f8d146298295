"""What the two Bayesian learners share: how they model, plan and assess."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.lifelong.bayesian import logged
from fastelrl.lifelong.bayesian.assessment import MOST_DRAWS, N_DRAWS, Assessment, report_table
from fastelrl.lifelong.bayesian.evaluator import Evaluator
from fastelrl.lifelong.bayesian.streaming import Streaming
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.learner import Rewards
from fastelrl.lifelong.table import Plan
from fastelrl.mdp.counts import StateSize
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.planning import evaluate, solve
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _CautiousPlan:
    policy: NDArray[np.intp]
    model: MDP

    @cached_property
    def values(self) -> Floats:
        return evaluate(self.model, self.policy)


class Hierarchical(Streaming):
    """Takes what the tasks share as the prior of each one."""

    def __init__(
        self,
        n_states: StateSize,
        n_actions: int,
        *,
        gamma: float = 0.95,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        untried: str = "avoid",
        confidence: float | None = 0.95,
    ) -> None:
        super().__init__(
            n_states, n_actions, gamma=gamma, initial=initial, available=available, untried=untried
        )
        self.confidence = confidence
        self._start_streaming()

    @property
    def confidence(self) -> float | None:
        """That of the lower bound by which `policy` chooses. It may be changed at any time."""
        return self._confidence

    @confidence.setter
    def confidence(self, confidence: float | None) -> None:
        if confidence is not None:
            confidence = checks.real_number("confidence", confidence, 0, 1)
            if not 0.5 <= confidence < 1:
                raise ValueError(
                    f"confidence must be from 0.5 to under 1, or None, not {confidence}"
                )
        self._confidence = confidence

    def practice(self, task: Task | None) -> Floats:
        """(S, A) chances: the logged behaviour, estimated from this task's rows and the others'."""
        with self._lock:
            posterior, available = self._posterior(self._known(task)), self.available
            if posterior is None:
                return available / available.sum(axis=1, keepdims=True)
            return logged.practice(posterior, self.visits(None), available)

    def assess(
        self,
        task: Task | None,
        policy: ArrayLike | None = None,
        *,
        baseline: ArrayLike | None = None,
        rewards: Rewards = None,
        rng: Seed = None,
        n_draws: int = N_DRAWS,
    ) -> Assessment:
        """A policy's value in the task, and its gain over a baseline, with 90% intervals.

        It allows for too few rows, and not for confounding or for a change too small to be found.
        Values are from `initial` or, without it, from where the log's episodes start; in a log that
        is one long run, from the states that it visits. At gamma = 1, a policy that never ends
        counts about a billion steps.

        Args:
            policy: (S,) actions or (S, A) probabilities; by default `policy(task)`.
            baseline: Likewise; by default `practice(task)`.
            rewards: As for `model`. They are taken to be exact.
            n_draws: From the posterior of the two values; at most ten million.
        """
        n_draws = checks.whole_number("n_draws", n_draws, 20, MOST_DRAWS)
        with self._lock:
            task = self._known(task)
            evaluator = self._evaluator(task, self._planning_rewards(rewards))
            chosen = self._chances(
                evaluator, self._advice(task, evaluator) if policy is None else policy
            )
            try:
                rival = None if baseline is None else self._chances(evaluator, baseline)
            except ValueError as error:
                raise ValueError(f"baseline: {error}") from None
            return evaluator.assess(chosen, rival, np.random.default_rng(rng), n_draws)

    def report(
        self,
        *,
        rewards: Rewards = None,
        rng: Seed = 0,
        progress: Callable[[int], object] | None = None,
    ) -> "pd.DataFrame":
        """`assess` of every task's plan against its practice: a row for each task.

        Args:
            progress: Called with 1 after each task.

        Returns:
            task, rows: The task, and its number of rows.
            practice_value, value, gain, chance_better: As in `Assessment`.
            low, high, gain_low, gain_high: The ends of the 90% intervals of `value` and `gain`.
            states_changed: Of the states in the task's rows, those where the advice is not the
                usual action.
            changes, current_rows: How often the task has changed, and its rows since it last did.
                All other columns but `rows` rest on those.
        """
        lines, seed = [], np.random.default_rng(rng).integers(2**63)
        with self._lock:
            table = self._planning_rewards(rewards)
            for task in self._store.cells:
                evaluator, visits = self._evaluator(task, table), self._current_visits(task)
                plan, same_draws = self._advice(task, evaluator), np.random.default_rng(seed)
                result = evaluator.assess(self._chances(evaluator, plan), None, same_draws, N_DRAWS)
                changed = (plan != self._usual_actions(task)) & visits.any(axis=1)
                n_rows, n_changes = int(self.visits(task).sum()), len(self.changes(task))
                numbers = int(changed.sum()), n_changes, int(visits.sum())
                lines.append((task, n_rows, result, numbers))
                if progress:
                    progress(1)
        return report_table(lines)

    # Plans

    def _plan(self, task: Task | None, rewards: Floats | None) -> Plan:
        if not self._is_cautious or not self._progress.n_rows:
            return super()._plan(task, rewards)
        evaluator = self._evaluator(task, rewards)
        return _CautiousPlan(self._advice(task, evaluator), evaluator.model)

    @property
    def _is_cautious(self) -> bool:
        return self._confidence is not None and self._untried == "avoid"

    def _advice(self, task: Task | None, evaluator: Evaluator) -> NDArray[np.intp]:
        if not self._is_cautious or self._gamma == 1:  # this also refuses unbounded values
            with self._naming(task):
                optimum = solve(evaluator.model, tol=None).policy
        if self._confidence is None or not self._is_cautious:
            return optimum
        return evaluator.plan(self._confidence, self._store.dead_ends.known)

    def _evaluator(self, task: Task | None, rewards: Floats | None) -> Evaluator:
        posterior = self._posterior(task)
        if posterior is None:
            raise ValueError("there is nothing to assess: the learner has no rows")
        model = self._build_model(posterior.estimate(), task, rewards)
        practice = logged.practice(posterior, self.visits(None), self.available)
        starts = (
            partial(logged.starts, posterior) if self._initial is None else lambda: model.initial
        )
        dead_ends = self._store.dead_ends
        exact = dead_ends.endings | (dead_ends.stops & (self._untried == "avoid"))
        return Evaluator(posterior, model, practice, starts, exact, rewards is None)

    def _chances(self, evaluator: Evaluator, policy: ArrayLike) -> Floats:
        """A user's policy may take actions that nobody has tried."""
        model = evaluator.model
        rows = model.dynamics, model.rewards, model.gamma
        anything = MDP.from_parts(*rows, ending=model.ending, available=self.available)
        return action_probabilities(anything, policy)

    # Models

    def _estimate(self, task: Task | None) -> Estimate:
        posterior = self._posterior(task)
        return self._without_rows(0.0) if posterior is None else posterior.estimate()

    def _estimate_for_scoring(self, task: Task | None, episodic: bool) -> Estimate:
        posterior, visits = self._posterior(task), self._store.slots.visits
        if posterior is None:
            return self._without_rows(0.0, episodic)
        # As Good and Turing found, new outcomes are about as common as those seen once.
        n_surprises = 1 + sum(support.n_surprises for support in posterior.layout.basis.supports)
        strength = n_surprises / np.count_nonzero(visits)
        return posterior.estimate(strength / (strength + visits + 1), episodic)

    def _without_rows(self, rewards: Floats | float, episodic: bool = False) -> Estimate:
        anywhere, episodic = np.ones(self._store.n_pairs), episodic or self._store.episodic
        return Estimate.from_cells(
            NO_CELLS, anywhere[:0], anywhere, anywhere * rewards, self.n_states, episodic
        )

    def _settings(self) -> dict[str, Any]:
        return {"confidence": self._confidence}
