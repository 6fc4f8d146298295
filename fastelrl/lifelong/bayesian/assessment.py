"""How far to trust a plan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.panel import Places
from fastelrl.mdp.counts import Cells
from fastelrl.mdp.model import MDP
from fastelrl.planning import backup, evaluate

# The share of a task's mean residual that is believed, and the rows at which it is half of that.
MOST_TRUST, PRIOR_ROWS = 0.8, 10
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
    return float(model.initial @ evaluate(model, policy))


def misfit(model: MDP, policy: Floats, cells: Cells) -> tuple[float, float]:
    """What the task's own rows would add to the policy's value, and the error of that figure.

    Draws err at each pair independently, which cancels in a value. An error that all pairs share
    adds up instead, and it shows in the mean Bellman residual of the rows.
    """
    values, pair, count = evaluate(model, policy), cells["pair"], cells["count"]
    seen = cells["mean"] + model.gamma * np.append(values, 0)[cells["outcome"]]
    residual = np.where(
        model.available.ravel()[pair], seen - backup(model, values).ravel()[pair], 0
    )
    ones, gamma = np.ones(model.rewards.shape), min(model.gamma, MOST_GAMMA)
    steps = MDP.from_parts(model.dynamics, ones, gamma, initial=model.initial, ending=model.ending)
    by_pair = np.bincount(pair, count / count.sum() * residual) * worth(steps, policy)
    trust = MOST_TRUST * count.sum() / (count.sum() + PRIOR_ROWS)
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
