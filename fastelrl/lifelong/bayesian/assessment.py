"""How far to trust a plan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.panel import Places
from fastelrl.mdp.counts import Cells
from fastelrl.mdp.model import MDP
from fastelrl.planning import backup, evaluate, solve

PRIOR_ROWS = 10  # at which half of a task's mean residual is believed
OFF_POLICY = 0.5  # the weight of any row, on top of the policy's chance of its action
FLATTERY_ERROR = 0.7  # of the bootstrap, as a share of its result
MOST_GAMMA = 1 - 1e-6  # keeps the number of steps finite


@dataclass(frozen=True)
class Assessment:
    """A policy's value from the start distribution, over the models that the data allow.

    Attributes:
        value: Its posterior mean.
        interval: The central 90% of its posterior.
        chance_better: The chance that it is above the baseline's. A tie counts a half.
        baseline_value: The posterior mean of the baseline's.
    """

    value: float
    interval: tuple[float, float]
    chance_better: float
    baseline_value: float


def summarise(ours: Floats, theirs: Floats) -> Assessment:
    """From the values of a policy and a baseline in the same draws."""
    lead = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=0), 0, np.sign(ours - theirs))
    low, high = np.quantile(ours, [0.05, 0.95], method="weibull").tolist()
    return Assessment(
        float(ours.mean()), (low, high), float(lead.mean() + 1) / 2, float(theirs.mean())
    )


def worth(model: MDP, policy: Floats) -> float:
    return float(model.initial @ _values(model, policy))


def bounded_plan(model: MDP) -> Places:
    """The optimal policy, even if noise has made some loop pay for ever."""
    return solve(_bounded(model, model.rewards), tol=None).policy


def _values(model: MDP, policy: Floats) -> Floats:
    try:
        return evaluate(model, policy)
    except ValueError:  # it never ends
        return evaluate(_bounded(model, model.rewards), policy)


def _bounded(model: MDP, rewards: Floats) -> MDP:
    return MDP.from_parts(
        model.dynamics,
        rewards,
        min(model.gamma, MOST_GAMMA),
        initial=model.initial,
        ending=model.ending,
        available=model.available,
    )


def misfit(model: MDP, policy: Floats, cells: Cells) -> tuple[float, float]:
    """What the task's own rows would add to the policy's value, and the error of that figure.

    Draws err at each pair independently, which cancels in a value. An error that all pairs share
    adds up instead, and it shows in the mean Bellman residual of the rows.
    """
    pair, count, n_rows = cells["pair"], cells["count"], cells["count"].sum()
    if not n_rows:
        return 0.0, 0.0
    onward, shape = model.gamma * _values(model, policy), model.rewards.shape
    moves = MDP.from_parts(model.dynamics, np.zeros(shape), 1.0, ending=model.ending)
    mean, square = (backup(moves, onward**power).ravel() for power in (1, 2))
    surplus = cells["mean"] - model.rewards.ravel()[pair]
    residual = surplus + np.append(onward, 0)[cells["outcome"]] - mean[pair]
    noise = (count @ surplus**2 + cells["scatter"].sum()) / n_rows
    # A pair's share of the error is in proportion to the deviation of its returns.
    deviation = np.sqrt(np.maximum(square - mean**2, 0) + noise)
    count = count * (OFF_POLICY + policy.ravel()[pair])  # other actions may err the other way
    at_stake, seen = (
        worth(_bounded(model, deviation.reshape(shape)), policy),
        count @ deviation[pair],
    )
    by_pair = np.bincount(pair, count * residual) * (at_stake / seen if seen else 0)
    trust = n_rows / (n_rows + PRIOR_ROWS)
    return trust * by_pair.sum(), np.sqrt(trust * by_pair @ by_pair)


def flattery(model: MDP, policy: Floats, plan: Places, jolted: MDP, new_plan: Places) -> float:
    """One bootstrap estimate of what a policy gains by following a plan that was fitted to noise.

    `jolted` is `model` with fresh errors in what the tasks share, and `new_plan` is optimal there.
    The policy is made to favour that plan's actions as it favoured those of `plan`.
    """
    states, follower = np.arange(len(plan)), policy.copy()
    follower[states, plan], follower[states, new_plan] = (
        policy[states, new_plan],
        policy[states, plan],
    )
    if np.array_equal(follower, policy):
        return 0.0
    seeming, real = (worth(m, follower) - worth(m, policy) for m in (jolted, model))
    return seeming - real


def logged_behaviour(visits: NDArray, available: Flags) -> Floats:
    """How often each available action was taken; uniform in states with no rows."""
    weights = visits * available
    weights = np.where(weights.any(axis=1, keepdims=True), weights, available)
    return weights / weights.sum(axis=1, keepdims=True)
