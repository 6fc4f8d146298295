"""The EQ tables of a known model, by planning one stage at a time, the last first."""

import numpy as np

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Rules
from fastelrl.checks import Flags, Floats
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.counts import sum_by
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.model import MDP
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.planning import solve

# A value is kept once it is this many times the planner's error bound.
_RELATIVE_ACCURACY = 1e7


def solve_composite(task: CompositeTask, gamma: float) -> Floats:
    """The (n_stages, S, A) tables that EQ-Learning converges to; -inf at unavailable actions.

    The world must be an `MDP`, or an environment that `MDP.from_gymnasium` accepts. Values keep
    their relative accuracy however far the goal is, so the greedy route is always a best one.
    """
    checks.instance_of("task", task, CompositeTask)
    gamma = checks.real_number("gamma", gamma, 0, 1)
    mdp = task._world.source
    if isinstance(mdp, MDP):
        return plan_stages(mdp.outcomes, task.rules(), mdp.available, gamma)
    mdp = MDP.from_gymnasium(task.world, gamma)
    rules = task.judge_model(mdp)
    task.require_route(mdp, rules)
    return plan_stages(mdp.outcomes, rules, mdp.available, gamma)


def plan_stages(
    outcomes: Outcomes, rules: Rules, available: Flags, gamma: float, lure: Floats | None = None
) -> Floats:
    """Optimal tables. Where `lure[stage, pair]` is not NaN, it is taken as that entry's value."""
    n_stages, (n_states, n_actions) = rules.verdicts.shape[1], available.shape
    checks.require_memory(10 * n_stages * available.size, f"{n_stages:,} tables")
    q = np.empty((n_stages, n_states, n_actions))
    values = np.zeros((n_stages + 1, n_states))
    for stage in reversed(range(n_stages)):
        verdict = rules.verdicts[:, stage]
        next_stage = verdict["next_stage"][rules.events]
        goes_on = ~(outcomes.ends | verdict["done"][rules.events])
        # Equations 2 and 3. This stage's own values are still 0, so only later ones add anything.
        payoff = verdict["reward"][rules.events] + goes_on * values[next_stage, outcomes.next_state]
        if rules.world_rewards:
            payoff += outcomes.reward
        rewards = sum_by(outcomes.pair, outcomes.probability * payoff, available.size)
        stays = goes_on & (next_stage == stage)
        if lure is not None:
            is_own = np.isnan(lure[stage])
            rewards, stays = np.where(is_own, rewards, lure[stage]), stays & is_own[outcomes.pair]
        stays &= outcomes.probability > 0
        steps = outcomes.pair[stays], outcomes.next_state[stays], outcomes.probability[stays]
        values[stage], q[stage] = _solve_stage(*steps, rewards, available, gamma)
    return q


def _solve_stage(
    pair: np.ndarray,
    to: np.ndarray,
    chance: Floats,
    rewards: Floats,
    available: Flags,
    gamma: float,
) -> tuple[Floats, Floats]:
    """Values and action values. The planner's error is absolute, and values shrink geometrically
    with the distance from a goal; so states that came out too small to trust are solved again, on
    their own scale, with the others as known endings.
    """
    n_states, n_actions = available.shape
    values, settled = np.zeros(n_states), np.zeros(n_states, bool)

    def backup(known: Floats) -> Floats:
        totals = rewards + gamma * sum_by(pair, chance * known[to], rewards.size)
        return totals.reshape(n_states, n_actions)

    while not settled.all():
        paid = np.where(available & ~settled[:, None], backup(values * settled), 0)
        scale = np.abs(paid).max()
        if scale == 0:
            values[~settled] = 0
            break
        inside = ~(settled[to] | settled[pair // n_actions])
        model = _model(pair[inside], to[inside], chance[inside], paid / scale, available, gamma)
        found = solve(model, tol=0)
        values = np.where(settled, values, scale * found.values)
        trusted = ~settled & (np.abs(found.values) > _RELATIVE_ACCURACY * found.error_bound)
        if not trusted.any():
            break
        settled |= trusted
    return values, np.where(available, backup(values), -np.inf)


def _model(
    pair: np.ndarray,
    to: np.ndarray,
    chance: Floats,
    rewards: Floats,
    available: Flags,
    gamma: float,
) -> MDP:
    """Whatever chance these steps leave over is that of ending."""
    n_states = len(available)
    keys = pair.astype(np.int64) * n_states + to
    if (keys[1:] <= keys[:-1]).any():  # A Gymnasium table lists successors in any order, and twice.
        keys, places = np.unique(keys, return_inverse=True)
        (pair, to), chance = np.divmod(keys, n_states), sum_by(places, chance, len(keys))
    ending = 1 - sum_by(pair, chance, rewards.size).reshape(rewards.shape)
    ending[ending < 1e-14] = 0
    dynamics = Dynamics.from_entries((rewards.size, n_states), pair, to, chance)
    return MDP.from_parts(dynamics, rewards, gamma, ending=ending, available=available)
