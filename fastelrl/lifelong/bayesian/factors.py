"""Finds the tasks' codes, their number, and how much they leave unexplained."""

import numpy as np

from fastelrl._kernels.bayesian.factors import blank_moments, orthonormalise, update_codes
from fastelrl._kernels.bayesian.variances import shrink_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.part import Part

OPENING_SWEEPS = 4
ROUNDS = 6
SWEEPS_A_ROUND = 3
LEAST_UNEXPLAINED = 1e-3
LEAST_EVIDENCE = 0.5
# Variational evidence understates a weak factor. So the best of those that fall short stays until
# the last rounds, in which it needs only this much.
LEAST_FOR_A_SPARE = -20.0
_SEED = np.random.SeedSequence(0)


class Factors:
    """Codes that the parts share, and each part's prior on its loadings.

    `_kernels/bayesian/codes.pxd` gives the form of `moments`, and `prior.pxd` that of `priors`.
    """

    def __init__(self, parts: list[Part], rank: int) -> None:
        self.parts = parts
        self._start(rank)

    def _start(self, rank: int) -> None:
        visits = self.parts[0].visits
        self.rank = rank
        self.moments, self._precision = (blank_moments(visits.n_tasks, rank) for _ in range(2))
        self.priors = np.zeros((len(self.parts), 1 + 2 * visits.n_actions, self.moments.shape[2]))
        self.priors[:, 0] = 1

    def search(self) -> None:
        """Keeps the factors that earn their place, and sets each part's `departure` to the rest."""
        without_factors = [part.departure.copy() for part in self.parts]
        for part in self.parts:
            part.departure[:] = 0.3 * part.variety
        self._open()
        for rounds_left in reversed(range(ROUNDS)):
            for _ in range(SWEEPS_A_ROUND - 1):
                self.sweep()
            worth = self.measure()
            for part in self.parts:
                _update_departure(part, by_block=rounds_left < 2)
            if rounds_left < ROUNDS - 1:
                self._keep(_earning(worth, patient=rounds_left >= 2))
            if not self.rank:
                for part, departure in zip(self.parts, without_factors, strict=True):
                    part.departure[:] = part.variety[:] = departure
                return

    def sweep(self, evidence: Floats | None = None) -> None:
        for place, part in enumerate(self.parts):
            part.solver.sweep(
                self.moments, self.priors[place], self.rank, self._precision, evidence
            )
        update_codes(self._precision, self.moments, self.priors, self.rank, evidence)

    def measure(self) -> list[float]:
        """Sweeps, noting the misfit. Returns each factor's evidence less the cost of its codes."""
        evidence = np.zeros(self.moments.shape[2])
        self.sweep(evidence)
        return evidence[: self.rank].tolist()

    def _open(self) -> None:
        """Subspace iteration, from random codes."""
        self.moments[:, 0, : self.rank] = _random_codes(len(self.moments), self.rank)
        orthonormalise(self.moments, self.priors, self.rank)
        for _ in range(OPENING_SWEEPS):
            self.sweep()
            orthonormalise(self.moments, self.priors, self.rank)

    def _keep(self, kept: list[int]) -> None:
        if len(kept) < self.rank:
            moments, priors, rank = self.moments, self.priors, len(kept)
            self._start(rank)
            rows = [0] + [1 + k for k in kept]
            self.moments[:, : 1 + rank, :rank] = moments.take(rows, 1).take(kept, 2)
            self.priors[:, :, :rank] = priors.take(kept, 2)


def _random_codes(n_tasks: int, rank: int) -> Floats:
    return np.random.Generator(np.random.SFC64(_SEED)).standard_normal((n_tasks, rank))


def _earning(worth: list[float], patient: bool) -> list[int]:
    kept = [k for k, value in enumerate(worth) if value >= LEAST_EVIDENCE]
    spare = max(set(range(len(worth))) - set(kept), key=worth.__getitem__, default=None)
    if spare is not None and (patient or (kept and worth[spare] > LEAST_FOR_A_SPARE)):
        return sorted([*kept, spare])
    return kept


def _update_departure(part: Part, by_block: bool) -> None:
    variety = part.variety
    if by_block:
        mean_square, noise, dof = part.solver.residuals()
        share = shrink_variances(
            mean_square / variety, noise / variety, dof, least=LEAST_UNEXPLAINED, default=1
        )
        np.multiply(variety, np.minimum(share, 1), out=part.departure)
    else:
        np.multiply(variety, min(max(part.solver.unexplained(), 0.01), 1), out=part.departure)
