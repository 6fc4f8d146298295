"""What an exploring agent needs to know of a learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.checks import Flags
from fastelrl.lifelong.baselines import IndependentMLE
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.model import require_an_action
from fastelrl.tasks import Task

_SURPRISE_WEIGHT, _STEP_WEIGHT = 5, 1 / 16
_MOST_BORROWED = 10


def require_fit(learner: Any, shape: tuple[int, int], other: str) -> None:
    """Refuses a learner that cannot take the steps of a world or agent of this shape."""
    checks.instance_of("learner", learner, Learner)
    if (learner.n_states, learner.n_actions) != shape:
        raise ValueError(
            f"learner has {learner.n_states} states and {learner.n_actions} actions, but the "
            f"{other} has {shape[0]} and {shape[1]}"
        )
    if not learner.has_rewards:
        raise ValueError("learner was given rows without rewards, so it cannot take rows with them")


def name_or_none(learner: Learner, task: Task | None) -> Task | None:
    """None, which stands for a new task, if the learner has not met this one."""
    return task if task in learner._ledger.cells else None


def allowed(learner: Learner, available: Flags) -> Flags:
    """The actions that both the learner and the world allow."""
    both = learner.available & available
    require_an_action(both)
    return both


def evidence(learner: Learner, task: Task | None) -> NDArray:
    """(S, A) visits behind the task's model: its own, and a limited number from other tasks."""
    pooled = learner.visits(None)
    own = np.zeros_like(pooled) if name_or_none(learner, task) is None else learner.visits(task)
    return own if isinstance(learner, IndependentMLE) else np.minimum(pooled, own + _MOST_BORROWED)


def tries_needed(pair: NDArray, counts: NDArray) -> int:
    """How often a pair must be tried to count as known, from the counts of all pairs' outcomes.

    It grows as the square root of experience, so every pair is tried without end, at a cost that
    fades. It grows fastest with surprises: steps that did not have their pair's commonest outcome.
    """
    commonest = np.zeros(pair.max(initial=0) + 1)
    np.maximum.at(commonest, pair, counts)
    n_steps = counts.sum()
    doubt = _SURPRISE_WEIGHT * (n_steps - commonest.sum()) + _STEP_WEIGHT * n_steps
    return 1 + int(np.sqrt(doubt / max(np.count_nonzero(commonest), 1)))
