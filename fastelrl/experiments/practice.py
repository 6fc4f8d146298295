"""Existing practices: the policies under which real logs are written."""

from collections.abc import Iterable

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.mdp import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.planning import solve


def usual_practice(tasks: Iterable[MDP], lapse: float) -> Floats:
    """(S, A) chances: the rule that is best for the mean task, with lapses.

    Args:
        tasks: They must agree in their sizes, `gamma` and `available`.
        lapse: The share of steps that take a uniformly random action; 1 is a random log.
    """
    return _best_for_mean(alike(tasks), lapse)


def local_practices(tasks: Iterable[MDP], lapse: float, *, rng: Seed = None) -> list[Floats]:
    """As `usual_practice`, but each task has a rule of its own.

    That is the best for the mean of the task and two drawn at random, so it is partly suited to it.
    """
    tasks = alike(tasks)
    others = np.random.default_rng(rng).integers(len(tasks), size=(len(tasks), 2))
    return [
        _best_for_mean([task, tasks[first], tasks[second]], lapse)
        for task, (first, second) in zip(tasks, others, strict=True)
    ]


def with_lapses(task: MDP, rule: Floats, lapse: float) -> Floats:
    """The (S, A) chances `rule`, with a share `lapse` of uniformly random actions."""
    lapse = checks.real_number("lapse", lapse, 0, 1)
    return (1 - lapse) * rule + lapse * action_probabilities(task, None)


def alike(tasks: Iterable[MDP]) -> list[MDP]:
    """The tasks as a list, if one learner can hold them all."""
    tasks = list(tasks)
    if not tasks:
        raise ValueError("tasks must hold at least one MDP")
    for number, task in enumerate(tasks):
        checks.instance_of(f"tasks[{number}]", task, MDP)
        for name in ("n_states", "n_actions", "gamma", "available"):
            if not np.array_equal(getattr(task, name), getattr(tasks[0], name)):
                raise ValueError(
                    f"tasks 0 and {number} differ in {name}: all must have the same states, "
                    "actions, gamma and available actions"
                )
    return tasks


def _best_for_mean(tasks: list[MDP], lapse: float) -> Floats:
    parts = [(*task.to_sparse(), task.ending) for task in tasks]
    transitions, rewards, ending = (sum(part) / len(tasks) for part in zip(*parts, strict=True))
    mean = MDP(transitions, rewards, tasks[0].gamma, ending=ending, available=tasks[0].available)
    return with_lapses(mean, action_probabilities(mean, solve(mean, tol=None).policy), lapse)
