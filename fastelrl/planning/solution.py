"""What the planner returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl.checks import Floats, Indices

Actions: TypeAlias = NDArray[np.intp]
# From each method: values, the pair that each state takes, error bound and the number of backups.
Result: TypeAlias = tuple[Floats, Indices, float, int]


@dataclass(frozen=True, eq=False, init=False)
class Solution:
    """An optimal plan. From `solve_batch`, every attribute has a leading axis, one entry an MDP.

    Attributes:
        values: (S,) optimal values.
        policy: (S,) actions. With a horizon, (horizon, S): one row for each step.
        converged: Whether `error_bound` is within `tol`.
        error_bound: No entry of `values` is further than this from the truth, rounding included.
        n_iter: The number of Bellman backups over all states and actions.
    """

    values: Floats
    policy: Actions
    converged: Any
    error_bound: Any
    n_iter: Any
    _find_q_values: Callable[[], Floats] = field(repr=False)

    def __init__(
        self,
        values: Floats,
        policy: Actions,
        converged: Any,
        error_bound: Any,
        n_iter: Any,
        find_q_values: Callable[[], Floats],
    ) -> None:
        fields = self.__dict__  # a frozen dataclass's own __init__ takes as long as a tiny solve
        fields["values"], fields["policy"], fields["converged"] = values, policy, converged
        fields["error_bound"], fields["n_iter"] = error_bound, n_iter
        fields["_find_q_values"] = find_q_values

    @cached_property
    def q_values(self) -> Floats:
        """(S, A) optimal action values, -inf where unavailable. With a horizon, at its start."""
        return self._find_q_values()


@dataclass(frozen=True, eq=False)
class AverageSolution:
    """A plan with the greatest long-run reward per step.

    Attributes:
        gain: (S,) that reward, from each state.
        policy: (S,) actions.
        converged: Whether `error_bound` is within `tol`.
        error_bound: No entry of `gain` is further than this from the truth, rounding included.
    """

    gain: Floats
    policy: Actions
    converged: bool
    error_bound: float
    _find_bias: Callable[[], Floats] = field(repr=False)

    @cached_property
    def bias(self) -> Floats:
        """(S,) relative values: `gain + bias = max(R + P bias)` over actions that keep the gain.

        Its long-run mean under `policy`, from `mdp.initial`, is 0.
        """
        return self._find_bias()


class UnboundedValueError(ValueError):
    """At gamma = 1, the value of `state` is unbounded or undefined, for the given `reason`."""

    def __init__(self, state: int, reason: str) -> None:
        super().__init__(state, reason)
        self.state, self.reason = state, reason

    def __str__(self) -> str:
        return (
            f"at gamma = 1 the value of state {self.state} is unbounded or undefined: "
            f"{self.reason}. Use a lower gamma or a horizon, or mark where episodes end"
        )
