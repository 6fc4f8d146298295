"""Checks on the policies that users give."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Floats

if TYPE_CHECKING:
    from fastelrl.mdp.model import MDP


def action_probabilities(mdp: "MDP", policy: ArrayLike | None) -> Floats:
    """New (S, A) probabilities from (S,) actions, (S, A) probabilities, or None for uniform.

    Where every action ends the episode unpaid, as in a terminal state, a row may be all zero.
    """
    uniform = mdp.available / mdp.available.sum(axis=1, keepdims=True)
    if policy is None:
        return uniform
    given = checks.numeric_array("policy", policy)
    if given.shape == (mdp.n_states,):
        weights = np.zeros(uniform.shape)
        weights[np.arange(mdp.n_states), checks.index_array("policy", given, mdp.n_actions)] = 1
    elif given.shape == uniform.shape:
        weights = checks.float_array("policy", given).copy()
        checks.refuse_where(weights < 0, "policy", weights, "at least 0")
        finished = ((mdp.ending == 1) & (mdp.rewards == 0) | ~mdp.available).all(axis=1)
        blank = finished & ~weights.any(axis=1)
        weights[blank] = uniform[blank]
        totals = weights.sum(axis=1)
        off = np.abs(totals - 1) > checks.PROBABILITY_TOLERANCE
        if off.any():
            raise ValueError(f"policy sums to {totals[off][0]:.9g} in state {off.argmax()}, not 1")
        weights /= totals[:, None]
    else:
        raise ValueError(
            f"policy must have shape ({mdp.n_states},) or {uniform.shape}, not {given.shape}"
        )
    forbidden = np.argwhere((weights > 0) & ~mdp.available)
    if len(forbidden):
        state, action = forbidden[0]
        raise ValueError(f"policy takes action {action} in state {state}, where it is unavailable")
    return weights
