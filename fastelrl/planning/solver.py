"""Solves V = max over actions of R + gamma P V (Puterman, Markov Decision Processes, ch. 4-7)."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.model import Model
from fastelrl._kernels.planning.bellman import q_of
from fastelrl._kernels.planning.iterate import induct
from fastelrl.checks import Flags, Floats
from fastelrl.mdp.compact import tabulate
from fastelrl.mdp.model import MDP
from fastelrl.planning import discounted, episodic
from fastelrl.planning.solution import Solution

_METHODS = ("auto", "value_iteration", "policy_iteration", "gauss_seidel")
_RELATIVE_TOL = 1e-7  # of the rewards' scale
_NEGLIGIBLE = 1e-3  # of the largest value


def solve(
    mdp: MDP,
    method: str = "auto",
    *,
    tol: float | None = 1e-6,
    initial_values: ArrayLike | None = None,
    horizon: int | None = None,
    max_iter: int | None = None,
) -> Solution:
    """The optimal values and an optimal policy. Among tied actions, the lowest wins.

    If `tol` is not met, the result has `converged=False` and a `RuntimeWarning` gives the reason.

    Args:
        method: "auto" chooses by the model's structure. "value_iteration", "policy_iteration" and
            "gauss_seidel" keep to one method. At gamma = 1 all mean "auto".
        tol: The largest error allowed in `values`. None asks for 1e-7 of the rewards' scale, and
            0 for all that rounding allows; these two warn only of errors above 0.1%.
        initial_values: (S,) values to start from, such as those of a similar model. With a
            horizon, the values that are collected after the last step.
        horizon: Plans for this many steps. `policy` then has a row for each.
        max_iter: A limit on the backups. By default, only value iteration has one: 10 million.

    Raises:
        ValueError: At gamma = 1, if some state's value is unbounded.
    """
    # The usual arguments pass without a call, since a tiny solve takes no longer than a few.
    if type(mdp) is not MDP or type(method) is not str or method != "auto":
        checks.instance_of("mdp", mdp, MDP)
        checks.one_of("method", method, _METHODS)
    if tol is not None and not (type(tol) is float and tol >= 0):
        tol = checks.real_number("tol", tol, 0, np.inf)
    start = None
    if initial_values is not None:
        start = checks.float_array("initial_values", initial_values, (mdp.n_states,))
    if max_iter is None:
        max_iter = 10_000_000 if method == "value_iteration" else checks.MAX_INDEX
    else:
        max_iter = checks.whole_number("max_iter", max_iter)

    if horizon is not None:
        horizon = checks.whole_number("horizon", horizon, 0)
    solution = plan(mdp.compact, method, tol, start, max_iter, horizon)
    if not solution.converged:
        cut_short = horizon is None and solution.n_iter >= max_iter
        reason = "max_iter ran out" if cut_short else "rounding allows no less"
        warn_of_error(solution.error_bound, tol, reason)
    return solution


def plan(
    model: Model,
    method: str,
    tol: float | None,
    start: Floats | None,
    max_iter: int,
    horizon: int | None,
) -> Solution:
    """`solve` on checked arguments, with no warning."""
    if horizon is not None:
        return _plan_steps(model, tol, start, horizon)
    wanted = _RELATIVE_TOL * model.reward_scale if tol is None else tol
    if model.is_discounted:
        values, policy, bound, n_iter = discounted.solve(model, method, start, wanted, max_iter)
    else:
        values, policy, bound, n_iter = episodic.solve(model, start, wanted, max_iter)
    converged = bound <= wanted or (
        not tol and n_iter < max_iter and bool(is_negligible(values, bound))
    )
    find_q_values = partial(q_table, model, values.copy())
    return Solution(values, model.actions_of(policy), converged, bound, n_iter, find_q_values)


def q_table(model: Model, values: Floats) -> Floats:
    return tabulate(model, q_of(model, values), -np.inf)


def is_negligible(values: Floats, bound: float | Floats) -> np.bool_ | Flags:
    """Whether an error that rounding has left is too small to mention, where no `tol` was given."""
    return bound <= _NEGLIGIBLE * np.abs(values).max(axis=-1, initial=1e-200)


def warn_of_error(bound: float, tol: float | None, reason: str) -> None:
    message = f"the values may be off by {bound:.2g}, which does not meet tol={tol}: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _plan_steps(model: Model, tol: float | None, last: Floats | None, horizon: int) -> Solution:
    """Backward induction, whose only error is rounding."""
    checks.require_memory(8 * horizon * model.n_states, f"a policy for {horizon:,} steps")
    following = np.zeros(model.n_states) if last is None else last.copy()
    policy = np.empty((horizon, model.n_states), np.intp)
    if horizon == 0:
        final = np.where(
            tabulate(model, model.rewards > -np.inf, False), following[:, None], -np.inf
        )
        return Solution(following, policy, True, 0.0, 0, final.view)
    bound = induct(model, following, horizon - 1, policy[1:])
    values = following.copy()
    bound += induct(model, values, 1, policy[:1])
    converged = not tol or bound <= tol
    return Solution(values, policy, converged, bound, horizon, partial(q_table, model, following))
