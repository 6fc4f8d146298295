"""Where a policy spends its time in the long run."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastelrl import checks
from fastelrl._kernels.model import LEAST_ENDING, Matrix, Model
from fastelrl.checks import Floats
from fastelrl.mdp import MDP
from fastelrl.planning.evaluation import chain_of
from fastelrl.planning.graph import sparse_rows
from fastelrl.planning.linear import PolicySolver


def stationary(mdp: MDP, policy: ArrayLike) -> Floats:
    """The (S,) long-run share of time that a policy spends in each state, from `mdp.initial`.

    The chain may be periodic or have several closed classes. An episode that ends starts again.

    Args:
        policy: (S,) actions or (S, A) probabilities.
    """
    from scipy.sparse.csgraph import connected_components

    checks.instance_of("mdp", mdp, MDP)
    chain, n = chain_of(mdp, checks.numeric_array("policy", policy), 1.0), mdp.n_states
    rows, spread, ending = (part[chain.row_numbers()] for part in sparse_rows(chain))
    # Two more states, which are not counted, stand for a spread and for a new start.
    jumps = sparse.csr_array(np.column_stack([spread, ending * (ending > LEAST_ENDING)]))
    restarts = sparse.csr_array([np.full(n, 1 / n), mdp.initial])
    steps = sparse.block_array([[rows, jumps], [restarts, None]], format="csr")
    steps.eliminate_zeros()
    steps.sum_duplicates()

    _, labels = connected_components(steps, connection="strong")
    sources, targets = steps.nonzero()
    transient = np.isin(labels, labels[sources[labels[sources] != labels[targets]]])
    arrivals = np.pad(mdp.initial, (0, 2))
    closed, classes = np.unique(labels[~transient], return_inverse=True)
    if len(closed) > 1:
        visits = _balance(steps[transient][:, transient], arrivals[transient], None)
        arrivals += visits @ steps[transient]
    weights = np.bincount(classes, arrivals[~transient]) if len(closed) > 1 else np.ones(1)
    shares = np.zeros(n + 2)
    shares[~transient] = _balance(steps[~transient][:, ~transient], np.zeros(len(classes)), classes)
    shares[n:] = 0
    scales = weights / weights.sum() / np.bincount(classes, shares[~transient])
    shares[~transient] *= scales[classes]
    return shares[:n]


def _balance(steps: sparse.csr_array, inflow: Floats, classes: np.ndarray | None) -> Floats:
    """x = inflow + x steps, by Newton steps. Given closed classes, x sums to 1 over each."""
    back, only = steps.T.tocsr(), np.arange(len(inflow), dtype=np.int32)
    matrix = Matrix(back.data, back.indptr, back.indices, ending=1 - back.sum(axis=1))
    # The slight discount keeps the equations of a closed class from being singular.
    model = Model(matrix, inflow, 1 - 1e-13, 1, may_shift=False)
    x = inflow.copy() if classes is None else 1 / np.bincount(classes)[classes]
    solver = PolicySolver(model)
    for _ in range(40):
        target = inflow + back @ x
        residual, noise = np.abs(target - x).sum(), 2 * model.rounding * x.sum()
        if residual <= noise:
            return x
        solver.correct(only, target, x, noise / residual / 10)
        x = np.abs(x) if classes is None else np.abs(x) / np.bincount(classes, np.abs(x))[classes]
    if not residual <= 1e3 * noise:
        message = f"the flows between states balance only to {residual / x.sum():.2g}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return x
