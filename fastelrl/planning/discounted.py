"""Methods for models whose backup contracts. "auto" takes the first row that applies:

    The model                              Method
    at most 64 states                      exact policy iteration, in one kernel call
    acyclic, but for self-loops            one pass, successors first
    small components (`_component_limit`)  sweeps of each in turn, successors first
    slow to mix, and `_has_goals`          sweeps outwards from the goals, then the next row
    any other                              policy iteration, with rough evaluations at first

Each improves the values in its own way between true backups, and those alone decide when to stop.
The thresholds below therefore affect the time that a solve takes, and not its error bound.
"""

import numpy as np

from fastelrl._kernels.model import MAX_CONTRACTION, Model
from fastelrl._kernels.planning import ordered, small
from fastelrl._kernels.planning.bellman import greedy, q_of
from fastelrl._kernels.planning.iterate import Iterate
from fastelrl._kernels.planning.sweeps import Sweeps, order_from_goals
from fastelrl.checks import Floats
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.solution import Result

# With more entries a state than this, values cross the model in a few backups without sweeps.
_MAX_SWEPT_ENTRIES = 100
# Up to this discount, policy iteration needs too few rounds to repay finding the components.
_SHORT_HORIZON = 0.9
# Above this contraction, a distant end or absorbing state dominates the values.
_LONG_HORIZON = 0.98
# Rounds without a new least residual, after which one near the rounding level is final.
_PATIENCE = 10


def solve(
    model: Model, method: str, start: Floats | None, tol: float, max_iter: int, enough: float = 0
) -> Result:
    """It stops at an error of `tol`, or at a residual of `enough`."""
    auto = method == "auto"
    if (auto or method == "policy_iteration") and (
        found := small.solve(model, start, tol, max_iter)
    ):
        return found
    # With tiny rewards any values would meet tol, and any policy would pass for optimal.
    goal = tol * min(1.0, 10 * model.reward_scale) if model.reward_scale else tol
    needed = 0.7 * (enough or goal * (1 - model.contraction))  # the residual that meets the goal
    parts = auto and model.is_graph and ordered.components(model, _component_limit(model, start))
    if parts:
        order, ends = parts
        if len(ends) < model.n_states:
            start = Sweeps(model, order).solve_components(ends, needed)
        elif exact := ordered.solve_acyclic(model, order):
            start, _, bound = exact
            if bound <= tol or not tol:
                return *exact, 1
    iterate = Iterate(model, start, tol, goal, enough)
    if auto or method == "policy_iteration":
        _policy_iteration(model, iterate, needed, max_iter, auto, start)
    elif method == "gauss_seidel" and _suits_sweeps(model):
        _gauss_seidel(model, iterate, needed, max_iter)
    else:
        iterate.repeat(max_iter)
    return iterate.backed_up + iterate.shift, iterate.policy, iterate.bound, iterate.n_backups


def approximate(
    model: Model, residual: float, start: Floats | None = None, most: float = np.inf
) -> Result:
    """For a discount near 1: it stops at a residual, or after 60 to 1,060 backups, by size."""
    max_iter = min(most, 60 + min(1_000, 1e6 / (1 + _n_entries(model))))
    return solve(model, "auto", start, 0, int(max_iter), max(residual, 1e-300))


def _n_entries(model: Model) -> float:
    return model.mean_row * len(model.rewards)


def _suits_sweeps(model: Model) -> bool:
    return not model.is_dense and _n_entries(model) <= _MAX_SWEPT_ENTRIES * model.n_states


def _component_limit(model: Model, start: Floats | None) -> int:
    """The most states in a component that is solved by itself. With 1, only acyclic models pass."""
    if start is None and model.gamma > _SHORT_HORIZON and _suits_sweeps(model):
        return model.n_states // 16
    return 1


def _has_goals(model: Model) -> bool:
    """Whether few states set the values: ends, an absorbing best pair, or unusual rewards."""
    if model.contraction > _LONG_HORIZON and (
        not model.continuing or model.self_loops()[model.rewards.argmax()]
    ):
        return True
    pairs = model.starts()[: -1 : 1 + model.n_states // 100, None] + [0, 1]
    sample = model.rewards.take(pairs, mode="clip")
    return bool(np.mean(sample == np.sort(sample, axis=None)[sample.size // 2]) > 0.6)


def _policy_iteration(
    model: Model, iterate: Iterate, needed: float, max_iter: int, auto: bool, start: Floats | None
) -> None:
    """With `auto`, early evaluations are rough, and sweeps are added where progress is slow."""
    solver, least, n_stale, rate = PolicySolver(model), np.inf, 0, 0.0
    may_sweep = may_seek_goals = (
        auto and _suits_sweeps(model) and len(model.rewards) > model.n_states
    )
    is_slow = undiscounted = not model.continuing and model.contraction > MAX_CONTRACTION
    while not iterate.done and iterate.n_backups < max_iter:
        if may_seek_goals and (is_slow or rate == 1):
            may_seek_goals = False
            if undiscounted or _has_goals(model):
                _Sweeper(model).run(iterate, needed, budget=20, patience=4, start=start)
                continue
        residual, changing = iterate.residual, min(0.1, iterate.n_changed / model.n_states)
        # The linear solvers only estimate their residual, so they are asked for more if it stalls.
        share = min(0.1, max(needed, iterate.noise / 4) / residual) * 0.1**n_stale
        # An evaluation may leave as large a share of the residual as that of actions that changed,
        # unless the policy has nearly settled and six more plain steps would finish.
        if auto and not (changing <= 0.01 and share >= changing * rate**6):
            share = max(share, changing * 0.7**n_stale)
        correction = solver.correct(iterate.policy, iterate.backed_up, iterate.values, share)
        if correction is None:
            rate = 1
            continue
        offset, rate = correction
        is_slow = residual > least / 4 and (rate == 1 or iterate.n_backups > 8)
        # A threshold in the policy moves by one state a round, and by many in a sweep.
        if may_sweep and is_slow and 0 < changing < 0.05:
            iterate.values[:] += offset
            iterate.sweep()
        iterate.back_up()
        least, n_stale = (residual, 0) if residual < least else (least, n_stale + 1)
        if n_stale == _PATIENCE // 2:  # the errors of float32 can make policies cycle
            solver.use_float64()
        near_rounding = iterate.residual < 64 * iterate.noise
        if n_stale > _PATIENCE + (0 if near_rounding else model.n_states):
            break
        if undiscounted and iterate.enough and solver.n_misses > 2:  # episodes probably never end
            break


def _gauss_seidel(model: Model, iterate: Iterate, threshold: float, max_iter: int) -> None:
    sweeper = _Sweeper(model)
    while not iterate.done and iterate.n_backups < max_iter:
        if sweeper.run(iterate, threshold, iterate.n_backups if threshold else np.inf, np.inf):
            if threshold <= iterate.noise / 4:
                break
            threshold /= 16


class _Sweeper:
    """Gauss-Seidel sweeps that move outwards from the states where the rewards are best."""

    def __init__(self, model: Model) -> None:
        order, depth, worst = order_from_goals(model)
        self._model, self._sweeps = model, Sweeps(model, order)
        # Enough sweeps for values to cross the model, unless it is narrow enough for elimination.
        self._crossing = min(30 + depth / 2, 8 + 2 * model.n_states / max(depth, 1))
        # From a start below the optimum, the greedy action leads to states that have already been
        # updated. A very low start takes many sweeps to raise, so this one assumes that episodes
        # last at most ten times the depth.
        steps = 10 * (10 + depth)
        self._floor: float | None = max(worst, worst * min(1, steps * (1 - model.contraction)))

    def run(
        self,
        iterate: Iterate,
        threshold: float,
        budget: float,
        patience: float,
        start: Floats | None = None,
    ) -> bool:
        """`Sweeps.run`, with limits in crossings, and then a backup.

        It begins from `start` if that is already accurate in most states.
        """
        values = np.add(iterate.backed_up, iterate.shift, out=iterate.values)
        if self._floor is not None:
            np.maximum(values - iterate.bound, self._floor, out=values)
            self._floor = None
        if start is not None:
            q = q_of(self._model, start)
            residuals = np.abs(q[greedy(self._model, q)] - start)
            if np.median(residuals) * (1 - self._model.contraction) <= threshold:
                values[:] = start
        settled = self._sweeps.run(
            values, threshold, budget * self._crossing, patience * self._crossing
        )
        iterate.back_up()
        return settled
