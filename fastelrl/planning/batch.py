"""Many MDPs in one call."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.model import MAX_CONTRACTION
from fastelrl._kernels.planning import stack as kernel
from fastelrl.mdp.stacks import Stack
from fastelrl.planning.solution import Solution
from fastelrl.planning.solver import is_negligible, plan, warn_of_error

# Models with transitions of their own are solved side by side up to this many states.
_SIDE_BY_SIDE = 160
_LIMITS = checks.PROBABILITY_TOLERANCE, checks.MAX_MAGNITUDE, MAX_CONTRACTION


def solve_batch(
    transitions: Any,
    rewards: ArrayLike,
    gamma: ArrayLike,
    *,
    tol: float = 1e-6,
    ending: ArrayLike | None = None,
    available: ArrayLike | None = None,
    horizon: int | None = None,
    n_jobs: int = 1,
) -> Solution:
    """Solves N MDPs of one size. Every attribute of the result has a leading axis.

    The arguments mean what they do in `MDP` and `solve`. Any array may lack the leading axis, and
    is then shared by all the models.

    Args:
        transitions: (N, S, A, S). Shared ones may also be a sparse (S*A, S) matrix.
        rewards: (N, S, A), or (N, S, A, S) with one for each transition.
        gamma: (N,).
        ending: (N, S, A).
        available: (N, S, A) bool.
        n_jobs: The number of threads, or -1 for one a core. The result does not depend on it.
    """
    tol = checks.real_number("tol", tol, 0, np.inf)
    horizon = None if horizon is None else checks.whole_number("horizon", horizon, 0)
    n_jobs = (os.cpu_count() or 1) if n_jobs == -1 else checks.whole_number("n_jobs", n_jobs)
    stack = Stack(transitions, rewards, gamma, ending, available, _SIDE_BY_SIDE)
    n_models, n_states, _ = shape = stack.rewards.shape
    steps = () if horizon is None else (horizon,)
    checks.require_memory(8 * n_models * n_states * (shape[2] + 2 + sum(steps)), "the solutions")
    results = values, policy, q_values, bounds, n_iter = (
        np.empty(shape[:2]),
        np.empty((n_models, *steps, n_states), np.intp),
        np.empty(shape),
        np.empty(n_models),
        np.zeros(n_models, np.intp),
    )

    def solve_part(part: slice) -> None:
        if horizon != 0 and stack.shared:
            kernel.solve(stack, stack.shared, part, horizon or -1, (tol, *_LIMITS), results)
        if horizon != 0 and n_states <= _SIDE_BY_SIDE:
            kernel.solve(stack, None, part, horizon or -1, (tol, *_LIMITS), results)
        # The kernel leaves large, slow, undiscounted and possibly invalid models to `plan`.
        for index in part.start + np.flatnonzero(n_iter[part] == 0):
            try:
                one = plan(stack.model(index), "auto", tol, None, checks.MAX_INDEX, horizon)
            except ValueError as error:
                raise ValueError(f"in MDP {index}, {error}") from None
            values[index], policy[index], q_values[index] = one.values, one.policy, one.q_values
            bounds[index], n_iter[index] = one.error_bound, one.n_iter

    if n_jobs == 1:
        solve_part(slice(0, n_models))
    else:
        # Parts are short, so that threads finish together and Ctrl-C does not wait long.
        grain = kernel.N_SHARED if stack.shared else 4 if n_states <= _SIDE_BY_SIDE else 1
        size = min(n_models / (4 * n_jobs), 2e6 / (n_states**2 * shape[2] * sum(steps, 1)))
        size = grain * (int(size) // grain + 1)
        with ThreadPoolExecutor(n_jobs) as threads:
            list(threads.map(solve_part, [slice(i, i + size) for i in range(0, n_models, size)]))
    converged = bounds <= tol if tol else is_negligible(values, bounds)
    if not converged.all():
        warn_of_error(bounds.max(), tol, f"rounding allows no less in MDP {bounds.argmax()}")
    return Solution(values, policy, converged, bounds, n_iter, q_values.view)
