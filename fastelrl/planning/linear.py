"""Corrects values towards those of a policy, by whichever linear solver is proving cheapest."""

import numpy as np

from fastelrl._kernels.planning.bellman import Model
from fastelrl._kernels.planning.elimination import Elimination
from fastelrl._kernels.planning.krylov import PolicySystem
from fastelrl.checks import Floats
from fastelrl.planning.solution import Actions

# Beyond this contraction, rounding the probabilities to float32 would disturb the correction.
_SINGLE_CONTRACTION = 1 - 2e-5
# Plain steps are given up when three of them leave more than this share of the residual.
_SLOW = 0.6
_MAX_DENSE_STATES = 8_000


class PolicySolver:
    """Plain steps while they converge fast; then a direct solve if that is cheap, else BiCGSTAB.

    Work is counted, not timed, so that results repeat. Its unit is one sparse entry of a product.
    """

    def __init__(self, model: Model) -> None:
        single = model.contraction <= _SINGLE_CONTRACTION and not model.is_dense
        self._model = model
        self._system = PolicySystem(model, single)
        self._finest = 1e-6 if single else 1e-13
        self._elimination: Elimination | None = None
        self._max_products = 60  # grows whenever it was not enough
        self._direct_works = False
        self._debt = 0.0  # iterative work to do before a direct solve is worth another try
        self.rate = 1.0  # by which a plain step last shrank the residual
        self.has_help = False
        self.n_wasted = 0
        self.offset = 0.0  # where nothing ends, the constant that the corrected values lack

    def correct(
        self, policy: Actions, target: Floats, values: Floats, reduction: float, quick: bool = False
    ) -> bool:
        """Adds about (I - gamma P)^-1 (target - values) to values. Returns whether it was slow.

        Args:
            reduction: The share of the residual that may remain.
            quick: Takes only plain steps, and stops when they are slow.
        """
        self.n_wasted, self.offset = 0, 0.0
        if self._direct_works and self._solve_directly(policy, target, values):
            return True
        system, goal = self._system, max(reduction, self._finest)
        system.start(policy, target, values)
        system.relax(goal, 1_000, _SLOW)
        slow = system.residual > goal
        self.rate = 1.0 if slow else system.residual ** (1 / system.n_products)
        if slow and not quick:
            if self._debt <= 0 and self._solve_directly(policy, target, values):
                return True
            system.bicgstab(goal, self._max_products)
            self._debt -= system.n_products * self._product_work()
            if system.residual > goal:
                self._max_products += self._max_products // 2
                self.n_wasted = system.n_products
                if not self.has_help:
                    system.relax(goal, self._max_products // 3, np.inf)
                elif system.residual > 0.5:
                    return True
        self.offset = system.add_to(values)
        return slow

    def _product_work(self) -> float:
        n_entries = self._system.n_entries
        return (n_entries / 4 if self._model.is_dense else n_entries) + 2 * self._model.n_states

    def _solve_directly(self, policy: Actions, target: Floats, values: Floats) -> bool:
        model, n_states = self._model, self._model.n_states
        budget = self._max_products * self._product_work()
        residuals, offset = target - values, 0.0
        if model.continuing:
            offset = residuals[0] / (1 - model.gamma)
            residuals -= residuals[0]
        correction: np.ndarray | None = None
        if not model.is_dense:
            self._elimination = self._elimination or Elimination(model)
            correction = self._elimination.solve(policy, residuals, budget / 4)
        dense_work = n_states**2 * (8 + n_states / 40)
        if correction is None and n_states <= _MAX_DENSE_STATES and dense_work <= budget:
            correction = np.linalg.solve(model.system(policy), residuals)
        self._direct_works = correction is not None
        if correction is None:
            self._debt = 0 if model.is_dense else 4 * budget
            return False
        values += correction
        self.offset = offset
        return True
