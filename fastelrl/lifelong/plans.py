"""From learned models to policies and their table."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from fastelrl.lifelong.intake import Coding
from fastelrl.lifelong.labels import Labels
from fastelrl.mdp.model import MDP
from fastelrl.planning import Solution, solve, solve_many
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd

_ENTRIES_AT_ONCE = 2**20


def plan(model: MDP) -> Solution:
    return solve(model, tol=None)  # follows the rewards, so their unit does not change a policy


def plan_each(models: Iterator[MDP], size: int) -> Iterator[Solution]:
    """Plans in batches, so that only a few models of `size` entries exist at a time."""
    while batch := list(islice(models, 1 + _ENTRIES_AT_ONCE // size)):
        yield from solve_many(batch)


def table(
    solved: Sequence[tuple[Task, np.ndarray, np.ndarray, np.ndarray]], coding: Coding
) -> "pd.DataFrame":
    """One row for each task and state, from each task's policy, values and visits."""
    import pandas as pd

    n_states = coding.n_states if coding.states is None else len(coding.states)

    def column(place: int, dtype: type) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(row[place][:n_states] for row in solved)])  # type: ignore[index]

    def named(labels: Labels | None, size: int) -> "pd.Index":
        names = () if labels is None else labels.names
        return pd.Index([*names, *range(len(names), size)])

    return pd.DataFrame(
        {
            "task": pd.Index([row[0] for row in solved]).repeat(n_states),
            "state": named(coding.states, n_states)[np.tile(np.arange(n_states), len(solved))],
            "action": named(coding.actions, coding.n_actions)[column(1, int)],
            "value": column(2, float),
            "visits": column(3, int),
        }
    )
