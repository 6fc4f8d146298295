"""Many MDPs in one call."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.planning import stack as kernel
from fastelrl._kernels.planning.bellman import MAX_CONTRACTION, is_small
from fastelrl.checks import Floats
from fastelrl.mdp import MDP
from fastelrl.planning.solution import Solution
from fastelrl.planning.solver import is_sound, plan, warn_of_error


def solve_batch(
    transitions: ArrayLike,
    rewards: ArrayLike,
    gamma: ArrayLike,
    *,
    tol: float = 1e-6,
    ending: ArrayLike | None = None,
    available: ArrayLike | None = None,
) -> Solution:
    """Solves a stack of MDPs of one size. Every attribute of the result has a leading axis.

    The arguments mean what they do in `MDP` and `solve`.

    Args:
        transitions: (N, S, A, S).
        rewards: (N, S, A), or (N, S, A, S) with one for each transition.
        gamma: One discount for all, or (N,).
        ending: (N, S, A).
        available: (N, S, A) bool.
    """
    tol = checks.real_number("tol", tol, 0, np.inf)
    stack = checks.float_array("transitions", transitions, finite=False)
    if stack.ndim != 4 or stack.shape[1] != stack.shape[3] or 0 in stack.shape[1:]:
        swapped = stack.ndim == 4 and stack.shape[2] == stack.shape[3]
        mend = "; if it is (N, A, S, S), pass transitions.transpose(0, 2, 1, 3)" * swapped
        raise ValueError(f"transitions must have shape (N, S, A, S), not {stack.shape}{mend}")
    shape = stack.shape[:3]
    paid = checks.float_array("rewards", rewards, finite=False)
    if paid.shape not in (shape, stack.shape):
        raise ValueError(f"rewards must have shape {shape} or {stack.shape}, not {paid.shape}")
    gammas = _read_gammas(gamma, len(stack))
    chances = None if ending is None else checks.float_array("ending", ending, shape, finite=False)
    allowed = None if available is None else checks.flag_array("available", available, shape)

    expected = paid if paid.ndim == 3 else _expected_rewards(stack, paid, chances)
    if allowed is not None:
        expected = np.where(allowed, expected, -np.inf)
    results = values, policy, q_values, bounds, n_iter = (
        np.empty(shape[:2]),
        np.empty(shape[:2], np.intp),
        np.empty(shape),
        np.empty(len(stack)),
        np.zeros(len(stack), np.intp),
    )
    if len(stack) and is_small(*shape[1:]):
        limits = checks.PROBABILITY_TOLERANCE, checks.MAX_MAGNITUDE, MAX_CONTRACTION
        kernel.solve(stack, expected, chances, gammas, tol or np.inf, *limits, *results)

    # The kernel leaves whatever is large, undiscounted or doubtful to the general path.
    for index in np.flatnonzero(n_iter == 0):
        try:
            options = {"ending": _item(chances, index), "available": _item(allowed, index)}
            mdp = MDP(stack[index], paid[index], gammas[index], **options)
            one = plan(mdp, "auto", tol, None, checks.MAX_INDEX)
        except ValueError as error:
            raise ValueError(f"in MDP {index}, {error}") from None
        values[index], policy[index], q_values[index] = one.values, one.policy, one.q_values
        bounds[index], n_iter[index] = one.error_bound, one.n_iter
    converged = bounds <= tol if tol else is_sound(values, bounds)
    if not converged.all():
        warn_of_error(bounds.max(), tol, f"rounding allows no less in MDP {bounds.argmax()}")
    return Solution(values, policy, converged, bounds, n_iter, q_values.view)


def _read_gammas(gamma: Any, n_models: int) -> Floats:
    if np.ndim(gamma) == 0:
        return np.full(n_models, checks.real_number("gamma", np.asarray(gamma).item(), 0, 1))
    gammas = checks.float_array("gamma", gamma, (n_models,))
    checks.refuse_where((gammas < 0) | (gammas > 1), "gamma", gammas, "between 0 and 1")
    return gammas


def _expected_rewards(transitions: Floats, rewards: Floats, ending: Floats | None) -> Floats:
    """NaN wherever anything is irregular, so that `MDP` gets to judge it."""
    with np.errstate(all="ignore"):
        totals = np.einsum("nsat->nsa", transitions) + (0 if ending is None else ending)
        return np.einsum("nsat,nsat->nsa", transitions, rewards) / totals


def _item(stack: np.ndarray | None, index: np.integer) -> Any:
    return None if stack is None else stack[index]
