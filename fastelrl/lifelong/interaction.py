"""A lifelong learner that acts, learns and plans again as it goes."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastelrl._kernels.stepping.layouts import Guide
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.lifelong import exploration
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.dead_ends import without_rows
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import ENDING, sum_by
from fastelrl.mdp.history import History
from fastelrl.mdp.model import MDP
from fastelrl.mdp.runs import Budget, new_random_state, steps_per_call
from fastelrl.mdp.worlds import World
from fastelrl.planning import solve
from fastelrl.tasks import Task, check_task

# A plan is followed until the task's experience has grown by this share.
_GROWTH_BETWEEN_PLANS = 0.05
# While some state is unseen, a pair may lead there by chance: each doubling of experience earns
# every pair this many more tries.
_TRIES_IN_SEARCH = 3
# Sampling explores by itself, so it checks what other tasks taught this many times more slowly.
_TRUST_IN_SAMPLING = 25
# Wanted pairs are valued as if they paid this many reward ranges more than the best, for ever.
_OPTIMISM = 30
# After this many steps for each pair, ever less time goes to seeking wanted pairs, since some of
# them may lie beyond the reach of an episode.
_PATIENCE = 100


def interact(
    learner: Learner,
    task: Task,
    env: Any,
    *,
    episodes: int,
    max_steps: int,
    learn: bool = True,
    rng: Seed = None,
) -> History:
    """Lets a learner act in a task, feeding it every step and planning again as it learns.

    `BayesianMBELRL` follows the optimal policy of a model drawn from its posterior, so earlier
    tasks guide it; the other learners follow that of their estimate. All of them seek out what no
    task has tried, whatever their `untried` setting, and try every pair ever more rarely but
    without end. A further call carries on from what the learner holds.

    Args:
        task: The task's name; it may be new.
        env: An `MDP`, or a Gymnasium environment with finite spaces, numbered as `record` says.
            Plans use the learner's gamma.
        max_steps: Cuts an episode short, as does an environment's own limit.
        learn: If false, it only follows `learner.policy(task)`, or for a new task
            `learner.policy(None)`, and the learner does not change.
        rng: Fixes both the exploration and the environment.
    """
    world = World.of(env, "env")
    exploration.require_fit(learner, world.shape, "environment")
    available = exploration.allowed(learner, world.available)
    name = None if task is None and not learn else check_task(task)
    generator = np.random.default_rng(rng)
    run = world.run(Budget.read(episodes, None, max_steps), new_random_state(generator))
    longest = steps_per_call(learner.n_actions)
    if learn:
        while not run.finished:
            guide, n_steps = _explore(learner, task, available, generator)
            learner.partial_fit(task, run.walk(guide, min(n_steps, longest)))
    else:
        guide = _exploit(learner, exploration.name_or_none(learner, name), available)
        while not run.finished:
            run.walk(guide, longest)
    return run.history()


def _exploit(learner: Learner, name: Task | None, available: Flags) -> Guide:
    policy = learner.policy(name)
    if not available[np.arange(len(policy)), policy].all():  # The world forbids more.
        model = learner.model(name)
        offered = model.available & available
        offered |= available & ~offered.any(axis=1, keepdims=True)
        policy = solve(_with_lures(model, offered, np.zeros_like(offered)), tol=None).policy
    return Guide(np.equal.outer(policy, np.arange(learner.n_actions))[None].astype(float), True)


def _explore(
    learner: Learner, task: Task, available: Flags, rng: np.random.Generator
) -> tuple[Guide, int]:
    """The next plan, and the most steps to follow it for."""
    name = exploration.name_or_none(learner, task)
    sample_model = learner.sample_model if learner.has_posterior else None
    model = (
        sample_model(name, rng)
        if sample_model
        else exploration.fitted_model(learner, name, "allow")
    )
    cells = learner._store.cells.get(task, NO_CELLS)
    own, shared = exploration.evidence(learner, task)
    n_steps, n_tried = int(own.sum()), max(int(np.count_nonzero(shared)), 1)
    model = _without_jumps(model, shared.ravel() > 0)

    seen = shared.sum(axis=1) > 0
    seen[cells["outcome"][cells["outcome"] != ENDING]] = True
    shared_tries = exploration.tries_needed(shared.sum(), n_tried)
    trust = _TRUST_IN_SAMPLING if sample_model and seen.all() else 1
    own_tries = exploration.tries_needed(n_steps / trust, n_tried) - 1
    if not seen.all() and exploration.surprises(cells["pair"], cells["count"]):
        # In widening rounds, since the first often finds every state.
        most = int(_TRIES_IN_SEARCH * np.log2(2 + n_steps / n_tried))
        fewest = shared[available & seen[:, None]].min(initial=most)
        shared_tries = max(shared_tries, min(2 * fewest + 1, most))
    wanted: Floats = np.maximum(shared_tries - shared, own_tries - own).clip(0.0) * available

    seeks = np.log2(n_steps + 1) % 1 < np.sqrt(_PATIENCE * n_tried / (n_steps + 1))
    q = solve(
        _with_lures(model, available, (wanted > 0) & seen[:, None] & seeks), tol=None
    ).q_values
    guide = Guide(np.array(q[None]), True, wanted.ravel())
    return guide, 2 + int(_GROWTH_BETWEEN_PLANS * n_steps)


def _without_jumps(model: MDP, tried: Flags) -> MDP:
    """Takes from tried pairs their even chance of leading anywhere.

    Plans would use it to jump to states that cannot be reached, whose worth is a wild guess.
    """
    dynamics, ending = model.dynamics, model.ending.ravel()
    if dynamics.spread is None:
        return model
    pairs, _, data = dynamics.entries()
    data = np.maximum(data + (dynamics.spread * tried / dynamics.n_states)[pairs], 0)
    spread = dynamics.spread * ~tried
    carries_on = sum_by(pairs, data, len(tried)) + spread
    ending = np.where(carries_on > 0, ending, 1)
    totals = carries_on + ending
    kept = replace(
        dynamics, data=data / totals[pairs], spread=spread / totals if spread.any() else None
    )
    endings = (ending / totals).reshape(model.ending.shape)
    return MDP.from_parts(kept, model.rewards, model.gamma, ending=endings)


def _with_lures(model: MDP, available: Flags, lures: Flags) -> MDP:
    """The model in which taking a lure ends the episode with more than anything else could earn."""
    gamma = min(model.gamma, exploration.HIGHEST_GAMMA)
    dynamics, rewards, ending = model.dynamics, model.rewards, model.ending
    if lures.any():
        low, high = rewards.min(), rewards.max()
        prize = (max(high, 0) + _OPTIMISM * (high - low or abs(high) or 1)) / (1 - gamma)
        dynamics = without_rows(dynamics, lures.ravel())
        rewards, ending = np.where(lures, prize, rewards), np.where(lures, 1.0, ending)
    return MDP.from_parts(dynamics, rewards, gamma, ending=ending, available=available)
