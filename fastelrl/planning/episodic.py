"""Total rewards without a discount. The first of these that applies bounds the error:

    acyclic, but for self-loops     one pass, which accumulates its rounding error
    every step but the last costs   the values themselves limit the steps to the end
    the best actions all end        a second solve finds the most steps that they can take
    any other                       graph analysis, in `loops`

The middle two check a guess from the discounted methods, at a discount just under 1.
"""

import numpy as np

from fastelrl._kernels.model import Model
from fastelrl._kernels.planning import ordered
from fastelrl._kernels.planning.bellman import advantages, greedy, q_of
from fastelrl._kernels.planning.iterate import follow
from fastelrl.checks import Floats, Indices
from fastelrl.planning import discounted, loops
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.solution import Result

_EPSILON = np.finfo(float).eps
# With tol = 0, an error of this share of the largest value is attributed to rounding.
_ROUNDING = 1e-8
# Up to this many pairs, values are found to the last digit whatever `tol` is.
_EXACT_PAIRS = 50_000


@np.errstate(all="ignore")
def solve(model: Model, start: Floats | None, tol: float, max_iter: int) -> Result:
    parts = ordered.components(model, 1) if model.is_graph else None
    if parts and (exact := ordered.solve_acyclic(model, parts[0])):
        refined = _refine(model, parts[0], exact[0]) if tol and exact[2] > tol else None
        values, policy, bound = refined or exact
        return values, policy, bound, 1
    absorbing = np.flatnonzero(model.self_loops() & (model.rewards == 0))
    damped, n_iter = model.with_rewards(model.rewards, 1 - 16 * model.rounding, False), 0
    if start is not None:
        start = start.copy()
        start[_states_of(model, absorbing)] = 0
    rough = 1e-3 * min(tol, 1e-5 * model.reward_scale) * (len(model.rewards) > _EXACT_PAIRS)
    for aim in (rough, 0) if rough else (0,):
        start, policy, bound, n_backups = discounted.approximate(
            damped, aim, start, max_iter - n_iter
        )
        size, n_iter = np.abs(start).max(), n_iter + n_backups
        if size * (1 - damped.gamma) > 1e-3 * np.abs(model.rewards[policy]).max():
            start = None  # it is only the discount that keeps these values finite
            break
        residual = (bound + size) * (1 - damped.gamma)
        if not aim:  # corrects the values to those without a discount
            solver = PolicySolver(damped, is_slow=True)
            for n_tries in range(4):
                if solver.n_misses == n_tries:
                    solver.correct(policy, follow(model, policy, start), start, 1e-3)
            q, residual = q_of(model, start), 4 * (model.rounding + _EPSILON) * size
            residual += max((q[greedy(model, q)] - start).max(), np.abs(q[policy] - start).max())
        enough, bound = tol or _ROUNDING * size, _bound_by_costs(model, start, absorbing, residual)
        if not bound <= enough:
            policy, bound = _certify(model, start, absorbing, residual, enough)
        if bound <= enough:
            return start, policy, bound, n_iter
        if bound == np.inf or n_iter >= max_iter:
            break
    return loops.solve(model, start, tol, n_iter, max_iter)


def _states_of(model: Model, pairs: np.ndarray) -> np.ndarray:
    return np.searchsorted(model.starts(), pairs.astype(np.int32), "right") - 1


def _refine(model: Model, order: Indices, values: Floats) -> tuple[Floats, Indices, float] | None:
    """Solves an acyclic model for its own error, which rounding disturbs far less."""
    gains, errors = advantages(model, model.rewards, values)
    gains[model.self_loops() & (values[model.states()] != 0)] = -np.inf
    upper = ordered.solve_acyclic(model.with_rewards(gains + errors, 1.0), order)
    lower = ordered.solve_acyclic(model.with_rewards(gains - errors, 1.0), order)
    if not (upper and lower):
        return None
    values = values + (upper[0] + lower[0]) / 2
    width = (upper[0] - lower[0]).max() / 2 + _EPSILON * np.abs(values).max()
    return values, lower[1], float(width + upper[2] + lower[2])


def _bound_by_costs(model: Model, values: Floats, absorbing: np.ndarray, residual: float) -> float:
    """Where every step that may continue has a cost, the values limit how many steps there are."""
    rewards, ending = model.rewards.copy(), model.matrix.ending
    rewards[absorbing] = -np.inf
    lasting = rewards if ending is None else rewards[ending[model.row_numbers()] < 1]
    cost = -lasting.max(initial=-1e300) - residual
    if not cost > residual or values[_states_of(model, absorbing)].any():
        return np.inf
    return float(residual * (1 + (np.abs(values).max() + rewards.max(initial=0)) / cost))


def _certify(
    model: Model, values: Floats, absorbing: np.ndarray, residual: float, tol: float
) -> tuple[Indices, float]:
    """A policy, and the error: at most the residual, times the steps that good actions can take.

    `absorbing` are the self-loops with no reward.
    """
    absorbed, gains = _states_of(model, absorbing), q_of(model, values)
    gains -= values.repeat(np.diff(model.starts()))
    gains[absorbing] = -np.inf
    near, policy = gains >= -2 * tol - residual, greedy(model, gains)
    stays = absorbing[~near[policy[absorbed]]]
    if (
        not residual <= tol
        or (values[absorbed] < 0).any()
        or values[_states_of(model, stays)].any()
    ):
        return policy, np.inf
    near[stays], gains[stays] = True, 0
    pairs = np.flatnonzero(near).astype(np.int32)
    good, moving = model.with_pairs(pairs), 1.0 - np.isin(pairs, stays)
    steps = discounted.approximate(good.with_rewards(moving, loops.NEARLY_ONE, False), 0.1)[0]
    excess = q_of(good.with_rewards(moving, 1.0), steps) - steps[good.states()]
    slack = excess.max(where=moving > 0, initial=0) + 1e-6
    costs = np.where(gains[pairs] >= -residual, -moving, -np.inf)
    policy = greedy(good, costs)
    if not slack < 1 or steps.min() < -1e-6 or np.isinf(costs[policy]).any():
        return pairs[policy], np.inf
    if np.isfinite(costs).sum() > len(values):
        policy = loops.quickest(good, costs)
    return pairs[policy], float(2 * residual * (steps.max() + 1) / (1 - slack))
