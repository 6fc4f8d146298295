"""First guesses at new factors."""

import numpy as np
from scipy import sparse

from fastelrl._kernels.effects import best_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import LEAST_VARIATION, SEED_KEYS
from fastelrl.lifelong.bayesian.part import Part


def has_variation(part: Part) -> bool:
    """Whether the tasks differ in this part by more than their latents explain."""
    return part.likelihood.own_share(part.rows) > LEAST_VARIATION


def principal_codes(parts: list[Part], n_tasks: int, n_new: int) -> Floats:
    """Principal components of what the tasks' rows leave unexplained, by coarse key and by fine."""
    coarse = np.hstack([_by_coarse_key(part, n_tasks) for part in parts])
    fine = sparse.hstack([_by_fine_key(part, n_tasks) for part in parts], "csr")
    # With rows of one length, each task's own noise favours no component.
    lengths = np.sqrt((coarse**2).sum(axis=1) + (fine**2).sum(axis=1))[:, None] + 1e-9
    image = np.random.default_rng(0).standard_normal((n_tasks, min(2 * n_new + 2, n_tasks - 1)))
    across = fine.T
    for _ in range(12):
        span = np.linalg.qr(image)[0]
        scaled = (span - span.mean(axis=0)) / lengths
        image = (coarse @ (coarse.T @ scaled) + fine @ (across @ scaled)) / lengths
        image -= image.mean(axis=0)
    sizes, components = np.linalg.eigh(span.T @ image)
    n_new = min(n_new, int((sizes > 1e-6).sum()))  # any more would be rounding's choice
    codes = span @ components[:, : -n_new - 1 : -1] * np.sqrt(n_tasks)
    return codes * np.where(codes[0] < 0, -1, 1)


def _by_coarse_key(part: Part, n_tasks: int) -> Floats:
    """The departures that each small effect would have alone, in standard errors."""
    scores, information, offsets = part.scores_by_task(
        ((part.design.sizes <= SEED_KEYS) & part.design.is_simple)[2:].nonzero()[0] + 2
    )
    variances = best_variances(scores, information, offsets)[0].repeat(np.diff(offsets))
    departures = np.zeros((n_tasks, len(variances)))
    departures[: len(scores)] = scores * variances / (1 + variances * information)
    return departures * np.sqrt(information.mean(axis=0))


def _by_fine_key(part: Part, n_tasks: int) -> sparse.csr_array:
    """The residuals in standard errors: of each slot for a softmax, and else of each context."""
    visits, precision = part.rows.visits, part.local.precision
    rows = visits.task.searchsorted(np.arange(n_tasks + 1))
    if not part.likelihood.has_logits:
        sums = np.add.reduceat(part.gradient, visits.starts[:-1])
        return sparse.csr_array((sums / np.sqrt(precision.of_means), visits.context, rows))
    slot, weights = visits.slot, precision.weights
    typical = np.bincount(slot, weights) / np.maximum(np.bincount(slot), 1)
    residuals = part.gradient / np.sqrt(np.maximum(weights, typical[slot]))
    return sparse.csr_array((residuals, slot, visits.starts[rows]))
