"""What the counts say of how a log was made: which actions it takes, and where it starts."""

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.constants import POOLED_STARTS
from fastelrl.lifelong.bayesian.posterior import Posterior


def practice(posterior: Posterior, visits: NDArray, available: Flags) -> Floats:
    """(S, A) chances, of the actions that some task has taken. `visits` are those of all tasks."""
    chances = np.tile(visits.sum(axis=0) + 1e-9, (len(visits), 1))
    chances /= chances[0].sum()
    chances.ravel()[posterior.layout.pairs] = posterior.practice
    tried, n_rows = (visits > 0) & available, visits.sum(axis=1, keepdims=True)
    # Each chance is divided by the chance that its action was seen at all.
    missed = np.maximum(n_rows, 1) * np.log1p(-chances.clip(1e-300, 1 - 1e-9))
    chances = np.where(
        tried.any(axis=1, keepdims=True), tried * chances / -np.expm1(missed), chances
    )
    chances *= available
    if tried.sum(axis=1).max() < 2:  # it never lapses, so it would not in new states either
        chances = 1.0 * (chances.argmax(axis=1)[:, None] == np.arange(visits.shape[1]))
    return chances / chances.sum(axis=1, keepdims=True)


def starts(posterior: Posterior) -> Floats:
    """(S,) chances: where the task's episodes start, or where its one long run goes."""
    basis = posterior.layout.basis
    restarts, pooled = basis.starts
    own = posterior.cells.start_counts(basis.n_states, basis.n_actions)[not restarts]
    return (own + POOLED_STARTS * pooled) / (own.sum() + POOLED_STARTS)
