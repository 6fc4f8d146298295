"""Corrects values towards those of a policy, by the linear solver that has needed least work.

Work is counted, not timed, so that results repeat. Its unit is one sparse entry of a product.
"""

import math
from contextlib import suppress

import numpy as np

from fastelrl._kernels.model import Model
from fastelrl._kernels.planning.bellman import dense_system
from fastelrl._kernels.planning.elimination import eliminate
from fastelrl._kernels.planning.krylov import PolicySystem
from fastelrl._kernels.planning.ordered import components
from fastelrl.checks import Floats, Indices

# Plain steps are slow when three of them leave more than this share of the residual.
_SLOW = 0.4
# Elimination is not tried for a correction that takes no more passes than this for four digits.
_FEW_PASSES = 24
_MAX_DENSE_STATES = 8_000

# The constant that corrected values still lack where nothing ends, and the rate of plain steps.
Correction = tuple[float, float]


class PolicySolver:
    """Plain steps while they are fast, then BiCGSTAB, and elimination if that proves cheaper."""

    def __init__(
        self, model: Model, direct_work: float = math.inf, *, is_slow: bool = False
    ) -> None:
        """`direct_work` is a guess at the cost of elimination, which is then tried first."""
        self._model, self._system = model, PolicySystem(model, True)
        self._is_slow = is_slow  # whether plain steps are
        self.n_misses = 0  # of BiCGSTAB, each of which allows it four times the passes
        self._direct_work = direct_work  # of the last direct solve, if it was within its budget
        self._work_until_retry = 0.0  # of iterative work, before another direct solve

    def use_float64(self) -> None:
        self._system = PolicySystem(self._model, False)

    def correct(
        self, policy: Indices, target: Floats, values: Floats, share: float
    ) -> Correction | None:
        """Adds (I - gamma P)^-1 (target - values) to values, but for `share` of the residual.

        The first call at which plain steps are slow stops early, with None if it changed nothing.
        The rate is 1 from then on.
        """
        system, before = self._system, self._system.n_passes
        goal, budget = max(share, 1e-6 if system.single else 1e-13), 3 * self._direct_work
        if budget < math.inf and (direct := self._solve_directly(policy, target, values, budget)):
            return direct
        if not self._is_slow:
            system.solve(policy, target, values, goal, 1_000, _SLOW)
            self._is_slow = not system.residual <= goal
            rate = 1.0 if self._is_slow else system.residual ** (1 / (system.n_passes - before))
            return (system.add_to(values), rate) if system.residual <= max(goal, 0.1) else None
        digits, max_passes = -math.log10(goal), 80 * 4 ** min(self.n_misses, 5)
        system.solve(policy, target, values, goal, int(max_passes * max(1, digits / 5)), 0)
        n_passes, missed = system.n_passes - before, not system.residual <= goal
        per_entry = 0.3 if self._model.is_dense else 1
        work = n_passes * (per_entry * system.n_entries + 2 * self._model.n_states)
        self._work_until_retry -= work
        worth_trying = (
            missed or n_passes > _FEW_PASSES * max(1, digits / 4)
        ) and self._work_until_retry <= 0
        if worth_trying and (
            direct := self._solve_directly(policy, target, values, work * 2**missed)
        ):
            return direct
        if missed:
            self.n_misses += 1
            if not system.residual < 1:  # plain steps always converge
                system.solve(policy, target, values, goal, max_passes, math.inf)
        return system.add_to(values), 1.0

    def _solve_directly(
        self, policy: Indices, target: Floats, values: Floats, budget: float
    ) -> Correction | None:
        model, n_states = self._model, self._model.n_states
        residuals = target - values
        constant = residuals.min() if model.continuing else 0.0
        residuals -= constant
        x: np.ndarray | None = None
        if not model.is_dense:
            chain = model.following(policy, model.gamma)
            parts = components(chain, n_states)
            assert parts is not None
            x, work = eliminate(chain, parts[0], residuals, budget / 6)
            self._direct_work = 6 * work + 80 * n_states
        dense_work = n_states**2 * (12 + n_states / 40)
        if x is None and n_states <= _MAX_DENSE_STATES and dense_work <= budget:
            with suppress(np.linalg.LinAlgError):
                x = np.linalg.solve(dense_system(model, policy), residuals)
                self._direct_work = dense_work
        if x is None or not np.isfinite(x.sum()):
            self._direct_work, self._work_until_retry = (
                math.inf,
                0 if model.is_dense else 6 * budget,
            )
            return None
        values += x
        return constant / (1 - model.gamma) if constant else 0.0, 1.0
