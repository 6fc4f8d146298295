"""One repeat of `compare`: draw tasks, log them, fit each learner and score its plans."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from fastelrl.checks import Floats
from fastelrl.experiments.practice import alike, local_practices, usual_practice, with_lapses
from fastelrl.lifelong import Learner
from fastelrl.mdp import MDP
from fastelrl.planning import normalized_score, solve

MakeLearner: TypeAlias = Callable[..., Any]
Family: TypeAlias = Callable[..., list[MDP]]

TIE = 1e-9  # relative to the largest value
HARM = 0.02  # a task is harmed if its plan scores this much less than the logged practice


def run_trial(
    makers: list[MakeLearner],
    family: Family,
    sizes: tuple[int, ...],
    n_tasks: int,
    horizon: int | None,
    lapse: float | None,
    local: bool,
    rng: np.random.Generator,
) -> tuple[Any, ...]:
    """(learners, sizes) mean scores; with a practice, also shares harmed and the rule's score."""
    tasks = alike(family(n_tasks, rng=rng))
    first = tasks[0]
    size = state_shape(family, first.n_states), first.n_actions
    initial = np.mean([task.initial for task in tasks], axis=0)
    settings = {"gamma": first.gamma, "initial": initial, "available": first.available}
    preferences = rng.random((len(tasks), first.n_states, first.n_actions))
    practices: list = [None] * len(tasks)
    if lapse is not None:
        rules = (
            local_practices(tasks, 0, rng=rng) if local else [usual_practice(tasks, 0)] * len(tasks)
        )
        practices = [with_lapses(first, rule, lapse) for rule in rules]
    logs = [
        task.sample(max(sizes), practice, horizon=horizon, rng=generator)
        for task, practice, generator in zip(tasks, practices, rng.spawn(len(tasks)), strict=True)
    ]
    scores = np.empty((len(makers), len(sizes), len(tasks)))
    known: dict[tuple[int, bytes], float] = {}  # learners often agree on a policy
    for line, column in np.ndindex(scores.shape[:2]):
        learner = makers[line](*size, **settings)
        learner.fit({number: log[: sizes[column]] for number, log in enumerate(logs)})
        for number, task in enumerate(tasks):
            plan = plan_of(learner, number, preferences[number])
            if (key := (number, plan.tobytes())) not in known:
                known[key] = normalized_score(task, plan)
            scores[line, column, number] = known[key]
    if lapse is None:
        return (scores.mean(axis=-1),)
    harmed = scores < np.array(list(map(normalized_score, tasks, practices))) - HARM
    rule_score = np.mean(list(map(normalized_score, tasks, rules)))
    return scores.mean(axis=-1), harmed.mean(axis=-1), rule_score


def state_shape(family: Family, n_states: int) -> int | tuple[int, ...]:
    shape = getattr(family, "state_shape", None)
    if shape is None:
        return state_shape(family.func, n_states) if isinstance(family, partial) else n_states
    if prod(shape) != n_states:
        raise ValueError(f"the family's state_shape is {shape}, but a task has {n_states} states")
    return tuple(shape)


def plan_of(learner: Any, task: int, preference: Floats) -> np.ndarray:
    """The learner's plan. In its model's optimum, ties go to the action of highest preference."""
    own = np.asarray(learner.policy(task)) if hasattr(learner, "policy") else None
    if own is not None and not isinstance(learner, Learner):
        return own
    optimum = solve(learner.model(task), tol=None)
    if own is not None and not np.array_equal(own, optimum.policy):
        return own
    q_values = optimum.q_values
    floor = q_values.max(axis=1, keepdims=True) - TIE * np.abs(optimum.values).max()
    return np.where(q_values >= floor, preference, -1).argmax(axis=1)
