"""The cells of some tasks, end to end."""

from typing import NamedTuple, Self

import numpy as np

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.mdp.counts import ENDING, Cells, end_to_end, sum_by


class Stack(NamedTuple):
    """Sorted by task, pair and outcome."""

    task: Places
    pair: Places
    outcome: Places
    n_rows: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, tasks: list[Cells]) -> Self:
        cells = end_to_end(tasks) if len(tasks) > 1 else tasks[0]
        task = np.arange(len(tasks)).repeat([len(each) for each in tasks])
        pair, outcome = (cells[name].astype(np.intp) for name in ("pair", "outcome"))
        n_rows, mean, scatter = (cells[name].copy() for name in ("count", "mean", "scatter"))
        return cls(task, pair, outcome, n_rows, mean, scatter)

    def where(self, kept: Flags) -> Self:
        return self if kept.all() else type(self)._make(column[kept] for column in self)

    def start_counts(self, n_states: int, n_actions: int) -> tuple[Floats, Floats]:
        """By state: how many more rows of a task leave it than enter it, and how many leave it."""
        state, continuing = self.pair // n_actions, self.outcome != ENDING
        places = (
            np.append(state, self.outcome[continuing])
            + np.append(self.task, self.task[continuing]) * n_states
        )
        keys, group = np.unique(places, return_inverse=True)
        excess = sum_by(group, np.append(self.n_rows, -self.n_rows[continuing]), len(keys))
        return sum_by(keys % n_states, np.maximum(excess, 0), n_states), sum_by(
            state, self.n_rows, n_states
        )
