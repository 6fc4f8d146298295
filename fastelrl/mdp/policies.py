"""Checks on the policies that users give."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Flags, Floats
from fastelrl.mdp.runs import UNLIMITED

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


def running_totals(mdp: "MDP", policy: ArrayLike | None, horizon: int) -> tuple[Floats, int]:
    """Running totals of chances, (1, S, A) or one table for each step; and the horizon to use.

    Where S = A, integers of shape (S, S) are probabilities if each row sums to 1, unless, as in
    `evaluate`, the horizon is S.
    """
    given = None if policy is None else checks.numeric_array("policy", policy)
    if given is None or not _is_by_step(given, (mdp.n_states, mdp.n_actions), horizon):
        return action_probabilities(mdp, given).cumsum(axis=1)[None], horizon
    if len(given) < horizon < UNLIMITED:
        raise ValueError(f"policy has rows for {len(given):,} steps, and horizon is {horizon:,}")
    given = given[:horizon]
    checks.require_memory(8 * len(given) * mdp.rewards.size, f"a policy of {len(given):,} steps")
    totals = np.empty((len(given), mdp.n_states, mdp.n_actions))
    for step, row in enumerate(given):
        try:
            totals[step] = action_probabilities(mdp, row).cumsum(axis=1)
        except ValueError as error:
            raise ValueError(f"at step {step}, {error}") from None
    return totals, len(given)


def _is_by_step(given: np.ndarray, shape: tuple[int, int], horizon: int) -> bool:
    if given.ndim != 2:
        return given.shape[1:] == shape and len(given) > 0
    if given.dtype.kind not in "iu" or given.shape[1] != shape[0] or not len(given):
        return False
    return given.shape != shape or horizon == len(given) or bool((given.sum(axis=1) != 1).any())


def masked(policy: Floats, greedy: bool, mask: Flags) -> Floats:
    """A guide's policy without the masked actions; uniform over the others where none is left."""
    if greedy:
        return np.where(mask, np.maximum(policy, -(checks.MAX_MAGNITUDE**2)), -np.inf)
    chances = np.diff(policy, prepend=0) * mask
    return np.where(chances.any(axis=-1, keepdims=True), chances, mask).cumsum(axis=-1)
