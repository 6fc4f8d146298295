"""Methods for models whose backup contracts.

Each improves the values in its own way between true backups, and those alone decide when to stop.
"""

from functools import reduce

import numpy as np

from fastelrl._kernels.planning import graph, small, sweeps
from fastelrl._kernels.planning.bellman import Model
from fastelrl._kernels.planning.iterate import Iterate
from fastelrl.checks import Floats
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.solution import Result

# Rounds without a new least residual, after which one near the rounding level is final.
_PATIENCE = 10
# BiCGSTAB is poor where values flow far. Beyond this many products, sweeps get equal time.
_MANY_PRODUCTS = 60
# Up to this contraction, plain steps finish before sweeps repay their set-up, but for goals.
_SHORT_SIGHTED = 0.93


def solve(model: Model, method: str, start: Floats | None, tol: float, max_iter: int) -> Result:
    if method in ("auto", "policy_iteration") and model.is_small:
        return small.solve(model, start, tol, max_iter)[:4]
    # With tiny rewards any values would meet tol, and any policy would pass for optimal.
    goal = tol * min(1.0, 10 * model.reward_range) if model.reward_range else tol
    iterate = Iterate(model, start, tol, goal)
    if method == "value_iteration" or (method == "gauss_seidel" and model.is_dense):
        iterate.repeat(max_iter)
    elif method == "gauss_seidel":
        _gauss_seidel(model, iterate, goal, max_iter)
    else:
        _policy_iteration(model, iterate, goal, max_iter, method == "auto", start)
    values, policy = iterate.finish()
    return values, policy, iterate.bound, iterate.n_backups


def _policy_iteration(
    model: Model, iterate: Iterate, goal: float, max_iter: int, adaptive: bool, start: Floats | None
) -> None:
    """If adaptive, it evaluates roughly while the policy changes, and sweeps where that helps."""
    needed = _needed_residual(model, goal)
    solver, sweeper = PolicySolver(model), None
    solver.plain_only = adaptive and not model.is_dense  # until sweeps have been considered
    least, n_stale, rate = np.inf, 0, 1.0
    while not iterate.done and iterate.n_backups < max_iter:
        residual = iterate.residual
        share = max(needed, iterate.noise / 4) / residual
        unsettled = min(0.1, iterate.n_changed / model.n_states)
        nearly_there = unsettled <= 0.01 and share >= unsettled * rate**6
        if adaptive and not nearly_there:
            share = max(share, unsettled * 0.7**n_stale)
        offset, rate, n_products, direct = solver.correct(
            iterate.policy, iterate.backed_up, iterate.values, share
        )
        crawling = iterate.n_backups > 3 and residual > least / 3
        if solver.plain_only and (rate == 1 or crawling):
            solver.plain_only = False
            if _is_local(model) and (model.contraction > _SHORT_SIGHTED or _has_goals(model)):
                sweeper, solver.may_fail = _Sweeper(model, needed), True
                if start is not None and _is_mostly_settled(model, start, goal):
                    iterate.values[:] = start
                else:
                    iterate.back_up()
                    sweeper.restart(iterate, from_below=True)
                steered = model.n_actions > 1 and _has_goals(model)
                patience = sweeper.crossing * (4 if steered else 0.5)
                sweeper.run(iterate, 20 * sweeper.crossing, patience)
        elif sweeper and (iterate.n_changed or n_products > _MANY_PRODUCTS):
            iterate.values[:] += offset
            sweeper.run(iterate, 2 if direct else 4 + max(0, n_products - _MANY_PRODUCTS) / 3)
        iterate.back_up()
        least, n_stale = (residual, 0) if residual < least else (least, n_stale + 1)
        if iterate.residual < 1e-14 * abs(iterate.shift):  # sweeps would only add rounding
            sweeper, solver.may_fail = None, False
        near_rounding = iterate.residual < 64 * iterate.noise
        if n_stale > _PATIENCE + (0 if near_rounding else model.n_states):
            break


def _gauss_seidel(model: Model, iterate: Iterate, goal: float, max_iter: int) -> None:
    sweeper = _Sweeper(model, _needed_residual(model, goal))
    while not iterate.done and iterate.n_backups < max_iter:
        sweeper.restart(iterate, from_below=iterate.n_backups == 1)
        settled = sweeper.run(iterate, sweeper.crossing * iterate.n_backups if goal else np.inf)
        iterate.back_up()
        if settled and sweeper.threshold <= iterate.noise / 4:
            break
        if settled:
            sweeper.threshold /= 16


def _needed_residual(model: Model, goal: float) -> float:
    return 0.7 * goal * (1 - model.contraction)


def _is_mostly_settled(model: Model, values: Floats, goal: float) -> bool:
    """Whether these values need mending only here and there, as after a small update."""
    residuals = reduce(np.maximum, model.q_values(values).T) - values
    return bool(np.count_nonzero(np.abs(residuals) > goal) < model.n_states / 2)


def _is_local(model: Model) -> bool:
    """Whether a dozen steps reach few states, so that news travels slowly without sweeps."""
    n_states = model.n_states
    chances = model.parts()[0][model.n_entries // 2 :][:2000]
    pays_in_depth = model.contraction > 0.85 and chances @ chances > 0.35 * chances.sum()
    # They reach some 300 on a plane. In three dimensions they reach 2,600, and sweeps pay only
    # where moves mostly succeed and the horizon is long.
    limit = min(4096 if pays_in_depth else 600, 3 * n_states // 4)
    return all(graph.reach(model, n_states * k // 7, 12, limit) < limit for k in (1, 3, 6))


def _has_goals(model: Model) -> bool:
    """Whether most states pay alike, so that all value comes from a few, as sweeps bring it."""
    sample = np.sort(model.rewards[:: 1 + model.n_states // 100].max(axis=1))
    return bool(np.count_nonzero(sample == sample[len(sample) // 2]) > len(sample) / 2)


class _Sweeper:
    """Gauss-Seidel sweeps that move outwards from the states where the rewards are best."""

    def __init__(self, model: Model, threshold: float) -> None:
        outlook = sweeps.repeated_rewards(model)
        order, depth = graph.order_by_distance(model, np.flatnonzero(outlook == outlook.max()))
        self.threshold, self._floor = threshold, outlook.min()
        self._sweeps = sweeps.Sweeps(model, order)
        # Enough sweeps for news to cross the model, unless it is narrow enough for elimination.
        self.crossing = min(30 + depth / 2, 8 + 2 * model.n_states / max(depth, 1))

    def restart(self, iterate: Iterate, *, from_below: bool) -> None:
        """From a lower bound, each state turns at once to the successors that have heard news."""
        values = iterate.values
        np.add(iterate.backed_up, iterate.shift, out=values)
        if from_below:
            np.maximum(values - iterate.bound, self._floor, out=values)

    def run(self, iterate: Iterate, budget: float, patience: float = np.inf) -> bool:
        return self._sweeps.run(iterate.values, self.threshold, budget, patience)
