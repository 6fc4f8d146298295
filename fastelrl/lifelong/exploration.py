"""What an exploring agent needs to know of a learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.checks import Flags
from fastelrl.lifelong.baselines import IndependentMLE
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.model import MDP, require_an_action
from fastelrl.tasks import Task

# Without a discount, a longer way to the unknown would look as good as a shorter one.
HIGHEST_GAMMA = 0.999


def require_fit(learner: Any, shape: tuple[int, int], other: str) -> None:
    """Refuses a learner that cannot take the steps of a world or agent of this shape."""
    checks.instance_of("learner", learner, Learner)
    if (learner.n_states, learner.n_actions) != shape:
        raise ValueError(
            f"learner has {learner.n_states} states and {learner.n_actions} actions, but the "
            f"{other} has {shape[0]} and {shape[1]}"
        )
    for what, labels, size in zip(
        ("states", "actions"), (learner.states, learner.actions), shape, strict=True
    ):
        texts = [str(label) for label in labels or ()]
        is_numbered = all(text.isdecimal() for text in texts)
        if texts and (len(texts) < size or (is_numbered and texts != list(map(str, range(size))))):
            raise ValueError(
                f"the {other} numbers its {what} 0 to {size - 1}, but the learner's are labelled "
                f"{', '.join(texts[:8])}{', ...' * (len(texts) > 8)}. Before any log, give it "
                "every label in order: learner.partial_fit(task, Transitions([], [], [], [], "
                f"states=range({shape[0]}), actions=range({shape[1]})))"
            )
    if not learner.has_rewards:
        raise ValueError("learner was given rows without rewards, so it cannot take rows with them")


def name_or_none(learner: Learner, task: Task | None) -> Task | None:
    """None, which stands for a new task, if the learner has not met this one."""
    return task if task in learner._store.cells else None


def fitted_model(learner: Learner, task: Task | None, untried: str | None = None) -> MDP:
    """The task's model with no state taken for a dead end: an agent can go there and find out."""
    with learner._lock:
        name = name_or_none(learner, task)
        return learner._model_as_fitted(learner._task_estimate(name), name, None, untried)


def allowed(learner: Learner, available: Flags) -> Flags:
    """The actions that both the learner and the world allow."""
    both = learner.available & available
    require_an_action(both)
    return both


def evidence(learner: Learner, task: Task | None) -> tuple[NDArray, NDArray]:
    """(S, A) visits: the task's own, and all that stand behind its model."""
    pooled = learner.visits(None)
    own = np.zeros_like(pooled) if name_or_none(learner, task) is None else learner.visits(task)
    return own, own if isinstance(learner, IndependentMLE) else pooled


def tries_needed(n_steps: float, n_pairs: int) -> int:
    """How often each of `n_pairs` should have been tried after this many steps.

    It grows as a square root, so every pair is tried without end, at a cost that fades.
    """
    return 1 + int(np.sqrt(n_steps / max(n_pairs, 1)) / 4)


def surprises(pair: NDArray, counts: NDArray) -> float:
    """How many steps missed their pair's commonest outcome, from the count of each outcome."""
    commonest = np.zeros(pair.max(initial=0) + 1)
    np.maximum.at(commonest, pair, counts)
    return counts.sum() - commonest.sum()
