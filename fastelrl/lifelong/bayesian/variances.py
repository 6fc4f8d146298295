"""One variance for each block, under a prior that is learned from all the blocks.

The prior is a free mixture over a grid. So where blocks are alike they share one figure, and where
a few differ from the rest, those keep their own.
"""

from collections.abc import Callable

import numpy as np

from fastelrl._kernels.panel import mixture_weights
from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.panel import Places

_BLOCKS_AT_ONCE = 4096
_EM_ROUNDS = 20
_GRID_STEP = 0.5
_MAX_GRID = 48


def posterior_means(
    log_likelihood: Callable[[Places], Floats],
    informative: Flags,
    grid: Floats,
    *,
    noise: Floats | None = None,
    sceptical: bool = False,
) -> Floats:
    """Each block's posterior mean over `grid`. `log_likelihood(blocks)` is (blocks, grid).

    With `noise`, the mean is that of the shrinkage `x / (x + noise)`, turned back into an x.
    `sceptical` also weighs the chance that every block is at the bottom of the grid.
    """
    blocks = informative.nonzero()[0]
    if not len(blocks):
        return np.full(len(informative), grid.mean())

    def relative(some: Places) -> Floats:
        logs = log_likelihood(some)
        return np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))

    sample = blocks[:: 1 + (len(blocks) - 1) // _BLOCKS_AT_ONCE].copy()
    likelihood = relative(sample)
    prior = mixture_weights(likelihood, _EM_ROUNDS)
    belief = 1.0
    if sceptical:
        gain = np.log(likelihood @ prior / likelihood[:, 0]).sum()
        belief = max(1 / (1 + np.exp(min(1 - gain, 50))), 0.02)

    usual = prior if noise is None else prior / (grid + median(noise[blocks]))
    means = np.full(len(informative), usual @ grid / usual.sum())
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        some = blocks[start : start + _BLOCKS_AT_ONCE]
        if len(sample) < len(blocks):
            likelihood = relative(some)
        if noise is not None:
            likelihood /= grid + noise[some, None]
        means[some] = likelihood @ (prior * grid) / (likelihood @ prior)
    return belief * means


def shrink_variances(
    mean_square: Floats,
    noise: Floats | None,
    dof: Floats,
    *,
    least: float,
    default: float,
    sceptical: bool = False,
) -> Floats:
    """Each block's x, where `mean_square` is `(x + noise) * chi-square(dof) / dof`.

    No x is much below `least`. If no block has any `dof`, they are all `default`.
    """
    informative = dof > 1e-6
    if not informative.any():
        return np.full(len(dof), max(default, least))
    known = np.zeros(len(dof)) if noise is None else noise
    levels = np.maximum(mean_square, known)[informative]
    top = max(mean_square[informative].max(), known[informative].min(), 10 * least)
    above = levels > 2 * least
    resolution = 0.01 * min(1, 10 / np.sqrt(dof.sum()))
    bottom = max(resolution * levels.min(where=above, initial=top), least)
    span = np.log(top / bottom)
    size = min(int(span / _GRID_STEP) + 2, _MAX_GRID)
    grid = bottom * np.exp(np.arange(size) * (span / (size - 1)))
    if not above.all():
        grid = np.append(least, grid)

    def log_likelihood(blocks: Places) -> Floats:
        total = grid if noise is None else grid + noise[blocks, None]
        return (np.log(total) + mean_square[blocks, None] / total) * (-dof[blocks, None] / 2)

    return posterior_means(log_likelihood, informative, grid, noise=noise, sceptical=sceptical)


def median(values: Floats) -> float:
    """The upper median: many times quicker than `np.median` on a few values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
