"""The families on which learners are measured, and how each is logged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import fastelrl as fe
from fastelrl.experiments.trial import HARM as HARM


@dataclass(frozen=True)
class Fleet:
    family: Callable
    horizon: int = 50
    spread: float = 0.0  # standard deviation of the logarithm of a log's size
    local: bool = False  # whether each task has a practice of its own


DEVELOPMENT = {
    "bakery": Fleet(fe.domains.bakery),
    "pumps": Fleet(fe.domains.pumps),
    "hotels": Fleet(fe.domains.hotels, local=True),
    "cabs": Fleet(fe.domains.cabs, spread=1.3),
    "lines": Fleet(fe.domains.lines),
    "wards": Fleet(fe.domains.wards),
    "herds": Fleet(fe.domains.herds),
}
SET_ASIDE = {  # only to report: nothing may be tuned on these
    "donors": Fleet(fe.domains.donors, spread=1.3),
    "trials": Fleet(fe.domains.trials),
    "debts": Fleet(fe.domains.debts, local=True),
    "fields": Fleet(fe.domains.fields, local=True),
    "greenhouses": Fleet(fe.domains.greenhouses),
    "reservoirs": Fleet(fe.domains.reservoirs),
    "fisheries": Fleet(fe.domains.fisheries, spread=1.0),
}
ONE_COLUMN = {
    "windy": Fleet(fe.domains.windy),
    "clustered": Fleet(fe.domains.clustered),
    "queues": Fleet(fe.domains.queues),
    "machines": Fleet(fe.domains.machines),
    "shops": Fleet(fe.domains.shops),
    "chain": Fleet(fe.domains.chain),
    "random_mdp, shared rewards": Fleet(partial(fe.domains.random_mdp, shared_rewards=True)),
    "random_mdp": Fleet(fe.domains.random_mdp),
    "unrelated": Fleet(fe.domains.unrelated),
}
FLEETS = DEVELOPMENT | SET_ASIDE | ONE_COLUMN


def draw(name, n_tasks, n_rows, lapse, rng):
    """(tasks, state shape, logging policies, logs). A lapse of 1 logs at random.

    `n_rows` is the mean size of a log. A seed gives the same tasks at every size and lapse.
    """
    fleet, rng = FLEETS[name], np.random.default_rng(rng)
    tasks = fleet.family(n_tasks, rng=rng)
    if fleet.local:
        practices = fe.experiments.local_practices(tasks, lapse, rng=rng)
    else:
        practices = [fe.experiments.usual_practice(tasks, lapse)] * n_tasks
    weights = rng.lognormal(0, fleet.spread, n_tasks)
    sizes = np.maximum(np.rint(n_rows * weights / weights.mean()), 1).astype(int)
    logs = [
        task.sample(size, practice, horizon=fleet.horizon, rng=rng)
        for task, size, practice in zip(tasks, sizes, practices, strict=True)
    ]
    return tasks, getattr(fleet.family, "state_shape", (tasks[0].n_states,)), practices, logs


def regrets(tasks, policies):
    """Of each task's policy: 0 for an optimal one, and 1 for the uniform one."""
    return 1 - np.array([fe.normalized_score(*pair) for pair in zip(tasks, policies, strict=True)])
