"""Finds the tasks' codes, their number, and how much they leave unexplained."""

import numpy as np

from fastelrl._kernels.factors import update_codes
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.part import Part, flat_prior
from fastelrl.lifelong.bayesian.variances import shrink_variances

OPENING_SWEEPS = 4
ROUNDS = 6
SWEEPS_A_ROUND = 3
LEAST_UNEXPLAINED = 1e-3


def find_factors(parts: list[Part], n_tasks: int, rank: int) -> tuple[Floats, Floats]:
    """Each task's moments E[z z'] of z = [1, code], and each part's prior on its loadings.

    The parts share the codes, of which those that earn their place are kept. Each part's
    `departure` is set to what they leave unexplained.
    """
    priors = np.array([flat_prior(part.panel, rank) for part in parts])
    if not rank:
        return np.ones((n_tasks, 1, 1)), priors
    for part in parts:
        part.departure *= 0.3

    moments = _principal(np.random.default_rng(0).standard_normal((n_tasks, rank)), priors)
    for _ in range(OPENING_SWEEPS):
        moments, _ = _sweep(parts, moments, priors)
        moments = _principal(moments[:, 0, 1:], priors)

    for rounds_left in reversed(range(ROUNDS)):
        for _ in range(SWEEPS_A_ROUND - 1):
            moments, _ = _sweep(parts, moments, priors)
        misfits = [np.zeros((len(part.dof), 3)) for part in parts]
        moments, worth = _sweep(parts, moments, priors, misfits)
        for part, misfit in zip(parts, misfits, strict=True):
            _update_departure(part, misfit, by_block=rounds_left in (0, 1))
        if rounds_left < ROUNDS - 1 and (worth[1:] < 0.5).any():
            kept = np.append(0, 1 + np.flatnonzero(worth[1:] >= 0.5))
            moments, priors = moments.take(kept, 1).take(kept, 2), priors.take(kept, 2)
            if len(kept) == 1:
                for part in parts:
                    part.departure[:] = part.variety
                break
    return moments, priors


def _principal(codes: Floats, priors: Floats) -> Floats:
    """The moments of the codes' principal components, taken as exact. `priors` turn with them."""
    n_tasks, rank = codes.shape
    components, _, turn = np.linalg.svd(codes, full_matrices=False)
    priors[:, 0] = 1 / rank
    priors[:, 1:, 1:] = priors[:, 1:, 1:] @ turn.T
    z = np.ones((n_tasks, 1 + rank))
    z[:, 1:] = components * np.sqrt(n_tasks)
    return z[:, :, None] * z[:, None]


def _sweep(
    parts: list[Part], moments: Floats, priors: Floats, misfits: list[Floats] | None = None
) -> tuple[Floats, Floats]:
    """New moments, and with `misfits` each factor's evidence less the cost of its codes."""
    precision, evidence = np.zeros(moments.shape), np.zeros(moments.shape[1])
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
