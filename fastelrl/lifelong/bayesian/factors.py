"""Finds the tasks' codes, their number, and how much they leave unexplained."""

import numpy as np

from fastelrl._kernels.factors import aligned_zeros, update_codes
from fastelrl._kernels.variances import shrink_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Places
from fastelrl.lifelong.bayesian.part import Part, flat_prior, padded

OPENING_SWEEPS = 4
ROUNDS = 6
SWEEPS_A_ROUND = 3
LEAST_UNEXPLAINED = 1e-3
LEAST_EVIDENCE = 0.5


def find_factors(parts: list[Part], n_tasks: int, rank: int) -> tuple[Floats, Floats]:
    """Each task's moments, as `_kernels/factors.pyx` has them, and each part's prior on L.

    The parts share the codes, of which those that earn their place are kept. Each part's
    `departure` is set to what they leave unexplained.
    """
    priors = np.array([flat_prior(part.panel, rank) for part in parts])
    if not rank:
        return np.empty((n_tasks, 1, 0)), priors
    for part in parts:
        part.departure *= 0.3

    moments = _principal(np.random.default_rng(0).standard_normal((n_tasks, rank)), priors)
    for _ in range(OPENING_SWEEPS):
        moments, _ = _sweep(parts, moments, priors)
        moments = _principal(moments[:, 0, :rank], priors)

    for rounds_left in reversed(range(ROUNDS)):
        for _ in range(SWEEPS_A_ROUND - 1):
            moments, _ = _sweep(parts, moments, priors)
        misfits = [np.zeros((len(part.dof), 3)) for part in parts]
        moments, worth = _sweep(parts, moments, priors, misfits)
        for part, misfit in zip(parts, misfits, strict=True):
            _update_departure(part, misfit, by_block=rounds_left in (0, 1))
        kept = np.flatnonzero(worth >= LEAST_EVIDENCE)
        if rounds_left < ROUNDS - 1 and len(kept) < moments.shape[1] - 1:
            moments = _columns(moments[:, np.append(0, 1 + kept)], kept)
            priors = _columns(priors, kept)
            if not len(kept):
                for part in parts:
                    part.departure[:] = part.variety
                break
    return moments, priors


def _columns(array: Floats, kept: Places) -> Floats:
    result = aligned_zeros((*array.shape[:2], padded(len(kept))))
    result[:, :, : len(kept)] = array[:, :, kept]
    return result


def _principal(codes: Floats, priors: Floats) -> Floats:
    """The moments of the codes' principal components, taken as exact. `priors` turn with them."""
    n_tasks, rank = codes.shape
    components, _, turn = np.linalg.svd(codes, full_matrices=False)
    priors[:, 0, :rank] = 1 / rank
    priors[:, 1:, :rank] = priors[:, 1:, :rank] @ turn.T
    z = np.zeros((n_tasks, 1 + padded(rank)))
    z[:, 0], z[:, 1 : 1 + rank] = 1, components * np.sqrt(n_tasks)
    moments = aligned_zeros((n_tasks, 1 + rank, padded(rank)))
    return np.multiply(z[:, : 1 + rank, None], z[:, None, 1:], out=moments)


def _sweep(
    parts: list[Part], moments: Floats, priors: Floats, misfits: list[Floats] | None = None
) -> tuple[Floats, Floats]:
    """New moments, and with `misfits` each factor's evidence less the cost of its codes."""
    precision, evidence = aligned_zeros(moments.shape), np.zeros(moments.shape[2])
    for place, part in enumerate(parts):
        misfit = None if misfits is None else misfits[place]
        part.solver.sweep(moments, priors[place], precision, evidence, misfit)
    update_codes(precision, priors, evidence)
    return precision, evidence


def _update_departure(part: Part, misfit: Floats, by_block: bool) -> None:
    variety = part.variety
    if by_block:
        mean_square, noise, dof = part.residuals(misfit)
        share = shrink_variances(
            mean_square / variety, noise / variety, dof, least=LEAST_UNEXPLAINED, default=1
        )
        part.departure[:] = variety * np.minimum(share, 1)
    else:
        squares, kept, kept_per_row = misfit.T
        excess = variety @ (squares - part.dof * part.noise * kept_per_row)
        total = variety**2 @ (part.dof * kept)
        part.departure[:] = variety * (min(max(excess / total, 0.01), 1) if total else 1)
