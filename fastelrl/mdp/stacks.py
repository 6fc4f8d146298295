"""The arrays of many MDPs of one size."""

from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl._kernels.model import Model
from fastelrl.checks import Floats
from fastelrl.mdp import building
from fastelrl.mdp.model import MDP


class Stack:
    """Gives each array a leading axis, without a copy. Its numbers are checked as they are used.

    Attributes:
        transitions: (N, S, A, S); None for a sparse matrix that is too large to make dense.
        shared: The transitions and endings, if all the models have the same.
        rewards: (N, S, A) expected rewards, -inf where unavailable.
    """

    def __init__(
        self, transitions: Any, rewards: Any, gamma: Any, ending: Any, available: Any, largest: int
    ) -> None:
        rows = building.read_matrix("transitions", transitions)
        rows, shape = (rows, _shape_of(rows)) if rows.ndim == 4 else building.read_transitions(rows)
        cube = (*shape, shape[0])
        given: dict[str, Any] = {
            name: checks.float_array(name, array, finite=False)
            for name, array in (("rewards", rewards), ("gamma", gamma), ("ending", ending))
            if name != "ending" or ending is not None
        }
        if available is not None:
            flags = checks.numeric_array("available", available)
            given["available"] = checks.flag_array("available", flags, flags.shape)
        layout = given["rewards"].shape
        by_transition = len(layout) == 4 or (layout == cube and layout[1:] != shape)
        shapes = dict.fromkeys(given, shape) | {"gamma": ()}
        shapes["rewards"] = cube if by_transition else shape
        sizes = [len(array) for name, array in given.items() if array.ndim > len(shapes[name])]
        n_models = len(rows) if rows.ndim == 4 else sizes[0] if sizes else 1
        for name, array in given.items():
            whole = (n_models, *shapes[name])
            if array.shape not in (whole, whole[1:]):
                raise ValueError(
                    f"{name} must have shape {whole} or {whole[1:]}, not {array.shape}"
                )
            given[name] = np.broadcast_to(array, whole)
        self._rows, self._given = rows, given
        self.gamma, self.ending = given["gamma"], given.get("ending")
        outside = ~((self.gamma >= 0) & (self.gamma <= 1))
        checks.refuse_where(outside, "gamma", self.gamma, "between 0 and 1")

        self.transitions: Any = rows if rows.ndim == 4 else None
        if rows.ndim < 4 and (shape[0] <= largest or by_transition):
            dense = building.to_dense("transitions", rows).reshape(cube)
            self.transitions = np.broadcast_to(dense, (n_models, *cube))
        self.rewards = self._expected_rewards() if by_transition else given["rewards"]
        if available is not None:
            self.rewards = np.ascontiguousarray(np.where(given["available"], self.rewards, -np.inf))
        self.shared: Model | None = None
        if rows.ndim < 4 and np.ndim(ending) < 3 and n_models:
            unused = self.rewards[0] == -np.inf
            unused[unused] = (self.rewards[:, unused] == -np.inf).all(axis=0)
            self.shared = MDP(rows, np.where(unused, -np.inf, 0), 0, ending=ending).compact

    def model(self, index: int) -> Model:
        rows = self._rows[index] if self._rows.ndim == 4 else self._rows
        return MDP(rows, **{name: array[index] for name, array in self._given.items()}).compact

    def _expected_rewards(self) -> Floats:
        """NaN wherever the input may be invalid, which leaves that model for `MDP` to check."""
        rewards = self._given["rewards"]
        with np.errstate(all="ignore"):
            totals = self.transitions.sum(axis=3) + self._given.get("ending", 0)
            expected = np.einsum("nsat,nsat->nsa", self.transitions, rewards) / totals
        return np.ascontiguousarray(np.where((rewards == -np.inf).all(axis=3), -np.inf, expected))


def _shape_of(stack: Floats) -> tuple[int, ...]:
    if stack.shape[1] != stack.shape[3] or 0 in stack.shape[1:]:
        swapped = stack.shape[2] == stack.shape[3]
        hint = "; if it is (N, A, S, S), pass transitions.transpose(0, 2, 1, 3)" * swapped
        raise ValueError(f"transitions must have shape (N, S, A, S), not {stack.shape}{hint}")
    return stack.shape[1:3]
