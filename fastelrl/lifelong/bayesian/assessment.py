"""How far to trust a plan."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Flags, Floats
from fastelrl.mdp.model import MDP
from fastelrl.planning import evaluate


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


def assess(models: Iterable[MDP], policy: Floats, baseline: Floats) -> Assessment:
    """Evaluates both policies in each model."""
    values = np.array(
        [[m.initial @ evaluate(m, policy), m.initial @ evaluate(m, baseline)] for m in models]
    )
    ours, theirs = values.T
    lead = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=0), 0, np.sign(ours - theirs))
    low, high = np.quantile(ours, [0.05, 0.95], method="weibull").tolist()
    return Assessment(
        float(ours.mean()), (low, high), float(lead.mean() + 1) / 2, float(theirs.mean())
    )


def logged_behaviour(visits: NDArray, available: Flags) -> Floats:
    """How often each available action was taken; uniform in states with no rows."""
    weights = visits * available
    weights = np.where(weights.any(axis=1, keepdims=True), weights, available)
    return weights / weights.sum(axis=1, keepdims=True)
