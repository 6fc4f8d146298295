"""A lifelong learner that acts, learns and plans again as it goes."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastelrl._kernels.stepping.layouts import Guide
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.lifelong import exploration
from fastelrl.lifelong.dead_ends import without_rows
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.exploration import Evidence, Explorer
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import ENDING, sum_by
from fastelrl.mdp.history import History
from fastelrl.mdp.model import MDP
from fastelrl.mdp.periods import PERIOD_ROWS
from fastelrl.mdp.runs import Budget, new_random_state, steps_per_call
from fastelrl.mdp.transitions import Transitions
from fastelrl.mdp.worlds import World
from fastelrl.planning import solve
from fastelrl.tasks import Task, check_task

# The learner's model is read again once the task's steps have grown by this share.
_GROWTH_BETWEEN_READS = 0.05
# A task may have changed since the last call, so this call's own steps set a limit too.
_GROWTH_IN_A_CALL = 0.15
# The model matters little on the way to under-sampled pairs, so reads are then this much rarer.
_SEEKING_PERIODS = 4
# While some state is unseen, a pair may lead there by chance. Each doubling of the steps gives
# every pair this many more tries, or fewer in proportion where there are more pairs than this.
_TRIES_IN_SEARCH, _PAIRS_IN_SEARCH = 3, 30
# In place of the latter, until a stochastic transition has been seen.
_PAIRS_IF_CERTAIN = 3
# The best-paying pair needs this many tries, while fewer steps have paid in the upper half.
_TRIES_OF_AN_OUTLIER = 12
# A sought pair is valued as if it paid this many reward ranges more than the best, for ever.
_OPTIMISM = 30


def interact(
    learner: Learner,
    task: Task,
    env: Any,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    max_steps: int,
    explore: str | None = "auto",
    learn: bool = True,
    rng: Seed = None,
) -> History:
    """Lets a learner act in a task, passing it every step and planning again as it learns.

    It may take any available action, whatever its `untried` setting, and none that
    `info["action_mask"]` forbids. A further call starts a new episode, and carries on from what the
    learner holds.

    Args:
        task: The task's name; it may be new.
        env: An `MDP`, or a Gymnasium environment with finite spaces, numbered as `record` says.
            Plans use the learner's gamma.
        episodes, steps: It stops at whichever comes first. At least one must be given.
        max_steps: Cuts an episode short, as does an environment's own limit.
        explore: "optimism" goes to the pairs with too few tries, and otherwise is greedy in the
            learner's estimate. "posterior" is greedy in models from `sample_model`. "auto" does
            both, or the first if the learner has no posterior. None or "none" is only greedy.
        learn: If false, it only follows `learner.policy(task)`, or for a new task
            `learner.policy(None)`, and the learner does not change.
        rng: Fixes both the exploration and the environment.
    """
    world = World.of(env, "env")
    exploration.require_fit(learner, world.shape, "environment")
    scheme = exploration.read_scheme(explore, learner)
    random_state = new_random_state(rng)
    run = world.run(Budget.read(episodes, steps, max_steps), random_state)
    if learn:
        explorer = _RewardExplorer(learner, check_task(task), scheme, world.available, random_state)
        explorer.may_have_masks = not isinstance(world.source, MDP)
        explorer.follow(run)
    else:
        name = None if task is None else exploration.name_or_none(learner, check_task(task))
        guide = _advice(learner, name, exploration.allowed(learner, world.available))
        while not run.finished:
            run.walk(guide, steps_per_call(learner.n_actions))
    return run.history()


def _advice(learner: Learner, task: Task | None, available: Flags) -> Guide:
    """The learner's policy. Where a live environment masks its action, the next best is taken."""
    policy, model = learner.policy(task), learner.model(task)
    estimate = Estimate.from_model("model", model, learner.available)
    q = _optimistic_values(estimate, learner.gamma, available, np.zeros_like(available))
    q[available & (q == -np.inf)] = np.finfo(float).min
    advised = np.arange(len(policy)), policy
    if available[advised].all():
        q[advised] = np.inf
    return Guide(q[None], True)


class _RewardExplorer(Explorer):
    """Explores for the world's own rewards, of which it loses as little as it can."""

    # Until its first steps, a live environment is taken to have action masks.
    may_have_masks = _has_seen_masks = False
    _n_new_steps = 0

    def learn(self, rows: Transitions) -> None:
        super().learn(rows)
        self.may_have_masks = self._has_seen_masks
        self._n_new_steps += len(rows)

    @property
    def _draws(self) -> bool:
        return self.scheme in ("auto", "posterior") and self.learner.has_posterior

    def _shared_tries(self, evidence: Evidence) -> Floats:
        needed, cells = self._search(evidence), evidence.cells
        if self._draws and len(cells):
            # A posterior takes a reward far above the others for an outlier, until it is repeated.
            paid = cells["mean"]
            if 0 < cells["count"] @ (2 * paid > paid.max() + paid.min()) < _TRIES_OF_AN_OUTLIER:
                best = cells["pair"][paid.argmax()]
                needed.flat[best] = max(needed.flat[best], _TRIES_OF_AN_OUTLIER)
        return needed

    def _search(self, evidence: Evidence) -> Floats:
        """(S, A) tries in search of unseen states, to which a pair may lead by chance."""
        needed, cells = np.zeros(evidence.own.shape), evidence.cells
        if evidence.seen.all() or not evidence.n_steps:
            return needed
        most = _TRIES_IN_SEARCH * np.log2(2 + evidence.n_steps / evidence.n_tried)
        n_pairs = _pairs_in_search(evidence)
        pairs = self._usable(evidence) & evidence.seen[:, None]
        # An action that fails most often keeps the state, so those pairs get a share of their own.
        stays = cells["count"] * (cells["outcome"] == cells["pair"] // self.learner.n_actions)
        stalls = 2 * sum_by(cells["pair"], stays, needed.size).reshape(needed.shape) > evidence.own
        for group in (pairs, pairs & stalls):
            visits = evidence.shared[group]
            if len(visits):
                limit = most * min(n_pairs / len(visits), 1)
                # In rounds that double, since the first often finds every state.
                needed[group] = int(min(2 * visits.min() + 1, limit))
        return needed

    def _steps_between_reads(self, n_steps: int, is_seeking: bool) -> int:
        interval = 2 + int(_GROWTH_BETWEEN_READS * n_steps)
        interval = min(interval, PERIOD_ROWS + int(_GROWTH_IN_A_CALL * self._n_new_steps))
        return interval * (_SEEKING_PERIODS if is_seeking else 1)

    def _note_masks(self, states: Flags, unmasked: Flags) -> None:
        super()._note_masks(states, unmasked)
        self.may_have_masks = self._has_seen_masks = True

    def _usable(self, evidence: Evidence) -> Flags:
        """The available actions, less those that an earlier call probably found to be masked.

        An untried action is tried on arrival, so one that many steps have passed over was masked.
        """
        if not (self.may_have_masks and self._is_optimistic):
            return self.available
        visits = evidence.shared
        passed_over = (visits == 0) & (visits > 1).any(axis=1, keepdims=True)
        return _narrowed(self.available, ~passed_over)

    def _sought(self, evidence: Evidence, under_sampled: Flags) -> Flags:
        return super()._sought(evidence, under_sampled & self._usable(evidence))

    def _solve(self, model: Estimate, evidence: Evidence, sought: Flags) -> Floats:
        model = _without_smoothing(model, evidence.shared.ravel() > 0)
        return _optimistic_values(model, self.learner.gamma, self._usable(evidence), sought)[None]


def _pairs_in_search(evidence: Evidence) -> float:
    paid, ends = evidence.cells["mean"], (evidence.cells["outcome"] == ENDING).any()
    if not evidence.n_surprises:
        return 0 if ends else _PAIRS_IF_CERTAIN  # Counts never show a terminal state.
    all_plans_earn_alike = not (paid.any() if ends else np.ptp(paid))
    return np.inf if all_plans_earn_alike else _PAIRS_IN_SEARCH


def _narrowed(available: Flags, preferred: Flags) -> Flags:
    """The preferred ones of the available actions, in each state that has any."""
    both = available & preferred
    return both | available & ~both.any(axis=1, keepdims=True)


def _without_smoothing(model: Estimate, tried: Flags) -> Estimate:
    """Takes from tried pairs their even chance of leading anywhere, which makes false shortcuts."""
    dynamics = model.dynamics
    if dynamics.spread is None or not dynamics.spread[tried].any():
        return model
    pairs, _, data = dynamics.entries()
    data = np.maximum(data + (dynamics.spread * tried / dynamics.n_states)[pairs], 0)
    spread = dynamics.spread * ~tried
    carries_on = sum_by(pairs, data, len(tried)) + spread
    ending = np.where(carries_on > 0, model.ending, 1)
    totals = carries_on + ending
    kept = replace(
        dynamics, data=data / totals[pairs], spread=spread / totals if spread.any() else None
    )
    return model._replace(dynamics=kept, ending=ending / totals)


def _optimistic_values(model: Estimate, gamma: float, available: Flags, sought: Flags) -> Floats:
    """(S, A), if a sought pair ends the episode with more than anything else could earn."""
    gamma = min(gamma, exploration.HIGHEST_GAMMA)
    dynamics = model.dynamics
    rewards, ending = model.rewards.reshape(sought.shape), model.ending.reshape(sought.shape)
    if model.available is not None:
        available = _narrowed(available, model.available | sought)
    if sought.any():
        low, high = rewards.min(), rewards.max()
        bonus = (max(high, 0) + _OPTIMISM * (high - low or abs(high) or 1)) / (1 - gamma)
        dynamics = without_rows(dynamics, sought.ravel())
        rewards, ending = np.where(sought, bonus, rewards), np.where(sought, 1.0, ending)
    mdp = MDP.from_parts(dynamics, rewards, gamma, ending=ending, available=available.copy())
    solution = solve(mdp, tol=None)
    # Ties must be exact to be broken at random, which is what finds a goal that the model lacks.
    best = solution.q_values.max(axis=1, keepdims=True)
    return np.where(solution.q_values >= best - 2 * solution.error_bound, best, solution.q_values)
