"""The EQ tables of a known model, by planning later stages first, and a loop of stages at once."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Rules
from fastelrl.checks import Flags, Floats
from fastelrl.composite.product import staged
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
    mdp, rules, available = task.tabulate()
    return plan_stages(mdp.outcomes, rules, available, gamma)


def plan_stages(
    outcomes: Outcomes, rules: Rules, available: Flags, gamma: float, fixed: Floats | None = None
) -> Floats:
    """Optimal tables. Where `fixed[stage, pair]` is not NaN, it is taken as that entry's value."""
    n_stages, (n_states, n_actions) = rules.verdicts.shape[1], available.shape
    checks.require_memory(10 * n_stages * available.size, f"{n_stages:,} tables")
    q = np.empty((n_stages, n_states, n_actions))
    values = np.zeros((n_stages + 1, n_states))
    handover = gamma if rules.discounts_handover else 1.0
    # Where a stage's states begin among those that are being solved; -1 for all other stages.
    offsets = np.full(n_stages + 1, -1)
    for stages in _components(rules.verdicts):
        size = len(stages)
        checks.require_memory(100 * size * len(outcomes.pair), f"a loop of {size:,} stages")
        offsets[stages] = n_states * np.arange(size)
        next_stage, payoff, ends = staged(outcomes, rules, stages)
        # Equations 2 and 3. These stages' own values are still 0, so only later ones add anything.
        payoff += ~ends * handover * values[next_stage, outcomes.next_state]
        pair = n_actions * offsets[stages, None] + outcomes.pair
        rewards = sum_by(pair.ravel(), (outcomes.probability * payoff).ravel(), size * q[0].size)
        offset = offsets[next_stage]
        stays = ~ends & (offset >= 0) & (outcomes.probability > 0)
        if fixed is not None:
            given = fixed[stages].ravel()
            is_free = np.isnan(given)
            rewards, stays = np.where(is_free, rewards, given), stays & is_free[pair]
        chance = np.broadcast_to(outcomes.probability, stays.shape)
        steps = pair[stays], (offset + outcomes.next_state)[stays], chance[stays]
        try:
            found = _solve_stages(*steps, rewards, np.tile(available, (size, 1)), gamma)
        except ValueError as error:
            place = f"in stages {stages.tolist()}, with their states numbered one after another"
            raise ValueError(f"{place}: {error}") from None
        values[stages], q[stages] = found[0].reshape(size, -1), found[1].reshape(size, n_states, -1)
        offsets[stages] = -1
    return q


def _components(verdicts: NDArray) -> Iterable[NDArray]:
    """The strongly connected sets of stages, each after all those that it leads to."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    stages = np.arange(verdicts.shape[1])
    if (verdicts["next_stage"] >= stages).all():
        return stages[::-1, None]
    event, source = np.nonzero(~verdicts["done"] & (verdicts["next_stage"] != stages))
    target = verdicts["next_stage"][event, source]
    links = np.ones(len(source)), (source.astype(np.int32), target)
    graph = csr_array(links, shape=(len(stages),) * 2)
    n_components, labels = connected_components(graph, connection="strong")
    later: dict[int, set[int]] = {label: set() for label in range(n_components)}
    for first, second in zip(labels[source].tolist(), labels[target].tolist(), strict=True):
        later[first] |= {second} - {first}
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())
    return [members[label] for label in TopologicalSorter(later).static_order()]


def _solve_stages(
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
