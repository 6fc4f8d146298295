"""A task's posterior: its mean, and draws from it."""

from functools import cached_property

import numpy as np

from fastelrl._kernels.bayesian.posterior import Reading
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.ledger import NO_CELLS, Ledger
from fastelrl.mdp.counts import Cells

LEAST_NOVELTY_TO_EXPLORE = 0.1
# A Dirichlet this weak already gives nearly one outcome, and its gammas do not all underflow.
LEAST_STRENGTH = 0.05


class Posterior:
    """Valid while the ledger stays as it is."""

    def __init__(self, basis: Basis, ledger: Ledger, cells: Cells) -> None:
        self._basis, self._ledger, self._own = basis, ledger, basis.usual.admit(cells)
        self._reading = Reading(basis.reader, ledger.slots, self._own.cells)
        self._code = self._reading.code[: basis.moves.loadings.shape[1]]  # padded

    @property
    def code(self) -> Floats:
        """Its posterior mean."""
        return self._code[: self._basis.rank]

    def mean(self, episodic: bool, scoring: bool = False) -> Estimate:
        offsets = self._basis.table.offsets.mean
        chances, exposure, levels = self._reading.predict(self._code, offsets)
        return self._estimate(chances, levels, self._elsewhere(exposure, scoring), episodic)

    def draw(self, rng: np.random.Generator, exploring: bool) -> Estimate:
        code, rank, novelty = self._code.copy(), self._basis.rank, self._basis.novelty
        code[:rank] += self._root @ rng.standard_normal(rank)
        weights, levels, exposure = self._draw_given(code, rng, shared_only=False)
        if novelty.wide and not exploring:
            exposure[:] = 0
        strength = max(novelty.anywhere, LEAST_NOVELTY_TO_EXPLORE * exploring)
        visits = self._ledger.slots.visits
        elsewhere = np.where(visits > 0, exposure * rng.beta(strength, np.maximum(visits, 1)), 1)
        return self._estimate(weights, levels, elsewhere, self._ledger.episodic)

    def jolt(self, rng: np.random.Generator) -> Estimate:
        """The mean, as it might be with other luck in the rows that the basis was fitted to."""
        weights, levels, exposure = self._draw_given(self._code, rng, shared_only=True)
        elsewhere = self._elsewhere(exposure, scoring=False)
        return self._estimate(weights, levels, elsewhere, self._ledger.episodic)

    def _elsewhere(self, exposure: Floats, scoring: bool) -> Floats:
        novelty = self._basis.novelty
        return self._reading.expose(exposure, novelty.far if scoring or not novelty.wide else 0)

    def _draw_given(
        self, code: Floats, rng: np.random.Generator, shared_only: bool
    ) -> tuple[Floats, Floats, Floats]:
        chances, exposure, levels = self._reading.predict(code, self._basis.table.offsets.draw(rng))
        strengths, variances = self._reading.doubts(shared_only)
        weights = rng.standard_gamma(np.maximum(strengths, LEAST_STRENGTH) * chances)
        levels += np.sqrt(variances) * rng.standard_normal(len(levels))
        return weights + 1e-300 * chances, levels, exposure

    @cached_property
    def _root(self) -> Floats:
        rank, width = self._basis.rank, len(self._code)
        return np.linalg.cholesky(self._reading.code[width:].reshape(width, width)[:rank, :rank])

    def _estimate(
        self, weights: Floats, levels: Floats, elsewhere: Floats, episodic: bool
    ) -> Estimate:
        reading, n_states = self._reading, self._ledger.n_states
        rewards = reading.settle(weights, levels, elsewhere, n_states + episodic)
        if self._own.scale != 1:
            rewards = self._own.scale * rewards + self._own.shift
        return Estimate.from_cells(reading.cells, weights, elsewhere, rewards, n_states, episodic)


class Ignorance:
    """What stands for a `Posterior` while no task has any rows."""

    code: Floats = np.empty(0)

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def mean(self, episodic: bool, scoring: bool = False) -> Estimate:
        return self._paying(np.zeros(self._ledger.n_pairs), episodic)

    def draw(self, rng: np.random.Generator, exploring: bool) -> Estimate:
        return self._paying(rng.standard_normal(self._ledger.n_pairs), self._ledger.episodic)

    def jolt(self, rng: np.random.Generator) -> Estimate:
        return self.mean(self._ledger.episodic)

    def _paying(self, rewards: Floats, episodic: bool) -> Estimate:
        anywhere, n_states = np.ones(len(rewards)), self._ledger.n_states
        return Estimate.from_cells(NO_CELLS, np.zeros(0), anywhere, rewards, n_states, episodic)
