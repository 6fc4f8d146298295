"""The explorer of `interact` and `ModelBasedEQLearner`: which pairs to try, and when to plan again.

As in R-max (Brafman and Tennenholtz, 2002), an under-sampled pair is given the highest value, so
that a greedy plan goes there. The number of tries that a pair needs grows with the steps taken.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.cells import merge
from fastelrl._kernels.stepping.layouts import Guide
from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import ENDING, Cells, sum_by
from fastelrl.mdp.model import require_an_action
from fastelrl.mdp.runs import UNLIMITED, Run, steps_per_call
from fastelrl.mdp.transitions import Transitions
from fastelrl.tasks import Task

SCHEMES = ("auto", "optimism", "posterior", "none")
# Without a discount, a longer way to an under-sampled pair would be as good as a shorter one.
HIGHEST_GAMMA = 0.999

# A pair needs a second try once the mean pair has had this many, a third at four times that, etc.
_STEPS_FOR_A_RETRY = 36
# In a stochastic world, a pair also gets a retry when its state's mean pair has each of these.
_VISITS_FOR_RETRIES = 4, 16
# Drawn models explore too, so with them a task checks what other tasks showed this much later.
_DELAY_WITH_DRAWS = 16
# Past this many steps for each pair, a falling share of the time goes to seeking under-sampled
# pairs, since some may lie beyond the reach of an episode.
_STEPS_OF_SEEKING = 100


class Evidence:
    """The counts behind one task's model.

    Args:
        may_have_changed: Asks the learner for the task's last change, for which it may need a fit.

    Attributes:
        cells: The task's own, since its last change.
        own, shared: (S, A) visits: those of `cells`, and those of all tasks that the model uses.
    """

    def __init__(self, learner: Learner, task: Task, may_have_changed: bool) -> None:
        with learner._lock:
            name, self._store = name_or_none(learner, task), learner._store
            self.cells = whole = self._store.cells.get(task, NO_CELLS)
            if may_have_changed and name is not None:
                self.cells = learner._current_cells(name)
            self.has_changed = self.cells is not whole
            self.own = self.shared = self._visits(self.cells)
            # A user's estimate may not use other tasks' rows, so they do not count for it.
            if learner.has_posterior or not learner._has_own_estimate:
                self.shared = learner._supporting_visits(name).astype(float)
        self.n_steps, self.n_shared = int(self.own.sum()), int(self.shared.sum())
        self.n_tried = max(int(np.count_nonzero(self.shared)), 1)

    @cached_property
    def seen(self) -> Flags:
        """(S,) whether any task has acted in the state, or this one has entered it."""
        seen, outcome = self.shared.sum(axis=1) > 0, self.cells["outcome"]
        seen[outcome[outcome != ENDING]] = True
        return seen

    @cached_property
    def n_surprises(self) -> float:
        """How many of the task's steps missed their pair's commonest outcome."""
        commonest = np.zeros(self.own.size)
        np.maximum.at(commonest, self.cells["pair"], self.cells["count"])
        return self.n_steps - commonest.sum()

    @cached_property
    def frequencies(self) -> Estimate:
        """Those of the task's own rows, or of all tasks' rows at a pair where it has none."""
        cells, size = self.cells, self.own.size
        if self.n_shared > self.n_steps:
            borrowed, pooled = ((self.own == 0) & (self.shared > 0)).ravel(), self._store.pooled()
            cells = merge(cells, pooled[borrowed[pooled["pair"]]])
        return _frequencies(cells, size, len(self.own))

    def tries_after(self, n_steps: float) -> int:
        """The retries that a pair needs. A square root grows for ever, at a falling cost."""
        return int(np.sqrt(n_steps / self.n_tried / _STEPS_FOR_A_RETRY))

    def _visits(self, cells: Cells) -> Floats:
        store = self._store
        return sum_by(cells["pair"], cells["count"], store.n_pairs).reshape(store.n_states, -1)


def _frequencies(cells: Cells, n_pairs: int, n_states: int) -> Estimate:
    pair, count = cells["pair"], cells["count"]
    visits = sum_by(pair, count, n_pairs)
    chances = count / visits[pair]
    rewards = sum_by(pair, chances * cells["mean"], n_pairs)
    return Estimate.from_cells(cells, chances, 1.0 * (visits == 0), rewards, n_states, False)


@dataclass
class Plan:
    """Action values to follow, and the tries that come before them.

    Attributes:
        q: (stages, S, A).
        tries: (S, A) that each pair still needs; they are counted down.
        under_sampled: (S, A) the pairs on whose tries `q` depends.
        steps_left: Until the learner's model is read again.
        has_changed: Whether the learner had found a change in the task when it was last read.
    """

    q: Floats
    tries: Floats
    under_sampled: Flags
    steps_left: int
    has_changed: bool

    @property
    def guide(self) -> Guide:
        return Guide(self.q, True, self.tries.ravel())

    def serves(self, state: int | None) -> bool:
        """Once a pair is no longer under-sampled, `q` is out of date, and only tries are made."""
        if self.steps_left <= 0:
            return False
        is_current = (self.tries[self.under_sampled] > 0).all()
        return bool(is_current or (state is not None and self.tries[state].max() > 0))


class Explorer(ABC):
    """Acts for a learner in one task, and passes it every step.

    A learner's model may be slow to fit, so it is read only when the task's steps have grown by a
    share. Plans in between, which lead to the next under-sampled pair, use the frequencies.

    Attributes:
        available: (S, A) actions that the learner and the world allow, as far as is known.
    """

    def __init__(
        self, learner: Learner, task: Task, scheme: str, available: Flags, random_state: NDArray
    ) -> None:
        self.learner, self.task, self.scheme = learner, task, scheme
        self.available, self.random_state = allowed(learner, available), random_state
        self.plan: Plan | None = None

    # What a subclass provides

    @property
    @abstractmethod
    def _draws(self) -> bool:
        """Whether plans are made in models drawn from the posterior."""

    @abstractmethod
    def _shared_tries(self, evidence: Evidence) -> Floats | int:
        """The tries that each pair needs from all tasks, because the world is stochastic."""

    @abstractmethod
    def _steps_between_reads(self, n_steps: int, is_seeking: bool) -> int:
        """How long to go without a read, after `n_steps` in all."""

    @abstractmethod
    def _solve(self, model: Estimate, evidence: Evidence, sought: Flags) -> Floats:
        """(stages, S, A) optimal action values, if the `sought` pairs are worth the most."""

    def _steps_taken(self, evidence: Evidence) -> int:
        return evidence.n_steps

    def _route(self, evidence: Evidence, sought: Flags) -> Floats:
        """As `_solve`, between reads of the learner's model."""
        return self._solve(evidence.frequencies, evidence, sought)

    # Acting

    @property
    def _is_optimistic(self) -> bool:
        return self.scheme in ("auto", "optimism")

    def follow(self, run: Run, n_episodes: int = UNLIMITED) -> None:
        """Acts until the run is finished, and passes on at most `n_episodes` in one batch."""
        # The last run may have stopped among tries, which the kernel would have gone on to make.
        while (plan := self.plan) and not plan.serves(None) and not run.finished:
            if (place := run.unfinished()) is None or not plan.serves(place.state):
                break
            self.learn(run.walk(plan.guide, 1))
        known = run.available.copy()
        while not run.finished:
            plan = self.plan_for(None)
            self.learn(run.walk(plan.guide, plan.steps_left, n_episodes))
            if not np.array_equal(known, run.available):
                self._note_masks((known != run.available).any(axis=1), run.available)
                known = run.available.copy()

    def plan_for(self, state: int | None) -> Plan:
        """The plan to act on in this state; with None, in any state."""
        plan = self.plan
        if plan is None or not plan.serves(state):
            plan = self.plan = (plan and self._plan_between_reads(plan)) or self._plan_in_model()
        return plan

    def learn(self, rows: Transitions) -> None:
        self.learner.partial_fit(self.task, rows)
        if self.plan is not None:
            self.plan.steps_left -= len(rows)

    def fitted_model(self) -> Estimate:
        """With no state taken for a dead end: an agent can go there and find out."""
        with self.learner._lock:
            return self.learner._task_estimate(name_or_none(self.learner, self.task))

    def _note_masks(self, states: Flags, unmasked: Flags) -> None:
        """A live environment has shown new masks in these states. What it once allowed stays."""
        unmasked = unmasked | (Evidence(self.learner, self.task, False).own > 0)
        self.available = allowed(self.learner, np.where(states[:, None], unmasked, self.available))

    def _plan_in_model(self) -> Plan:
        evidence, model = Evidence(self.learner, self.task, True), self._read_model()
        tries, under_sampled, sought = self._needs(evidence)
        # Of a state's tries, the one that the model expects to pay most comes first.
        rewards = np.where(tries > 0, model.rewards.reshape(tries.shape), -np.inf)
        tries[(tries > 0) & (rewards < rewards.max(axis=1, keepdims=True))] -= 0.5
        n_steps = self._steps_between_reads(self._steps_taken(evidence), bool(sought.any()))
        n_steps = min(n_steps, steps_per_call(self.learner.n_actions))
        q = self._solve(model, evidence, sought)
        return Plan(q, tries, under_sampled, n_steps, evidence.has_changed)

    def _plan_between_reads(self, last: Plan) -> Plan | None:
        """None if it is time for a read, or no pair is sought."""
        if last.steps_left <= 0:
            return None
        evidence = Evidence(self.learner, self.task, last.has_changed)
        tries, under_sampled, sought = self._needs(evidence)
        if not sought.any():
            return None
        q = self._route(evidence, sought)
        return replace(last, q=q, tries=tries, under_sampled=under_sampled)

    def _needs(self, evidence: Evidence) -> tuple[Floats, Flags, Flags]:
        """(S, A): all further tries, the under-sampled pairs, and those of them that are sought."""
        may_try = self.available & self._is_optimistic
        tries = self._tries(evidence) * may_try
        under_sampled = tries > 0
        tries = np.maximum(tries, self._tries_in_passing(evidence) * may_try)
        return tries, under_sampled, self._sought(evidence, under_sampled)

    def _tries(self, evidence: Evidence) -> Floats:
        """(S, A) further tries that each pair needs."""
        shared = np.maximum(
            1 + evidence.tries_after(evidence.n_shared), self._shared_tries(evidence)
        )
        delay = _DELAY_WITH_DRAWS if self._draws and evidence.seen.all() else 1
        own = evidence.tries_after(evidence.n_steps / delay)
        return np.maximum(shared - evidence.shared, own - evidence.own).clip(0.0)

    def _tries_in_passing(self, evidence: Evidence) -> Floats:
        """(S, A) further tries in much-visited states, where one unlucky step can hide an action.

        No plan goes out of its way for these. After a change, a pair that paid little before may
        be the best, so only the task's later rows count for its retries.
        """
        visits = evidence.own.sum(axis=1, keepdims=True) / self.available.sum(axis=1, keepdims=True)
        retries = np.searchsorted(_VISITS_FOR_RETRIES, visits, side="right")
        tries = 1.0 + retries * (evidence.n_surprises > 0) - evidence.shared
        return np.maximum(tries, (retries - evidence.own) * evidence.has_changed).clip(0)

    def _sought(self, evidence: Evidence, under_sampled: Flags) -> Flags:
        """The pairs that the plan goes to. Others are tried only if it passes their state."""
        steps = self._steps_taken(evidence) + 1
        is_time = np.log2(steps) % 1 < np.sqrt(_STEPS_OF_SEEKING * evidence.n_tried / steps)
        return under_sampled & evidence.seen[:, None] & is_time

    def _read_model(self) -> Estimate:
        if not self._draws:
            return self.fitted_model()
        rng = np.random.default_rng([*self.random_state, 1])  # The state alone seeds environments.
        model = self.learner.sample_model(name_or_none(self.learner, self.task), rng)
        return Estimate.from_model("sample_model", model, self.learner.available)


def scheme_name(explore: Any) -> str:
    return checks.one_of("explore", "none" if explore is None else explore, SCHEMES)


def read_scheme(explore: Any, learner: Learner | None) -> str:
    scheme = scheme_name(explore)
    if scheme == "posterior" and not (learner is not None and learner.has_posterior):
        raise ValueError(
            "explore='posterior' needs a learner with sample_model, such as BayesianMBELRL"
        )
    return scheme


def require_fit(learner: Any, shape: tuple[int, int], other: str) -> None:
    """Refuses a learner that cannot take the steps of a world or agent of this shape."""
    checks.instance_of("learner", learner, Learner)
    if (learner.n_states, learner.n_actions) != shape:
        raise ValueError(
            f"learner has {learner.n_states} states and {learner.n_actions} actions, but the "
            f"{other} has {shape[0]} and {shape[1]}"
        )
    for what, labels, size in zip(
        ("states", "actions"), (learner.states, learner.actions), shape, strict=True
    ):
        texts = [str(label) for label in labels or ()]
        is_numbered = all(text.isdecimal() for text in texts)
        if texts and (len(texts) < size or (is_numbered and texts != list(map(str, range(size))))):
            raise ValueError(
                f"the {other} numbers its {what} 0 to {size - 1}, but the learner's are labelled "
                f"{', '.join(texts[:8])}{', ...' * (len(texts) > 8)}. Before any log, give it "
                "every label in order: learner.partial_fit(task, Transitions([], [], [], [], "
                f"states=range({shape[0]}), actions=range({shape[1]})))"
            )
    if not learner.has_rewards:
        raise ValueError("learner was given rows without rewards, so it cannot take rows with them")


def name_or_none(learner: Learner, task: Task | None) -> Task | None:
    """None, which stands for a new task, if the learner has not met this one."""
    return task if task in learner._store.cells else None


def allowed(learner: Learner, available: Flags) -> Flags:
    """The actions that both the learner and the world allow."""
    both = learner.available & available
    require_an_action(both)
    return both
