"""Whether the states' columns mean anything.

If they do not, a model that used them would still send the chance of unseen outcomes to states
with like levels, and plans would count on getting there.
"""

import numpy as np

from fastelrl.lifelong.bayesian.constants import LEAST_LINKS, N_SHUFFLES, SHUFFLE_DEVIATIONS
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.mdp.counts import ENDING, sum_by


def meaningful_levels(levels: Places, cells: Stack, n_actions: int) -> Places:
    """`levels`, or one column for all, if no column's level tells more of its next level or of the
    reward than it does with the states shuffled."""
    n_states, state = levels.shape[1], cells.pair // n_actions
    moves = (cells.outcome != ENDING) & (cells.outcome != state)
    links = np.unique((state * n_states + cells.outcome)[moves])
    if len(levels) == 1 or len(links) < LEAST_LINKS:
        return levels
    source, target = np.divmod(links[:: 1 + len(links) // 20_000], n_states)
    n_rows, total = (
        sum_by(state, each, n_states) for each in (cells.n_rows, cells.n_rows * cells.mean)
    )
    visited = n_rows.nonzero()[0]
    ranks = (total[visited] / n_rows[visited]).argsort().argsort() * cells.mean.any()
    met, rng, found = np.union1d(visited, target), np.random.default_rng(0), []
    for shuffle in range(N_SHUFFLES + 1):
        placed = levels.copy()
        placed[:, met] = levels[:, rng.permutation(met) if shuffle else met]
        found.append([_dependence(level[source], level[target]) for level in placed])
        found[-1] += [_between(level[visited], ranks - ranks.mean()) for level in placed]
    real, *shuffled = np.sqrt(found)
    if (real > np.mean(shuffled, axis=0) + SHUFFLE_DEVIATIONS * np.std(shuffled, axis=0)).any():
        return levels
    return np.lexsort(levels[::-1]).argsort()[None]


def _dependence(first: Places, second: Places) -> float:
    """Pearson's chi-square."""
    size = second.max() + 1
    both, n = np.unique(first * size + second, return_counts=True)
    expected = np.bincount(first)[both // size] * np.bincount(second)[both % size] / len(first)
    return max((n**2 / expected).sum() - len(first), 0)


def _between(group: Places, centred: np.ndarray) -> float:
    """The sum of squares between groups."""
    return (np.bincount(group, centred) ** 2 / np.maximum(np.bincount(group), 1)).sum()
