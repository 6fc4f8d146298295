"""Methods for models whose backup contracts. "auto" takes the first of these that applies:

    at most 64 states                    exact policy iteration, in one call
    acyclic, but for self-loops          one pass, successors first
    only small components                sweeps of each in turn, successors first
    slow to mix, and all value in goals  sweeps outwards from the goals, then as below
    any other                            policy iteration, with rough evaluations at first

Each improves the values in its own way between true backups, and those alone decide when to stop.
"""

from typing import Any

import numpy as np

from fastelrl._kernels.model import Model
from fastelrl._kernels.planning import ordered, small
from fastelrl._kernels.planning.bellman import greedy, q_of
from fastelrl._kernels.planning.iterate import Iterate
from fastelrl._kernels.planning.sweeps import Sweeps, order_from_goals
from fastelrl.checks import Floats
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.solution import Result

# Rounds without a new least residual, after which one near the rounding level is final.
_PATIENCE = 10


def solve(
    model: Model, method: str, start: Floats | None, tol: float, max_iter: int, enough: float = 0
) -> Result:
    """It stops at an error of `tol`, or at a residual of `enough`."""
    if method in ("auto", "policy_iteration") and (
        found := small.solve(model, start, tol, max_iter)
    ):
        return found
    # With tiny rewards any values would meet tol, and any policy would pass for optimal.
    goal = tol * min(1.0, 10 * model.reward_scale) if model.reward_scale else tol
    needed = 0.7 * (enough or goal * (1 - model.contraction))  # the residual that meets the goal
    # Where each state has many links, values cross the model in a few backups without sweeps.
    may_sweep = not model.is_dense and model.mean_row * len(model.rewards) <= 100 * model.n_states
    largest = model.n_states // 16 if may_sweep and start is None and model.gamma > 0.9 else 1
    if method == "auto" and model.is_graph and (parts := ordered.components(model, largest)):
        if len(parts[1]) < model.n_states:
            start = Sweeps(model, parts[0]).solve_components(parts[1], needed)
        elif exact := ordered.solve_acyclic(model, parts[0]):
            if exact[2] <= tol or not tol:
                return *exact, 1
            start = exact[0]
    iterate = Iterate(model, start, tol, goal, enough)
    if method == "value_iteration" or (method == "gauss_seidel" and not may_sweep):
        iterate.repeat(max_iter)
    elif method == "gauss_seidel":
        _gauss_seidel(model, iterate, needed, max_iter)
    else:
        auto = method == "auto"
        _policy_iteration(model, iterate, needed, max_iter, auto, auto and may_sweep, start)
    return iterate.backed_up + iterate.shift, iterate.policy, iterate.bound, iterate.n_backups


def approach(
    model: Model, residual: float, start: Floats | None = None, most: float = np.inf
) -> Result:
    """A guess, for a discount that is all but 1: it stops at a residual, or after a while."""
    max_iter = min(most, 60 + min(1_000, 1e6 / (1 + model.mean_row * len(model.rewards))))
    return solve(model, "auto", start, 0, int(max_iter), max(residual, 1e-300))


def _policy_iteration(
    model: Model,
    iterate: Iterate,
    needed: float,
    max_iter: int,
    roughly: bool,
    may_sweep: bool,
    start: Floats | None,
) -> None:
    solver, least, n_stale, rate = PolicySolver(model), np.inf, 0, 0.0
    may_sweep = may_seek = may_sweep and len(model.rewards) > model.n_states
    crawling = must_end = not model.continuing and model.contraction > 0.9999
    while not iterate.done and iterate.n_backups < max_iter:
        if may_seek and (crawling or rate == 1):
            may_seek = False
            if must_end or _has_goals(model):
                _Sweeper(model).run(iterate, needed, 20, 4, start)
                continue
        residual, unsettled = iterate.residual, min(0.1, iterate.n_changed / model.n_states)
        # The linear solvers only estimate their residual, so they are asked for more if it stalls.
        share = min(0.1, max(needed, iterate.noise / 4) / residual) * 0.1**n_stale
        nearly_there = unsettled <= 0.01 and share >= unsettled * rate**6
        if roughly and not nearly_there:
            share = max(share, unsettled * 0.7**n_stale)
        made = solver.correct(iterate.policy, iterate.backed_up, iterate.values, share)
        offset, rate = made or (0, 1)
        if not made:
            continue
        crawling = residual > least / 4 and (rate == 1 or iterate.n_backups > 8)
        if may_sweep and crawling and 0 < unsettled < 0.05:  # a threshold moves a state a round
            iterate.values[:] += offset
            iterate.sweep()
        iterate.back_up()
        least, n_stale = (residual, 0) if residual < least else (least, n_stale + 1)
        if n_stale == _PATIENCE // 2:  # the errors of float32 can make policies cycle
            solver.use_float64()
        near_rounding = iterate.residual < 64 * iterate.noise
        if n_stale > _PATIENCE + (0 if near_rounding else model.n_states):
            break
        if must_end and iterate.enough and solver.n_misses > 2:  # most likely episodes never end
            break


def _gauss_seidel(model: Model, iterate: Iterate, threshold: float, max_iter: int) -> None:
    sweeper = _Sweeper(model)
    while not iterate.done and iterate.n_backups < max_iter:
        if sweeper.run(iterate, threshold, iterate.n_backups if threshold else np.inf, np.inf):
            if threshold <= iterate.noise / 4:
                break
            threshold /= 16


def _has_goals(model: Model) -> bool:
    """Whether value comes from afar: from an end or a resting place, or most pairs pay alike."""
    if model.contraction > 0.98 and (
        not model.continuing or model.self_loops()[model.rewards.argmax()]
    ):
        return True
    pairs = model.starts()[: -1 : 1 + model.n_states // 100, None] + [0, 1]
    paid = model.rewards.take(pairs, mode="clip")
    return bool(np.mean(paid == np.sort(paid, axis=None)[paid.size // 2]) > 0.6)


class _Sweeper:
    """Gauss-Seidel sweeps that move outwards from the states where the rewards are best."""

    def __init__(self, model: Model) -> None:
        order, depth, worst = order_from_goals(model)
        self._model, self._sweeps = model, Sweeps(model, order)
        # Enough sweeps for values to cross the model, unless it is narrow enough for elimination.
        self._crossing = min(30 + depth / 2, 8 + 2 * model.n_states / max(depth, 1))
        # From below, each state turns at once to successors that have been updated. A very low
        # start is slow to forget, so this one supposes that episodes end in good time.
        self._floor: Any = max(worst, worst * min(1, 10 * (10 + depth) * (1 - model.contraction)))

    def run(
        self, iterate: Iterate, threshold: float, budget: float, patience: float, start: Any = None
    ) -> bool:
        """Sweeps and backs up. `start` is used if it needs mending only here and there."""
        values = np.add(iterate.backed_up, iterate.shift, out=iterate.values)
        if self._floor is not None:
            np.maximum(values - iterate.bound, self._floor, out=values)
        if start is not None:
            q = q_of(self._model, start)
            residuals = np.abs(q[greedy(self._model, q)] - start)
            if np.median(residuals) * (1 - self._model.contraction) <= threshold:
                values[:] = start
        limits, self._floor = (budget * self._crossing, patience * self._crossing), None
        settled = self._sweeps.run(values, threshold, *limits)
        iterate.back_up()
        return settled
