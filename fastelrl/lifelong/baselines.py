"""Maximum likelihood, for each task alone or for all tasks as one."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import Cells, sum_by
from fastelrl.tasks import Task

SCORING_PRIOR = 0.5


class _MLE(Learner):
    @abstractmethod
    def _cells_for(self, task: Task | None) -> Cells: ...

    def _estimate(self, task: Task | None) -> Estimate:
        return self._frequencies(task, 0, episodic=False)

    def _estimate_for_scoring(self, task: Task | None, episodic: bool) -> Estimate:
        return self._frequencies(task, SCORING_PRIOR, episodic)

    def _frequencies(self, task: Task | None, prior_count: float, episodic: bool) -> Estimate:
        cells, n_pairs = self._cells_for(task), self._store.n_pairs
        pair, count = cells["pair"], cells["count"]
        visits = sum_by(pair, count, n_pairs)
        rewards = sum_by(pair, count * cells["mean"], n_pairs) / np.maximum(visits, 1)
        prior = np.where(visits > 0, prior_count, 1)
        visits += prior
        return Estimate.from_cells(
            cells, count / visits[pair], prior / visits, rewards, self.n_states, episodic
        )


class IndependentMLE(_MLE):
    """Each task's own frequencies and mean rewards; nothing is shared.

    A pair that the task never visited has uniform successors and reward 0. See `Learner` for the
    arguments and methods.
    """

    def _cells_for(self, task: Task | None) -> Cells:
        return NO_CELLS if task is None else self._store.cells[task]

    def _supporting_visits(self, task: Task | None) -> NDArray[np.int64]:
        return self._current_visits(task)


class PooledMLE(_MLE):
    """The frequencies and mean rewards of all rows together; every task gets the same model.

    A pair that no task visited has uniform successors and reward 0. See `Learner` for the
    arguments and methods.
    """

    def _cells_for(self, task: Task | None) -> Cells:
        return self._store.pooled()
