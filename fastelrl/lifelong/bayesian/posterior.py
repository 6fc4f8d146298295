"""A task's posterior: its mean, and draws from it."""

from dataclasses import dataclass

import numpy as np

from fastelrl._kernels.estimate import settle
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.ledger import Ledger
from fastelrl.mdp.counts import Cells

# Mass for outcomes that no task has reached is shared by all states, though such outcomes are
# mostly near by. Plans would use more than this as a way to jump; exploration needs no less.
MOST_NOVELTY_IN_MEAN = 0.5
LEAST_NOVELTY_TO_EXPLORE = 0.1


@dataclass(frozen=True)
class Posterior:
    """Valid while the ledger stays as it is. `basis` is None if there are no rows at all."""

    basis: Basis | None
    ledger: Ledger
    pooled: Cells
    cells: Cells

    def code(self) -> tuple[Floats, Floats]:
        """The mean of z = [1, code], and the code's covariance."""
        solved = np.ones((1, 1)) if self.basis is None else self.basis.reader.code(self.cells)
        return solved[0], solved[1:, 1:]

    def mean(self, episodic: bool) -> Estimate:
        n_pairs = self.ledger.n_pairs
        if self.basis is None:
            return self._from_nothing(np.zeros(n_pairs), episodic)
        read = self.basis.reader.posterior(
            self.pooled, self.cells, self.code()[0], self.basis.shifts.mean, n_pairs
        )
        novelty = min(self.basis.novelty, MOST_NOVELTY_IN_MEAN)
        return self._estimate(*read[:3], novelty / (novelty + self.ledger.slots.visits), episodic)

    def draw(self, rng: np.random.Generator, exploring: bool) -> Estimate:
        n_pairs, episodic = self.ledger.n_pairs, self.ledger.episodic
        if self.basis is None:
            return self._from_nothing(rng.standard_normal(n_pairs), episodic)
        z, covariance = self.code()
        z[1:] += np.linalg.cholesky(covariance) @ rng.standard_normal(len(covariance))
        chances, offsets, levels, variances, strengths = self.basis.reader.posterior(
            self.pooled, self.cells, z, self.basis.shifts.draw(rng), n_pairs
        )
        pair = self.pooled["pair"]
        # Under a tiny strength every gamma could underflow; 0.05 already gives nearly one outcome.
        chances = rng.standard_gamma(chances * np.maximum(strengths, 0.05)[pair]) + 1e-300 * chances
        levels += np.sqrt(variances) * rng.standard_normal(n_pairs)
        novelty = max(self.basis.novelty, LEAST_NOVELTY_TO_EXPLORE * exploring)
        visits = self.ledger.slots.visits
        elsewhere = np.where(visits > 0, rng.beta(novelty, np.maximum(visits, 1)), 1)
        return self._estimate(chances, offsets, levels, elsewhere, episodic)

    def _estimate(
        self, chances: Floats, offsets: Floats, rewards: Floats, elsewhere: Floats, episodic: bool
    ) -> Estimate:
        n_states = self.ledger.n_states
        settle(self.pooled, chances, offsets, rewards, elsewhere, n_states + episodic)
        return Estimate.from_cells(self.pooled, chances, elsewhere, rewards, n_states, episodic)

    def _from_nothing(self, rewards: Floats, episodic: bool) -> Estimate:
        return self._estimate(np.zeros(0), np.zeros(0), rewards, np.ones(len(rewards)), episodic)
