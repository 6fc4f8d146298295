"""A task's posterior: its mean, and draws from it."""

from functools import cached_property

import numpy as np

from fastelrl._kernels.estimate import settle
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.bayesian.scaling import Scaled
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.ledger import Ledger
from fastelrl.mdp.counts import Cells

LEAST_NOVELTY_TO_EXPLORE = 0.1
# A Dirichlet this weak already gives nearly one outcome, and its gammas do not all underflow.
LEAST_STRENGTH = 0.05


class Posterior:
    """Valid while the ledger stays as it is. `basis` is None if there are no rows at all."""

    def __init__(self, basis: Basis | None, ledger: Ledger, cells: Cells) -> None:
        self._basis, self._ledger = basis, ledger
        self._own = Scaled(cells) if basis is None else basis.usual.admit(cells)
        self._code = np.empty((1, 0)) if basis is None else basis.reader.code(self._own.cells)
        self._rank, self._pooled = len(self._code) - 1, ledger.pooled()

    @property
    def code(self) -> Floats:
        """Its posterior mean."""
        return self._code[0, : self._rank]

    def mean(self, episodic: bool, scoring: bool = False) -> Estimate:
        basis, n_pairs = self._basis, self._ledger.n_pairs
        if basis is None:
            return self._from_nothing(np.zeros(n_pairs), episodic)
        chances, offsets, levels, _, _, exposure = basis.reader.posterior(
            self._pooled, self._own.cells, self._code[0], basis.offsets.mean, n_pairs
        )
        elsewhere = self._elsewhere(basis, exposure, scoring)
        return self._estimate(chances, offsets, levels, elsewhere, episodic)

    def draw(self, rng: np.random.Generator, exploring: bool) -> Estimate:
        basis, n_pairs, episodic = self._basis, self._ledger.n_pairs, self._ledger.episodic
        if basis is None:
            return self._from_nothing(rng.standard_normal(n_pairs), episodic)
        code = self._code[0].copy()
        code[: self._rank] += self._root @ rng.standard_normal(self._rank)
        weights, offsets, levels, exposure = self._draw_given(basis, code, rng, shared_only=False)
        if basis.novelty.wide and not exploring:
            exposure[:] = 0
        novelty = max(basis.novelty.anywhere, LEAST_NOVELTY_TO_EXPLORE * exploring)
        visits = self._ledger.slots.visits
        elsewhere = np.where(visits > 0, exposure * rng.beta(novelty, np.maximum(visits, 1)), 1)
        return self._estimate(weights, offsets, levels, elsewhere, episodic)

    def jolt(self, rng: np.random.Generator) -> Estimate:
        """The mean, as it might be with other luck in the rows that the basis was fitted to."""
        basis, episodic = self._basis, self._ledger.episodic
        if basis is None:
            return self.mean(episodic)
        weights, offsets, levels, exposure = self._draw_given(
            basis, self._code[0], rng, shared_only=True
        )
        elsewhere = self._elsewhere(basis, exposure, scoring=False)
        return self._estimate(weights, offsets, levels, elsewhere, episodic)

    def _elsewhere(self, basis: Basis, exposure: Floats, scoring: bool) -> Floats:
        """Each pair's mean chance of an outcome that no task has reached."""
        novelty, visits = basis.novelty, self._ledger.slots.visits
        if novelty.wide and not scoring:
            return (visits == 0).astype(float)
        return exposure * novelty.far / (novelty.far + visits)

    def _draw_given(
        self, basis: Basis, code: Floats, rng: np.random.Generator, shared_only: bool
    ) -> tuple[Floats, Floats, Floats, Floats]:
        n_pairs = self._ledger.n_pairs
        chances, offsets, levels, variances, strengths, exposure = basis.reader.posterior(
            self._pooled, self._own.cells, code, basis.offsets.draw(rng), n_pairs, shared_only
        )
        strengths = np.maximum(strengths, LEAST_STRENGTH).take(self._pooled["pair"])
        weights = rng.standard_gamma(strengths * chances) + 1e-300 * chances
        levels += np.sqrt(variances) * rng.standard_normal(n_pairs)
        return weights, offsets, levels, exposure

    @cached_property
    def _root(self) -> Floats:
        return np.linalg.cholesky(self._code[1:, : self._rank])

    def _estimate(
        self, weights: Floats, offsets: Floats, rewards: Floats, elsewhere: Floats, episodic: bool
    ) -> Estimate:
        n_states = self._ledger.n_states
        settle(self._pooled, weights, offsets, rewards, elsewhere, n_states + episodic)
        if self._own.scale != 1:
            rewards = self._own.scale * rewards + self._own.shift
        return Estimate.from_cells(self._pooled, weights, elsewhere, rewards, n_states, episodic)

    def _from_nothing(self, rewards: Floats, episodic: bool) -> Estimate:
        return self._estimate(np.zeros(0), np.zeros(0), rewards, np.ones(len(rewards)), episodic)
