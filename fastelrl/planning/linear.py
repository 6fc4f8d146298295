"""Corrects values towards those of a policy, by whichever linear solver is proving cheapest.

Work is counted, not timed, so that results repeat. Its unit is one sparse entry of a product.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.planning.bellman import Model
from fastelrl._kernels.planning.elimination import Elimination
from fastelrl._kernels.planning.krylov import PolicySystem
from fastelrl.checks import Floats
from fastelrl.planning.factors import Factoriser
from fastelrl.planning.solution import Actions

# Beyond this contraction, rounding the probabilities to float32 would disturb the correction.
_SINGLE_CONTRACTION = 1 - 2e-5
# Plain steps are slow when three of them leave more than this share of the residual.
_SLOW = 0.6
# Nothing cleverer pays for a correction that takes no more products than this.
_FEW_PRODUCTS = 25
_MAX_PRODUCTS = 1_000_000
_MAX_DENSE_STATES = 8_000
# Up to this size, a policy's dense rows stay in the processor's cache without being narrowed.
_CACHED_STATES = 250


class Correction(NamedTuple):
    offset: float  # where nothing ends, the constant that the corrected values still lack
    rate: float = 1.0  # by which each plain step shrank the residual, or 1 if they were slow
    n_products: int = 0  # if it came to BiCGSTAB
    direct: bool = False


class PolicySolver:
    """Plain steps while they are fast, then BiCGSTAB, and elimination if that proves cheaper.

    Attributes:
        plain_only: Stops as soon as plain steps are slow.
        may_fail: The caller has another way forward. Otherwise plain steps, which are slow but
            sure, follow a failure of BiCGSTAB.
    """

    def __init__(self, model: Model) -> None:
        self.plain_only = self.may_fail = False
        self._model = model
        self._choose_precision(single=not model.is_dense)
        self._max_steps = 1_000  # plain ones
        self._max_products = 50  # grows whenever it was not enough
        self._elimination: Elimination | None = None
        self._direct_work = math.inf  # of the last direct solve, if it was within its budget
        self._debt = 0.0  # iterative work to do before a direct solve is worth another try
        self._total_work = 0.0
        self._may_factorise = model.n_actions == 1 and not (model.is_dense or model.has_spread)
        self._factoriser: Factoriser | None = None
        self._solve_by_factors: Callable[[Floats], Floats] | None = None

    def correct(self, policy: Actions, target: Floats, values: Floats, share: float) -> Correction:
        """Adds (I - gamma P)^-1 (target - values) to values, but for `share` of the residual."""
        system, goal = self._system, max(share, 1e-6 if self._single else 1e-13)
        if self._direct_work < self._work(self._sure_steps(goal)):
            direct = self._solve_directly(policy, target, values, 3 * self._direct_work)
            if direct:
                return direct
        system.start(policy, target, values)
        system.relax(goal, self._max_steps, _SLOW)
        if system.residual <= goal:
            return Correction(system.add_to(values), system.residual ** (1 / system.n_products))
        if self.plain_only:
            return Correction(system.add_to(values))
        if self._sure_steps(goal) <= _FEW_PRODUCTS and self._model.contraction < 0.91:
            system.relax(goal, _FEW_PRODUCTS, math.inf)
            return Correction(system.add_to(values))

        system.bicgstab(goal, self._max_products)
        missed = system.residual > goal
        self._max_steps = 2 if system.n_products <= _FEW_PRODUCTS else 1_000
        work = self._work(system.n_products)
        self._debt -= work
        self._total_work += work
        if not self._single and self._model.n_states > _CACHED_STATES and self._model.is_dense:
            self._choose_precision(single=True)  # with so many products, a copy will pay
        if self._factorise() or (system.n_products > _FEW_PRODUCTS and self._debt <= 0):
            direct = self._solve_directly(policy, target, values, 2 * work if missed else work)
            if direct:
                return direct
        if missed:
            self._max_products = min(3 * self._max_products // 2, _MAX_PRODUCTS)
            if not self.may_fail:
                system.relax(goal, self._max_products // 3, math.inf)
            elif system.residual >= 1:
                return Correction(0.0, n_products=system.n_products)
        return Correction(system.add_to(values), n_products=system.n_products)

    def _choose_precision(self, *, single: bool) -> None:
        self._single = single and self._model.contraction <= _SINGLE_CONTRACTION
        self._system = PolicySystem(self._model, self._single)

    def _factorise(self) -> bool:
        """With one action, the factors serve every later correction too."""
        if not self._may_factorise or self._total_work < self._work(200) + 1e6:
            return False
        self._factoriser = self._factoriser or Factoriser(self._model)
        if self._total_work < self._factoriser.work / 3:
            return False
        self._may_factorise, self._solve_by_factors = False, self._factoriser.factorise()
        return self._solve_by_factors is not None

    def _sure_steps(self, goal: float) -> float:
        """The most plain steps that the goal can need."""
        gap = 1 - self._model.contraction
        return -math.log(goal) / gap if gap > 0 else math.inf

    def _work(self, n_products: float) -> float:
        per_entry = (0.15 if self._single else 0.3) if self._model.is_dense else 1
        return n_products * (per_entry * self._system.n_entries + 2 * self._model.n_states)

    def _solve_directly(
        self, policy: Actions, target: Floats, values: Floats, budget: float
    ) -> Correction | None:
        model, n_states = self._model, self._model.n_states
        residuals = target - values
        constant = residuals.min() if model.continuing else 0.0
        residuals -= constant
        x: np.ndarray | None = None
        if self._solve_by_factors:
            x, self._direct_work = self._solve_by_factors(residuals), 0
        elif not model.is_dense:
            self._elimination = self._elimination or Elimination(model)
            x = self._elimination.solve(policy, residuals, budget / 6)
            self._direct_work = 6 * self._elimination.work + 50 * n_states
        dense_work = n_states**2 * (12 + n_states / 40)
        if x is None and n_states <= _MAX_DENSE_STATES and dense_work <= budget:
            x, self._direct_work = np.linalg.solve(model.system(policy), residuals), dense_work
        if x is None or not np.isfinite(x.sum()):
            self._direct_work, self._debt = math.inf, 0 if model.is_dense else 6 * budget
            return None
        values += x
        return Correction(constant / (1 - model.gamma) if constant else 0.0, direct=True)
